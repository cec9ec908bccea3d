"""What a sandbox may see and write, as rules that do not depend on the tool that enforces them."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness import home
from harness.errors import UsageError
from harness.kernel.interface import TemplateSpec
from harness.kernel.scratch import Scratch

Access = Literal["hidden", "read", "write"]

SOCKET_FOLDERS = ("/tmp", "/run", "/var/run", "/var/tmp", "/var/snap", "/nix/var/nix/daemon-socket")
CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .netrc .git-credentials .git-credential-cache .pypirc .pgpass
    .my.cnf .vault-token .password-store .1password .terraform.d .terraformrc .gem/credentials .s3cfg .boto
    .cargo/credentials .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties .kaggle .env
    .databrickscfg .huggingface .cache/huggingface/token .cache/huggingface/stored_tokens .cache/git
    .claude .claude.json .codex .gemini .prime .mozilla .pki .colima .lima .orbstack .rd .Xauthority
    .bash_history .zsh_history .python_history .local/share/keyrings .local/share/fish .local/share/containers
    Library/Keychains Library/Cookies Library/Containers
""".split()  # noqa: SIM905
CONFIGURED_CREDENTIALS = """
    gh hub glab-cli gcloud git/credentials op rclone doctl containers github-copilot sops anthropic
    io.datasette.llm pypoetry/auth.toml google-chrome chromium BraveSoftware
""".split()  # noqa: SIM905
# Toolchains need these, so they are hidden only when they hold a secret.
MIXED_FILES = """
    .npmrc .yarnrc.yml .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml .condarc .gitconfig
    .bashrc .bash_profile .profile .zshrc .zshenv .zprofile .config/fish/config.fish
""".split()  # noqa: SIM905
_HOLDS_SECRET = re.compile(
    rb"(?i)(_auth|token|api_?key|secret\w*|password)['\"]?\s*[=: ]\s*['\"]?[\w+/-]{8}|://[^/\s:@]+:[^/\s@]+@"
)
_POINTERS = ("SSH_AUTH_SOCK", "GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE", "GNUPGHOME")


@dataclass(frozen=True)
class Rule:
    path: Path
    access: Access


def credentials(environ: Mapping[str, str]) -> Iterator[Path]:
    homes = {Path(environ.get("HOME") or Path.home()), Path.home()}
    configs = {user / ".config" for user in homes} | {Path(environ.get("XDG_CONFIG_HOME") or "/etc/xdg")}
    yield from (user / name for user in homes for name in CREDENTIALS)
    yield from (config / name for config in configs for name in CONFIGURED_CREDENTIALS)
    yield from (Path(environ[name]) for name in _POINTERS if environ.get(name))
    for path in (user / name for user in homes for name in MIXED_FILES):
        with suppress(OSError):
            if path.is_file() and _HOLDS_SECRET.search(path.read_bytes()):
                yield path


def _installation(program: Path) -> Iterator[Path]:
    """The folders that a program needs, following each link: a virtual environment, then its base."""
    for _ in range(8):
        if not (os.access(program, os.X_OK) and program.is_file()):
            return
        yield program.parent.parent if program.parent.name == "bin" else program.parent
        if not program.is_symlink():
            return
        program = program.parent / program.readlink()


def _kernel_files(python: str) -> Iterator[Path]:
    yield from (Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parent.parent / "injected")
    yield from _installation(Path(python))


def _tools(environ: Mapping[str, str]) -> Iterator[Path]:
    yield Path("/etc/resolv.conf")  # It is often a link into /run.
    if environ.get("HOME"):
        yield Path(environ["HOME"])
    for folder in map(Path, environ["PATH"].split(os.pathsep)):
        # Unlike pathlib's, this test does not raise for a folder that the user may not enter.
        if folder.is_absolute() and not any(map(os.path.islink, (folder, folder.parent))):
            yield folder
            yield from _installation(folder / "python")


def _extra_writable(spec: TemplateSpec) -> Iterator[Path]:
    for name in spec.sandbox.writable:
        expanded = re.sub(r"^~(?=/|$)", lambda _: spec.environ.get("HOME", str(Path.home())), name)
        path = Path(os.path.normpath(spec.workspace / expanded))
        if path.is_relative_to(spec.workspace) and not path.resolve().is_relative_to(
            spec.workspace.resolve()
        ):
            raise UsageError(
                f"sandbox.writable names {name}, a link that a cell could point anywhere. "
                f"Name its target instead: {path.resolve()}"
            )
        if not path.exists() and not path.is_relative_to(spec.workspace):
            with suppress(OSError):
                path.mkdir(parents=True)
        yield path


def _real(paths: Iterable[Path]) -> set[Path]:
    """A path that does not exist gets no rule: a mount over it would leave a file in the checkout."""
    return {path.resolve() for path in paths if os.path.exists(path)}  # noqa: PTH110 (it never raises)


def access_at(rules: Iterable[Rule], path: Path) -> Access:
    found: Access = "read"
    for rule in rules:
        if path.is_relative_to(rule.path):
            found = rule.access
    return found


def rules_for(
    spec: TemplateSpec, scratch: Scratch, python: str, environ: Mapping[str, str], own: Iterable[Path]
) -> list[Rule]:
    """Shallow paths first, and only rules that change something. `own` are further folders to write."""
    project = _real((spec.workspace, *spec.writable))
    secret = _real((*credentials(spec.environ), home.folder(), home.sockets().parent, *spec.hidden))
    covered = _real(map(Path, (*SOCKET_FOLDERS, spec.environ.get("XDG_RUNTIME_DIR") or "/run")))
    # A cell can make links in the project's own environment, so those never uncover a secret.
    tools = {path for path in _real(_tools(environ)) if secret.isdisjoint(path.parents)}
    visible = (
        _real((*spec.readable, scratch.root)) | project | (tools | _real(_kernel_files(python))) - covered
    )
    writable = _real((*scratch.writable, *own))
    if spec.sandbox.profile != "readonly":
        writable |= project | _real(_extra_writable(spec))
    protected = _real(spec.protected)
    secret -= _real(spec.readable) - _real(spec.hidden)
    rules: list[Rule] = []
    for path in sorted(secret | covered | visible | writable | protected, key=lambda p: (len(p.parts), p)):
        access = around = access_at(rules, path)
        if path in covered:
            access = "hidden"
        if path in visible and access == "hidden":
            access = "read"
        if path in writable:
            access = "write"
        if path in protected and access == "write":
            access = "read"
        if path in secret:
            access = "hidden"
        if access != around:
            rules.append(Rule(path, access))
    return rules


def pinned(rules: list[Rule]) -> list[Path]:
    """Writable folders above a guarded path. Renaming one would free that path for a forgery."""
    ruled = {rule.path for rule in rules}
    parents = {parent for rule in rules if rule.access != "write" for parent in rule.path.parents}
    return sorted(parent for parent in parents - ruled if access_at(rules, parent) == "write")
