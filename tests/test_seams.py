"""Tests go through the command, the Python API, a run's kernel and the stored files.

These lists hold every other module that a test imports. Before adding one, try `call`, `bench` or `play`.
"""

import ast
from pathlib import Path

TOP = Path(__file__).parents[1]
# The typed borders: the client's operations, the log, and the interfaces of kernels and models.
BORDERS = """
    base.conversation base.errors base.home base.run_settings base.settings cli.main git.command
    kernel.interface kernel.sandbox kernel.template models.catalog models.interface runtime.request
    service.client service.operations service.server trajectory.events trajectory.log trajectory.store
"""
# tests/support makes edits and compiles harnesses with these, which saves starting a kernel.
FIXTURES = (
    "edits.edit edits.making edits.preparing entries.compile entries.project entries.repository entries.trees"
)
# A test shortens a wait, lowers a limit, moves the clock or holds a race open in these.
SETTINGS = """
    cli.chat.link edits.subject features.schedules.delivery kernel.forked models.served proof.replay.player
    runtime.ledger runtime.mcp.connection runtime.policies.messages runtime.policies.notify
    runtime.policies.pace runtime.policies.repairs runtime.run runtime.watch service.assembly
    workspace.snapshots
"""
# Parsers, algorithms, painters and system mechanisms, with more cases than a run for each would allow.
UNITS = """
    base.hosts base.redaction cli.agents_view.app cli.agents_view.board cli.chat.blocks cli.chat.prompt
    cli.chat.screen cli.chat.transcript cli.steering edits.judge entries.config entries.frontmatter
    entries.layered_settings entries.splice features.evolve.search features.evolve.state
    features.mining.candidates features.mining.mine features.mining.runners features.other_agents
    features.schedules.book features.sharing.upstream features.team.forges.finding
    features.team.forges.interface git.landing injected.ceiling injected.commands injected.results
    injected.rewriting kernel.access kernel.detached kernel.environment kernel.landlock
    kernel.network.loopback kernel.network.presets kernel.network.proxy kernel.output kernel.scratch
    kernel.seatbelt models.direct models.embedded.grammar models.embedded.model models.embedded.weights
    models.energy models.prices models.providers models.replies models.through_litellm models.wire
    proof.bisect proof.jobs proof.replay.comparing proof.sequential proof.statistics service.daemon.launch
    service.daemon.process service.daemon.supervisor service.slack.messages workspace.environments
    workspace.recipes workspace.restoring workspace.store workspace.tracking
"""


def module_of(name):
    """The longest start of a dotted name that is a module."""
    path = TOP.joinpath(*name.split("."))
    exists = path.with_suffix(".py").name in {each.name for each in path.parent.glob("*.py")} or path.is_dir()
    return name if exists else module_of(name.rpartition(".")[0])


def names_in(node):
    match node:
        case ast.ImportFrom(module=str(module), names=names):
            return [f"{module}.{each.name}" for each in names]
        case ast.Import(names=names):
            return [each.name for each in names]
        case ast.Call(func=ast.Attribute(attr="setattr" | "patch"), args=[ast.Constant(str(target)), *_]):
            return [target]
    return []


def test_the_tests_reach_only_the_listed_modules():
    files = (path for path in TOP.glob("tests/**/*.py") if "fixtures" not in path.parts)
    names = {
        name for path in files for node in ast.walk(ast.parse(path.read_bytes())) for name in names_in(node)
    }
    reached = {module_of(name) for name in names if name.startswith("harness.")} - {"harness"}
    assert reached == {f"harness.{name}" for name in f"{BORDERS} {FIXTURES} {SETTINGS} {UNITS}".split()}
