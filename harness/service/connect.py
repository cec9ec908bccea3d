"""Choosing the host for a command."""

from collections.abc import Callable

from harness.service.client import Client, host_of
from harness.trajectory.store import Store


def connect(
    notice: Callable[[str], None],
    confirm: Callable[[str], bool] | None = None,
    *,
    daemon: bool = True,
    having: tuple[Store, str] | None = None,
) -> Client:
    """The host that has the run in `having` open, if any; else a host for new work."""
    if having and (owner := host_of(*having)):
        return owner
    from harness.service.inprocess import InProcess

    return InProcess(notice, confirm)
