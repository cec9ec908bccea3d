"""Cutting text into the words that search compares."""

import re
import unicodedata

_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W_]+")
_FILLER = """
a about after all also am an and any are as at be because been before being between both but by can could d
did do does doing each for from had has have having he her here hey hi him his how i if in into is it its just
ll m may me might more most much my need of on or other our out over please re s shall she should so some
such t than thank thanks that the their them then there these they this those through to too up us ve very
want was we were what when where which while who whom why will with would you your
able assist could get give help know let like looking provide show specific tell
"""
_COMMON = frozenset(_FILLER.split())


def words(text: str) -> list[str]:
    """Korean, Chinese and their like attach or run words together, so they go in overlapping pairs."""
    if not text.isascii():
        text = _UNSPACED.sub(_pairs, unicodedata.normalize("NFKC", text))
    found = []
    for word in _WORD.findall(text):
        found.append(word.lower())
        if not (word.islower() or word.istitle()) and len(parts := _CAMEL.split(word)) > 1:
            found += [part.lower() for part in parts]
    return found


def telling(found: list[str]) -> list[str]:
    """Without the words that say nothing of a subject."""
    return [word for word in found if word not in _COMMON]


def _pairs(found: re.Match[str]) -> str:
    run = found[0]
    # A Chinese word may be any one character; a Korean one of one syllable comes before its particle.
    singles = run if "\u3400" <= run[0] <= "\u9fff" else run[0]
    return f" {' '.join([*singles, *(run[n : n + 2] for n in range(len(run) - 1))])} "
