"""Which policies a run has, in what order, and what each is handed.

`runtime/loop.py` says when they are asked. An optional part is imported only where a setting asks for it.
"""

import collections
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, get_args

import msgspec

from harness.base.settings import HookSettings
from harness.edits.self_edits import Refining, SelfEdits
from harness.models.catalog import Models
from harness.models.interface import Model, ModelChoice
from harness.runtime.host import Host, Opening
from harness.runtime.mcp.servers import Servers
from harness.runtime.policies.approvals import Approvals, SharedGrants
from harness.runtime.policies.checkpoints import Checkpoints, Workspace
from harness.runtime.policies.checks import Checks, Schema
from harness.runtime.policies.children import Children
from harness.runtime.policies.commits import Commits
from harness.runtime.policies.compaction import Compaction
from harness.runtime.policies.entries import Recall, Reload, SkillUse
from harness.runtime.policies.folders import FolderGuides
from harness.runtime.policies.goals import Goals, Waits
from harness.runtime.policies.guard import Digests, Guard, Masks
from harness.runtime.policies.heartbeats import Heartbeats
from harness.runtime.policies.history import History
from harness.runtime.policies.hooks import Hooks
from harness.runtime.policies.hosts import Hosts
from harness.runtime.policies.inputs import Inputs
from harness.runtime.policies.jobs import Jobs
from harness.runtime.policies.llm import OtherModels, SharedModelUse
from harness.runtime.policies.mcp import Mcp
from harness.runtime.policies.messages import Messages
from harness.runtime.policies.named_files import NamedFiles
from harness.runtime.policies.notify import Notifications
from harness.runtime.policies.pace import Pace, Parking
from harness.runtime.policies.planning import Planning
from harness.runtime.policies.recording import Recorded, Recording
from harness.runtime.policies.repairs import Repairs
from harness.runtime.policies.requests import Requests
from harness.runtime.policies.spawning import Spawning
from harness.runtime.policy import Policy
from harness.runtime.run import Family, Run
from harness.runtime.watch import Watch
from harness.trajectory.events import Status
from harness.trajectory.kinds import RunKind

if TYPE_CHECKING:
    from harness.edits.live import LiveEdits, Scope
    from harness.edits.refiner import Refinement, RefinerEdits
    from harness.proof.gate.adopting import Gating
    from harness.service.daemon.process import Duty
    from harness.service.hosting import Service

_ANY_ENDING: frozenset[Status] = frozenset(get_args(Status))


class Controls(msgspec.Struct, frozen=True):
    """The parts of a live run that a person's commands, and its children's policies, act on."""

    goals: Goals
    heartbeats: Heartbeats
    approvals: Approvals
    compaction: Compaction
    children: Children
    jobs: Jobs
    mcp: Mcp
    servers: Servers
    workspace: Workspace


def controls(run: Run) -> Controls:
    return _assembly_of(run).controls[run.id]


class Assembly:
    """One for each family. It holds what the policies of that family's runs share."""

    def __init__(self, opening: Opening, family: Family) -> None:
        self._opening, self._host, self._family = opening, opening.host, family
        self.kind = opening.root.kind
        self.controls: dict[str, Controls] = {}  # by run
        self._watch = Watch(family, self.kind.fixed, opening.first_scans)
        self._servers = Servers(family)
        self._grants = SharedGrants()
        self._model_use = SharedModelUse(family.setup.config.limits.concurrent)
        self._digests = Digests(family.setup.repository.runs)
        self._workspaces: dict[str, Workspace] = {}
        self._recorded = collections.defaultdict[str, Recorded](Recorded)

    def policies(self, run: Run) -> list[Policy]:
        return list(self._in_order(run))

    def _in_order(self, run: Run) -> Iterator[Policy]:
        family, kind, watch, root = self._family, self.kind, self._watch, run.parent is None
        setup, view, sandboxes = family.setup, family.view, family.sandboxes
        adopt, above = setup.adoptions, self.controls[run.parent.id] if run.parent else None

        # Some policies are handed to others, so they are made here. The `yield`s below give the order.
        workspace = self._workspace_of(run)
        hooks = setup.config.hooks if kind.own_work else HookSettings()
        before_finish = hooks.before_finish if root else ()
        checkpoints = Checkpoints(run, workspace, always_checked=bool(before_finish))
        approvals = Approvals(run, setup, self._grants, checkpoints, standing_grants=kind.own_work)
        models = OtherModels(run, setup, self._model_use, approvals)
        guard = Guard(run, sandboxes, self._digests, watch)
        checks = Checks(run, setup, guard, before_finish)
        messages = Messages(run, self._open_roots)
        jobs = Jobs(run, sandboxes, above.jobs if above else None, kind.chat and root, _jobs_killed_at(kind))
        children = Children(run, messages, jobs, above.children if above else None)
        # A refiner gets no MCP server, since it reads text that anyone may have written.
        mcp = Mcp(run, setup, view, self._servers, approvals, above.mcp if above else None, not kind.refiner)
        goals, compaction = Goals(run, checks), Compaction(run)
        heartbeats = Heartbeats(run, headless=kind.own_work and not kind.chat)
        self.controls[run.id] = Controls(
            goals, heartbeats, approvals, compaction, children, jobs, mcp, self._servers, workspace
        )

        yield Waits(run, children, jobs)  # `goal.wait`; before a slot is taken
        yield Pace(run, family.slots)  # the time limit, and a child's slot
        # Snapshots for replay; before a resumed run wakes its children.
        yield Recording(run, setup, workspace, self._recorded[run.start.workspace], checkpoints)
        yield SkillUse(run, view)  # logs the skills that a cell used; before any that may end the run
        yield Schema(run)  # holds the answer to its schema
        if root and self._refinement:
            from harness.edits.refiner import Refiner

            yield Refiner(run, setup, view, self._refinement, self._refiner_edits)  # briefs it, and bills
        if root and kind.learns and "pr" in adopt:
            from harness.features.team.proposed import Proposed

            yield Proposed(run, setup, view)  # uses edits that await a merge; later edits may build on them
        yield SelfEdits(
            run, setup, view, watch, lambda: self._edits
        )  # `harness.*`; before `Reload` reports them
        yield children  # reports each child's ending, and lets no run finish before its children
        # `--plan`; before any check of an answer, which a plan is not.
        yield Planning(run, approvals, in_chat=kind.chat)
        yield Reload(run, setup, view, watch)  # tells the model what changed in the harness
        yield approvals  # asks a person, and waits
        yield (hosts := Hosts(run, approvals))  # asks about a host that a cell is trying to reach
        yield Requests(run, sandboxes, approvals, checkpoints, hosts)  # carries out what was granted
        yield jobs  # `background`
        yield goals  # keeps a run with an open goal at work; after the wait for children
        yield guard  # notices a cell's changes to protected files and to the harness
        yield checkpoints  # for `undo`; after jobs are killed at an ending, and just before the checks
        if hooks.after_change:
            yield Hooks(run, hooks.after_change, workspace, checkpoints)  # such as a formatter
        yield checks  # `--until`, `hooks.before_finish`, `--min-tokens` and `--min-time`
        yield Commits(run, sandboxes)  # `commit`
        yield heartbeats  # prompts at intervals
        yield History(run, setup.store)  # `history`
        yield Masks(run, setup)  # notices a mask that was written over a secret
        yield mcp  # `mcp.*`
        yield messages  # `agent_message`
        if kind.own_work:
            yield Notifications(run, setup, in_chat=kind.chat)  # `notify` in harness.yaml
        yield models  # `llm`, and asking before a local run uses a remote model
        yield Spawning(run, family, setup, view, models, approvals, messages)  # `rlm`
        yield Inputs(run)  # tells of a changed `context`; before a new kernel reads it again
        yield Parking(run, sandboxes, resumable=kind.own_work)  # saves an idle kernel's variables
        yield compaction  # keeps the conversation inside the window
        # `refine.run` and `refine.auto`; after a compaction, which may trigger it.
        may_refine = kind.own_work and kind.learns
        yield Refining(run, setup, self._host, allowed=may_refine, automatic=may_refine and root)
        yield Repairs(run)  # answers an unusable reply, and ends a run that only repeats itself
        if not kind.refiner:
            yield Recall(run, setup, view)  # memories that fit what was just said
            yield FolderGuides(run, setup.project_at(run.workspace), workspace)  # a folder's own AGENTS.md
            yield NamedFiles(run, checks)  # shows a small model the task's files; last, to be read last
        if root and not kind.fixed and "gated" in adopt and self._gating:
            from harness.proof.gate.adopting import Gated

            # Waits for the gate; after the others have ended their work, so that no timer of theirs runs on.
            yield Gated(run, self._gating, takes_up=not kind.refiner, in_chat=kind.chat)

    def _workspace_of(self, run: Run) -> Workspace:
        if (folder := run.start.workspace) not in self._workspaces:
            self._workspaces[folder] = Workspace(self._family, run.workspace, tracked=not self.kind.attempt)
        return self._workspaces[folder]

    def _open_roots(self) -> list[Run]:
        """Those of the same harness may message each other. Attempts and refiners stand alone."""
        harness = self._family.setup.repository.folder
        families = (each for each in self._host.families.values() if each.setup.repository.folder == harness)
        roots = [each.root for each in families if each.id in each.runs and not each.closing]
        social = [root for root in roots if _assembly_of(root).kind.own_work]
        return social if self._family.root in social else []

    @cached_property
    def _refinement(self) -> "Refinement | None":
        """A refiner's assignment: the one that it was given, or after a crash, the one that it saved."""
        if not self.kind.refiner:
            return None
        from harness.edits.refiner import Refinement

        if isinstance(self._opening.assignment, Refinement):
            return self._opening.assignment
        setup = self._family.setup
        return Refinement.left_in(setup.store.folder / self._family.id, setup.secrets)

    @cached_property
    def _served(self) -> Run | None:
        return self._host.find(self._refinement.assignment.subject.run) if self._refinement else None

    @cached_property
    def _edits(self) -> "LiveEdits":
        from harness.edits.live import LiveEdits

        return self._refiner_edits if self._refinement else LiveEdits(self._scope())

    @cached_property
    def _refiner_edits(self) -> "RefinerEdits":
        assert self._refinement
        return self._refinement.editing(self._scope(), self._refinement.assignment)

    def _scope(self) -> "Scope":
        from harness.edits.live import Scope

        refusal = None
        if not self.kind.learns:
            refusal = "This run uses a fixed harness, so it makes no edits. Go on without this one."
        elif self.kind.refiner and not self._refinement:
            refusal = "This refinement is over. Start another with `harness refine`."
        served = (self._served, _assembly_of(self._served)._edits) if self._served else None
        return Scope(self._family, self._watch, self._gating, refusal, served)

    @cached_property
    def _gating(self) -> "Gating | None":
        setup = self._family.setup
        if self.kind.fixed or not {"auto", "gated"}.intersection(setup.adoptions):
            return None
        from harness.proof.gate.adopting import Gating

        project = self._refinement.assignment.subject.project if self._refinement else setup.project
        served = _assembly_of(self._served)._gating if self._served else None
        return Gating(self._host, self._family, project.root, served)


def _jobs_killed_at(kind: RunKind) -> frozenset[Status]:
    if kind.attempt:  # It is never resumed, and no job may see the hidden files that its checks use.
        return _ANY_ENDING
    return _ANY_ENDING - {"interrupted"} if kind.refiner else frozenset({"stopped"})


def new_host(models: Models) -> Host:
    models.other_agent = _other_agent
    return Host(Assembly, models)


def _other_agent(choice: ModelChoice) -> Model:
    from harness.features.other_agents.working import OtherAgent
    from harness.features.sharing.exporting import export

    return OtherAgent(choice, export)


def duties(service: "Service") -> "list[Duty]":
    """The daemon's standing work."""
    from harness.features.schedules.delivery import Schedules

    return [Schedules(service)]


def _assembly_of(run: Run) -> Assembly:
    assembly = run.family.assembly
    assert isinstance(assembly, Assembly)
    return assembly
