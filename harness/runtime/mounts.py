"""What one template's sandbox still protects. A file that a person saves by renaming loses its mount."""

import os
from contextlib import suppress
from pathlib import Path

from harness.kernel.access import writable_roots
from harness.kernel.interface import BUILT_IN, Isolation, TemplateSpec


class Mounts:
    """Make it just before the template starts."""

    def __init__(self, spec: TemplateSpec, isolation: Isolation) -> None:
        self.enforced = isolation in BUILT_IN
        self.writable = writable_roots(spec)
        # The other sandboxes judge a path each time that it is used, so they have no mount to lose.
        self._by_path = () if isolation == "bubblewrap" else spec.protected
        self._files: dict[Path, int] = {}  # held open, so that no other file can get the same inode
        for path in (path for path in spec.protected if any(map(path.is_relative_to, self.writable))):
            with suppress(OSError):
                self._files[path] = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def protects(self, path: Path) -> bool:
        if not self.enforced:
            return False
        if not any(map(path.is_relative_to, self.writable)):
            return True
        return any(self._intact(mount) for mount in (path, *path.parents))

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _intact(self, mount: Path) -> bool:
        if mount in self._by_path and not mount.is_symlink():
            return True
        try:
            return mount in self._files and os.path.samestat(os.fstat(self._files[mount]), mount.lstat())
        except OSError:
            return False
