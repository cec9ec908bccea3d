"""The variables that a cell sees: what toolchains need, and nothing that looks like a secret."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from harness.base.hosts import PRESETS
from harness.base.redaction import may_be_secret, may_name_secret
from harness.kernel.interface import TemplateSpec
from harness.kernel.toolchains import cache_home

# These would point a cell's Git at the repository whose hook started us, or its tools at a live agent.
_MISLEADING = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|OBJECT_DIRECTORY|CONFIG_(COUNT|VALUE_.*|PARAMETERS))"
    r"|(GIT|SSH|SUDO)_ASKPASS|SSH_AGENT_PID|DBUS_SESSION_BUS_ADDRESS|FORCE_COLOR|CLICOLOR_FORCE"
    r"|PYTHON(STARTUP|INSPECT)"
)
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "MPLBACKEND": "Agg",
    "PYTHONUNBUFFERED": "1",
    "PYTHONBREAKPOINT": "0",
}
_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
    "GRADLE_USER_HOME": "gradle",
    "MPLCONFIGDIR": "matplotlib",
}
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY")
_STORES = ("CARGO_HOME", "GOMODCACHE")


def without_secrets(spec: TemplateSpec) -> dict[str, str]:
    def named_secret(name: str) -> bool:
        return name in spec.secrets or may_name_secret(name)

    # A key is also withheld where it is copied into a harmless name. A path to one is not a key.
    keys = [v for name, v in spec.environ.items() if named_secret(name) and len(v) >= 16 and v[0] != "/"]
    return {
        name: value
        for name, value in spec.environ.items()
        if any(fnmatchcase(name, passed) for passed in spec.sandbox.env)
        or not (
            named_secret(name)
            or _MISLEADING.fullmatch(name)
            or may_be_secret(value)
            or any(key in value for key in keys)
        )
    }


def _project_folders(spec: TemplateSpec) -> list[Path]:
    """The workspace, and the folders above it up to the root of its repository."""
    folders = [spec.workspace, *spec.workspace.parents]
    root = next((folder for folder in folders if (folder / ".git").exists()), None)
    return [
        folder for folder in folders if folder == spec.workspace or (root and folder.is_relative_to(root))
    ]


def _search_path(spec: TemplateSpec, shims: Path) -> list[str]:
    """The project's environments come first, even one that a cell is yet to make, and ours not at all."""
    projects = _project_folders(spec)
    entries = [str(folder / ".venv" / "bin") for folder in projects]
    if spec.python and os.sep in spec.python:
        entries.insert(0, str((spec.workspace / Path(spec.python).expanduser()).parent))
    ours = Path(sys.prefix, "bin").resolve() if sys.prefix != sys.base_prefix else None
    for entry in spec.environ.get("PATH", os.defpath).split(os.pathsep):
        if entry and Path(entry).resolve() != ours:
            # Links under /run, which is covered, are how some systems and version managers offer tools.
            entries.append(str(Path(entry).resolve()) if entry.startswith("/run/") else entry)
    path = os.pathsep.join(entries)
    if not shutil.which("python", path=path):
        if python3 := shutil.which("python3", path=path):
            shims.mkdir(exist_ok=True)
            (shims / "python").unlink(missing_ok=True)
            (shims / "python").symlink_to(python3)
        entries.append(str(shims if python3 else Path(sys.executable).parent))
    return list(dict.fromkeys(entries))


def cell_environment(spec: TemplateSpec, shims: Path) -> dict[str, str]:
    environ = without_secrets(spec) | UNATTENDED | {"PYTHONHASHSEED": str(spec.hash_seed % 2**32)}
    entries = _search_path(spec, shims)
    environ["PATH"] = os.pathsep.join(entries)
    if sys.platform == "darwin":  # Else Python asks the system for proxies, which crashes a forked process.
        environ.setdefault("no_proxy", environ.get("NO_PROXY") or "localhost,127.0.0.1,::1")
    active = environ.pop("VIRTUAL_ENV", None)
    first = shutil.which("python", path=environ["PATH"])
    if active and first and Path(first).parent == Path(active, "bin"):
        environ["VIRTUAL_ENV"] = active
    return environ


def confined_environment(
    environ: Mapping[str, str], tmp: Path, caches: Path, spec: TemplateSpec
) -> dict[str, str]:
    """Point tools at the folders that a sandbox may write, and at its proxy."""
    own = {name: str(caches / folder) for name, folder in _CACHES.items()}
    network = spec.sandbox.profile == "network"
    if not network and set(spec.hosts or ()) <= set(PRESETS):
        # An empty store could not be filled, and these tools can read the person's as it is.
        own = {name: path for name, path in own.items() if name not in _STORES or Path(path).exists()}
    dropped = {name.upper() for name in own} | {"XDG_RUNTIME_DIR", "TMP", "TEMP"}
    if not network:
        dropped |= {*_PROXIES, "ALL_PROXY", "NO_PROXY"}
        own |= {"no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
        own |= {"PIP_RETRIES": "1", "npm_config_fetch_retries": "1" if spec.hosts else "0"}
    if spec.proxy_port:
        if sys.platform == "darwin":  # There a port that is granted later can be reached only by the proxy.
            own["no_proxy"] = "none.invalid"
        own |= dict.fromkeys(_PROXIES, f"http://127.0.0.1:{spec.proxy_port}")
        own |= {name.lower(): own[name] for name in _PROXIES[:2]} | {"NO_PROXY": own["no_proxy"]}
    kept = {name: value for name, value in environ.items() if name.upper() not in dropped}
    if "HOME" in environ:  # Models that are already downloaded stay readable where they are.
        kept.setdefault("HF_HOME", str(cache_home(environ) / "huggingface"))
    return kept | own | {"TMPDIR": str(tmp)}
