"""The names that only pass a cell's call on to the host. `help()` shows the model their docstrings."""

import builtins
import os
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from .channel import call, call_sync

_EDIT_OPTIONS = ("description", "reason", "expect", "files", "evals", "span", "run", "layer")


class Outcome(dict[str, Any]):
    """How a command ended: `exit_code` and `output`, as attributes or as keys."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"An outcome has {' and '.join(self)}, and no {name}.")
        return self[name]


class Text(str):
    """A string that may also be awaited."""

    def __await__(self) -> Generator[None, None, str]:
        yield from ()
        return str(self)


class Job:
    """A background command. `id` names it; `background.get(id)` gives this handle again."""

    def __init__(self, id: str) -> None:
        self.id = id

    async def wait(self, timeout: float | None = None) -> Outcome:
        """Its `.exit_code` and the end of its `.output`. Waiting does not use the cell's time.

        After `timeout` seconds it raises TimeoutError, and the job goes on.
        """
        return Outcome(await call("job.wait", id=self.id, timeout=timeout))

    def tail(self, lines: int = 40) -> Text:
        """The last lines of its output so far."""
        return Text(call_sync("job.tail", id=self.id, lines=lines))

    def kill(self) -> Text:
        """End it, with all that it started."""
        return Text(call_sync("job.kill", id=self.id))

    def __repr__(self) -> str:
        return f"<job {self.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _handle, (self.id,)


def _handle(id: str) -> Job:
    """Parked variables name this function."""
    return Job(id)


class Background:
    """Start a long shell command in the current folder. A message tells you when it ends.

        job = await background("make test")
        job.tail(); job.kill(); (await job.wait()).exit_code

    It has a sandbox like yours, with the same localhost but its own /tmp. Start a dev server this way.
    """

    async def __call__(self, cmd: str) -> Job:
        return Job(await call("job.start", command=cmd, folder=str(Path.cwd())))

    def get(self, id: str) -> Job:
        """The handle of the job with this id."""
        return Job(id)

    def __repr__(self) -> str:
        return "<background: see help(background)>"


async def request_approval(command: str, reason: str) -> Outcome:
    """Ask a person to let one shell command run outside the sandbox, once, in the workspace.

    Returns its `.exit_code` and `.output`. Raises PermissionError if it is denied.
    The person reads the exact command, so keep it short and plain. Waiting does not use the cell's time.
    """
    return Outcome(await call("request_approval", command=command, reason=reason))


async def request_sandbox(profile: str, reason: str) -> str:
    """Ask a person for one host ("example.com", "localhost:5432"), or for a wider sandbox:
    "workspace" (write), "network" (every host) or "off". Raises PermissionError if it is denied.

    A host, or the network, can be used at once. Your variables are kept.
    """
    return str(await call("request_sandbox", profile=profile, reason=reason))


async def commit(message: str, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> str:
    """Commit these files and folders as they are now, new and deleted ones too. Returns the commit's id.

        await commit("Parse dates in UTC", ["src/dates.py", "tests"])

    Nothing else is committed, whatever is staged. The project's hooks run, and if one fails, this raises.
    The harness's files and protected paths are refused. In a folder that you name, they and ignored files are
    left out. Ordinary `git` commands work too.
    """
    named = [paths] if isinstance(paths, str | os.PathLike) else paths
    return str(await call("commit", message=message, paths=[str(Path(path).absolute()) for path in named]))


class Entries:
    """What agents here know. A kind is "memory", "prompt", "skill" or "agent".

        await harness.create("memory", "csv-exports", "Exports use `;`. Pass sep=';'.",
                             description="CSV exports use semicolons", reason="The first read failed.")
        await harness.create("skill", "exports", "Reads an export.", reason="Needed in every report.",
                             files={"skill.py": source})     # skills.exports.<function> from the next turn
        entry = await harness.read("memory", "csv-exports")
        await harness.update("memory", "csv-exports", entry["body"] + "They are Latin-1.", reason="...")
        await harness.delete(kind, name, reason="..."); await harness.search("csv"); await harness.list()

    Each edit is a Git commit, and its note says who adopts it. You and your subagents use it next turn.
    An edit also takes `expect` (what should now go better), `span=(first, last)` (the events in `history`
    that justify it), `evals` (new files under evals/), and front matter, which None removes:
    memory: tags, pinned, expires="YYYY-MM-DD"; prompt: agents, globs; agent: model, skills, mcp, sandbox,
    limits, output; any: repos. A new memory holds for this project only, unless repos=[].
    A new entry takes `layer`: "personal" for this person's preference, "project" for a fact about this code,
    "team" for a procedure that serves every project. An update goes to the layer that holds the entry.
    """

    async def create(
        self, kind: str, name: str, body: str, description: str | None = None, **options: Any
    ) -> Any:
        """It never replaces an entry. Returns the edit's id and state, and a note on near entries."""
        return await _edit("create", kind, name, body, {"description": description, **options})

    async def update(self, kind: str, name: str, body: str | None = None, **options: Any) -> Any:
        """`body` replaces the whole text. What you leave out stays; a file set to None is deleted."""
        return await _edit("update", kind, name, body, options)

    async def delete(self, kind: str, name: str, reason: str = "", **options: Any) -> Any:
        """Remove an entry that is wrong or of no more use."""
        return await _edit("delete", kind, name, None, {"reason": reason, **options})

    async def read(self, kind: str, name: str) -> Any:
        """The whole entry: description, body, fields and, for a skill, files."""
        return await call("harness.read", kind=kind, name=name)

    async def search(self, query: str, kind: str | None = None, limit: int = 10) -> builtins.list[Any]:
        """The entries that bear on the query, best first."""
        return [*await call("harness.search", query=query, kind=kind, limit=limit)]

    async def list(self, kind: str | None = None) -> builtins.list[Any]:
        """The kind, name and description of each entry that applies in this project."""
        return [*await call("harness.list", kind=kind)]

    def __repr__(self) -> str:
        return "<harness: see help(harness)>"


async def _edit(action: str, kind: str, name: str, body: str | None, options: dict[str, Any]) -> Any:
    known = {key: value for key, value in options.items() if key in _EDIT_OPTIONS and value is not None}
    fields = {
        key: value.isoformat() if hasattr(value, "isoformat") else value
        for key, value in options.items()
        if key not in _EDIT_OPTIONS
    }
    return await call("harness.edit", action=action, kind=kind, name=name, body=body, fields=fields, **known)


class Refine:
    """Have another agent read this run so far and make up to three edits to the harness.

        await refine.run("Why did the first three builds fail?")

    It happens at the end of this turn, at this run's cost, and you are told the result.
    When you already know the lesson, `harness.create` is cheaper.
    """

    async def run(self, instructions: str = "") -> str:
        return str(await call("refine.run", instructions=instructions))

    def __repr__(self) -> str:
        return "<refine: see help(refine)>"


class _Hits(list[dict[str, Any]]):
    """A list that may also be awaited, since nearly every other call here has to be."""

    def __await__(self) -> Generator[None, None, "_Hits"]:
        yield from ()
        return self


class History:
    """This run's events up to the present cell, compacted ones too, as a sequence of dicts.

    Each has `seq` and `type`: message (text), reply (text), cell_started (code), cell_finished (output).
    """

    def search(self, pattern: str, limit: int = 20) -> list[dict[str, Any]]:
        """Where a regular expression matches, in any case. `history[hit["index"]]` is the whole event."""
        return _Hits(call_sync("history.search", pattern=pattern, limit=limit))

    async def runs(self, query: str = "", limit: int = 10) -> list[dict[str, Any]]:
        """Earlier runs in this workspace that mention the query's words: task, status, answer, matches."""
        return list(await call("history.runs", query=query, limit=limit))

    def __len__(self) -> int:
        return int(call_sync("history.length"))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._between(0, 2**62)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return next(self._between(chosen, chosen + 1))
        first = min(chosen, default=0)
        events = list(self._between(first, max(chosen, default=-1) + 1))
        return [events[number - first] for number in chosen]

    def _between(self, start: int, stop: int) -> Iterator[dict[str, Any]]:
        while start < stop and (page := call_sync("history.page", start=start, stop=stop)):
            yield from page
            start += len(page)

    def __repr__(self) -> str:
        return "<history: see help(history)>"


class Compact:
    async def run(self, focus: str = "") -> str:
        """Replace the conversation with a summary at the end of this turn. Variables and `history` stay."""
        return str(await call("compact", focus=focus))

    def __repr__(self) -> str:
        return "<compact: await compact.run(focus)>"


class Goal:
    """The goal that a person gave this run. It stands until you complete it or are blocked."""

    async def get(self) -> Any:
        """Its text, its status and the tokens spent so far, or None if there is no goal."""
        return await call("goal.get")

    async def complete(self, summary: str = "") -> None:
        """All of the goal holds. The run ends after this turn, if its checks pass. It answers `summary`."""
        await call("goal.complete", summary=summary)

    async def blocked(self, reason: str) -> None:
        """Only a person can get it further. The run ends after this turn, and they read `reason`."""
        await call("goal.blocked", reason=reason)

    async def wait(self, seconds: float | str) -> str:
        """Put off your next turn by `seconds` (or "10m"), at no cost. A message ends the wait early.

        It returns at once, so make it the cell's last line.
        """
        return str(await call("goal.wait", seconds=seconds))

    def __repr__(self) -> str:
        return "<goal: see help(goal)>"


class Heartbeats:
    """Prompts that you are sent again and again, even after you finish. Delete one when its job is done."""

    async def create(self, prompt: str, interval: float | str = "5m") -> Any:
        """`interval` is seconds, or such as "5m"; from 1s to 30d. Returns the heartbeat, with its "id"."""
        return await call("heartbeat.create", prompt=prompt, interval=interval)

    async def list(self) -> Any:
        """Yours and the user's, 20 at most."""
        return await call("heartbeat.list")

    async def update(self, id: Any, prompt: str | None = None, interval: float | str | None = None) -> Any:
        """Change one of yours. Its interval starts again."""
        return await call("heartbeat.update", id=_id_of(id), prompt=prompt, interval=interval)

    async def delete(self, id: Any) -> None:
        """End one of yours."""
        await call("heartbeat.delete", id=_id_of(id))

    def __repr__(self) -> str:
        return "<rlm_heartbeat: see help(rlm_heartbeat)>"


def _id_of(heartbeat: Any) -> Any:
    return heartbeat.get("id") if isinstance(heartbeat, dict) else heartbeat
