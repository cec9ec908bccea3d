"""Search the web."""

import json
import os
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen


def search(query: str, limit: int = 8) -> list[dict]:
    """The best results, each with `title`, `url` and `snippet`."""
    if not query.strip():
        raise ValueError("The query is empty.")
    if service := os.environ.get("SEARXNG_URL", "").strip():
        hits, link, words = _searxng(service, query), "url", "content"
    else:
        hits, link, words = _public(query, limit), "href", "body"
    return [{"title": h.get("title", ""), "url": h[link], "snippet": h.get(words, "")} for h in hits[:limit]]


def _searxng(service, query):
    address = service.rstrip("/").removesuffix("/search")
    try:
        with urlopen(f"{address}/search?{urlencode({'q': query, 'format': 'json'})}", timeout=30) as response:
            return json.load(response)["results"]
    except HTTPError as error:
        error.add_note("A SearXNG service answers only if its `search.formats` setting has `json`.")
        raise


def _public(query, limit):
    try:
        from ddgs import DDGS
    except ImportError:
        raise RuntimeError("Run `%pip install ddgs` first, or have a person set SEARXNG_URL.") from None
    return DDGS().text(query, max_results=limit)
