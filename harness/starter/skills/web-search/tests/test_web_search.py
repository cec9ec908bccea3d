import io
import json
import sys
from types import SimpleNamespace

import pytest
import skill

FOUND = [{"title": "CSV", "url": "https://example.com/csv", "snippet": "Reading"}]


def test_the_persons_own_service_is_asked(monkeypatch):
    asked, hit = [], {"title": "CSV", "url": "https://example.com/csv", "content": "Reading"}

    def answer(url, timeout):
        asked.append(url)
        return io.StringIO(json.dumps({"results": [hit, hit]}))

    monkeypatch.setenv("SEARXNG_URL", "https://search.example.com/")
    monkeypatch.setattr(skill, "urlopen", answer)
    assert skill.search("a&b", limit=1) == FOUND
    assert asked == ["https://search.example.com/search?q=a%26b&format=json"]


def test_without_a_service_the_library_is_asked(monkeypatch):
    hit = {"title": "CSV", "href": "https://example.com/csv", "body": "Reading"}
    engine = SimpleNamespace(text=lambda query, max_results: [hit])
    monkeypatch.delenv("SEARXNG_URL", raising=False)
    monkeypatch.setitem(sys.modules, "ddgs", SimpleNamespace(DDGS=lambda: engine))
    assert skill.search("csv") == FOUND


def test_with_neither_it_says_what_to_install(monkeypatch):
    monkeypatch.delenv("SEARXNG_URL", raising=False)
    monkeypatch.setitem(sys.modules, "ddgs", None)
    with pytest.raises(RuntimeError, match="pip install ddgs"):
        skill.search("csv")
