"""`init --ci`: the files that make a forge gate every change to a harness."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.base.conversation import Json
from harness.base.source import DISTRIBUTION, installed_from, remote_requirement
from harness.entries.documents import Unreadable, decode_loosely, load_yaml
from harness.entries.repository import COMPILED_PATHS, Repository
from harness.git.commits import File
from harness.git.landing import commit_files

Forge = Literal["github", "gitlab", "gitea"]
_TEMPLATES = Path(__file__).parent / "templates"
_GITLAB, _INCLUDED = ".gitlab-ci.yml", ".gitlab/harness-gate.yml"
_ON_REQUEST = '$CI_PIPELINE_SOURCE == "merge_request_event"'
_ON_BRANCH = "$CI_COMMIT_BRANCH && $CI_COMMIT_BRANCH != $CI_DEFAULT_BRANCH"
_ASKS_FOR_REQUESTS = re.compile(r"==\s*[\"']merge_request_event|\$CI_MERGE_REQUEST_\w+\s*(?:$|==|=~|&&|\|\|)")
_FIRST_PIPELINE = f"""\
# Any job that you add runs in a request's pipeline, beside the gate.
workflow:
  rules:
    - if: {_ON_REQUEST}
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: $CI_COMMIT_TAG

include:
  - local: {_INCLUDED}
"""


@dataclass(frozen=True)
class Installed:
    written: tuple[str, ...]  # from the top of the repository
    warnings: tuple[str, ...]  # what is left for a person to do


def install(repository: Repository, forge: Forge) -> Installed:
    """Write and commit what is not there yet. No file is overwritten."""
    top, source = repository.top, remote_requirement(installed_from())
    files, warnings = {}, list[str]()
    workflow = _workflow(forge, source, repository.prefix.rstrip("/") or ".")
    if forge == "gitlab":
        path = _INCLUDED
        workflow, warnings = _fitted(workflow, top)
    else:
        path = f"{_home(forge, top)}/workflows/harness-gate.yml"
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
        files[_GITLAB] = _FIRST_PIPELINE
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


def _home(forge: Forge, top: Path) -> str:
    """Gitea and Forgejo read only the first of these with workflows, so a new one turns the rest off."""
    homes = (".forgejo", ".gitea", ".github") if forge == "gitea" else ()
    return next((home for home in homes if (top / home / "workflows").is_dir()), f".{forge}")


def _fitted(job: str, top: Path) -> tuple[str, list[str]]:
    """GitLab's job, in a stage that the project has and in the kind of pipeline that its own jobs run in."""
    rule, stages, warnings = _ON_REQUEST, ["test"], []
    if os.path.lexists(top / _GITLAB):
        text = _text(top / _GITLAB)
        try:
            theirs = load_yaml(text).value
        except Unreadable:  # as with GitLab's own `!reference`
            theirs = None
        if not isinstance(theirs, dict):
            theirs = {}
        rule = _ON_REQUEST if _runs_on_requests(theirs) else _ON_BRANCH
        stages = [name for name in theirs.get("stages") or () if name not in (".pre", ".post")] or stages
        if not theirs or theirs.get("include", [{"local": _INCLUDED}]) != [{"local": _INCLUDED}]:
            warnings.append(
                f"Not all of your pipeline could be read from {_GITLAB}. Check that `stage` and `rules` in "
                f"{_INCLUDED} put the gate in the same pipeline as your tests."
            )
    stage = "test" if "test" in stages else stages[0]
    return job.replace("@STAGE@", json.dumps(stage)).replace("@RULE@", rule), warnings


def _runs_on_requests(part: Json) -> bool:
    if isinstance(part, list):
        return any(map(_runs_on_requests, part))
    if not isinstance(part, dict):
        return False
    asks = _ASKS_FOR_REQUESTS.search(str(part.get("if", ""))) and part.get("when") != "never"
    return bool(asks) or "merge_requests" in str(part.get("only")) or _runs_on_requests(list(part.values()))


def _owners(repository: Repository, forge: Forge) -> tuple[dict[str, str], list[str]]:
    """GitHub and GitLab take an address as an owner. It is the only name of the person's that Git knows."""
    if forge == "gitea":  # Its owners are only asked for a review, and it takes no address.
        return {}, ["Protect the default branch: require the gate's check and an approval."]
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
