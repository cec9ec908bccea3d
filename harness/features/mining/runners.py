"""The command that runs just a change's own tests."""

import json
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress

from harness.features.mining.candidates import TEST_NAME, Candidate
from harness.git.command import Git
from harness.git.objects import listed

PLACEHOLDER = "{tests}"
_PYTEST = ".venv/bin/python -m pytest -q"
_FAILED = re.compile(r"(?m)^FAILED ([^\s\[]+::[^\s\[]+)")
_NODE_FILE = re.compile(r".*(?<!\.d)\.[cm]?[jt]sx?")
_NODE_FOLDER = re.compile(r"(.*/)?(tests?|spec|__tests__)/(?!.*(fixture|helper|support|util|setup)).*")
_NODE_RUNNERS = ("vitest", "jest", "mocha", "ava", "tap", "tape", "jasmine")


def command_for(git: Git, candidate: Candidate, given: str | None) -> str | None:
    """None if it changed no test that we can run. `given` is the person's own command."""
    named = [path for path in candidate.tests if TEST_NAME.fullmatch(path)]
    if given:
        return given.replace(PLACEHOLDER, _words(named or candidate.tests))
    if python := [path for path in named if path.endswith(".py")]:
        return f"{_PYTEST} {_words(python)}"
    node = [path for path in candidate.tests if path in named or _NODE_FOLDER.fullmatch(path)]
    if (node := list(filter(_NODE_FILE.fullmatch, node))) and (runner := _node_runner(git, candidate.parent)):
        return f"{runner} {_words(node)}"
    return None


def without_failures(command: str, output: str) -> str | None:
    """For tests that fail even with the fix, as one does that needs the network. None if there is no way."""
    if command.startswith(_PYTEST) and (failed := dict.fromkeys(_FAILED.findall(output))):
        return f"{command} {shlex.join(f'--deselect={name}' for name in failed)}"
    return None


def _words(paths: Collection[str]) -> str:
    return shlex.join(f"./{path}" if path.startswith("-") else path for path in paths)


def _node_runner(git: Git, commit: str) -> str | None:
    """As package.json calls it, with its options and without its choice of files."""
    folders = listed(git, commit, folders=True)
    for words in _scripts(git.blobs([f"{commit}:package.json"])[0] or b""):
        start = next((at for at, word in enumerate(words) if word in _NODE_RUNNERS), None)
        if start is not None:
            program = [f"node_modules/.bin/{words[start]}", *(["run"] if words[start] == "vitest" else [])]
        elif "node" in words and "--test" in words:
            start, program = words.index("node"), ["node"]
        else:
            continue
        variables = [word for word in words[:start] if re.match(r"[A-Z_]+=", word)]
        options = [
            word
            for before, word in zip(words[start:], words[start + 1 :], strict=False)
            if word not in ("run", "--watch", "--coverage")
            and (word.startswith("-") or (before.startswith("-") and not _selects(word, folders)))
        ]
        return shlex.join([*(["env", *variables] if variables else []), *program, *options])
    return None


def _selects(word: str, tree: dict[str, tuple[str, str]]) -> bool:
    path = word.removeprefix("./").rstrip("/")
    return "*" in word or bool(TEST_NAME.fullmatch(path)) or tree.get(path, ("", ""))[0] == "040000"


def _scripts(package: bytes) -> Iterator[list[str]]:
    """The words of each command in the scripts, those for tests first."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # It is malformed, or has none.
        scripts = json.loads(package)["scripts"]
        for name in sorted(scripts, key=lambda name: (name != "test", "test" not in name)):
            yield from map(shlex.split, re.split(r"&&|\|\|?|;", scripts[name]))
