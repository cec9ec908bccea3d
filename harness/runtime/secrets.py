"""The one list of what is secret for a harness, a workspace and an environment."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from harness.base import env_files
from harness.base.redaction import Redactor, Secret, is_words, looks_random, secrets_among, secrets_written_in
from harness.base.run_settings import McpServer
from harness.base.settings import Config
from harness.entries.documents import decode_loosely
from harness.git.command import Git
from harness.git.remotes import login_settings
from harness.git.worktree import files_with_words
from harness.kernel.environment import without_secrets
from harness.kernel.interface import TemplateSpec
from harness.models.providers import KEY_VARIABLES, fetched

_LARGEST_FILE = 2**20
_FETCHED = "api_key_command"
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")  # in an MCP server's settings
# What else a server is given in `env`: a user's name, a level, a region, an address.
_SETTING = re.compile(r"[A-Za-z.]{0,14}|[a-z]+-[a-z]+-\d|https?://[\w.:-]+/?")


def redactor_for(
    config: Config, workspace: str | Path, environ: Mapping[str, str], names: Iterable[str] = ()
) -> Redactor:
    """`names` are further variables that hold keys. In a run, use `run.redactor`."""
    return Secrets(config, workspace).redactor(environ, names)


def storable(environ: Mapping[str, str], named: Iterable[str] = ()) -> dict[str, str]:
    """Without what a cell may not see, and without the variables `named`: give it `config.key_variables`."""
    return without_secrets(TemplateSpec(Path(), environ, secrets=KEY_VARIABLES | set(named)))


class Secrets:
    """It forgets no value, so one stays masked after its file has changed or gone."""

    def __init__(self, config: Config, *workspaces: str | Path) -> None:
        self._config = config
        self._search = env_files.EnvFiles()
        self._tops: set[Path] = set()
        self._known: dict[Secret, Secret] = {}  # as it was found, and as it is to be masked
        self._sources: object = None
        self._redactor = Redactor()
        for workspace in workspaces:
            self.add_workspace(Path(workspace))
        for server in config.mcp.values():
            self.add_server(server)

    def add_workspace(self, workspace: Path) -> None:
        """A cell can read the whole repository that its workspace is in."""
        above = (folder for folder in (workspace, *workspace.parents) if (folder / ".git").exists())
        if (top := next(above, workspace)) not in self._tops:
            self._tops.add(top)
            self.add(_in_remotes(top))
        self._search.add(workspace)
        self._search.add(top)

    def add_server(self, server: McpServer) -> None:
        written = (
            *server.env.items(),
            *server.headers.items(),
            ("client_secret", server.oauth.client_secret or ""),
        )
        self.add(secrets_among(each for each in written if "${" not in each[1]))

    def add(self, secrets: Iterable[Secret]) -> None:
        """A doubtful value that the project's source has too is masked only beside its name."""
        for secret in secrets:
            if secret not in self._known:
                doubtful = not secret.common and (secret.guessed or is_words(secret.value))
                used = doubtful and any(_in_source(top, secret.value) for top in self._tops)
                self._known[secret] = secret._replace(common=True) if used else secret
        self._sources = None

    def redactor(self, environ: Mapping[str, str], names: Iterable[str] = ()) -> Redactor:
        """As the files stand now."""
        files = {path: version for path in self._search.files() if (version := _version(path))}
        commands = (model.api_key_command or "" for model in self._config.models.values())
        keys = {(_FETCHED, key) for command in commands for key in fetched.get(command, ())}
        if (sources := (files, dict(environ), set(names), keys)) != self._sources:
            self.add(secrets_among(keys, [_FETCHED]))
            named = sources[2] | _named(self._config, environ)
            self.add([*secrets_among(environ.items(), named), *_in_files(files, named)])
            self._sources, self._redactor = sources, Redactor(self._known.values(), environ.get("HOME", ""))
        return self._redactor


def variables_in(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(found[1] for text in texts for found in VARIABLE.finditer(text))


def secret_variables(servers: Iterable[McpServer]) -> frozenset[str]:
    """The variables that go into headers or OAuth, which are credentials whatever they are called."""
    texts = ((*server.headers.values(), server.oauth.client_secret or "") for server in servers)
    return variables_in(text for each in texts for text in each)


def _named(config: Config, environ: Mapping[str, str]) -> set[str]:
    """The variables that hold secrets whatever they are called."""
    servers = config.mcp.values()
    given = variables_in(text for server in servers for text in server.env.values())
    given = frozenset(name for name in given if not _SETTING.fullmatch(environ.get(name, "")))
    # A pattern such as `AWS_*` also fits the region, which needs no pass.
    asked = {name for name in environ for pattern in config.sandbox.env if fnmatchcase(name, pattern)}
    passed = asked and asked - without_secrets(TemplateSpec(Path(), environ)).keys()
    named = {*KEY_VARIABLES, *config.key_variables, *config.sandbox.env, *secret_variables(servers)}
    # `${HOME}` or a key's file, which would take every path under it along
    paths = {name for name in named | given if _is_path(environ.get(name, ""))}
    return (named | given | passed) - paths


def _is_path(value: str) -> bool:
    return value.startswith("/") and os.path.exists(value)  # noqa: PTH110 (it never raises)


def _in_source(top: Path, words: str) -> bool:
    return not all(map(env_files.is_env_file, files_with_words(top, words)))


def _in_remotes(top: Path) -> Iterator[Secret]:
    """A password or token in a remote's address, which `git remote -v` prints."""
    if (top / ".git").exists():
        yield from secrets_among(("remote", line) for line in login_settings(Git(top)))


def _version(path: Path) -> tuple[int, int] | None:
    """None for what cannot be read at once: some password managers serve `.env` as a pipe."""
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_ctime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None


def _in_files(paths: Iterable[Path], named: set[str]) -> Iterator[Secret]:
    """A value that a template has too is a default, which the project's source may repeat."""
    found: dict[bool, list[Secret]] = {True: [], False: []}
    for path in paths:
        try:
            with path.open("rb") as file:
                text = decode_loosely(file.read(_LARGEST_FILE))
        except OSError:  # What we cannot read, a cell cannot.
            continue
        settings = list(env_files.settings_in(path, text))
        certain = [*secrets_among(settings, named), *secrets_written_in(text)]
        random = {name for name, value in settings if looks_random(name, value)} - {s.name for s in certain}
        guessed = secrets_among((each for each in settings if each[0] in random), random)
        found[env_files.is_env_template(path)] += [*certain, *(s._replace(guessed=True) for s in guessed)]
    defaults = {secret.value for secret in found[True]}
    for secret in found[False]:
        yield secret._replace(common=True) if secret.value in defaults else secret
