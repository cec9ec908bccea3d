"""The policies of a run, in the order in which the loop consults them."""

from typing import TYPE_CHECKING

from harness.edits.refining import AutoRefine, RefineOnRequest, Refiner
from harness.edits.self_edits import SelfEdits
from harness.features.team.proposed import Proposed
from harness.models.catalog import Models
from harness.proof.gate.adopting import Gated
from harness.runtime.host import Host
from harness.runtime.policies.approvals import Approvals
from harness.runtime.policies.checkpoints import Checkpoints
from harness.runtime.policies.checks import Patience, Schema, Until
from harness.runtime.policies.children import Children
from harness.runtime.policies.commits import Commits
from harness.runtime.policies.compaction import Compaction
from harness.runtime.policies.entries import Recall, Reload, SkillUse
from harness.runtime.policies.goals import Goals, Waits
from harness.runtime.policies.guard import Guard, GuardAfterChecks, HarnessGuard
from harness.runtime.policies.heartbeats import Heartbeats
from harness.runtime.policies.history import History
from harness.runtime.policies.inputs import Inputs, NamedFiles
from harness.runtime.policies.jobs import Jobs
from harness.runtime.policies.llm import PlainCalls, Privacy
from harness.runtime.policies.masks import Masks
from harness.runtime.policies.mcp import Mcp
from harness.runtime.policies.messages import Messages
from harness.runtime.policies.notify import Notifications
from harness.runtime.policies.pace import Pace, Parking
from harness.runtime.policies.recording import Recording
from harness.runtime.policies.repairs import Repairs
from harness.runtime.policies.requests import Requests
from harness.runtime.policies.spawning import Spawning

if TYPE_CHECKING:
    from harness.service.daemon.process import Duty
    from harness.service.hosting import Service

POLICIES = (
    Waits,  # before a slot is taken
    Pace,
    Recording,  # before a resumed run wakes its children
    SkillUse,  # before any policy that may end the run
    Schema,
    Refiner,
    Proposed,  # before `SelfEdits`, whose edits may build on these, and which drops each once it is decided
    SelfEdits,  # before `Reload`, which tells the model what changed
    Children,
    Reload,
    Approvals,
    Requests,
    Jobs,
    Goals,  # after the wait for subagents, and before the checks
    Guard,
    HarnessGuard,
    Checkpoints,  # after jobs are killed at an ending, and just before the checks
    Until,
    Patience,  # after the checks
    Commits,
    Heartbeats,
    History,
    Masks,
    Mcp,
    Messages,
    Notifications,
    PlainCalls,
    Privacy,
    RefineOnRequest,
    Repairs,
    Spawning,
    Inputs,  # before `Parking`, whose new kernel reads the files again
    Parking,
    Compaction,
    AutoRefine,  # after a compaction
    GuardAfterChecks,
    Recall,
    NamedFiles,  # after recall, so that the task is the last thing that the model reads
    Gated,  # after the others have ended their work, so that no timer of theirs runs on
)


def new_host(models: Models) -> Host:
    return Host(POLICIES, models)


def duties(service: "Service") -> "list[Duty]":
    """The daemon's standing work."""
    from harness.features.schedules.delivery import Schedules

    return [Schedules(service)]
