"""Fetch a web page as text."""

import gzip
import re
from html.parser import HTMLParser
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import Request, urlopen

_MAX_BYTES = 5_000_000
_HIDDEN = {"script", "style", "template", "svg", "noscript"}
_BLOCKS = {"p", "div", "br", "tr", "ul", "ol", "dt", "dd", "section", "article", "title", "blockquote"}
_MARKS = {"li": "- ", "pre": "```\n", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}


def fetch(url: str, links: bool = False, timeout: float = 30) -> str:
    """The page's text. With `links`, each link is followed by its address."""
    if urlsplit(url).scheme not in ("http", "https"):
        raise ValueError(f"{url!r} is not an http or https address")
    request = Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers={"User-Agent": "git-harness"})
    with urlopen(request, timeout=timeout) as response:
        headers, address = response.headers, response.url
        stream = gzip.GzipFile(fileobj=response) if headers["Content-Encoding"] == "gzip" else response
        data = stream.read(_MAX_BYTES + 1)
    kind = headers.get_content_type()
    if len(data) > _MAX_BYTES:
        raise ValueError(f"{url} is over the limit of 5 MB; download it to a file instead")
    if not re.search("^text/|json|xml$|javascript|yaml|toml", kind):
        raise ValueError(f"{url} is {kind}, not text; download it to a file instead")
    text = _decode(data, headers.get_content_charset())
    if "html" not in kind:
        return text
    page = _Page(address if links else None)
    page.feed(text)
    page.close()
    return "\n".join(line.rstrip() for line in "".join(page.parts).splitlines() if line.strip())


def _decode(data, charset):
    declared = re.search(rb"<meta[^>]+charset=[\"']?([\w-]+)", data[:2048], re.IGNORECASE)
    try:
        return data.decode(charset or (declared[1].decode() if declared else "utf-8-sig"), "replace")
    except LookupError:
        return data.decode("utf-8-sig", "replace")


class _Page(HTMLParser):
    def __init__(self, base):
        super().__init__()
        self.base, self.parts, self.link = base, ["\n"], None
        self.hidden = self.verbatim = 0

    def handle_starttag(self, tag, attrs):
        self.hidden += tag in _HIDDEN
        self.verbatim += tag == "pre"
        if tag in _BLOCKS or tag in _MARKS:
            self.parts.append("\n" + _MARKS.get(tag, ""))
        elif tag in ("td", "th"):
            self.parts.append("| " if self.parts[-1].endswith(("\n", " ")) else " | ")
        elif tag == "a":
            self.link = dict(attrs).get("href")

    def handle_endtag(self, tag):
        self.hidden = max(self.hidden - (tag in _HIDDEN), 0)
        self.verbatim = max(self.verbatim - (tag == "pre"), 0)
        if tag in _BLOCKS or tag in _MARKS:
            self.parts.append("\n```\n" if tag == "pre" else "\n")
        elif tag == "a" and self.base and self.link and not self.link.startswith("#"):
            self.parts.append(f" <{urljoin(self.base, self.link)}>")

    def handle_data(self, data):
        if not self.verbatim:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1].endswith(("\n", " ")) else data
        if data and not self.hidden:
            self.parts.append(data)
