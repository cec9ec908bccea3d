import gzip
import io
from email.message import Message

import pytest
import skill

URL = "https://example.com/docs/a"


@pytest.fixture
def serve(monkeypatch):
    """Stands in for the network, which a sandbox does not have."""

    def answer(body, kind="text/html", encoding="identity"):
        response = io.BytesIO(body)
        response.url, response.headers = URL, Message()
        response.headers["Content-Type"], response.headers["Content-Encoding"] = kind, encoding
        monkeypatch.setattr(skill, "urlopen", lambda request, timeout: response)

    return answer


def test_structure_is_kept_and_scripts_are_dropped(serve):
    serve(b"<script>x()</script><h2>Tea &amp;\n cake</h2><li>a <b>b</b></li><pre>if x:\n  y</pre><td>1<td>2")
    assert skill.fetch(URL) == "## Tea & cake\n- a b\n```\nif x:\n  y\n```\n| 1 | 2"


def test_links_get_full_addresses(serve):
    serve(b'<a href="../b">next</a>')
    assert skill.fetch(URL, links=True) == "next <https://example.com/b>"


def test_compression_and_the_pages_own_charset_are_honoured(serve):
    serve(gzip.compress('<meta charset="euc-kr"><p>배포'.encode("euc-kr")), encoding="gzip")
    assert skill.fetch(URL) == "배포"


def test_json_comes_back_as_it_is(serve):
    serve(b'{"a": "<b>"}', "application/json")
    assert skill.fetch(URL) == '{"a": "<b>"}'


def test_what_is_not_a_page_is_refused(serve):
    serve(b"%PDF", "application/pdf")
    with pytest.raises(ValueError, match="not text"):
        skill.fetch(URL)
    serve(b"x" * 5_000_001)
    with pytest.raises(ValueError, match="5 MB"):
        skill.fetch(URL)
    with pytest.raises(ValueError, match="not an http"):
        skill.fetch("notes.txt")
