"""Starting a refiner: an ordinary run, in an empty folder, whose `context` is the trajectory."""

import asyncio
import dataclasses
import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from harness.base import text
from harness.base.errors import HarnessError, UsageError
from harness.base.files import write_whole
from harness.base.settings import Config, ModelSettings
from harness.base.text import count, one_line
from harness.edits.adoption import Decision
from harness.edits.edit import Citation, Draft, Edit
from harness.edits.evidence import evidence_of
from harness.edits.live import LiveEdits
from harness.edits.patches import added_text
from harness.edits.small_refiner import MOST
from harness.edits.states import all_edits
from harness.edits.subject import Subject
from harness.entries import trees, trust
from harness.entries.compile import compile_tree
from harness.entries.documents import Unreadable, load_yaml
from harness.entries.entry import Compiled
from harness.entries.repository import Repository
from harness.entries.search import search
from harness.models import locality
from harness.models.interface import ModelChoice, ModelInfo
from harness.runtime.context import OWN_COPY
from harness.runtime.family import Family
from harness.runtime.host import Host
from harness.runtime.request import RunRequest, RunResult
from harness.runtime.run import Run
from harness.runtime.secrets import Secrets
from harness.trajectory import events as ev
from harness.trajectory.event import Event
from harness.trajectory.events import EditMade, models_of
from harness.trajectory.log import from_json
from harness.trajectory.store import Store

if TYPE_CHECKING:
    from harness.runtime.family import Family
    from harness.runtime.run import Run

SAVED = "assignment.json"  # in the refiner's folder, for as long as another host may have to take it up
_NO_CASES = {"fixtures", "contexts", "hidden", "recordings"}
_TURNS = 40
_ENTRIES, _DECIDED, _RUNS, _PLACES = 150, 40, 20, 12


@dataclasses.dataclass(frozen=True)
class Assignment:
    subject: Subject
    instructions: str
    by_person: bool  # whose words the instructions are
    small: bool
    scratch: Path

    def cite(self, refiner: str, run: str | None, span: tuple[int, int] | None) -> Citation:
        said = self.instructions if self.by_person else ""
        return dataclasses.replace(self.subject.cite(run, span), refiner=refiner, instructions=said)

    def save(self, folder: Path) -> None:
        """Without the subject's events, which the refiner's `context` holds."""
        records = tuple(dataclasses.replace(record, events=()) for record in self.subject.records)
        bare = dataclasses.replace(self, subject=dataclasses.replace(self.subject, records=records))
        write_whole(folder / SAVED, json.dumps(msgspec.to_builtins(bare, enc_hook=str)).encode())

    @classmethod
    def load(cls, folder: Path) -> "Assignment":
        events: dict[str, list[Event]] = defaultdict(list)
        try:
            saved = json.loads((folder / SAVED).read_bytes())
            bare = msgspec.convert(saved, cls, dec_hook=lambda kind, text: kind(text))
            for data in map(json.loads, (folder / OWN_COPY).read_bytes().splitlines()):
                events[data["run"]].append(from_json(data))
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise UsageError(
                f"The refinement in {folder} cannot go on: {error}. Start another with `harness refine`."
            ) from error
        records = tuple(
            dataclasses.replace(
                record, events=events[record.run], store=record.store and Store(folder.parent)
            )
            for record in bare.subject.records
        )
        return dataclasses.replace(bare, subject=dataclasses.replace(bare.subject, records=records))


class Desk:
    """`tree.shared(Desk)`. It is empty unless the tree was started to refine."""

    def __init__(self, family: "Family") -> None:
        self.assignment: Assignment | None = None


class RefinerEdits(LiveEdits):
    def __init__(self, family: "Family") -> None:
        super().__init__(family)
        self._turn = asyncio.Lock()

    def install(self) -> None:
        """Take the place of the tree's `LiveEdits`."""
        self._family.share(LiveEdits, self)

    async def account_for(self, run: "Run") -> None:
        """Count the edits made under an earlier host, which may have died between a commit and its event."""
        known = await asyncio.to_thread(all_edits, self._family.repository)
        own = [edit for edit in known if edit.header.refiner in self._family.runs]
        logged = {edit.id for each in self._family.runs.values() for edit in each.state.edits}
        for edit in (edit for edit in own if edit.id not in logged):
            did = edit.header
            made = EditMade(
                id=edit.id,
                commit=edit.commit,
                branch=edit.branch,
                action=did.action,
                kind=did.kind,
                name=did.name,
                state=edit.state,
            )
            run.record(made, durable=True)
        self._made = sum(edit.state != "rejected" for edit in own)

    async def make(self, run: "Run", draft: Draft, cite: Callable[[], Citation]) -> Decision:
        citation, assignment = await asyncio.to_thread(cite), self._family.shared(Desk).assignment
        async with self._turn:
            usual = self.project
            self.project = assignment.subject.project_of(citation.run) if assignment else usual
            cases = {path: _with_project(path, text, self.project.name) for path, text in draft.evals.items()}
            try:
                return await self.carry_out(run, dataclasses.replace(draft, evals=cases), citation)
            finally:
                self.project = usual

    async def carry_out(self, run: "Run", draft: Draft, citation: Citation) -> Decision:
        return await super().make(run, draft, lambda: citation)


def _with_project(path: str, text: str, project: str) -> str:
    """Without it, a case that is run from elsewhere would not be shown the lesson that it tests."""
    if not path.lower().endswith((".yaml", ".yml")) or _NO_CASES.intersection(path.split("/")):
        return text
    case = _read(text)
    if not isinstance(case, dict) or "task" not in case or case.get("project"):
        return text
    wanted = {**case, "project": project}
    appended = re.sub(r"\s*\Z", "\n", text, count=1) + f"project: {json.dumps(project, ensure_ascii=False)}\n"
    fits = "project" not in case and _read(appended) == wanted
    return appended if fits else json.dumps(wanted, indent=2, ensure_ascii=False, default=str) + "\n"


def _read(text: str) -> object:
    try:
        return load_yaml(text).value
    except Unreadable:
        return None


async def refine(
    host: Host, request: RunRequest, subject: Subject, instructions: str = "", *, by_person: bool = True
) -> RunResult:
    """Learn from the subject. The request gives the harness, keys, model and limits."""
    run = await start_refiner(host, request, subject, instructions, by_person=by_person)
    try:
        await run.idle()
    finally:
        await host.release(run.family)
    return run.result()


async def start_refiner(
    host: Host,
    request: RunRequest,
    subject: Subject,
    instructions: str = "",
    *,
    by_person: bool = True,
    editing: Callable[[Family], RefinerEdits] = RefinerEdits,
) -> Run:
    """As `Host.start`: release the run's tree when done with it."""
    repository, config = await asyncio.to_thread(_open, request)
    name, base_url = _model(config, request, subject.model)
    choice = ModelChoice(name, request.environ, base_url, request.thinking, config.models)
    model = (await host.models.open(choice)).info
    if not (request.model or request.base_url or config.roles.get("refine")):
        for record in subject.records:  # Another agent's log does not say where its model was.
            if record.store and locality.would_leave(models_of(record.events), model):
                raise locality.refusal(f"Run {record.run}", model, "refiner", "--model or `roles.refine`")
    live = host.find(subject.run)
    scratch = Path(tempfile.mkdtemp(prefix="harness-refine-")).resolve()
    try:
        secrets = await asyncio.to_thread(_secrets, config, subject)
        (scratch / "work").mkdir()
        redactor = secrets.redactor(request.environ)
        await asyncio.to_thread(subject.write, scratch / "context", redactor)
        instructions = redactor.mask(instructions)  # The run logs them before it is given these secrets.
        whose = "The person's" if by_person else "The agent's own"
        asked = f"\n\n{whose} instructions: {instructions.strip()}" if instructions.strip() else ""
        own = RunRequest(
            request.harness,
            str(scratch / "work"),
            request.environ,
            task=f"Refine the harness from {subject.title or subject.run}.{asked}",
            name=request.name,
            purpose="refine",
            trust=request.trust,
            model=name,
            base_url=base_url,
            thinking=request.thinking,
            context_copy=str(scratch / "context"),
            hide=tuple(map(str, dict.fromkeys((repository.top, repository.common_dir)))),
            sandbox="off" if config.sandbox.profile == "off" else "workspace",
            approvals="deny",
            max_cost=request.max_cost,
            max_tokens=request.max_tokens,
            max_turns=request.max_turns or _TURNS,
            max_seconds=request.max_seconds,
            tree=request.tree,
            system_prompt=_system_prompt(model, subject.focus),
        )
        run = await host.start(_within_means(own, live) if live and not by_person else own)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    # The run takes its first step only when this function next waits.
    assignment = Assignment(subject, instructions, by_person, model.small, scratch)
    _assign(run, assignment, secrets, editing(run.family))
    if by_person and editing is RefinerEdits:  # Any other refiner is started anew by what asked for it.
        assignment.save(run.folder)
    return run


async def take_up(run: Run) -> None:
    """Give a refiner whose host ended what `start_refiner` gave it."""
    assignment = await asyncio.to_thread(Assignment.load, run.folder)
    subject, edits = assignment.subject, RefinerEdits(run.family)
    _assign(run, assignment, await asyncio.to_thread(_secrets, run.family.config, subject), edits)
    await edits.account_for(run)
    await edits.restore((record.run for record in subject.records), ())
    if run.state.turns:
        saved = ", ".join(f"{edit.kind}/{edit.name}" for edit in run.state.edits) or "none"
        run.tell(text.instructions("refine-again").replace("{edits}", saved), "refine")


def _assign(run: Run, assignment: Assignment, secrets: Secrets, edits: RefinerEdits) -> None:
    family, subject = run.family, assignment.subject
    family.secrets, family.shared(Desk).assignment = secrets, assignment
    edits.install()
    edits.project, edits.also, edits.most = subject.project, family.host.find(subject.run), MOST


def _secrets(config: Config, subject: Subject) -> Secrets:
    return Secrets(config, *{subject.project_of(record.run).root for record in subject.records})


def _open(request: RunRequest) -> tuple[Repository, Config]:
    repository = Repository.open(request.harness)
    compiled = compile_tree(repository, request.tree or trees.snapshot(repository))
    if not request.trust:  # before its settings open a model
        trust.require(repository, compiled)
    return repository, compiled.config


def _model(config: Config, request: RunRequest, used: ModelSettings | None) -> tuple[str | None, str | None]:
    """What the person names wins over the role: it may be their way to keep a trajectory on this machine."""
    if (role := config.roles.get("refine")) and not (request.model or request.base_url):
        return role, None
    if request.model or used is None:
        return request.model or config.model, request.base_url
    # Under its key it has the rest of its settings, such as the variable that holds its API key.
    keys = [key for key, known in config.models.items() if known.name == used.name]
    key = next(
        (key for key in keys if config.models[key].base_url == used.base_url), keys[0] if keys else None
    )
    same = key is not None and config.models[key].base_url == used.base_url
    return key or used.name, request.base_url or (None if same else used.base_url)


def _system_prompt(model: ModelInfo, focus: str | None) -> str:
    names = ["refine-small"] if model.small else ["refine", focus, "fenced" if model.fenced else None]
    return "\n\n".join(text.instructions(name) for name in names if name)


def _within_means(request: RunRequest, payer: Run) -> RunRequest:
    """An agent cannot spend past its limits by having a refiner spend for it."""
    costs, tokens = [request.max_cost], [request.max_tokens]
    above: Run | None = payer
    while above:
        limits, spent, since = above.state.terms.limits, above.account.spent, above.state.since
        costs.append(None if limits.cost is None else limits.cost - spent.cost + since.cost)
        tokens.append(None if limits.tokens is None else limits.tokens - spent.tokens + since.tokens)
        above = above.parent
    cost = min((left for left in costs if left is not None), default=None)
    most = min((left for left in tokens if left is not None), default=None)
    if any(left is not None and left <= 0 for left in (cost, most)):
        raise HarnessError(f"Run {payer.id} has reached its limit, so nothing is left to refine with.")
    priced = payer.account.usage.cost_usd is not None
    return dataclasses.replace(request, max_cost=cost if priced else None, max_tokens=most)


def briefing(repository: Repository, compiled: Compiled, subject: Subject, small: bool = False) -> str:
    edits = all_edits(repository)[::-1]
    share = 10 if small else 1
    refused = [e for e in edits if e.turned_down]
    waiting = [e for e in edits if e.state == "pending"]
    sections = {
        "The runs in `context`": [] if small else _runs(subject),
        **{title: lines[:3] if small else lines for title, lines in subject.notes.items()},
        "The team's rules, which no edit may break": list(compiled.config.rules),
        "The harness's entries": _index(repository, compiled, subject, _ENTRIES // share) or ["None yet."],
        "Edits that wait for review. Do not repeat them": [_line(e) for e in waiting[: _DECIDED // share]],
        "Edits that were turned down. Do not propose them again, in any words": [
            _turned_down(repository, edit) for edit in refused[: _DECIDED // share]
        ],
    }
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"- {line}" for line in lines)])
        for title, lines in sections.items()
        if lines
    )


def _runs(subject: Subject) -> list[str]:
    lines = []
    for record in subject.records[:_RUNS]:
        events = record.events
        places: dict[str, Sequence[Event]] = {
            "the person speaks": [e for e in events if isinstance(e, ev.Message) and e.source == "user"],
            "cells fail": [e for e in events if isinstance(e, ev.CellFinished) and e.status != "ok"],
            "checks fail": [e for e in events if isinstance(e, ev.Checked) and not e.passed],
            "it is rated": [e for e in events if isinstance(e, ev.Rated)],
        }
        facts = [count(len(events), "event")]
        facts += [
            f"{what} at seq {_numbers([e.seq for e in found])}" for what, found in places.items() if found
        ]
        facts += [f"status {e.status}" for e in events if isinstance(e, ev.StatusChanged)][-1:]
        lines.append(f"{record.run}: {'; '.join(facts)}")
    rest = len(subject.records) - _RUNS
    return [*lines, f"And {rest:,} more."] if rest > 0 else lines


def _numbers(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers[:_PLACES])) + (", …" if len(numbers) > _PLACES else "")


def _index(repository: Repository, compiled: Compiled, subject: Subject, most: int) -> list[str]:
    projects = {record.project or subject.project for record in subject.records}
    entries = [entry for entry in compiled.entries if any(p.matches(entry.repos) for p in projects)]
    if len(entries) > most:
        said = (e.text for e in subject.records[0].events if isinstance(e, ev.Message) and e.source == "user")
        hits = search(repository, compiled, " ".join(said)[:4000], most)
        ranks = {hit.entry.path: rank for rank, hit in enumerate(hits)}
        entries.sort(key=lambda entry: ranks.get(entry.path, most))
    lines = [
        f"{entry.kind} {entry.name}{' (locked)' if entry.locked else ''}: {one_line(entry.description, 160)}"
        for entry in entries[:most]
    ]
    return [*lines, f"And {len(entries) - most:,} less relevant ones."] if len(entries) > most else lines


def _line(edit: Edit) -> str:
    return f"{edit.header.action} {edit.header.entry} ({edit.header.summary})"


def _turned_down(repository: Repository, edit: Edit) -> str:
    patch = "" if edit.damaged else evidence_of(repository, edit).header.patch
    # What the rules refused is withheld, or the refiner would be handed the very cheat.
    written = "" if edit.rejected_by == "the rules" else added_text(patch).rpartition("\n---\n")[2]
    wrote = f" It wrote {json.dumps(one_line(written, 300), ensure_ascii=False)}." if written.strip() else ""
    return (
        f"{_line(edit)}.{wrote} It was {edit.state}: {one_line(edit.verdict, 400) or 'no reason was given.'}"
    )
