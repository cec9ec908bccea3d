"""The names that the run's harness compiles to, as the host last bound them."""

from dataclasses import dataclass, field


@dataclass
class Bindings:
    skills: dict[str, tuple[str, str]] = field(default_factory=dict)  # name -> (folder, description)
    agents: dict[str, str] = field(default_factory=dict)  # name -> description
    mcp: tuple[str, ...] = ()


current = Bindings()


def bind(skills: dict[str, list[str]], agents: dict[str, str], mcp: list[str]) -> None:
    current.skills = {name: (folder, description) for name, (folder, description) in skills.items()}
    current.agents = agents
    current.mcp = tuple(mcp)
