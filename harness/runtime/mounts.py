"""What one template's sandbox still protects. A file that a person saves by renaming loses its mount."""

import os
from contextlib import suppress
from pathlib import Path

from harness.kernel.interface import TemplateSpec


class Mounts:
    """Make it just before the template starts."""

    def __init__(self, spec: TemplateSpec) -> None:
        self.enforced = True  # until the template turns out to have no sandbox of ours
        roots = (Path("/"),) if spec.sandbox.writable else (spec.workspace, *spec.writable)
        self._writable = () if spec.sandbox.profile == "readonly" else roots
        self._files: dict[Path, int] = {}  # held open, so that no other file can get the same inode
        for path in (path for path in spec.protected if any(map(path.is_relative_to, self._writable))):
            with suppress(OSError):
                self._files[path] = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def protects(self, path: Path) -> bool:
        if not self.enforced:
            return False
        writable = any(map(path.is_relative_to, self._writable))
        return not writable or any(self._intact(mount) for mount in (path, *path.parents))

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _intact(self, mount: Path) -> bool:
        try:
            return mount in self._files and os.path.samestat(os.fstat(self._files[mount]), mount.lstat())
        except OSError:
            return False
