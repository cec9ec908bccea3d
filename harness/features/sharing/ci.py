"""`init --ci`: the files that make a forge gate every change to a harness."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.base.source import DISTRIBUTION, installed_from, remote_requirement
from harness.entries.documents import decode_loosely
from harness.entries.repository import COMPILED_PATHS, Repository
from harness.git.commits import File
from harness.git.landing import commit_files

Forge = Literal["github", "gitlab"]
_TEMPLATES = Path(__file__).parent / "templates"
_GITHUB, _GITLAB, _INCLUDED = (
    ".github/workflows/harness-gate.yml",
    ".gitlab-ci.yml",
    ".gitlab/harness-gate.yml",
)


@dataclass(frozen=True)
class Installed:
    written: tuple[str, ...]  # from the top of the repository
    warnings: tuple[str, ...]  # what is left for a person to do


def install(repository: Repository, forge: Forge) -> Installed:
    """Write and commit what is not there yet. No file is overwritten."""
    top, source = repository.top, remote_requirement(installed_from())
    files, warnings = {}, []
    workflow = _workflow(forge, source, repository.prefix.rstrip("/") or ".")
    path = _GITHUB if forge == "github" else _INCLUDED
    if not os.path.lexists(top / path):
        files[path] = workflow
        if source is None:
            warnings.append(
                "This runner was installed from a local path or by name, which CI cannot safely repeat. "
                f"The job fails until you fill in HARNESS_SOURCE in {path}, "
                f"as `{DISTRIBUTION} @ git+URL@COMMIT`."
            )
    elif _text(top / path) != workflow:
        warnings.append(f"{path} is there already, and was kept. For a new one, delete it first.")
    if forge == "gitlab" and not os.path.lexists(top / _GITLAB):
        files[_GITLAB] = f"include:\n  - local: {_INCLUDED}\n"
    elif forge == "gitlab" and _INCLUDED not in _text(top / _GITLAB):
        warnings.append(f"Add `- local: {_INCLUDED}` under `include:` in your {_GITLAB}.")
    owners, advice = _owners(repository, forge)
    files |= owners
    if files:
        contents = {name: File(text.encode()).content for name, text in files.items()}
        commit_files(repository.git, contents, "Gate changes to the harness in CI\n", anywhere=True)
    return Installed(tuple(files), (*warnings, *advice))


def _workflow(forge: Forge, source: str | None, folder: str) -> str:
    blank = f'""  # FILL IN, as "{DISTRIBUTION} @ git+URL@COMMIT"'
    text = (_TEMPLATES / f"{forge}.yml").read_text(encoding="utf-8")
    text = text.replace("@SOURCE@", json.dumps(source) if source else blank)
    return text.replace("@FOLDER@", json.dumps(folder, ensure_ascii=False))


def _owners(repository: Repository, forge: Forge) -> tuple[dict[str, str], list[str]]:
    """Both forges take an address as an owner. It is the only name of the person's that Git knows."""
    top, prefix = repository.top, repository.prefix.replace(" ", "\\ ")
    guarded = [prefix] if prefix else [*COMPILED_PATHS, "evals", "runs"]
    guarded += [".github/"] if forge == "github" else [".gitlab/", _GITLAB]
    address = repository.git.setting("user.email") or ""
    owner = address if re.fullmatch(r"[\w.+-]+@[\w.-]+", address) else None
    lines = [f"/{path} {owner}" if owner else f"# /{path} @OWNER" for path in guarded]
    places = (f".{forge}/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS")
    if present := next((name for name in places if os.path.lexists(top / name)), None):
        lacking = [
            line for path, line in zip(guarded, lines, strict=True) if f"/{path}" not in _text(top / present)
        ]
        return {}, ["\n  ".join([f"Add these lines to your {present}:", *lacking])] if lacking else []
    heading = "# Who must approve a change to the harness or to its gate. Name a team, if you have one."
    advice = [] if owner else [f"Git has no user.email, so name the owners in {places[0]} yourself."]
    return {places[0]: "\n".join([heading, *lines, ""])}, advice


def _text(path: Path) -> str:
    return decode_loosely(path.read_bytes()).replace("\r\n", "\n") if path.is_file() else ""
