"""A task's input: the files that a small model is shown, and telling both sides of a changed `context`."""

import asyncio
import os
import re
import shlex
from pathlib import Path, PurePath

from harness.base.env_files import is_env_file
from harness.base.text import instructions
from harness.git.command import Git
from harness.git.worktree import tracked_files
from harness.runtime import context
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.trajectory.event import Event
from harness.trajectory.events import Message, RunResumed

_MOST_FILES, _MOST_WORDS = 4, 2000
_MOST_BYTES = 8000  # in all, and less than a command may print
_PREVIEW_LINES = 30
_WORD = re.compile(r"[`\"]([^`\"\n]{1,200})[`\"]|([\w./~@+-]{1,200})")
_PATH = re.compile(r"[\w./~@+-]*/[\w.@+-]+\.[a-z]{1,5}|[\w-]+\.(py|md|txt|toml|ya?ml|json|csv|sh|rs|go|ts)")
_KEYS = re.compile(r"(?i)^id_[a-z\d]+$|\.(pem|key|p12|pfx|jks|keystore|tfvars|tfstate)$")
_SECRETS = re.compile(r"(?i)(secret|credential|passw(or)?d|token)s?(\.(json|ya?ml|toml|ini|txt|conf))?$")
_DATA = (".csv", ".tsv", ".log", ".jsonl")
# It gets sums and counts wrong by eye, so only these kinds of task may be answered without code.
_SUMMARY = re.compile(
    r"(?i)^\W*(please )?(explain|describe|summari[sz]e|what (does|do|is) .* (do|for|about)\W*$)"
)
_LOOKUP = re.compile(r"(?i)^\W*(in \S+ )?(what|which|who|where|why|how (does|do|is|are))\b")
_WORK = re.compile(
    r"(?i)\b(many|much|count|number of|sum|total|average|mean|median|max|min|maximum|minimum|most|least|size"
    r"|length|(larg|bigg|small|long|short|high|low)est|and (then )?(fix|add|change|write|remove|run))\b"
)


class Inputs(Policy):
    observes = (RunResumed,)

    def __init__(self, run: Run) -> None:
        self.run = run
        self._new = True  # The files were hashed a moment ago.
        self._woken = False
        self._seen: dict[str, tuple[object, str]] = {}
        self._told: dict[str, str] = {}

    def observe(self, event: Event) -> None:
        self._new = False

    async def started(self) -> None:
        self._woken = True

    async def before_turn(self) -> None:
        run, given = self.run, self.run.start.context
        if given is None:
            return
        new, woken = self._new and not run.state.turns, self._woken
        self._new = self._woken = False
        if new:
            return
        # A live kernel keeps a single file's text, but reads a mapping's files at each use.
        if run.kernel.live and not (woken and given.kind == "files"):
            return
        changed = await asyncio.to_thread(context.changes, given, self._seen)
        if changed and changed != self._told:
            text = _notice(changed)
            run.remark(text, warning=True)
            run.tell(f"{text} So has any other name for it. Check what you worked out from it.", "context")
        self._told = changed


def _notice(changed: dict[str, str]) -> str:
    parts = {
        "It now has the new contents of": [name for name, digest in changed.items() if digest],
        "It no longer has": [name for name, digest in changed.items() if not digest],
    }
    said = (f"{words} {context.listed(names, 10)}." for words, names in parts.items() if names)
    return " ".join(["`context` has changed since this run began.", *said])


class NamedFiles(Policy):
    _seen = 0

    def __init__(self, run: Run) -> None:
        self.run = run

    async def before_turn(self) -> None:
        run = self.run
        fresh = [message for message in run.state.inbox if message.seq > self._seen and self._asks(message)]
        self._seen = run.log.seq
        if not fresh or not (model := (await run.models.model()).info).small:
            return
        task = fresh[-1].text
        names, unknown = await asyncio.to_thread(_named, task, run.workspace)
        room = min(model.context_window, _MOST_BYTES) // max(len(names), 1)
        read = {name: await self._read(name, room) for name in names}
        shown = {name: found for name, found in read.items() if found}
        plain = not run.start.context and not _WORK.search(task.replace("/", "_").replace(".", "_"))
        if plain and _SUMMARY.search(task) and not shown and (names or unknown):
            cause = "may hold secrets, or is not text" if names else f"is not a file in {run.workspace}"
            raise Ending("failed", f"{(names or unknown)[0]} {cause}, so the model was not shown it.")
        if not shown:
            return
        whole = all(complete and not name.endswith(_DATA) for name, (_, complete) in shown.items())
        by_eye = plain and shown == read and bool(_SUMMARY.search(task) or (whole and _LOOKUP.search(task)))
        parts = [_quoted(name, *found, None if by_eye else _PREVIEW_LINES) for name, found in shown.items()]
        advice = instructions("files-read" if by_eye else "files-open")
        run.tell("\n\n".join([*parts, f"{advice}\nTask: {task}"]), "files", key=f"files:{fresh[-1].seq}")
        if by_eye and (cut := [name for name, (_, complete) in shown.items() if not complete]):
            run.remark(f"The model is shown only the start of {', '.join(cut)}.", warning=True)

    def _asks(self, message: Message) -> bool:
        return message.source == "user" or (
            message.source == "agent" and message.sender == self.run.start.parent
        )

    async def _read(self, name: str, room: int) -> tuple[str, bool] | None:
        """Its start, and whether that is all. It is read in the sandbox, as a cell would."""
        run = self.run
        if await asyncio.to_thread(_may_hold_secrets, run.workspace, name):
            return None
        sandbox = await run.kernel.template()
        done = await sandbox.command(f"head -c {room} -- {shlex.quote(name)}", run.workspace, 10)
        if done.exit_code != 0 or "\0" in done.output:
            return None
        complete = (run.workspace / name).stat().st_size <= room
        # A secret that the cut has halved would not be recognised, so the last word goes.
        text = done.output if complete else done.output[: max(map(done.output.rfind, "\n ")) + 1]
        return run.redactor.text(text), complete


def _named(task: str, workspace: Path) -> tuple[list[str], list[str]]:
    """The workspace's files that the task names, by path or by a name that is unique; and paths of none."""
    words = dict.fromkeys(quoted or bare.rstrip(".") for quoted, bare in _WORD.findall(task)[:_MOST_WORDS])
    tracked = _tracked(workspace) if any("." in word for word in words) else []
    found, unknown = [], []
    for word in words:
        if os.path.isfile(path := workspace / word):  # noqa: PTH113 (a name that is too long is no file)
            real = path.resolve()
            found += (
                [str(real.relative_to(workspace.resolve()))]
                if real.is_relative_to(workspace.resolve())
                else []
            )
        elif "." in word and len(ends := [name for name in tracked if name.endswith(f"/{word}")]) == 1:
            found += ends
        elif _PATH.fullmatch(word) and not word.startswith(("/", "~")):
            unknown.append(word)
    return list(dict.fromkeys(found))[:_MOST_FILES], unknown


def _may_hold_secrets(workspace: Path, name: str) -> bool:
    """Tools keep credentials in hidden files, so one of those is shown only if Git tracks it."""
    path = (workspace / name).resolve()
    if is_env_file(path) or _KEYS.search(path.name) or _SECRETS.search(path.name):
        return True
    return any(part.startswith(".") for part in PurePath(name).parts) and name not in _tracked(workspace)


def _tracked(workspace: Path) -> list[str]:
    return tracked_files(Git(workspace)) or []


def _quoted(name: str, text: str, complete: bool, most_lines: int | None) -> str:
    lines = text.splitlines()
    heading = (
        "This is the file" if complete and lines[:most_lines] == lines else "This is the start of the file"
    )
    return "\n".join([f"{heading} {name}:", "", "````", *lines[:most_lines], "````"])
