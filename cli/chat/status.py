"""The lines around the prompt: what the agent is doing, a question's keys, and the status line."""

import time

from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.utils import get_cwidth

from harness.cli.agents_view.rows import brief
from harness.cli.chat.conversation import Chat
from harness.cli.chat.paint import lines_of, plain
from harness.cli.chat.screen import Question
from harness.cli.chat.welcome import model_name
from harness.cli.values import money
from harness.text import count, one_line, printable

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_INTERRUPTIBLE = ("Starting", "Refining", "Running")


def activity(chat: Chat) -> StyleAndTextTuples:
    standing = chat.standing
    doing, since = chat.chore or ("Writing" if chat.transcript.tail else standing.activity, standing.since)
    minutes, seconds = divmod(int(max(time.time() - since, 0)), 60)
    notes = [f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"]
    if standing.unread and not chat.chore:
        notes.append(f"{count(len(standing.unread), 'message')} queued")
    if not chat.chore or doing.startswith(_INTERRUPTIBLE):
        notes.append("Esc interrupts")
    return [
        ("class:accent", f"{_SPINNER[int(time.time() * 10) % len(_SPINNER)]} "),
        ("", printable(one_line(doing, 50))),
        ("class:quiet", f"  {' · '.join(notes)}"),
    ]


def keys_of(question: Question, armed: bool, typing: bool, width: int) -> StyleAndTextTuples:
    """The keys go on a line of their own, rather than break in the middle."""
    rows = lines_of(plain(question.text), width, False)
    keys: StyleAndTextTuples = []
    if typing and question.choices:
        keys = [("class:quiet", "  Send or clear your line to answer.")]
    elif armed:
        for key, meaning in question.choices:
            keys += [("class:accent bold", f"  {key}"), ("", f" {meaning}" if meaning else "")]
    fits = get_cwidth(rows[-1] + "".join(part[1] for part in keys)) <= width
    return [("bold", "\n".join(rows) + ("" if fits else "\n")), *keys]


def status_line(chat: Chat, width: int) -> StyleAndTextTuples:
    """In a narrow window, the model's name gives way to the figures."""
    standing, glance, usage = chat.standing, chat.glance, chat.standing.usage
    parts: list[tuple[str, str]] = []
    if glance:
        share = glance.window_used / glance.context_window
        parts.append(("class:warning" if share > 0.7 else "class:quiet", f"context {share:.0%}"))
    if usage.tokens:
        parts.append(
            ("class:quiet", money(usage.cost_usd) if usage.cost_usd else f"{brief(usage.tokens)} tokens")
        )
    if standing.children:
        parts.append(("class:accent", count(len(standing.children), "agent")))
    if chat.pending:
        parts.append(("class:edit", f"{count(len(chat.pending), 'edit')} pending"))
    modes = {"goal": standing.goal, "autonomous": chat.link.unattended}
    parts += [("class:accent", mode) for mode, on in modes.items() if on]
    effort = standing.model.thinking if standing.model else chat.link.flags.get("thinking")
    name = printable(model_name(chat) or "no model yet") + (f" ({effort})" if effort else "")
    room = width - 3 - sum(get_cwidth(text) + 3 for _, text in parts)
    name = name if get_cwidth(name) <= room else one_line(name.rpartition("/")[2], max(room, 8))
    line: StyleAndTextTuples = [("class:quiet", f"  {name}")]
    for part in parts:
        line += [("class:quiet", " · "), part]
    hint = "Ctrl-O unfolds" if chat.transcript.unfolded else "/help"
    if (spare := room - get_cwidth(name) - len(hint)) > 2:
        line.append(("class:quiet", " " * spare + hint))
    return line
