"""Questions about a long text, after the four kinds of task in RULER (Hsieh et al., 2024).

The texts and wordings are our own. Lengths are in tokens, at four characters each.
"""

import json
import os
import random
import re
import sys
from pathlib import Path

LENGTHS = {
    "train": [1_000, 10_000, 10_000, 100_000],
    "holdout": [1_000, 1_000, 1_000, 10_000, 10_000, 100_000, 100_000, 1_000_000, 1_000_000, 10_000_000],
}
_ADJECTIVES = "amber brisk calm dusty eager faint grand humble icy jolly keen lofty mild noble pale quiet"
_NOUNS = "anchor basket candle drum engine feather garden hammer island jacket kettle ladder mirror needle"
_VERBS = "stands waits rests leans"


def _noise(rng: random.Random, tokens: int) -> list[str]:
    nouns = _NOUNS.split()
    sentences = [f"The {a} {verb} beside the {b}." for a in nouns for b in nouns for verb in _VERBS.split()]
    return rng.choices(sentences, k=tokens * 4 // 35)


def _hide(rng: random.Random, tokens: int, facts: list[str]) -> str:
    """The facts keep their order. A line has eight sentences."""
    text = _noise(rng, tokens - len(" ".join(facts)) // 4)
    for place, fact in zip(sorted(rng.sample(range(len(text)), len(facts))), facts, strict=True):
        text[place] = fact
    return "\n".join(" ".join(text[at : at + 8]) for at in range(0, len(text), 8))


def _keys(rng: random.Random, count: int) -> list[str]:
    return rng.sample([f"{a}-{noun}" for a in _ADJECTIVES.split() for noun in _NOUNS.split()], count)


def _numbers(rng: random.Random, count: int) -> list[str]:
    return [str(number) for number in rng.sample(range(1_000_000, 10_000_000), count)]


def needle(rng: random.Random, tokens: int) -> tuple[str, str, list[str]]:
    keys, values = _keys(rng, 4), _numbers(rng, 4)
    facts = [f"The serial number of {key} is {value}." for key, value in zip(keys, values, strict=True)]
    asked = rng.randrange(4)
    return _hide(rng, tokens, facts), f"What is the serial number of {keys[asked]}?", [values[asked]]


def values(rng: random.Random, tokens: int) -> tuple[str, str, list[str]]:
    (key, other), found = _keys(rng, 2), _numbers(rng, 6)
    facts = [f"A ticket for {key if n < 4 else other} is {value}." for n, value in enumerate(found)]
    rng.shuffle(facts)
    return _hide(rng, tokens, facts), f"List every ticket for {key} that the text mentions.", found[:4]


def chain(rng: random.Random, tokens: int) -> tuple[str, str, list[str]]:
    names = ["".join(rng.choices("BCDFGHJKLMNPQRSTVWXZ", k=5)) for _ in range(6)]
    one, other = _numbers(rng, 2)
    sources = [one, other, *names[:4]]  # two chains of three, interleaved
    facts = [f"SET {name} = {source}." for name, source in zip(names, sources, strict=True)]
    asked = rng.randrange(2)
    question = "The text has assignments of the form `SET NAME = VALUE`. Which variables end up holding"
    return _hide(rng, tokens, facts), f"{question} {sources[asked]}?", names[asked::2]


def common(rng: random.Random, tokens: int) -> tuple[str, str, list[str]]:
    words = rng.sample(_NOUNS.split() + _ADJECTIVES.split(), 30)
    often = max(tokens * 4 // 12 // 39, 1)
    listed = words[:3] * 4 * often + words[3:] * often
    rng.shuffle(listed)
    text = "\n".join(f"{number % 1000}. {word}" for number, word in enumerate(listed, 1))
    return text, "The text is a numbered list of words. Which three words are the most common?", words[:3]


# With what an answer of the kind looks like, so that listing every candidate does not pass.
KINDS = {
    needle: r"\b\d{7}\b",
    values: r"\b\d{7}\b",
    chain: r"\b[B-DF-HJ-NP-TV-XZ]{5}\b",
    common: rf"\b(?:{'|'.join((_NOUNS + ' ' + _ADJECTIVES).split())})\b",
}


def make(seed: int) -> None:
    for split, lengths in LENGTHS.items():
        for number, tokens in enumerate(lengths):
            for kind, pattern in KINDS.items():
                name = f"{split}-{number}-{kind.__name__}-{tokens}"
                text, task, answer = kind(random.Random(f"{seed} {name}"), tokens)
                problem = {"name": name, "split": split, "task": task, "context": text}
                problem |= {"expected": {"all": answer, "like": pattern}, "solution": [f"finish({answer!r})"]}
                print(json.dumps(problem))


def grade() -> None:
    expected = json.loads(Path("expected.json").read_text())
    answer = Path(os.environ["HARNESS_ANSWER_FILE"]).read_text()
    if set(re.findall(expected["like"], answer)) != set(expected["all"]):
        sys.exit(f"Wrong answer. Expected: {', '.join(expected['all'])}")
    print(1)


if __name__ == "__main__":
    make(int(sys.argv[2])) if sys.argv[1] == "make" else grade()
