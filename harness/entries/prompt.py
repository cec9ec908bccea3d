"""The system prompt, from what changes least to what changes most, so that provider caches hold."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from keyword import iskeyword
from pathlib import Path

import msgspec

from harness.base.run_settings import Kind
from harness.base.settings import Adoption
from harness.base.text import count, estimate_tokens, instructions, one_line
from harness.entries import guides
from harness.entries.entry import Compiled, Entry
from harness.entries.foreign import is_only_for_people
from harness.entries.names import FOLDERS, python_name
from harness.entries.project import Project, applies
from harness.entries.repository import Repository
from harness.entries.words import telling, words

_GUIDE_BYTES, _SMALL_GUIDE_BYTES = 32_000, 2_000
_SMALL_MEMORIES = 3
_SMALL_SKILLS = 2
_DESCRIPTION = 1536  # characters; agents written for Claude Code put examples of their use there
_HEADINGS = {
    "prompt": "# Notes",
    "skill": '# Skills\n`help(skills["name"])` has the instructions.',
    "command": "# Commands\n`await harness.read('prompt', name)` has the instructions.",
    "agent": "# Agents\nEach starts like `rlm`.",
    "memory": "# Memories\nLessons from earlier work. Follow those that apply.",
}


class Prompt(msgspec.Struct, frozen=True):
    stable: str  # the same for every task in this workspace
    changing: str
    shown: tuple[str, ...]  # as "kind/name"

    @property
    def text(self) -> str:
        return _join([self.stable, self.changing])


def render_prompt(
    repository: Repository,
    compiled: Compiled,
    project: Project,
    *,
    workspace: Path,
    agent: Entry | None = None,
    task: str = "",
    small: bool = False,
    fenced: bool = False,
    facts: str = "",
    adopt: Mapping[Kind, Adoption] | None = None,
    learns: bool = True,
    subagent: bool = False,
    window: int = 200_000,
) -> Prompt:
    """`adopt` is the run's own setting, which stays when the harness's file changes under it."""
    lessons = _lessons(compiled.config.adopt if adopt is None else adopt, learns, subagent)
    lessons += f" {instructions('layers')}" if compiled.layers and learns and not subagent else ""
    usable = _usable(compiled, project, agent)
    notes = [entry for entry in usable if entry.kind == "prompt" and not (entry.command or entry.guide)]
    pinned = [entry for entry in usable if entry.pinned]
    index = [entry for entry in usable if _is_listed(entry) and (entry.kind == "skill" or not small)]
    room = compiled.config.prompt.budget - _cost(notes) - estimate_tokens(_rules(compiled))
    pinned = _fit(pinned, room - min(_cost(index), room // 4))
    room -= _cost(pinned)

    # An index that depends on the task goes with the changing part.
    chosen: list[Entry] = []
    pointer = ""
    if small:
        chosen = _fit(_clearly_relevant(repository, compiled, index, task), room)
        index = []
    elif _cost(index) > room:
        chosen = _fit(_by_relevance(repository, compiled, index, task, everything=True), room - 60)
        left_out = count(len(index) - len(chosen), "more skill or agent", "more skills and agents")
        index, pointer = [], f"`await harness.search(query)` finds {left_out}."
    memories = _recall(repository, compiled, usable, task, _keys(pinned), fill=not small)
    memories = _close_to(memories, task) if small else memories

    imported = {entry.body.strip() for entry in notes}
    found = [guide for guide in guides.find_guides(project, workspace) if guide.text not in imported]

    stable = [
        instructions("base-small") if small else instructions("base").replace("$lessons", lessons),
        instructions("fenced") if fenced and not small else "",
        agent.body if agent else "",
        _rules(compiled),
        _sections([*notes, *index, *pinned]),
        guides.render(found, _SMALL_GUIDE_BYTES if small else guide_room(window)),
    ]
    # The facts come last, so that what `harness compile` prints is the start of a run's prompt.
    changing = [_sections(chosen), pointer, render_memories(memories), facts and f"# This run\n{facts}"]
    return Prompt(_join(stable), _join(changing), _keys([*notes, *index, *pinned, *chosen, *memories]))


def guide_room(window: int) -> int:
    """In bytes: about an eighth of the model's window."""
    return max(_GUIDE_BYTES, window // 2)


def _is_listed(entry: Entry) -> bool:
    """Claude Code offers its commands to the model, as it does skills."""
    if entry.kind == "prompt":
        return entry.command and entry.in_place and not is_only_for_people(entry)
    return entry.kind != "memory" and not entry.command


def standing_tokens(compiled: Compiled) -> int:
    """What rules, notes, indexes and pinned memories cost where all of them apply."""
    standing = [
        e for e in compiled.entries if not (e.command or e.in_place) and (e.kind != "memory" or e.pinned)
    ]
    return _cost(standing) + estimate_tokens(_rules(compiled))


def recall(
    repository: Repository,
    compiled: Compiled,
    project: Project,
    query: str,
    exclude: Collection[str],
    agent: Entry | str | None = None,
) -> list[Entry]:
    """The memories relevant to a later message. `exclude` has the "kind/name" of those already shown."""
    spec = compiled.find("agent", agent) if isinstance(agent, str) else agent
    return _recall(repository, compiled, _usable(compiled, project, spec), query, exclude, fill=False)


def render_memories(entries: Sequence[Entry]) -> str:
    return _sections(entries)


def _lessons(adopt: Mapping[Kind, Adoption], learns: bool, subagent: bool) -> str:
    """What will become of a lesson that the agent saves."""
    lines = dict(line.split(": ", 1) for line in instructions("lessons").splitlines())
    if subagent and learns:
        return lines["subagent"]
    modes: dict[str, list[str]] = {}
    for kind in FOLDERS:
        modes.setdefault(adopt.get(kind, "review"), []).append(kind)
    adoption = " ".join(
        lines[mode].replace("$kinds", "it" if len(modes) == 1 else f"a new {' or '.join(kinds)}")
        for mode, kinds in modes.items()
    )
    return lines["save"].replace("$adoption", adoption) if learns else lines["none"]


def _usable(compiled: Compiled, project: Project, agent: Entry | None) -> list[Entry]:
    today, skills = date.today().isoformat(), agent.skills if agent else None
    return [
        entry
        for entry in compiled.entries
        if applies(entry, project, agent.name if agent else None, today)
        and (entry.kind != "skill" or skills is None or entry.name in skills)
    ]


def _recall(
    repository: Repository,
    compiled: Compiled,
    usable: list[Entry],
    query: str,
    exclude: Collection[str],
    fill: bool,
) -> list[Entry]:
    """With `fill`, a set of memories that fits is shown whole: words alone miss many that matter."""
    shown, budget = set(exclude), compiled.config.prompt.recall - estimate_tokens(_HEADINGS["memory"])
    memories = [e for e in usable if e.kind == "memory" and f"memory/{e.name}" not in shown]
    everything = fill and len(memories) <= budget // 2 and _cost(memories) <= budget
    ranked = _by_relevance(repository, compiled, memories, query, everything)
    return _fit((entry if _cost([entry]) <= budget else _pointer_to(entry) for entry in ranked), budget)


def _pointer_to(entry: Entry) -> Entry:
    """A memory that could never fit would otherwise never be heard of."""
    return replace(entry, body=f"[Too long to show: `await harness.read('memory', {entry.name!r})`.]")


def _by_relevance(
    repository: Repository, compiled: Compiled, entries: list[Entry], query: str, everything: bool
) -> list[Entry]:
    if not entries or (everything and len(entries) == 1):
        return entries
    from harness.entries.search import search

    rest = {entry.path: entry for entry in entries}
    hits = search(repository, compiled, query, None, {entry.kind for entry in entries})
    ranked = [rest.pop(hit.entry.path) for hit in hits if hit.entry.path in rest]
    return [*ranked, *rest.values()] if everything else ranked


def _close_to(memories: list[Entry], task: str) -> list[Entry]:
    """A small model copies what it is shown, so one shared word in a long text is not enough."""
    asked = _subjects(task)
    own = [(entry, _subjects(f"{entry.name} {entry.description} {entry.body}")) for entry in memories]
    return [entry for entry, has in own if 3 * len(has & asked) >= min(len(has), len(asked))][
        :_SMALL_MEMORIES
    ]


def _subjects(text: str) -> set[str]:
    return {word.removesuffix("s")[:6] for word in telling(words(text))}


def _clearly_relevant(
    repository: Repository, compiled: Compiled, skills: list[Entry], task: str
) -> list[Entry]:
    """A small model calls whatever it is shown, so it sees a skill only if the task all but names it."""
    asked = _subjects(task)
    named = [
        skill
        for skill in skills
        if _subjects(skill.name) <= asked
        or (_subjects(skill.name) & asked and len(_subjects(f"{skill.name} {skill.description}") & asked) > 2)
    ]
    return _by_relevance(repository, compiled, named, task, everything=True)[:_SMALL_SKILLS]


def _fit(entries: Iterable[Entry], budget: int) -> list[Entry]:
    """Whole entries, in order. One that is too long gives way to those after it, but not for ever."""
    kept, passed_over = [], 0
    for entry in entries:
        if (cost := _cost([entry])) <= budget:
            kept.append(entry)
            budget -= cost
        elif (passed_over := passed_over + 1) > 50:
            break
    return kept


def _cost(entries: Iterable[Entry]) -> int:
    return sum(estimate_tokens(_RENDER[_section(entry)](entry)) + 1 for entry in entries)


def _keys(entries: Iterable[Entry]) -> tuple[str, ...]:
    return tuple(f"{entry.kind}/{entry.name}" for entry in entries)


def _join(parts: Iterable[str]) -> str:
    return "\n\n".join(part.strip() for part in parts if part.strip())


def _rules(compiled: Compiled) -> str:
    rules = compiled.config.rules
    return "\n".join(["# Rules", *(f"- {rule}" for rule in rules)]) if rules else ""


def _sections(entries: Sequence[Entry]) -> str:
    return _join(
        "\n".join([heading, *rendered])
        for kind, heading in _HEADINGS.items()
        if (rendered := [_RENDER[kind](entry) for entry in entries if _section(entry) == kind])
    )


def _section(entry: Entry) -> str:
    return "command" if entry.kind == "prompt" and entry.command else entry.kind


def _reference(entry: Entry) -> str:
    name = python_name(entry.name)
    return (
        f"{entry.kind}s.{name}"
        if name.isidentifier() and not iskeyword(name)
        else f"{entry.kind}s[{entry.name!r}]"
    )


def _skill(entry: Entry) -> str:
    calls = "".join(
        f" `{'await ' * f.startswith('async ')}.{f.removeprefix('async ')}`" for f in entry.functions
    )
    return f"- `{_reference(entry)}`: {one_line(entry.description, _DESCRIPTION)}{calls}"


def _agent(entry: Entry) -> str:
    return f"- `{_reference(entry)}(task)`: {one_line(entry.description, _DESCRIPTION)}"


def _note(entry: Entry) -> str:
    return f"\n## {entry.name}\n{entry.body.strip() or entry.description}"


def _memory(entry: Entry) -> str:
    said = "" if entry.description.rstrip("…") in entry.body else entry.description
    return f"\n## {entry.name}\n" + f"{said}\n{entry.body.strip()}".strip()


_RENDER: dict[str, Callable[[Entry], str]] = {
    "prompt": _note,
    "skill": _skill,
    "command": lambda entry: f"- {entry.name}: {one_line(entry.description, _DESCRIPTION)}",
    "agent": _agent,
    "memory": _memory,
}
