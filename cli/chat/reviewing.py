"""`/refine` and `/review`: making edits, and deciding on them."""

import re
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from harness.base.errors import HarnessError, UsageError
from harness.base.text import one_line
from harness.cli.chat import blocks
from harness.cli.chat.blocks import Gutter, diff, grid, plain
from harness.cli.chat.conversation import Chat
from harness.cli.chat.screen import Question
from harness.cli.edits import config_of, facts_of, state_of
from harness.edits.edit import Edit
from harness.edits.states import every_edit, find_edit
from harness.entries.repository import Repository, layer_named
from harness.runtime.request import RunResult
from harness.service import operations as ops
from harness.trajectory import events as ev
from harness.trajectory.store import Follower

_CHOICES = (("a", "accept"), ("r", "reject"), ("p", "propose"), ("e", "reword"), ("l", "later"))
_PREAMBLE = ("index ", "new file mode 100644", "deleted file mode ", "--- ", "+++ ")


def refine(chat: Chat, instructions: str) -> None:
    """Before the first message, it learns from the last run in this folder."""
    word, rest = first_word(instructions)
    if word.lower() == "rollback":
        return _roll_back(chat, *first_word(rest))
    link = chat.link
    if not (run := link.run or link.store.last_in(link.workspace)):
        raise UsageError("There is nothing to learn from yet. Give the agent a task first.")
    request = link.request(model=link.flags.get("model"), base_url=link.flags.get("base_url"))
    with chat.doing("Refining"):
        refiner = link.call(ops.StartRefine(request, run, instructions=instructions))
        chat.refined = result = _await(chat, refiner)
    chat.standing.stumbled = False
    chat.recount()
    if result.status != "done":
        chat.complain(f"Refining ended: {result.reason or result.status}")
    elif result.answer:
        chat.screen.show(blocks.answer(result.answer))
    if result.edits:
        _go_through(chat, [edit.id for edit in result.edits])
    else:
        chat.say("No edit was made.")


def review(chat: Chat, reference: str) -> None:
    chat.recount()
    if reference or chat.pending:
        _go_through(chat, [reference] if reference else list(chat.pending))
    else:
        chat.say("No edit is pending.")


def accept(chat: Chat, reference: str) -> None:
    from harness.edits.adoption import when_accepted

    edit = _find(chat, reference, "/accept")
    outcome = when_accepted(_home(chat, edit), config_of(_home(chat, edit)), edit)
    if outcome.note:
        raise HarnessError(outcome.note)
    _decided(chat, outcome.edit)


def reject(chat: Chat, arguments: str) -> None:
    from harness.cli import deciding

    reference, reason = first_word(arguments)
    found = _find(chat, reference, "/reject")
    rejected, closed = deciding.reject(chat.link.repository, [found], reason, chat.link.workspace)
    for edit in rejected:
        _decided(chat, edit)
    for said in closed:
        chat.say(said)


def _roll_back(chat: Chat, reference: str, reason: str) -> None:
    from harness.cli.deciding import revert

    edit = _find(chat, reference, "/refine rollback")
    if edit.state == "pending":
        return reject(chat, f"{edit.id} {reason or 'It was rolled back.'}")
    edit, advice = revert(chat.link.repository, edit, reason, chat.link.workspace)
    _decided(chat, edit)
    if advice:
        chat.say(advice, "yellow")


def _await(chat: Chat, refiner: str) -> RunResult:
    follower = Follower(chat.link.store, refiner)
    try:
        while not (result := chat.link.result(refiner, 0.05)):
            if chat.cancelled.is_set():
                chat.link.call(ops.Interrupt(refiner))
            if chat.leaving:
                raise HarnessError("The chat has ended.")
            chat.catch_up()
            for _, event in follower.poll():
                if isinstance(event, ev.CellStarted) and chat.chore:
                    chat.chore = (f"Refining: {one_line(event.code, 40)}", chat.chore[1])
    except KeyboardInterrupt:
        chat.link.call(ops.Interrupt(refiner))
        raise
    return result


def _go_through(chat: Chat, references: list[str]) -> None:
    asking = chat.screen.attended
    for number, reference in enumerate(references, 1):
        edit = _find(chat, reference, "/review")  # Rejecting one may have taken others with it.
        chat.screen.show(_card(chat, edit))
        if edit.state == "adopted":
            chat.advise(f"/refine rollback {edit.id} undoes it.")
        elif edit.state == "pending":
            place = f" ({number} of {len(references)})" if len(references) > 1 else ""
            asking = _settle(chat, edit, Question(f"Adopt it?{place}", _CHOICES) if asking else None)
    chat.recount()


def _settle(chat: Chat, edit: Edit, question: Question | None) -> bool:
    """Whether the person answered. After a choice that failed, they choose again."""
    while True:
        key = chat.screen.ask(question) if question else None
        try:
            if _act(chat, edit, key):
                return key is not None
        except HarnessError as error:
            chat.complain(str(error))
        if _find(chat, edit.id, "/review").state != "pending":
            return True


def _act(chat: Chat, edit: Edit, key: str | None) -> bool:
    if key == "a":
        accept(chat, edit.id)
    elif key == "r":
        why = chat.screen.ask(Question("Why? The refiner learns from it. Enter skips this; Esc goes back."))
        if why is None:
            return False
        reject(chat, f"{edit.id} {why}")
    elif key in ("p", "e"):
        command = ["propose"] if key == "p" else ["accept", "--edit"]
        succeeded = chat.hand_to(*command, edit.id)
        chat.recount()
        return succeeded
    else:
        advice = f"It stays pending: /accept {edit.id}, or /reject it."
        chat.advise(advice)
    return True


def _card(chat: Chat, edit: Edit) -> RenderableType:
    from harness.edits.reviewing import review_of

    header, found = edit.header, review_of(_home(chat, edit), edit)
    title = Text.assemble(
        plain(f"{header.action.capitalize()} {header.entry}", "bold"),
        (f"  {edit.id}", "magenta"),
        (f"  {state_of(edit, found.applies)}", "dim"),
    )
    parts = Group(
        title,
        grid(facts_of(edit), "dim", ""),
        *(blocks.problem(text, "yellow") for text in found.problems),
        Text(),
        *_patch(found.diff),
    )
    return Gutter(parts, "┃ ", "┃ ", "magenta") if chat.screen.live else parts


def _patch(text: str) -> Iterator[Text]:
    """Each file under its name. What Git says of a mode, a rename or a binary file stays."""
    for part in filter(None, re.split(r"^diff --git ", text.rstrip("\n"), flags=re.MULTILINE)):
        head, mark, hunks = part.rstrip("\n").partition("\n@@")
        names, *facts = head.split("\n")
        same = re.fullmatch(r"a/(.*) b/\1", names)
        yield plain(same[1] if same else names, "bold")
        yield from (plain(fact, "yellow") for fact in facts if not fact.startswith(_PREAMBLE))
        if mark:
            yield diff(f"@@{hunks}")


def _find(chat: Chat, reference: str, command: str) -> Edit:
    if not reference:
        raise UsageError(f"Name the edit: {command} ID. `harness log` lists them.")
    return find_edit(every_edit(chat.link.repository), reference)


def _home(chat: Chat, edit: Edit) -> Repository:
    return layer_named(chat.link.repository, edit.layer)


def _decided(chat: Chat, edit: Edit) -> None:
    chat.recompile()
    chat.recount()
    chat.say(f"{edit.id} is {state_of(edit)}: {edit.header.entry}", "green" * (edit.state == "adopted"))


def first_word(text: str) -> tuple[str, str]:
    """And the rest."""
    first, rest = [*text.split(None, 1), "", ""][:2]
    return first, rest
