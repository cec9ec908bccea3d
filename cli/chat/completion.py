"""Completing slash commands, their arguments, and `@` paths."""

import itertools
import os
import re
import subprocess
import time
from collections.abc import Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from harness.cli.chat import slash
from harness.cli.chat.conversation import Chat
from harness.text import printable

_MOST, _FRESH_SECONDS = 50, 10


class Completions(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._files: tuple[float, list[str]] = (-_FRESH_SECONDS, [])

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor
        if path := re.search(r"(?<!\S)@(\S*)\Z", before[-500:]):
            for name in itertools.islice(self._paths(path[1]), _MOST):
                yield Completion(name.replace(" ", "\\ "), -len(path[1]), display=name)
        elif re.fullmatch(r"/[\w:.-]*", before):
            known = slash.summaries(self._chat)
            for name in sorted(known, key=lambda name: not name.startswith(before[1:])):
                if before[1:] in name:
                    yield Completion(f"/{name}", -len(before), display_meta=printable(known[name]))
        elif typed := re.fullmatch(r"/(\w+(?: rollback)?) +(\S*)", before):
            for word in self._arguments(typed[1]):
                if word.startswith(typed[2]) and (typed[2] or complete_event.completion_requested):
                    yield Completion(word, -len(typed[2]))

    def _arguments(self, command: str) -> list[str]:
        from harness.improve.edits.states import all_edits

        if command == "refine rollback":
            edits = all_edits(self._chat.link.repository)
            return [edit.id for edit in reversed(edits) if edit.state in ("pending", "adopted")]
        if command in ("review", "accept", "reject"):
            return self._chat.pending
        if command == "model":
            return list(self._chat.compiled.config.models)
        return list(slash.COMMANDS[command].words) if command in slash.COMMANDS else []

    def _paths(self, typed: str) -> Iterator[str]:
        """What is in the folder typed so far, then any of the project's files with that in its path."""
        folder, slash_, start = typed.rpartition("/")
        try:
            with os.scandir(self._chat.link.workspace / os.path.expanduser(folder + slash_)) as entries:  # noqa: PTH111
                near = sorted(
                    folder + slash_ + entry.name + "/" * entry.is_dir()
                    for entry in entries
                    if entry.name.startswith(start) and (start or not entry.name.startswith("."))
                )
        except OSError:
            near = []
        far = (
            sorted((name for name in self._project() if typed.lower() in name.lower()), key=len)
            if typed
            else []
        )
        return (name for name in dict.fromkeys([*near, *far]) if name.isprintable())

    def _project(self) -> list[str]:
        if time.monotonic() - self._files[0] > _FRESH_SECONDS:
            listed = subprocess.run(
                ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"],
                cwd=self._chat.link.workspace,
                capture_output=True,
                check=False,
            )
            self._files = (time.monotonic(), os.fsdecode(listed.stdout).split("\0")[:-1])
        return self._files[1]
