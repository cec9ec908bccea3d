"""The review of a pull request, as the subject of a refiner. Only its team's comments are read."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.text import count
from harness.edits.edit import CODE_REVIEW
from harness.edits.subject import RunLog, Subject
from harness.entries.project import Project, normalise
from harness.features.team.forges.finding import Kind, WebRepository, address_of, forge_at
from harness.features.team.forges.interface import Comment
from harness.git.command import Git
from harness.trajectory.events import Message
from harness.trajectory.log import encode

_REQUEST = re.compile(r"(https?://[^\s?#]+?)/(?:-/)?(pull|pulls|merge_requests)/(\d{1,9})(?:[/?#]\S*)?")
_KINDS: dict[str, Kind] = {"pull": "github", "pulls": "gitea", "merge_requests": "gitlab"}
_HUNK = 12  # the last lines of a comment's part of the diff, which ends at the line that it is about


@dataclass(frozen=True)
class CodeReview:
    subject: Subject
    sha256: str


def read_review(url: str, workspace: Path, environ: Mapping[str, str]) -> CodeReview:
    named = _REQUEST.fullmatch(url.strip())
    if not named or not (address := address_of(named[1], environ, _KINDS[named[2]])):
        raise UsageError(
            "That is not the address of a pull request. It ends in /pull/12 on GitHub, "
            "/pulls/12 on Gitea or Forgejo, and /-/merge_requests/12 on GitLab."
        )
    forge = forge_at(Git(workspace), address, environ)
    request = forge.request(int(named[3]))
    comments = sorted((c for c in forge.comments(request.number) if c.text.strip()), key=lambda c: c.time)
    said = [comment for comment in comments if comment.member]
    outsiders = len(comments) - len(said)
    if not said:
        others = f", only {count(outsiders, 'comment')} by others" if outsiders else ""
        raise UsageError(
            f"{request.url} has no comment by its repository's team{others}. There is nothing to learn from."
        )
    heading = f"The request, by {request.author or 'someone'}, is {request.state}: {request.title}"
    spoken = [("", heading, said[0].time), *((*part, each.time) for each in said for part in _parts(each))]
    events = [
        Message(seq=seq, time=time, source="user" if who else "runner", sender=who or "forge", text=text)
        for seq, (who, text, time) in enumerate(spoken, 1)
    ]
    title = f"the review of {request.url}"
    title += f" (and not {count(outsiders, 'comment')} from outside its team)" if outsiders else ""
    record = RunLog(request.url, events, origin=CODE_REVIEW)
    subject = Subject((record,), _project(address, workspace), title=title, focus="refine-review")
    return CodeReview(subject, hashlib.sha256(b"".join(map(encode, events))).hexdigest())


def _parts(comment: Comment) -> Iterator[tuple[str, str]]:
    """Who speaks, and the words. Code and quotations, which anyone may have written, have no speaker."""
    lines = comment.text.strip().splitlines()
    quoted = [line for line in lines if line.lstrip().startswith(">")]
    if code := comment.code.splitlines()[-_HUNK:]:
        yield "", "\n".join([f"The next comment is on these lines of {comment.path}:", *code])
    elif comment.path:
        yield "", f"The next comment is on {comment.path}."
    if quoted:
        yield "", "\n".join(["The next comment quotes this:", *quoted])
    words = "\n".join(line for line in lines if line not in quoted).strip()
    yield comment.author, f"{comment.author}: {words}"


def _project(address: WebRepository, workspace: Path) -> Project:
    """A lesson from another repository's review is about that repository."""
    here, name = Project.at(workspace), normalise(f"{address.root}/{address.path}")
    return here if here.matches([address.path]) else Project(Path(os.devnull), (), "").known_as(name)
