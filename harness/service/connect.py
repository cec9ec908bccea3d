"""Choosing the host for a command."""

from collections.abc import Callable

from harness.service.client import Client, host_of
from harness.service.daemon import launch
from harness.service.daemon.reach import DaemonClient, NoDaemon
from harness.trajectory.store import Store


def connect(
    notice: Callable[[str], None],
    confirm: Callable[[str], bool] | None = None,
    *,
    daemon: bool = True,
    having: tuple[Store, str] | None = None,
) -> Client:
    """The host that has the run in `having` open, if any; else the daemon; else one in this process."""
    owner = host_of(*having) if having else None
    if owner and owner.address != launch.address():
        return owner
    if owner or (daemon and launch.wanted()):
        try:
            return DaemonClient(notice, confirm)
        except (NoDaemon, OSError) as error:
            notice(f"{str(error).rstrip('.')}. This command hosts its own runs, which end with it.")
    from harness.service.server import InProcess

    return InProcess(notice, confirm)
