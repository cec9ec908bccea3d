"""Which of a workspace's files a text names, and what of them a model may be shown unasked."""

import asyncio
import os
import re
import shlex
from pathlib import Path, PurePath

from harness.base.env_files import is_env_file
from harness.git.command import Git
from harness.git.worktree import tracked_files
from harness.runtime.run import Run

_MOST_FILES, _MOST_WORDS = 4, 2000
_WORD = re.compile(r"[`\"]([^`\"\n]{1,200})[`\"]|([\w./~@+-]{1,200})")
_PATH = re.compile(r"[\w./~@+-]*/[\w.@+-]+\.[a-z]{1,5}|[\w-]+\.(py|md|txt|toml|ya?ml|json|csv|sh|rs|go|ts)")
_KEYS = re.compile(r"(?i)^id_[a-z\d]+$|\.(pem|key|p12|pfx|jks|keystore|tfvars|tfstate)$")
_SECRETS = re.compile(r"(?i)(secret|credential|passw(or)?d|token)s?(\.(json|ya?ml|toml|ini|txt|conf))?$")


async def read_start(run: Run, name: str, room: int) -> tuple[str, bool] | None:
    """Its start, and whether that is all. It is read in the sandbox, as a cell would."""
    if await asyncio.to_thread(may_hold_secrets, run.workspace, name):
        return None
    sandbox = await run.kernel.template()
    done = await sandbox.command(f"head -c {room} -- {shlex.quote(name)}", run.workspace, 10)
    if done.exit_code != 0 or "\0" in done.output:
        return None
    complete = (run.workspace / name).stat().st_size <= room
    # A secret that the cut has halved would not be recognised, so the last word goes.
    text = done.output if complete else done.output[: max(map(done.output.rfind, "\n ")) + 1]
    return run.redactor.text(text), complete


def named(task: str, workspace: Path) -> tuple[list[str], list[str]]:
    """The workspace's files that the task names, by path or by a name that is unique; and paths of none."""
    words = dict.fromkeys(whole or bare.rstrip(".") for whole, bare in _WORD.findall(task)[:_MOST_WORDS])
    tracked = _tracked(workspace) if any("." in word for word in words) else []
    found, unknown = [], []
    for word in words:
        if os.path.isfile(path := workspace / word):  # noqa: PTH113 (a name that is too long is no file)
            real = path.resolve()
            found += (
                [str(real.relative_to(workspace.resolve()))]
                if real.is_relative_to(workspace.resolve())
                else []
            )
        elif "." in word and len(ends := [name for name in tracked if name.endswith(f"/{word}")]) == 1:
            found += ends
        elif _PATH.fullmatch(word) and not word.startswith(("/", "~")):
            unknown.append(word)
    return list(dict.fromkeys(found))[:_MOST_FILES], unknown


def may_hold_secrets(workspace: Path, name: str) -> bool:
    """Tools keep credentials in hidden files, so one of those is shown only if Git tracks it."""
    path = (workspace / name).resolve()
    if is_env_file(path) or _KEYS.search(path.name) or _SECRETS.search(path.name):
        return True
    return any(part.startswith(".") for part in PurePath(name).parts) and name not in _tracked(workspace)


def _tracked(workspace: Path) -> list[str]:
    return tracked_files(Git(workspace)) or []


def quoted(name: str, text: str, complete: bool, most_lines: int | None = None) -> str:
    lines = text.splitlines()
    heading = (
        "This is the file" if complete and lines[:most_lines] == lines else "This is the start of the file"
    )
    return "\n".join([f"{heading} {name}:", "", "````", *lines[:most_lines], "````"])
