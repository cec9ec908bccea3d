"""Between the protocol's content and ours: prompts in, and events out as session updates."""

import json
from collections.abc import Iterator, Sequence
from typing import TypeAlias
from urllib.parse import unquote

from acp import schema

from harness.base.conversation import Image
from harness.base.errors import UsageError
from harness.base.run_settings import McpServer
from harness.base.text import encodable, fenced, one_line
from harness.trajectory import events as ev
from harness.trajectory.descriptions import describe
from harness.trajectory.event import Event

Update: TypeAlias = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AvailableCommandsUpdate
)


def read_prompt(blocks: Sequence[object]) -> tuple[str, tuple[Image, ...]]:
    parts, images = [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                parts.append(block.text)
            case schema.ImageContentBlock():
                images.append(Image(block.mime_type, block.data))
            case schema.ResourceContentBlock():
                parts.append(_place(block.uri))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as file):
                parts.append(f"{_place(file.uri)}:\n{fenced(file.text, '')}")
            case schema.EmbeddedResourceContentBlock():
                parts.append(_place(block.resource.uri))
            case _:
                raise UsageError("A prompt can hold text, files and images. Leave out the rest.")
    text = "\n".join(parts)
    if not text.strip() and not images:
        raise UsageError("The prompt is empty. Say what to do.")
    return text if text.strip() else "[image]", tuple(images)


def read_servers(servers: Sequence[object] | None) -> dict[str, McpServer]:
    found = {}
    for server in servers or ():
        match server:
            case schema.McpServerStdio():
                env = {variable.name: variable.value for variable in server.env}
                found[server.name] = McpServer(server.command, tuple(server.args), env)
            case schema.McpServerHttp() | schema.McpServerSse():
                headers = {header.name: header.value for header in server.headers}
                found[server.name] = McpServer(url=server.url, headers=headers)
            case _:
                raise UsageError("An MCP server must be a command or a URL. Leave out the others.")
    return found


def said(text: str) -> Update:
    return schema.AgentMessageChunk(content=_text(text))


def boxed(text: str, language: str = "text") -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(type="content", content=_text(fenced(text, language)))


class Narrator:
    """The root's words are messages. Every agent's cells are tool calls."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._names: dict[str, str] = {}
        self._cells: dict[tuple[str, str], ev.CellStarted] = {}
        self._streamed = ""

    def partial(self, text: str) -> Iterator[Update]:
        """The reply that is being written. Only what is new is sent."""
        if text.startswith(self._streamed) and text != self._streamed:
            yield said(text[len(self._streamed) :])
            self._streamed = text

    def updates(self, run: str, event: Event, replaying: bool = False) -> Iterator[Update]:
        own = run == self._root
        match event:
            case ev.Message(source="user") if own and replaying:
                yield schema.UserMessageChunk(content=_text(event.text))
            case ev.Reply() if own:
                yield from self._reply(event)
            case ev.ChildStarted():
                self._names[event.child] = f"{event.name}: "
            case ev.CellStarted():
                self._cells[run, event.call] = event
                yield schema.ToolCallStart(
                    tool_call_id=f"{run}#{event.seq}",
                    title=self._names.get(run, "") + one_line(event.code),
                    kind="execute",
                    status="in_progress",
                    content=[boxed(event.code, "python")],
                    raw_input={"code": event.code},
                )
            case ev.CellFinished() if started := self._cells.pop((run, event.call), None):
                yield _finished(f"{run}#{started.seq}", started, event)
                if own and event.finished:
                    yield _answer(event.answer)
            case ev.Remarked(warning=True) | ev.EditMade() if found := describe(event):
                yield said(f"\n\n{found.headline}\n\n")
            case ev.StatusChanged() if own and event.status not in ev.ACTIVE:
                self._streamed = ""

    def _reply(self, reply: ev.Reply) -> Iterator[Update]:
        streamed, self._streamed = self._streamed, ""
        if reply.thinking:
            yield schema.AgentThoughtChunk(content=_text(reply.thinking))
        if reply.text.strip() not in streamed:
            rest = reply.text.removeprefix(streamed)
            yield said(f"\n\n{rest}" if streamed and rest == reply.text else rest)


def _answer(answer: object) -> Update:
    return said(answer if isinstance(answer, str) else fenced(json.dumps(answer, ensure_ascii=False), "json"))


def _finished(identity: str, started: ev.CellStarted, cell: ev.CellFinished) -> Update:
    pictures = (schema.ImageContentBlock(data=each.data, mime_type=each.media_type) for each in cell.images)
    return schema.ToolCallProgress(
        tool_call_id=identity,
        status="completed" if cell.status == "ok" else "failed",
        content=[
            boxed(started.code, "python"),
            *([boxed(cell.output)] if cell.output.strip() else []),
            *(schema.ContentToolCallContent(type="content", content=picture) for picture in pictures),
        ],
        raw_output={"status": cell.status, "output": cell.output},
    )


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=encodable(text))


def _place(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if uri.startswith("file://") else uri
