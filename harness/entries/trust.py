"""What a harness may do on this machine, and whether this user has agreed to it."""

import hashlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

import msgspec

from harness.base import home
from harness.base.errors import UsageError
from harness.base.files import write_whole
from harness.base.hosts import PRESETS
from harness.base.run_settings import OAuth
from harness.base.settings import Config
from harness.entries import unreviewed
from harness.entries.entry import Compiled
from harness.entries.repository import CONFIG, MCP_FILE, Repository
from harness.git.history import commit_ids, fetched_tips, made_here


class Untrusted(UsageError):
    def __init__(self, repository: Repository, powers: list[str], flag_helps: bool = True) -> None:
        folder, command = repository.folder, command_for(repository)
        listed = "".join(f"  - {power}\n" for power in powers)
        super().__init__(
            f"The harness in {folder} is not trusted to:\n{listed}"
            + (
                f"Allow that with `{command}`, or for one command with `--trust`."
                if flag_helps
                else f"Read what is named. Then delete it, or allow it with `harness trust -H {folder}`."
            )
        )
        self.powers = powers


def command_for(repository: Repository) -> str:
    """A bare `harness trust` is about the nearest layer only."""
    nearest = next(iter(repository.layers), repository.layer) == repository.layer
    return "harness trust" if nearest else f"harness trust -H {shlex.quote(str(repository.folder))}"


class TrustRecord(TypedDict):
    format: int
    folder: str
    own: bool  # this user made the harness
    granted: list[str]  # the SHA-256 of each power
    withheld: NotRequired[list[str]]  # powers that came with a stranger's entries, until `harness trust`


class _Power(msgspec.Struct, frozen=True):
    words: str
    detail: object = None  # settings that the words leave out, and whose change asks again

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.words, self.detail], sort_keys=True).encode()).hexdigest()


_CODE = _Power("run the code of its skills")
# A run does without this one, and leaves those skills out.
_CODE_IN_PLACE = _Power("run the code of the project's skills in .claude/ and .agents/")


def powers(compiled: Compiled) -> list[str]:
    """In plain words, what the harness would be allowed to do."""
    return [*dict.fromkeys(power.words for power in (*_powers(compiled), *_optional(compiled)))]


def allows_code_in_place(repository: Repository) -> bool:
    return _CODE_IN_PLACE.key in _keys(_record(repository), "granted")


def grant(repository: Repository, compiled: Compiled, *, own: bool = False) -> None:
    """`own` marks a harness that this user made, whose local changes need no new consent."""
    optional = [] if own else _optional(compiled)  # `init` does not make what the project had.
    _remember(repository, {power.key for power in (*_powers(compiled), *optional)}, own)
    if not repository.unmade:
        unreviewed.accept(repository, compiled.tree)


def withhold(repository: Repository, present: Compiled, arriving: Compiled, code: bool) -> None:
    """Ask again for what a stranger's entries bring, even in the user's own harness."""
    keys = {power.key for power in _powers(arriving)} - {power.key for power in _powers(present)}
    keys |= {_CODE.key} if code else set()
    record = _record(repository)
    _write(repository, record, _keys(record, "granted") - keys, _keys(record, "withheld") | keys)


def revoke(repository: Repository) -> None:
    _path(repository).unlink(missing_ok=True)


def missing(repository: Repository, compiled: Compiled) -> list[str]:
    """The powers that this user has not granted."""
    return [*_unreviewed(repository, compiled), *_ungranted(repository, compiled)]


def require(repository: Repository, compiled: Compiled, trusted: bool = False) -> None:
    """`trusted` is `--trust`, which covers a harness's settings but not what a cell may have put in it."""
    unread = _unreviewed(repository, compiled)
    if lacking := [*unread, *([] if trusted else _ungranted(repository, compiled))]:
        raise Untrusted(repository, lacking, flag_helps=not unread)


def _unreviewed(repository: Repository, compiled: Compiled) -> list[str]:
    if repository.unmade:
        return []
    if unreviewed.is_new(repository.folder):
        return ["be used at all, since a cell may have written it"]
    return [
        f"use {path}, which a cell may have written" for path in unreviewed.files(repository, compiled.tree)
    ]


def _ungranted(repository: Repository, compiled: Compiled) -> list[str]:
    record = _record(repository)
    granted = _keys(record, "granted")
    new = [power for power in _powers(compiled) if power.key not in granted]
    if new and record.get("own") is True:
        fetched = _fetched_keys(repository) | _keys(record, "withheld")
        # Remembered now, so that they are still the user's own once they have been pushed.
        _remember(repository, {power.key for power in new} - fetched, own=True)
        new = [power for power in new if power.key in fetched]
    return [*dict.fromkeys(power.words for power in new)]


def _optional(compiled: Compiled) -> list[_Power]:
    return [_CODE_IN_PLACE] if any(e.code and e.in_place for e in compiled.entries) else []


def _powers(compiled: Compiled) -> list[_Power]:
    found = [_CODE] if any(e.code and not e.in_place for e in compiled.entries) else []
    found += [
        _Power(f"ask to run the agent {entry.name} with no sandbox")
        for entry in compiled.entries
        if entry.sandbox == "off"
    ]
    return [*found, *_config_powers(compiled.config)]


def _config_powers(config: Config) -> list[_Power]:
    return [*_kernel_powers(config), *_host_powers(config)]


def _kernel_powers(config: Config) -> Iterator[_Power]:
    sandbox = config.sandbox
    if sandbox.profile in ("network", "off"):
        yield _Power("run code with no sandbox" if sandbox.profile == "off" else "let code use the network")
    if sandbox.git == "writable":
        yield _Power("let code write to .git")
    for host in sandbox.hosts:
        yield _Power(f"let code reach {f'your {host} package index' if host in PRESETS else host}")
    yield from (_Power(f"let code read {path}") for path in sandbox.readable)
    yield from (_Power(f"let code write to {path}") for path in sandbox.writable)
    yield from (_Power(f"let code read the variable {name}") for name in sandbox.env)
    yield from (_Power(f"let code use the device {path}") for path in sandbox.devices)
    if sandbox.wrapper:
        yield _Power(f"start kernels through `{shlex.join(sandbox.wrapper)}`")
    if config.kernel.python:
        yield _Power(f"start kernels with {config.kernel.python}")
    yield from (_Power(f"run `{hook.command}` after files change") for hook in config.hooks.after_change)
    yield from (_Power(f"run `{command}` before a finish") for command in config.hooks.before_finish)
    yield from (_Power(f"install the package {name}") for name in config.requirements)


def _host_powers(config: Config) -> Iterator[_Power]:
    if config.gate.with_ not in (None, "harness"):
        yield _Power(f"have the gate launch `{config.gate.with_}` with your login")
    for model in config.models.values():
        if model.base_url:
            key = f"the key in {model.api_key_env}" if model.api_key_env else "any key for the model"
            yield _Power(f"send prompts and {key} to {model.base_url}", model.name.partition("/")[0])
        if model.api_key_command:
            yield _Power(f"run `{model.api_key_command}` to get a key")
    for name, server in config.mcp.items():
        detail = [server.url, server.env, server.headers, server.default, server.tools]
        detail += [msgspec.structs.asdict(server.oauth)] if server.oauth != OAuth() else []
        if server.command:
            yield _Power(
                f"start the MCP server {name}: `{shlex.join([server.command, *server.args])}`", detail
            )
        else:
            yield _Power(f"connect to the MCP server {name} at {server.url}", detail)
    for target in config.notify:
        if target.command:
            yield _Power(f"run `{target.command}` to notify you")
        if target.webhook:
            yield _Power(f"post notices to {target.webhook}")
        if target.webhook_env:
            yield _Power(f"post notices to the address in {target.webhook_env}")
    for name, schedule in config.schedules.items():
        detail = [schedule.prompt, schedule.agent, schedule.workspace]
        yield _Power(f"run the schedule {name} ({schedule.cron}) unattended", detail)


def _fetched_keys(repository: Repository) -> set[str]:
    """The powers in anything that came from a remote, apart from commits that were made here."""
    from harness.entries.compile import compile_tree
    from harness.entries.config import read_config
    from harness.entries.trees import tree_at

    git = repository.git
    if not (tips := fetched_tips(git)):
        return set()
    own = made_here(git)
    paths = [repository.prefix + CONFIG, repository.prefix + MCP_FILE]
    commits = set(commit_ids(git, tips, paths, every_side=True)) - own
    blobs = git.blobs(f"{commit}:{path}" for commit in commits for path in paths)
    found: list[_Power] = []
    for config, servers in set(zip(blobs[::2], blobs[1::2], strict=True)):
        found += _config_powers(read_config(config or b"", servers)[0])
    entries = [repository.prefix + "agents", repository.prefix + "skills"]
    changed = set(commit_ids(git, tips, entries, every_side=True)) - own
    for tree in {tree_at(repository, commit) for commit in tips if changed}:
        found += _powers(Compiled(tree, Config(), compile_tree(repository, tree, strict=False).entries, ()))
    return {power.key for power in found}


def _path(repository: Repository) -> Path:
    return home.folder("trust") / f"{home.key_of(repository.folder)}.json"


def _record(repository: Repository) -> dict[str, object]:
    """A record that cannot be read grants nothing."""
    try:
        record = json.loads(_path(repository).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format") == 1 else {}


def _keys(record: dict[str, object], name: str) -> set[str]:
    keys = record.get(name)
    return set(map(str, keys)) if isinstance(keys, list) else set()


def _remember(repository: Repository, keys: set[str], own: bool) -> None:
    record = _record(repository)
    record["own"] = own or record.get("own") is True
    _write(repository, record, _keys(record, "granted") | keys, _keys(record, "withheld") - keys)


def _write(repository: Repository, record: dict[str, object], granted: set[str], withheld: set[str]) -> None:
    known: TrustRecord = {
        "format": 1,
        "folder": str(repository.folder),
        "own": record.get("own") is True,
        "granted": sorted(granted),
        "withheld": sorted(withheld),
    }
    write_whole(_path(repository), json.dumps({**record, **known}, indent=2).encode())
