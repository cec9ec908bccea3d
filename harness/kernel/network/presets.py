"""The hosts behind `python` and `node`: the person's own package indexes, and where their links point.

Each package manager is asked outside the project, whose settings a cell could have written.
"""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from harness.base import programs
from harness.base.hosts import Host
from harness.injected.commands import pip_command
from harness.kernel.toolchains import user_home

_URL = re.compile(r"https?://[^\s'\"<>),]+")
_LOCAL = re.compile(r"https?://(?:[^/\s@]*@)?(?:localhost|127\.0\.0\.1|\[::1\])")
_VARIABLES = re.compile(r"(?i)(pip|uv|npm_config|yarn|corepack)_.*(index|registry|find_links).*")
_PIP_FILES = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.config/pip/pip.conf", "~/.pip/pip.conf")
_UV_FILES = ("/etc/uv/uv.toml", "~/.config/uv/uv.toml")
_LINK = re.compile(r"""(?:href=|"(?:tarball|url)":\s*)["']([^"']+)""")
_KNOWN_PACKAGE = {"python": "pip/", "node": "npm/latest"}  # Its page shows where an index keeps its files.
_SECONDS = 20
_MOST_READ = 2**20


class Index(NamedTuple):
    host: Host
    links: frozenset[Host]


def may_be_on_loopback(environ: Mapping[str, str]) -> bool:
    """A quick look, since asking a package manager takes a second."""
    named = (value for name, value in environ.items() if _VARIABLES.fullmatch(name))
    files = (*_PIP_FILES, *_UV_FILES, "~/.npmrc", environ.get("PIP_CONFIG_FILE", ""))
    return any(map(_LOCAL.search, (*named, *_texts(files, environ))))


def indexes(preset: str, environ: Mapping[str, str]) -> list[Index]:
    urls = _python_indexes(environ) if preset == "python" else _node_registries(environ)
    return [
        Index(host, frozenset(filter(None, map(_host_of, _links(url, _KNOWN_PACKAGE[preset])))))
        for url in dict.fromkeys(url.rstrip("/") + "/" for url in urls)
        if (host := _host_of(url))
    ]


def _host_of(url: str) -> Host | None:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.scheme in ("http", "https"):
            return Host(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
    return None


def _texts(files: Iterable[str], environ: Mapping[str, str]) -> Iterator[str]:
    for name in filter(None, files):
        with suppress(OSError):
            yield (user_home(environ) / name.removeprefix("~/")).read_text(errors="replace")


def _said(environ: Mapping[str, str], program: str, *arguments: str) -> str:
    guarded = {**environ, **programs.guarded_path(environ), "COREPACK_ENABLE_NETWORK": "0", "COLUMNS": "999"}
    if found := shutil.which(program, path=guarded["PATH"]):
        with suppress(OSError, subprocess.TimeoutExpired):
            return subprocess.run(
                [found, *arguments],
                cwd="/",
                env=guarded,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
            ).stdout.decode(errors="replace")
    return ""


def _python_indexes(environ: Mapping[str, str]) -> Iterator[str]:
    pip = pip_command() or ["pip3"]
    settings = [line for line in _said(environ, *pip, "config", "list").splitlines() if "=" in line]
    chosen = [line for line in settings if re.search(r"index-url|find-links", line.partition("=")[0])]
    chosen += (value for name, value in environ.items() if re.fullmatch(r"UV_.*INDEX(_URL)?", name))
    chosen += re.findall(r"(?m)^\s*(?:[\w-]*index-)?url\s*=.*", "\n".join(_texts(_UV_FILES, environ)))
    yield from _URL.findall(" ".join(chosen).replace("\\n", " "))
    if not any(re.search(r"\.index-url=", line) for line in settings):
        helps = ((*pip, "download", "--help"), ("uv", "help", "pip", "install"))
        found = (re.search(r"(?s)--index-url .*?(https://[^\s<>)]+)", _said(environ, *ask)) for ask in helps)
        yield from next(([each[1]] for each in found if each), [])


def _node_registries(environ: Mapping[str, str]) -> Iterator[str]:
    with suppress(ValueError):  # There is no npm.
        settings = json.loads(_said(environ, "npm", "config", "list", "--json"))
        yield from (str(url) for key, url in settings.items() if key.rpartition(":")[2] == "registry")
    for manager in ("pnpm", "yarn"):
        yield from _URL.findall(_said(environ, manager, "config", "get", "registry"))[:1]


def _links(index: str, package: str) -> Iterator[str]:
    """Where the page of one package lies, where its last link points, and where that redirects."""
    import httpx2

    def visit(url: str, method: str = "GET") -> tuple[list[str], list[str]]:
        with client.stream(method, url) as reply:
            text = next(reply.iter_text(_MOST_READ), "") if reply.is_success else ""
            links = [urljoin(str(reply.url), link) for link in _LINK.findall(text)]
            return [str(step.url) for step in (*reply.history, reply)], links

    unreachable = (httpx2.HTTPError, httpx2.InvalidURL, ValueError)
    with suppress(*unreachable), httpx2.Client(follow_redirects=True, timeout=_SECONDS) as client:
        steps, links = visit(index + package)
        if not links:  # An index of a company's own may not have that package.
            pages = [page for page in visit(index)[1] if _host_of(page) == _host_of(index)]
            steps, links = visit(pages[-1]) if pages else (steps, links)
        yield from steps
        files = [link for link in links if re.search(r"\.(whl|tgz|tar\.gz|zip)(#|\?|$)", link)]
        yield from files
        yield from visit(files[-1], "HEAD")[0] if files else ()
