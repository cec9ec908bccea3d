"""The tree as rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.cli.agents_view.board import Agent
from harness.cli.values import money
from harness.conversation import Json
from harness.text import one_line
from harness.trajectory.pending import spelled_out

HEADER: tuple[str, ...] = ("RUN", "STATE", "TOKENS", "COST", "AGENT", "ACTIVITY")


@dataclass(frozen=True)
class Row:
    agent: Agent
    branches: str
    open: bool

    @property
    def state(self) -> str:
        return "asking" if self.agent.approvals else self.agent.status

    @property
    def activity(self) -> str:
        asked = self.agent.approvals
        return one_line(spelled_out(asked[0].subject), 200) if asked else self.agent.activity

    @property
    def cost(self) -> str:
        return "–" if self.agent.usage.cost_usd is None else money(self.agent.usage.cost_usd)


def rows_of(
    agents: Sequence[Agent], is_open: Callable[[Agent], bool], wanted: str = "", stem: str | None = None
) -> Iterator[Row]:
    """With `wanted`, only the agents that have it in their id, label or state, and those above them."""
    agents = [agent for agent in agents if _holds(agent, wanted.lower())] if wanted else agents
    for agent in agents:
        last, opened = agent is agents[-1], bool(wanted) or is_open(agent)
        yield Row(agent, "" if stem is None else stem + ("└ " if last else "├ "), opened)
        if opened and agent.children:
            below = "" if stem is None else stem + ("  " if last else "│ ")
            yield from rows_of(agent.children, is_open, wanted, below)


def every_row(roots: Sequence[Agent]) -> Iterator[Row]:
    return rows_of(roots, lambda _: True)


def as_cells(row: Row) -> tuple[str, ...]:
    agent = row.agent
    label = row.branches + one_line(agent.label, 40)
    return (agent.run, row.state, brief(agent.usage.tokens), row.cost, label, one_line(row.activity, 60))


def as_json(row: Row) -> dict[str, Json]:
    keys = ("run", "name", "status", "parent", "title", "activity", "started", "usage", "approvals")
    return {key: getattr(row.agent, key) for key in keys}


def brief(number: int) -> str:
    if number < 1000:
        return str(number)
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:.1f}M"


def _holds(agent: Agent, wanted: str) -> bool:
    own = f"{agent.run} {agent.label} {'asking' if agent.approvals else agent.status}"
    return wanted in own.lower() or any(_holds(child, wanted) for child in agent.children)
