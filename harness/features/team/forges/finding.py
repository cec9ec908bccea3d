"""Which forge an address is on, and the login for it. A token goes only to the host that it is for."""

import base64
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import SplitResult, quote, unquote, urlsplit

from harness.base import programs
from harness.entries.project import normalise
from harness.features.team.branches import Remote
from harness.features.team.forges.gitea import Gitea
from harness.features.team.forges.github import Gh, GitHub
from harness.features.team.forges.gitlab import GitLab
from harness.features.team.forges.interface import Forge, NoForge
from harness.features.team.forges.web import Web, answers_in_json
from harness.git.command import Git
from harness.git.logins import expanded_url, stored_login
from harness.git.remotes import remote_urls

Kind = Literal["github", "gitlab", "gitea", "bitbucket", "unknown"]
_BY_WORD: dict[str, Kind] = {  # of the host's name
    "github": "github",
    "gitlab": "gitlab",
    "gitea": "gitea",
    "forgejo": "gitea",
    "codeberg": "gitea",
    "bitbucket": "bitbucket",
    "azure": "unknown",
}
_NEW_REQUEST: dict[Kind, str] = {
    "github": "compare/{base}...{head}?expand=1",
    "gitlab": "-/merge_requests/new?merge_request%5Bsource_branch%5D={branch}"
    "&merge_request%5Btarget_branch%5D={base}",
    "gitea": "compare/{base}...{head}",
    "bitbucket": "pull-requests/new?source={branch}&dest={base}",
}
_APIS: dict[Kind, str] = {"gitea": "api/v1", "gitlab": "api/v4"}


@dataclass(frozen=True)
class WebRepository:
    """A repository on the web."""

    root: str  # of the site, with no login
    path: str
    kind: Kind

    @property
    def host(self) -> str:
        return urlsplit(self.root).netloc

    def link(self, branch: str, base: str, fork: "WebRepository | None" = None) -> str:
        """The page on which a person opens a request. An unknown forge gets the repository's."""
        head = f"{fork.path.partition('/')[0]}:{branch}" if fork else branch
        page = _NEW_REQUEST.get(self.kind, "").format(
            branch=quote(branch), base=quote(base), head=quote(head, "/:")
        )
        where = self if "{head}" in _NEW_REQUEST.get(self.kind, "") else fork or self
        return f"{where.root}/{where.path}/{page}"


def team_forge(git: Git, remote: Remote) -> Forge:
    address, fork = _addresses(git, remote)
    if address is None:
        raise NoForge(f"{remote.name} is a folder, which has no requests.")
    return forge_at(git, address, os.environ, fork)


def new_request_link(git: Git, remote: Remote, branch: str) -> str | None:
    address, fork = _addresses(git, remote)
    return address.link(branch, remote.default, fork) if address else None


def _addresses(git: Git, remote: Remote) -> tuple[WebRepository | None, WebRepository | None]:
    return _remote_address(git, remote.name), _remote_address(git, remote.fork.name) if remote.fork else None


def _remote_address(git: Git, remote: str) -> WebRepository | None:
    """None for a remote that is a folder."""
    url = git.setting(f"remote.{remote}.url") or ""
    # `gh:acme/shop` may be short for an address. A full one may lead to a mirror, which has no requests.
    short = "." not in normalise(url).partition("/")[0]
    return address_of(expanded_url(git, remote) if short else url, os.environ)


def address_of(url: str, environ: Mapping[str, str], kind: Kind | None = None) -> WebRepository | None:
    host, _, path = normalise(url).partition("/")
    if ":" not in url or url.startswith("file:") or not (host and path):
        return None
    web = url.startswith(("http://", "https://"))
    root = _site(url) if web else f"https://{(host := _behind_alias(host))}"
    for named in _APIS:
        site = _named_site(named, environ)
        if site and kind in (None, named) and (_site(site) == root if web else _split(site).hostname == host):
            return WebRepository(site, path.removeprefix(_split(site).path.lstrip("/") + "/"), named)
    kind = kind or next((_BY_WORD[word] for word in re.split(r"[.-]", host) if word in _BY_WORD), None)
    *folder, owner, name = ["", *path.split("/")]
    # Gitea may be served from a folder, and has no groups inside groups.
    gitea = WebRepository("/".join([root, *folder[1:]]), f"{owner}/{name}", "gitea")
    if kind == "gitea" or (kind is None and answers_in_json(f"{gitea.root}/api/v1/version")):
        return gitea
    found = WebRepository(root, path, kind or "unknown")
    return (
        replace(found, kind="gitlab") if kind is None and answers_in_json(f"{root}/api/v4/version") else found
    )


def forge_at(
    git: Git, address: WebRepository, environ: Mapping[str, str], fork: WebRepository | None = None
) -> Forge:
    forked = fork.path if fork else None
    if address.kind in _APIS:
        name = address.kind.upper()
        advice = f"To log in, set {name}_TOKEN to an access token, and {name}_HOST to {address.root}."
        api = Web(f"{address.root}/{_APIS[address.kind]}", _authorization(git, address, environ), advice)
        return (Gitea if address.kind == "gitea" else GitLab)(api, address.path, forked)
    if address.kind == "bitbucket" or address.path.count("/") != 1:
        raise NoForge(f"{address.host} is not GitHub, GitLab, Gitea or Forgejo.")
    # GitHub's own servers go by any name, and gh knows those that it is logged in to.
    return GitHub(Gh(address.host, environ), address.path, forked)


def _authorization(git: Git, address: WebRepository, environ: Mapping[str, str]) -> str:
    token = environ.get(f"{address.kind.upper()}_TOKEN", "").strip()
    if token and _named_site(address.kind, environ) == address.root:
        return _bearer(token)
    given = (
        _split(url)
        for url in remote_urls(git)
        if url.startswith("http") and _site(url) == _site(address.root)
    )
    written = next(
        ((unquote(url.username or ""), unquote(url.password or "")) for url in given if url.password), None
    )
    if not (login := written or stored_login(git, f"{address.root}/{address.path}.git")):
        return ""
    if address.kind == "gitlab":
        return _bearer(login[1])
    return f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"


def _bearer(token: str) -> str:
    # The library's complaint about a header would quote it.
    if not re.fullmatch(r"[!-~]+", token):
        raise NoForge("The forge's access token has a space or a character that is not ASCII. Copy it again.")
    return f"Bearer {token}"


def _named_site(kind: Kind, environ: Mapping[str, str]) -> str:
    site = environ.get(f"{kind.upper()}_HOST", "").strip() or ("gitlab.com" if kind == "gitlab" else "")
    site = site if "://" in site or not site else f"https://{site}"
    return site and _site(site) + _split(site).path.rstrip("/")


def _site(url: str) -> str:
    parts = _split(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"


def _split(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError as error:
        raise NoForge(f"The forge's address cannot be read: {error}.") from error


def _behind_alias(host: str) -> str:
    """People with two accounts name a forge `work`, or `github.com-work`, in their SSH settings."""
    if re.search(r"\.[a-z]+$|\.\d+$", host) or not (ssh := programs.find("ssh")):
        return re.sub(r"^(?:alt)?ssh\.(?=git(?:hub|lab)\.com$)", "", host)
    said = subprocess.run(
        [ssh, "-G", "--", host], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    named = re.search(r"(?m)^hostname (?:(?:alt)?ssh\.)?(\S+)", said.stdout)
    return named[1] if named else host
