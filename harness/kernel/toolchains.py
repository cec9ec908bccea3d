"""Where a person's compilers, interpreters and packages lie, so that cells can use them and little else."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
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
_VARIABLES = """
    JAVA_HOME GOROOT GOMODCACHE DOTNET_ROOT ANDROID_HOME CUDA_HOME CONDA_PREFIX HOMEBREW_PREFIX GEM_HOME
    LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT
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
_INSTALLED = ("pyvenv.cfg", "conda-meta", "go.env", "jmods", "Cellar")  # a folder with one is all toolchain
_PACKAGED = ("pyproject.toml", "setup.py", "setup.cfg")

# Unlike pathlib's, these do not raise for a folder that the user may not enter.
exists, is_link = os.path.exists, os.path.islink


def user_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def listed(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _text(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():  # A cell may have left a pipe, which would never end.
            with path.open("rb") as file:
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
    return [path for path in found if os.path.isfile(path)]  # noqa: PTH113


def _installation(programs: Path) -> Iterator[Path]:
    """What the programs in this folder need. The folder above may be a home or a project."""
    yield programs
    prefix = programs.parent
    if programs.name in ("bin", "sbin", "condabin"):
        if prefix.parent == Path("/opt") or any(exists(prefix / name) for name in _INSTALLED):
            yield prefix
        else:
            yield from (prefix / name for name in ("lib", "lib64", "libexec", "include"))


def _python(program: Path) -> Iterator[Path]:
    """A virtual environment, then its base. A cell can make such links, so they must lead to a Python."""
    if not (os.access(program, os.X_OK) and real(program).name.startswith(("python", "pypy"))):
        return
    for _ in range(8):
        prefix = real(program.parent).parent
        if exists(prefix / "pyvenv.cfg") or any(prefix.glob("lib*/p*[0-9]*/os.py")):
            yield program
            yield from _installation(real(program.parent))
        if not is_link(program):
            return
        program = program.parent / program.readlink()


def _modules(folder: Path) -> Iterator[Path]:
    """What Python can import from a folder, which may be the top of another project."""
    for path in listed(folder):
        importable = path.suffix in (".py", ".so", ".egg-info") or exists(path / "__init__.py")
        if not is_link(path) and (importable or (folder.name == "src" and path.name.isidentifier())):
            yield path


class Toolchains:
    """`readable` paths are read whole. Of `listable` folders, only the names are."""

    def __init__(self, environ: Mapping[str, str], python: str, project: Collection[Path]) -> None:
        """`environ` is the cell's. What lies in `project` is a cell's to write, so it opens little."""
        self.readable: set[Path] = set()
        self.listable: set[Path] = set()
        user = user_home(environ)
        self._add_named(environ, user)
        for prefix in (sys.prefix, sys.base_prefix):
            self.readable.update(_installation(Path(prefix, "bin")))
        pythons = {Path(python), Path(sys.executable)}
        for folder in filter(Path.is_absolute, map(Path, environ["PATH"].split(os.pathsep))):
            pythons |= {folder / "python", folder / "python3"}
            if not any(place.is_relative_to(root) for root in project for place in (folder, real(folder))):
                self._add_programs(folder)
        for program in pythons:
            self.readable.update(_python(program))
        for prefix_folder in {user / ".local", *(program.parent.parent for program in pythons)}:
            with suppress(OSError):
                for pointer in prefix_folder.glob("lib/python*/site-packages/*.pth"):
                    self._add_editable(pointer)
        for folder in filter(Path.is_absolute, map(Path, environ.get("PYTHONPATH", "").split(os.pathsep))):
            self._add_importable(folder)
        # A PATH or a variable may well name the home, or a folder that holds the project.
        wide = {above for path in map(real, (user, *project)) for above in (path, *path.parents)}
        self.readable = {path for path in self.readable if exists(path) and real(path) not in wide}

    def _add_named(self, environ: Mapping[str, str], user: Path) -> None:
        for variable, usual, parts in _MANAGERS:
            self.readable.update(Path(environ.get(variable) or user / usual, part) for part in parts.split())
        named = (Path(entry) for name in _VARIABLES for entry in environ.get(name, "").split(os.pathsep))
        self.readable.update(named)
        settings = (user / name for name in _SETTINGS)
        self.readable.update(path for path in settings if not _HOLDS_SECRET.search(_text(path)))
        self.readable.update(git_settings(environ) or ())
        self.readable = set(filter(Path.is_absolute, self.readable))

    def _add_programs(self, folder: Path) -> None:
        self.readable.update(_installation(folder))
        if real(folder).is_relative_to("/usr") and folder != Path("/usr/local/bin"):
            return  # The system's own, which are many and lead nowhere else.
        for link in filter(is_link, listed(folder)):  # as pipx, uv and npm install programs
            if "/" not in os.readlink(link):  # noqa: PTH115
                continue  # another name for a program in this folder
            target = real(link)
            self.readable.add(link)
            if target.parent.name == "bin" and target.parent != folder:
                self.readable.update(_installation(target.parent))

    def _add_editable(self, pointer: Path) -> None:
        for line in os.fsdecode(_text(pointer)).splitlines():
            if line.startswith("/"):
                if any(exists(top / name) for top in (Path(line), Path(line).parent) for name in _PACKAGED):
                    self._add_importable(Path(line))
            elif finder := re.match(r"import (__editable__\w+)", line):  # setuptools lists each package
                mapping = re.search(rb"(?m)^MAPPING.*", _text(pointer.with_name(f"{finder[1]}.py")))
                for name in re.findall(r"'(/[^']+)'", os.fsdecode(mapping[0]) if mapping else ""):
                    if exists(f"{name}/__init__.py"):
                        self.readable.add(Path(name))
                    elif real(Path(f"{name}.py")).suffix == ".py":
                        self.readable.add(Path(f"{name}.py"))

    def _add_importable(self, folder: Path) -> None:
        if modules := list(_modules(folder)):
            self.listable.add(folder)
            self.readable.update(modules)
