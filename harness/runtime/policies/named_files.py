"""A small model opens no file by itself, so it is shown those that its task names."""

import asyncio
import re

from harness.base.text import instructions
from harness.runtime.policies.checks import Checks
from harness.runtime.policy import Ending, Policy
from harness.runtime.run import Run
from harness.runtime.shown_files import named, quoted, read_start
from harness.trajectory.events import Message

_MOST_BYTES = 8000  # in all, and less than a command may print
_PREVIEW_LINES = 30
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


class NamedFiles(Policy):
    _seen = 0

    def __init__(self, run: Run, checks: Checks) -> None:
        self.run, self._checks = run, checks

    async def before_turn(self) -> None:
        run = self.run
        fresh = [message for message in run.state.inbox if message.seq > self._seen and self._asks(message)]
        self._seen = run.log.seq
        if not fresh or not (model := (await run.models.model()).info).small:
            return
        from harness.runtime.policies import mending  # Only a small model needs it.

        task = fresh[-1].text
        names, unknown = await asyncio.to_thread(named, task, run.workspace)
        key, terms = f"files:{fresh[-1].seq}", run.state.terms
        mends = mending.is_asked(task) and not (
            run.start.context or terms.plan or terms.sandbox == "readonly"
        )
        if mends and (told := await mending.briefing(run, self._checks, task, names)):
            run.tell(told, "files", key=key)
            return
        room = min(model.context_window, _MOST_BYTES) // max(len(names), 1)
        read = {name: await read_start(run, name, room) for name in names}
        shown = {name: found for name, found in read.items() if found}
        plain = not run.start.context and not _WORK.search(task.replace("/", "_").replace(".", "_"))
        if plain and _SUMMARY.search(task) and not shown and (names or unknown):
            cause = "may hold secrets, or is not text" if names else f"is not a file in {run.workspace}"
            raise Ending("failed", f"{(names or unknown)[0]} {cause}, so the model was not shown it.")
        if not shown:
            return
        whole = all(complete and not name.endswith(_DATA) for name, (_, complete) in shown.items())
        by_eye = plain and shown == read and bool(_SUMMARY.search(task) or (whole and _LOOKUP.search(task)))
        parts = [quoted(name, *found, None if by_eye else _PREVIEW_LINES) for name, found in shown.items()]
        advice = instructions("files-read" if by_eye else "files-open")
        run.tell("\n\n".join([*parts, f"{advice}\nTask: {task}"]), "files", key=key)
        if by_eye and (cut := [name for name, (_, complete) in shown.items() if not complete]):
            run.remark(f"The model is shown only the start of {', '.join(cut)}.", warning=True)

    def _asks(self, message: Message) -> bool:
        return message.source == "user" or (
            message.source == "agent" and message.sender == self.run.start.parent
        )
