"""A harness as an MCP server: other agents search it, read it, and propose edits for review."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

from harness import __version__
from harness.base.errors import HarnessError, UsageError
from harness.base.ids import new_id
from harness.base.run_settings import Kind
from harness.base.text import instructions, one_line
from harness.edits.edit import Action, Draft, Objection, cite_events
from harness.edits.judge import Judge, against_rules
from harness.edits.making import commit_edit
from harness.edits.preparing import Author, Prepared, layer_for, prepare_edit
from harness.entries import trust
from harness.entries.entry import Compiled
from harness.entries.layers import on_disk, parts_of
from harness.entries.project import Project, applies
from harness.entries.repository import Repository, layer_named
from harness.entries.search import search
from harness.models.catalog import Models
from harness.models.interface import ModelChoice
from harness.trajectory.event import now
from harness.trajectory.events import Message

Result = TypeVar("Result")


class NoJudge(HarnessError):
    """No model could be asked, which says nothing about the edit."""


async def objection_to(author: Author, compiled: Compiled, prepared: Prepared) -> Objection | None:
    config = compiled.config
    if not config.rules:
        return None
    if any(trust.missing(*each) for each in parts_of(author.repository, compiled.trees).items()):
        raise NoJudge("the harness waits for `harness trust`.")
    models = Models(confirm=lambda _: False)  # Nobody is there to agree to a download.
    choice = ModelChoice(config.roles.get("judge") or config.model, dict(os.environ), known=config.models)
    try:
        judge = Judge(await models.open(choice), config.limits.cost, "`limits.cost`")
        if judge.small:
            raise HarnessError(f"{judge.name} is too small to judge.")
        return await against_rules(judge, config.rules, prepared.patch, prepared.afterwards)
    except HarnessError as error:
        raise NoJudge(str(error)) from error
    finally:
        await models.close()


class Found(BaseModel):
    kind: Kind
    name: str
    description: str
    score: float


class Read(BaseModel):
    kind: Kind
    name: str
    description: str
    body: str
    path: str
    version: str
    locked: bool


class Proposed(BaseModel):
    id: str
    commit: str
    branch: str
    state: str
    note: str


class Tools:
    """Each docstring is what the calling agent reads. The harness is read afresh for every call."""

    def __init__(self, repository: Repository, workspace: Path) -> None:
        self._repository, self._project = repository, Project.at(workspace)
        self._editing = threading.Lock()  # an edit must see the one before it

    def search(
        self, query: str, kind: Kind | None = None, limit: Annotated[int, Field(ge=1, le=100)] = 10
    ) -> list[Found]:
        """Find the team's memories, skills, prompt notes and agents for this project, best first."""
        hits = search(self._repository, self._compiled(), query, None, [kind] if kind else None)
        return [
            Found(kind=entry.kind, name=entry.name, description=entry.description, score=hit.score)
            for hit in hits
            if applies(entry := hit.entry, self._project, next(iter(entry.agents), None))
        ][:limit]

    def read(self, kind: Kind, name: str) -> Read:
        """Read one entry whole. A skill's scripts and other files lie beside its `path`."""
        if (entry := self._compiled().find(kind, name)) is None:
            raise UsageError(f"There is no {kind} {name!r}. Use `search` to find its name.")
        return Read(
            kind=kind,
            name=name,
            description=entry.description,
            body=entry.body,
            path=str(layer_named(self._repository, entry.layer).folder / entry.path),
            version=entry.oid,
            locked=entry.locked,
        )

    def propose_edit(
        self,
        context: Context[Any, Any],
        kind: Kind,
        name: Annotated[str, Field(description="Such as csv-exports.")],
        reason: Annotated[
            str, Field(description="What happened that shows the need. The reviewer reads it.")
        ],
        action: Action = "create",
        body: Annotated[str, Field(description="The entry's whole text, in Markdown.")] = "",
        description: Annotated[str, Field(description="One line: when the entry matters.")] = "",
        version: Annotated[str, Field(description="From `read`, to update or delete.")] = "",
    ) -> Proposed:
        """Propose a lesson, or a change to an entry. It takes effect only if a person accepts it."""
        if not reason.strip():
            raise UsageError("The reason is empty. Say what happened that shows the need for this edit.")
        if action != "create" and not version:
            raise UsageError(f"To {action} an entry, `read` it first, and pass its `version`.")
        caller = context.session.client_params
        origin = f"mcp:{one_line(caller.client_info.name, 60) if caller else 'unnamed'}"
        draft = Draft(
            action, kind, name, body or None, description or None, reason=reason, read=version or None
        )
        with self._editing:
            layer = layer_for(self._repository, self._compiled(), draft)
            compiled = on_disk(layer, self._project)
            author = Author(layer, compiled, project=self._project)
            prepared, objection, caveat = prepare_edit(author, draft), None, ""
            try:
                objection = asyncio.run(objection_to(author, compiled, prepared))
            except NoJudge as error:  # No run uses the edit before a person has read it, and this.
                caveat = (
                    f"[Not checked against the rules: {one_line(author.redactor.text(str(error)), 200)}] "
                )
                flagged = replace(prepared.draft, reason=caveat + prepared.draft.reason)
                prepared = replace(prepared, draft=flagged)
            origin = author.redactor.text(origin)
            stated = Message(seq=1, time=now(), source="agent", sender=origin, text=reason)
            citation = cite_events(new_id("mcp"), [stated], origin=origin)
            edit = commit_edit(author, prepared, citation, objection)
        if objection:
            raise UsageError(f"The edit was rejected. {objection.reason}")
        note = f"{caveat}It waits for a person: `harness review`. {prepared.advice}".strip()
        return Proposed(id=edit.id, commit=edit.commit, branch=edit.branch, state=edit.state, note=note)

    def _compiled(self) -> Compiled:
        return on_disk(self._repository, self._project)


def server_for(repository: Repository, workspace: Path) -> MCPServer[Any]:
    tools = Tools(repository, workspace)
    server: MCPServer[Any] = MCPServer(
        "git-harness", instructions=instructions("mcp-server"), version=__version__, log_level="WARNING"
    )
    reads = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    adds = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
    server.tool(annotations=reads)(_explained(tools.search))
    server.tool(annotations=reads)(_explained(tools.read))
    server.tool(annotations=adds)(_explained(tools.propose_edit))
    return server


def _explained(tool: Callable[..., Result]) -> Callable[..., Result]:
    """The SDK passes on the message of a `ToolError` only."""

    @functools.wraps(tool)
    def explained(**arguments: Any) -> Result:
        try:
            return tool(**arguments)
        except HarnessError as error:
            raise ToolError(str(error)) from error

    return explained
