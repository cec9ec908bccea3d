"""A stand-in for `gh`, which contacts no host. It refuses whatever the manual of gh 2.23 does not allow.

Its pull requests are in a JSON file beside a bare repository, which stands in for the forge's.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

# Of each command's flags, those that are modelled here. Every one takes a value.
FLAGS = {
    "create": {"--base", "--head", "--title", "--body-file", "--repo"},
    "edit": {"--title", "--body-file", "--repo"},
    "list": {"--head", "--search", "--state", "--limit", "--json", "--repo"},
    "view": {"--json", "--repo"},
}
FIELDS = {
    *("number", "url", "state", "title", "body", "comments", "reviews"),
    *("baseRefName", "headRefName", "isCrossRepository"),
}
REPOSITORY = "github.com/acme/shop"


class Gh:
    """The test's side: it puts the program on the PATH, and acts as people do on the forge's pages."""

    def __init__(self, bare, monkeypatch):
        self.bare, self.folder = bare, bare.parent / "bin"
        self.folder.mkdir()
        program = self.folder / "gh"
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{bare}" "$@"\n')
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{self.folder}{os.pathsep}{os.environ['PATH']}")
        _save(bare, [])

    @property
    def requests(self):
        return _load(self.bare)

    @property
    def misuses(self):
        path = self.bare / "misuses"
        return path.read_text() if path.exists() else ""

    def set(self, number, **fields):
        requests = self.requests
        requests[number - 1].update(fields)
        _save(self.bare, requests)

    def close(self, number, *comments):
        """Each comment is a login, its tie to the repository, and its words. The branch is deleted."""
        said = [
            {"author": {"login": who}, "authorAssociation": tie, "body": body, "createdAt": f"2026-01-0{day}"}
            for day, (who, tie, body) in enumerate(comments, 1)
        ]
        self.set(number, state="CLOSED", comments=said)
        branch = f"refs/heads/{self.requests[number - 1]['headRefName']}"
        _git(self.bare, "update-ref", f"refs/pull/{number}/head", branch)
        _git(self.bare, "update-ref", "-d", branch)

    def log_out(self):
        (self.bare / "logged-out").touch()

    def log_in(self):
        (self.bare / "logged-out").unlink()


class Misuse(Exception):
    pass


def _load(bare):
    return json.loads((bare / "requests.json").read_text())


def _save(bare, requests):
    (bare / "requests.json").write_text(json.dumps(requests))


def _git(bare, *args):
    return subprocess.run(["git", "-C", bare, *args], capture_output=True, text=True).stdout.strip()


def _require(condition, complaint):
    if not condition:
        raise Misuse(complaint)


def _parse(args):
    _require(args[:1] == ["pr"] and args[1:2] and args[1] in FLAGS, f"unknown command {args[:2]}")
    verb, rest, flags, named = args[1], iter(args[2:]), {}, []
    for word in rest:
        if word.startswith("-"):
            _require(word in FLAGS[verb], f"unknown flag: {word}")
            flags[word] = next(rest, None)
            _require(flags[word] is not None, f"flag needs an argument: {word}")
        else:
            named.append(word)
    _require(len(named) == (verb in ("edit", "view")), f"wrong number of arguments: {named}")
    _require(flags.get("--repo", REPOSITORY) == REPOSITORY, "no such repository")
    _require(flags.get("--state", "open") in ("open", "closed", "merged", "all"), "invalid --state")
    _require(flags.get("--limit", "30").isdigit(), "invalid --limit")
    _require(set(flags.get("--json", "url").split(",")) <= FIELDS, "unknown JSON field")
    _require(re.fullmatch(r"head:\S*", flags.get("--search", "head:")), "unknown search qualifier")
    if source := flags.get("--body-file"):
        flags["body"] = (sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()).decode()
        _require(len(flags["body"]) <= 65_536, "the body is too long")
    return verb, flags, named


def _create(bare, flags, requests):
    _require({"--title", "body", "--head"} <= flags.keys(), "it would have to prompt")
    _require(0 < len(flags["--title"]) <= 256, "the title is blank or too long")
    head, base, number = flags["--head"], flags.get("--base", "main"), len(requests) + 1
    _require(
        _git(bare, "rev-list", f"refs/heads/{base}..refs/heads/{head}"), "no commits between the branches"
    )
    _require(not any((r["headRefName"], r["state"]) == (head, "OPEN") for r in requests), "it already exists")
    url = f"https://{REPOSITORY}/pull/{number}"
    made = {"number": number, "url": url, "state": "OPEN", "title": flags["--title"], "body": flags["body"]}
    branches = {"headRefName": head, "baseRefName": base, "isCrossRepository": False}
    requests.append({**made, **branches, "comments": [], "reviews": []})
    return url


def _answer(bare, args):
    verb, flags, named = _parse(args)
    if (bare / "logged-out").exists():
        print("Log in first: gh auth login", file=sys.stderr)
        sys.exit(4)
    requests, fields = _load(bare), flags.get("--json", "url").split(",")
    if verb == "list":
        state = flags.get("--state", "open")
        states = {"all": ("OPEN", "CLOSED", "MERGED"), "closed": ("CLOSED", "MERGED")}.get(
            state, [state.upper()]
        )
        found = [
            {field: request[field] for field in fields}
            for request in reversed(requests)
            if request["state"] in states
            and request["headRefName"] == flags.get("--head", request["headRefName"])
            and request["headRefName"].startswith(flags.get("--search", "").removeprefix("head:"))
        ]
        return json.dumps(found[: int(flags.get("--limit", 30))])
    if verb == "create":
        said = _create(bare, flags, requests)
    else:
        request = next(
            (r for r in requests if named[0] in (str(r["number"]), r["url"], r["headRefName"])), None
        )
        _require(request, "no such pull request")
        if verb == "view":
            return json.dumps({field: request[field] for field in fields})
        _require({"--title", "body"} & flags.keys(), "it would have to prompt")
        request.update(title=flags.get("--title", request["title"]), body=flags.get("body", request["body"]))
        said = request["url"]
    _save(bare, requests)
    return said


if __name__ == "__main__":
    try:
        print(_answer(Path(sys.argv[1]), sys.argv[2:]))
    except Misuse as misuse:
        with Path(sys.argv[1], "misuses").open("a") as log:
            print(sys.argv[2:], misuse, file=log)
        sys.exit(str(misuse))
