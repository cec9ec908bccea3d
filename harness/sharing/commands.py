"""Prompts that are used as `/name`."""

import re

from harness.repo.entry import Entry

# `$5.00` and `$100` are prices.
_PLACE = re.compile(r"\$ARGUMENTS\[(\d{1,3})\]|\$ARGUMENTS\b|\$([1-9])(?!\w|[.,]\d)")
_WORD = re.compile(r"""(["'])(.*?)\1(?!\S)|(\S+)""", re.DOTALL)


def expand(entry: Entry, arguments: str) -> str:
    """`$ARGUMENTS` is all that was typed, and `$1` or `$ARGUMENTS[0]` its first word or quoted phrase.

    Arguments that the text has no place for follow it.
    """
    arguments = arguments.strip()
    words = [quoted or bare for _, quoted, bare in _WORD.findall(arguments)]

    def fill(place: re.Match[str]) -> str:
        if not (place[1] or place[2]):
            return arguments
        index = int(place[1]) if place[1] else int(place[2]) - 1
        return words[index] if index < len(words) else ""

    text, filled = _PLACE.subn(fill, entry.body.strip() or entry.description)
    return f"{text}\n\n{arguments}" if arguments and not filled else text
