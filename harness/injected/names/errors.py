"""`HostError`, so that a cell can catch it."""

from ..channel import HostError

NAMES: dict[str, object] = {"HostError": HostError}
