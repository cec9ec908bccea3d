"""The host's side of a sandbox's `git`, and the stand-in for the hooks that packages try to install."""

import asyncio
import json
import shlex
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from harness.base.errors import HarnessError
from harness.git import shadow
from harness.git.command import Location
from harness.git.landing import cause_of
from harness.git.shadow import Change
from harness.git.vetting import Guarded, Secrets
from harness.kernel.scratch import remove_tree
from harness.kernel.toolchains import listed

_LARGEST = 512 * 2**20  # bytes that one command may add
_ENTRY = '#!/bin/sh\ncase "$1" in {direct}) exec {git} "$@";; esac\nexec {script} git "$@"\n'


class _Request(msgspec.Struct):
    adds: bool = False  # The command has yet to run, and may add files.
    change: Change | None = None
    reflog: str = ""


class Places:
    """The parts of the folder that serves a sandbox's Git. Cells can write only `hooks`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.programs, self.hooks = folder, folder / "bin", folder / "hooks"


class GitService:
    def __init__(self, guarded: Guarded, seen: Location, folder: Path, git: str, python: str) -> None:
        """`seen`, `git` and `python` are as the sandbox has them."""
        self._guarded, self._places = guarded, Places(folder)
        self.secrets: Secrets = lambda text: {}
        self.record: Callable[[Change], None] = lambda change: None
        self._script = [python, "-I", "-S", str(folder / "shadow.py")]
        self._server: asyncio.Server | None = None
        self._turn = asyncio.Lock()
        self._copied: object = None
        self._places.programs.mkdir(parents=True)
        self._places.hooks.mkdir()
        shutil.copyfile(shadow.__file__, folder / "shadow.py")
        paths = {"root": seen.top, "git_dir": seen.git_dir, "common": seen.common_dir}
        settings = {**paths, "spared": guarded.spared, "git": git, "socket": folder / "socket"}
        (folder / "settings.json").write_text(json.dumps(settings, default=str))
        words = {
            "direct": "|".join(shadow.DIRECT),
            "git": shlex.quote(git),
            "script": shlex.join(self._script),
        }
        (self._places.programs / "git").write_text(_ENTRY.format(**words))
        (self._places.programs / "git").chmod(0o700)
        with suppress(OSError):  # Only a folder that is there can have a stand-in.
            (guarded.common_dir / "hooks").mkdir()
        self._copy_hooks()

    async def start(self) -> None:
        self._server = await asyncio.start_unix_server(
            self._serve, self._places.folder / "socket", limit=_LARGEST
        )

    async def close(self) -> None:
        if self._server:
            self._server.close()
        async with self._turn:  # A change that is under way is recorded first.
            pass

    def commit_command(self, message: str, paths: list[str]) -> str:
        return shlex.join([*self._script, "commit", message, *paths])

    def discard_hooks(self) -> bool:
        """True if a cell had written any."""
        if written := _stamps(self._places.hooks) != self._own:
            self._copy_hooks()
        return written

    def _copy_hooks(self) -> None:
        """Each is renamed into place, so no link that a cell plants is followed."""
        real, own = self._guarded.common_dir / "hooks", self._places.hooks
        self._copied, staging = _stamps(real), self._places.folder / "copying"
        with suppress(OSError):
            own.chmod(0o700)
            shutil.copytree(real, staging, symlinks=True, ignore=shutil.ignore_patterns("*.sample"))
        for number, path in enumerate(listed(own)):
            with suppress(OSError):
                (staging / "old").mkdir(parents=True, exist_ok=True)
                path.rename(staging / "old" / str(number))
        for path in (path for path in listed(staging) if path.name != "old"):
            with suppress(OSError):
                path.rename(own / path.name)
        remove_tree(staging)
        self._own = _stamps(own)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError, asyncio.CancelledError):
            left_out, refusal = [], None
            try:
                request, pack = msgspec.convert(json.loads(await reader.readline()), _Request), bytearray()
                while data := await reader.read(2**20):
                    pack += data
                    if len(pack) > _LARGEST:
                        raise HarnessError(f"one command may add {_LARGEST >> 20} MB at most")
                left_out = await self._answer(request, bytes(pack))
            except HarnessError as error:
                refusal = cause_of(error)
            except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
                refusal = str(error) or type(error).__name__
            writer.write(json.dumps({"refusal": refusal, "left_out": left_out}).encode())
            await writer.drain()

    async def _answer(self, request: _Request, pack: bytes) -> list[str]:
        if request.change is None:
            if not self.discard_hooks() and _stamps(self._guarded.common_dir / "hooks") != self._copied:
                self._copy_hooks()
            return await asyncio.to_thread(self._guarded.left_out) if request.adds else []
        async with self._turn:
            self.record(
                await asyncio.to_thread(
                    self._guarded.take, request.change, pack, request.reflog, self.secrets
                )
            )
        return []


def _stamps(folder: Path) -> object:
    with suppress(OSError):
        return [(path.name, path.lstat().st_ctime_ns) for path in listed(folder)]
    return None
