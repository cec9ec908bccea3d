"""A model's Markdown as a tree of plain elements, which static/text.js draws. No HTML is ever made."""

import re
from typing import TypeAlias

from markdown_it import MarkdownIt
from markdown_it.token import Token

Node: TypeAlias = "str | tuple[str, dict[str, str], list[Node]]"  # text, or a name, attributes and children

_LONGEST = 100_000  # characters; more is shown plain
_WEB = re.compile(r"https?://(?:[^/?#]*@)?([^/?#]+)", re.IGNORECASE)
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_NAMES = {"h1": "h3", "h2": "h3", "h4": "h3", "h5": "h3", "h6": "h3"}  # None may pass for the page's own.


def tree_of(text: str) -> list[Node] | None:
    return _nodes(_PARSER.parse(text)) if len(text) <= _LONGEST else None


def _nodes(tokens: list[Token]) -> list[Node]:
    levels: list[list[Node]] = [[]]
    opened: list[Token] = []
    for token in tokens:
        if token.nesting > 0:
            opened.append(token)
            levels.append([])
        elif token.nesting < 0:
            children = levels.pop()
            levels[-1] += _element(opened.pop(), children)
        else:
            levels[-1] += _leaf(token)
    return levels[0]


def _leaf(token: Token) -> list[Node]:
    match token.type:
        case "inline":
            return _nodes(token.children or [])
        case "fence" | "code_block":
            return [("pre.block", {}, [token.content.rstrip("\n")])]
        case "code_inline":
            return [("code", {}, [token.content])]
        case "softbreak" | "hardbreak" | "hr":
            return [(token.tag, {}, [])]
        case "image":  # Loading it would tell its server that the page was read.
            return _link(str(token.attrs["src"]), [token.content or "image"])
    return [token.content]


def _element(token: Token, children: list[Node]) -> list[Node]:
    if token.hidden:  # the paragraphs of a tight list
        return children
    if token.tag == "a":
        return _link(str(token.attrs["href"]), children)
    if token.tag == "table":
        return [(".table", {}, [("table", {}, children)])]
    name = _NAMES.get(token.tag, token.tag) + ".figure" * (token.attrs.get("style") == "text-align:right")
    return [(name, {"start": str(token.attrs["start"])} if "start" in token.attrs else {}, children)]


def _link(address: str, words: list[Node]) -> list[Node]:
    """Only the web is linked, and the host is always in view, since the words are the model's."""
    if not (web := _WEB.match(address)):
        return words if words == [address] else [*words, ("span.quiet", {}, [f" ({address})"])]
    host: list[Node] = [] if words == [address] else [("span.quiet", {}, [f" ({web[1]})"])]
    return [("a", {"href": address}, words), *host]
