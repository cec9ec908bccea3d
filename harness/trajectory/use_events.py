"""Uses of skills, which happen inside the kernel and leave no other trace."""

from harness.trajectory.event import Event


class SkillsUsed(Event, frozen=True, kw_only=True, tag="skills_used"):
    """The skills that the last cell was the first in its kernel to read or call."""

    read: tuple[str, ...] = ()
    called: tuple[str, ...] = ()
