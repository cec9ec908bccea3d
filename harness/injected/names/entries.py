"""`harness`: reading and editing the entries."""

import builtins
from typing import Any

from ..channel import call

_OPTIONS = ("description", "reason", "expect", "files", "evals", "span", "run")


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
    known = {key: value for key, value in options.items() if key in _OPTIONS and value is not None}
    fields = {
        key: value.isoformat() if hasattr(value, "isoformat") else value
        for key, value in options.items()
        if key not in _OPTIONS
    }
    return await call("harness.edit", action=action, kind=kind, name=name, body=body, fields=fields, **known)


NAMES: dict[str, object] = {"harness": Entries()}
