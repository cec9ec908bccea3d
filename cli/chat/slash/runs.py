"""Commands about the run itself: which one it is, how large, and what it has used."""

import itertools
import re

from harness.cli.chat import blocks, past
from harness.cli.chat.conversation import Chat
from harness.cli.chat.paint import diff as painted
from harness.cli.chat.paint import grid
from harness.cli.chat.screen import Question
from harness.cli.undoing import lines_of
from harness.cli.values import ago, money, spending
from harness.conversation import Usage
from harness.errors import UsageError
from harness.runtime.marker import require_person
from harness.text import count, one_line
from harness.trajectory.event import moment
from harness.trajectory.usage import usage_by

_LISTED = 9  # so that one key chooses


def compact(chat: Chat, focus: str) -> None:
    _run(chat)
    run, before = chat.link.open(), chat.link.glance()
    with chat.doing("Compacting"):
        chat.link.call("compact", run=run, focus=focus)
    chat.catch_up()
    if chat.working:
        chat.say("It will be compacted at the end of this turn.")
    elif before and chat.glance:
        chat.say(f"The context went from {before.window_used:,} to {chat.glance.window_used:,} tokens.")


def diff(chat: Chat, _: str) -> None:
    from harness.service.undo import diff

    if patch := diff(chat.link.repository, _run(chat)):
        chat.screen.show(painted(patch.removesuffix("\n")))
    else:
        chat.say("No file has changed.")


def undo(chat: Chat, arguments: str) -> None:
    from harness.service.undo import Asked, undo

    words = re.sub(r"--to[\s=]+", "", arguments).split()
    numbers = [word for word in words if word not in ("--dry-run", "--force")]
    if len(numbers) > 1 or not all(word.isdecimal() for word in numbers):
        raise UsageError("/undo takes --to SEQ, --dry-run and --force.")
    require_person("undo a run")
    asked = Asked(int(numbers[0]) if numbers else None, "--dry-run" in words, "--force" in words)
    with chat.doing("Undoing"):
        undone = undo(chat.link.repository, _run(chat), asked, chat.link.call)
    for text, color in lines_of(undone, "/undo"):
        chat.say(text, color or "")


def usage(chat: Chat, _: str) -> None:
    store = chat.link.store
    rows, total = usage_by(store, store.family(_run(chat)), "child")
    if len(rows) > 1:
        most = sorted(rows, key=lambda row: -row.input_tokens - row.output_tokens)[:_LISTED]
        cells: list[tuple[str, ...]] = [
            (f"{row.input_tokens + row.output_tokens:,} tokens", money(row.cost_usd), one_line(row.label, 48))
            for row in most
        ]
        cells += [("", "", f"and {len(rows) - _LISTED:,} more")] * (len(rows) > _LISTED)
        chat.screen.show(grid(cells, "", "", "dim"))
    used = Usage(total.input_tokens, total.output_tokens, total.cached_tokens, total.cost_usd)
    chat.say(f"{count(total.calls, 'call')}: {spending(used)}")


def agents(chat: Chat, _: str) -> None:
    if chat.screen.live:
        chat.hand_to("agents")
    else:
        from harness.cli.agents_view.board import Board
        from harness.cli.agents_view.rows import HEADER, as_cells, every_row

        rows = [HEADER, *map(as_cells, every_row(Board(chat.link.store).refresh()))]
        chat.screen.show(grid(rows, *[""] * len(HEADER)))


def go_on(chat: Chat, _: str) -> None:
    _run(chat)
    if chat.working or chat.standing.status == "done":
        raise UsageError("Nothing was cut short, so there is nothing to go on with.")
    chat.go_on()


def more(chat: Chat, _: str = "") -> None:
    chat.screen.show(chat.transcript.unfolded or blocks.remark("Nothing is folded."))


def fork(chat: Chat, name: str) -> None:
    old = _run(chat)
    with chat.doing("Forking"):
        copy = chat.link.call("fork", harness=chat.link.harness, run=old, name=name or None)
    chat.attach(copy, recap=False)
    chat.say(f"You are now in {copy}, a copy. /resume {old} goes back.")


def resume(chat: Chat, reference: str) -> None:
    link = chat.link
    if run := link.store.resolve(reference, link.workspace) if reference else _choose(chat):
        _part(chat)
        start = link.store.start(link.store.start(run).root)
        elsewhere = "" if start.workspace == str(link.workspace) else f", which works in {start.workspace}"
        chat.screen.show(blocks.remark(f"Continuing {start.run}{elsewhere}."), aside=True)
        chat.attach(start.run)


def new(chat: Chat, message: str) -> None:
    _part(chat)
    chat.attach(None)
    chat.say("A new conversation.")
    if message:
        chat.send(message)


def stop(chat: Chat, _: str) -> None:
    chat.link.call("stop", run=_run(chat), request=chat.link.request())


def leave(chat: Chat, _: str) -> None:
    chat.leaving = True


def _choose(chat: Chat) -> str | None:
    link = chat.link
    others = (s for s in past.conversations(link.store) if s.workspace == str(link.workspace))
    found = [
        link.store.summary(s) for s in itertools.islice((s for s in others if s.run != link.run), _LISTED)
    ]
    if not found:
        chat.say("There is no other conversation in this folder.")
        return None
    rows: list[tuple[str, ...]] = [
        (str(number), s.run[:8], ago(moment(s.started)), s.status, one_line(s.name or s.title, 44))
        for number, s in enumerate(found, 1)
    ]
    chat.screen.show(grid(rows, "bold cyan", "dim", "dim", "dim", ""))
    key = chat.screen.ask(Question("Which one?", tuple((row[0], "") for row in rows)))
    return found[int(key) - 1].run if key else None


def _part(chat: Chat) -> None:
    if chat.working:
        chat.say(f"{chat.link.run} goes on. /resume turns back to it.", "dim")


def _run(chat: Chat) -> str:
    if not chat.link.run:
        raise UsageError("This conversation has not begun. Send a message first, or /resume another.")
    return chat.link.run
