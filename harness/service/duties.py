"""Standing work of the daemon."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.service.hosting import Service


class Duty:
    """The daemon has one instance of each. A host in a command's own process has none."""

    def __init__(self, service: "Service") -> None:
        self.service = service

    async def serve(self) -> None:
        """Runs until it is cancelled. If it raises, it is started again after a pause."""

    def has_work(self) -> bool:
        """True keeps the daemon alive. It is asked several times a second, so it must be cheap."""
        return False
