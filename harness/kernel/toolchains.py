"""Where a person's compilers, interpreters and packages lie, so that cells can use them and little else."""

# Hundreds of paths are looked at before each sandbox starts, and as strings they take half the time.
# ruff: noqa: PTH113, PTH115, PTH118, PTH119, PTH120, PTH123, PTH207

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from glob import escape, glob
from os.path import basename, dirname, join, realpath
from pathlib import Path

# A variable that moves a tool's folder, its usual place in the home, and the parts of it that hold no login.
_MANAGERS = (
    ("PYENV_ROOT", ".pyenv", "."),
    ("NVM_DIR", ".nvm", "."),
    ("RUSTUP_HOME", ".rustup", "."),
    ("CARGO_HOME", ".cargo", "bin registry git"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "."),
    ("UV_TOOL_DIR", ".local/share/uv/tools", "."),
    ("PYTHONUSERBASE", ".local", "lib"),
    ("CONDA_ENVS_PATH", ".conda/envs", "."),
    ("MAMBA_ROOT_PREFIX", "micromamba", "envs"),
    ("ASDF_DATA_DIR", ".asdf", "."),
    ("MISE_DATA_DIR", ".local/share/mise", "."),
    ("VOLTA_HOME", ".volta", "."),
    ("RBENV_ROOT", ".rbenv", "."),
    ("SDKMAN_DIR", ".sdkman", "candidates"),
    ("GOPATH", "go", "pkg/mod"),
    ("", ".m2", "repository"),
    ("HF_HOME", ".cache/huggingface", "hub"),
)
# Programs that installers keep in the cache folder. The rest of it holds logins, and other projects' data.
_CACHED = """
    pre-commit/repo* pre-commit/db.db ms-playwright/[a-z]* puppeteer/*/* Cypress/* selenium/*/*/* electron/*
    node/corepack/v1/*/* node/corepack/lastKnownGood.json node-gyp/* prisma/*/* pypoetry/virtualenvs/*
""".split()  # noqa: SIM905
_VARIABLES = """
    JAVA_HOME GOROOT GOMODCACHE DOTNET_ROOT ANDROID_HOME CUDA_HOME CONDA_PREFIX HOMEBREW_PREFIX GEM_HOME
    LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT
    PLAYWRIGHT_BROWSERS_PATH
""".split()  # noqa: SIM905
_SETTINGS = """
    .config/git/ignore .config/git/attributes .npmrc .yarnrc.yml .config/pip/pip.conf .pip/pip.conf
    .config/uv/uv.toml .condarc .cargo/config.toml .config/go/env .tool-versions .config/mise/config.toml
""".split()  # noqa: SIM905
_HOLDS_SECRET = re.compile(
    rb"(?i)(_auth|token|api_?key|secret\w*|pass(word)?|bearer|basic)['\"]?\s*[=: ]\s*['\"]?[\w+/-]{8}"
    rb"|://[^/\s:@]+:[^/\s@]+@|://[\w-]{20,}@"
)
_GIT_POINTER = re.compile(r'(?im)^\s*(?:path|excludesfile|attributesfile)\s*=\s*"?([^"\n]+?)"?\s*$')
_PIP_SOURCE = re.compile(r"(?m)^(?:(?:extra[-_])?index[-_]url|find[-_]links)\s*[=:](.*(?:\n[ \t]+.*)*)")
_INSTALLED = ("pyvenv.cfg", "conda-meta", "go.env", "jmods", "Cellar")  # a folder with one is all toolchain
_PACKAGED = ("pyproject.toml", "setup.py", "setup.cfg")

# Unlike pathlib's, these do not raise for a folder that the user may not enter.
exists, is_link = os.path.exists, os.path.islink


def user_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def cache_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CACHE_HOME") or user_home(environ) / ".cache")


def cached_tools(environ: Mapping[str, str]) -> list[Path]:
    places = (str(cache_home(environ)), join(user_home(environ), "Library/Caches"))
    patterns = (join(escape(place), name) for place in filter(exists, places) for name in _CACHED)
    return [Path(path) for pattern in patterns for path in sorted(glob(pattern)) if not is_link(path)]


def real(path: Path) -> Path:
    return Path(realpath(path))


def listed(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def lineage(path: str) -> Iterator[str]:
    """An absolute path, and then each folder above it."""
    while len(path) > 1:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def _text(path: str | Path) -> bytes:
    if os.path.isfile(path):  # A cell may have left a pipe, which would never end.
        with suppress(OSError), open(path, "rb") as file:
            return file.read(2**20)
    return b""


def git_settings(environ: Mapping[str, str]) -> list[Path] | None:
    """The person's Git settings and the files that they name, or None if a secret is among them."""
    user = user_home(environ)
    chosen = environ.get("GIT_CONFIG_GLOBAL")
    found = [Path(chosen)] if chosen else [user / ".gitconfig", user / ".config/git/config"]
    for path in found:  # It grows as it is read.
        if _HOLDS_SECRET.search(text := _text(path)):
            return None
        for name in _GIT_POINTER.findall(os.fsdecode(text)):
            if (named := real(user / name[2:] if name.startswith("~/") else path.parent / name)) not in found:
                found.append(named)
    return [path for path in found if os.path.isfile(path)]


def _local_indexes(environ: Mapping[str, str], user: str) -> list[str]:
    """The folders that pip is set to take packages from."""
    own = (join(user, name) for name in _SETTINGS if name.endswith("pip.conf"))
    files = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", *own)
    values = [value for file in files for value in _PIP_SOURCE.findall(os.fsdecode(_text(file)))]
    values += (environ.get(f"PIP_{name}", "") for name in ("INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS"))
    folders = [word.removeprefix("file://").rstrip("/") for value in values for word in value.split()]
    # A mirror's pages are in `simple`, and link to archives in a folder beside it.
    mirrors = [dirname(folder) for folder in folders if basename(folder) == "simple"]
    return [*folders, *(join(mirror, name) for mirror in mirrors for name in ("packages", "files"))]


def _absolute(entries: str) -> list[str]:
    """The different absolute paths in a variable such as PATH."""
    return [*dict.fromkeys(str(Path(entry)) for entry in entries.split(os.pathsep) if entry.startswith("/"))]


def _installation(programs: str) -> Iterator[str]:
    """What the programs in this folder need. The folder above may be a home or a project."""
    yield programs
    prefix, name = os.path.split(programs)
    if name in ("bin", "sbin", "condabin"):
        if dirname(prefix) == "/opt" or any(exists(f"{prefix}/{sign}") for sign in _INSTALLED):
            yield prefix
        else:
            yield from (join(prefix, part) for part in ("lib", "lib64", "libexec", "include"))


def _links_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
    return []


def _modules(folder: Path) -> Iterator[Path]:
    """What Python can import from a folder, which may be the top of another project."""
    for path in listed(folder):
        importable = path.suffix in (".py", ".so", ".egg-info") or exists(path / "__init__.py")
        if not is_link(path) and (importable or (folder.name == "src" and path.name.isidentifier())):
            yield path


class Toolchains:
    """`readable` gives the real path of each that is read whole. Of `listable` folders, only names are."""

    def __init__(self, environ: Mapping[str, str], python: str, project: set[str]) -> None:
        """`environ` is the cell's. What lies in `project` is a cell's to write, so it opens little."""
        self._found: set[str] = set()
        self.listable: set[Path] = set()
        self._real = cache(realpath)
        self._matching = cache(
            lambda folder, pattern: glob(join(escape(folder), pattern), include_hidden=True)
        )
        user = str(user_home(environ))
        self._add_named(environ, user)
        for prefix in (sys.prefix, sys.base_prefix):
            self._found.update(_installation(join(prefix, "bin")))
        pythons = {python, sys.executable}
        for folder in _absolute(environ["PATH"]):
            pythons |= {join(folder, "python"), join(folder, "python3")}
            if project.isdisjoint([*lineage(folder), *lineage(self._real(folder))]):
                self._add_programs(folder)
        for program in pythons:
            self._add_python(program)
        for prefix in {join(user, ".local"), *(dirname(dirname(program)) for program in pythons)}:
            for pointer in self._matching(prefix, "lib/python*/site-packages/*.pth"):
                self._add_editable(Path(pointer))
        for folder in _absolute(environ.get("PYTHONPATH", "")):
            self._add_importable(Path(folder))
        # A PATH or a variable may well name the home, or a folder that holds the project.
        wide = {above for path in (user, *project) for above in lineage(self._real(path))}
        targets = {path: self._real(path) for path in self._found if exists(path)}
        self.readable = {path: target for path, target in targets.items() if target not in wide}

    def _add_named(self, environ: Mapping[str, str], user: str) -> None:
        named = [entry for name in _VARIABLES for entry in _absolute(environ.get(name, ""))]
        for variable, usual, parts in _MANAGERS:
            named += (join(environ.get(variable) or join(user, usual), part) for part in parts.split())
        settings = (join(user, name) for name in _SETTINGS)
        named += (path for path in settings if not _HOLDS_SECRET.search(_text(path)))
        named += map(str, git_settings(environ) or ())
        named += _local_indexes(environ, user)
        self._found.update(filter(os.path.isabs, named))

    def _add_programs(self, folder: str) -> None:
        self._found.update(_installation(folder))
        if "/usr" in lineage(self._real(folder)) and folder != "/usr/local/bin":
            return  # The system's own, which are many and lead nowhere else.
        for link in _links_in(folder):  # as pipx, uv and npm install programs
            if "/" not in os.readlink(link):
                continue  # another name for a program in this folder
            programs = dirname(self._real(link))
            self._found.add(link)
            if basename(programs) == "bin" and programs != folder:
                self._found.update(_installation(programs))

    def _add_python(self, program: str) -> None:
        """A virtual environment, then its base. A cell can make such links, so they must lead to a Python."""
        if not (os.access(program, os.X_OK) and basename(self._real(program)).startswith(("python", "pypy"))):
            return
        for _ in range(8):
            prefix = dirname(programs := self._real(dirname(program)))
            if exists(f"{prefix}/pyvenv.cfg") or self._matching(prefix, "lib*/p*[0-9]*/os.py"):
                self._found.update([program, *_installation(programs)])
            if not is_link(program):
                return
            program = join(dirname(program), os.readlink(program))

    def _add_editable(self, pointer: Path) -> None:
        for line in os.fsdecode(_text(pointer)).splitlines():
            if line.startswith("/"):
                if any(exists(top / name) for top in (Path(line), Path(line).parent) for name in _PACKAGED):
                    self._add_importable(Path(line))
            elif finder := re.match(r"import (__editable__\w+)", line):  # setuptools lists each package
                mapping = re.search(rb"(?m)^MAPPING.*", _text(pointer.with_name(f"{finder[1]}.py")))
                for name in re.findall(r"'(/[^']+)'", os.fsdecode(mapping[0]) if mapping else ""):
                    if exists(f"{name}/__init__.py"):
                        self._found.add(name)
                    elif real(Path(f"{name}.py")).suffix == ".py":
                        self._found.add(f"{name}.py")

    def _add_importable(self, folder: Path) -> None:
        if modules := list(_modules(folder)):
            self.listable.add(folder)
            self._found.update(map(str, modules))
