"""GitHub and GitLab, whose servers cannot run here. The answers are scripted; `gh` is the real program."""

import json
import shutil
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from socketserver import UnixStreamServer
from urllib.parse import parse_qs

import pytest

from harness.features.team.forges.finding import address_of, forge_at
from harness.features.team.forges.interface import NoForge
from harness.git.command import Git
from tests.support.shell import write

BRANCH = "refine/e-1"
needs_gh = pytest.mark.skipif(not shutil.which("gh"), reason="gh is not installed")


class Scripted(BaseHTTPRequestHandler):
    def answer(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:size]
        self.server.asked[key := f"{self.command} {path}"] = json.loads(body) if body else parse_qs(query)
        self.server.logins.add(self.headers.get("Authorization"))
        data = json.dumps(self.server.answers.get(key, {"message": "Not Found"})).encode()
        self.send_response(200 if key in self.server.answers else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = answer

    def log_message(self, *_):
        pass


def serving(server):
    server.answers, server.asked, server.logins = {}, {}, set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.fixture
def site():
    yield from serving(HTTPServer(("127.0.0.1", 0), Scripted))


@pytest.fixture
def github(isolated):
    """`gh` sends everything to this socket, whatever the host."""
    with tempfile.TemporaryDirectory() as folder:
        write(isolated, {".config/gh/config.yml": f"http_unix_socket: {folder}/api\n"})
        yield from serving(UnixStreamServer(f"{folder}/api", Scripted))


def forge(url, environ, fork=None):
    return forge_at(Git(Path.cwd()), address_of(url, environ), environ, fork and address_of(fork, environ))


@needs_gh
def test_github_is_written_to_through_its_rest_api(github, isolated):
    pull = {"number": 7, "html_url": "https://github.com/acme/shop/pull/7", "state": "open", "head": {}}
    create, update = "POST /repos/acme/shop/pulls", "PATCH /repos/acme/shop/pulls/7"
    github.answers = {create: pull, update: pull}
    environ = {"HOME": str(isolated), "GH_TOKEN": "made-up"}
    hub = forge("git@github.com:acme/shop.git", environ, fork="git@github.com:ana/shop.git")
    assert hub.open(BRANCH, "main", "Title", "@file") == pull["html_url"]
    hub.update(7, "Gated ✓")
    assert github.asked == {
        create: {"head": f"ana:{BRANCH}", "base": "main", "title": "Title", "body": "@file"},
        update: {"body": "Gated ✓"},
    }


@needs_gh
def test_githubs_strangers_bots_and_unsent_reviews_are_not_the_team(github, isolated):
    def said(login, tie, **more):
        return {"user": {"login": login, "type": "User"}, "author_association": tie, "body": "Hi.", **more}

    def listed(number, owner):
        place = {"isCrossRepository": owner != "acme", "headRepositoryOwner": {"login": owner}}
        return {"number": number, "url": "u", "state": "CLOSED", "headRefName": BRANCH, **place}

    home, nodes = "GET /repos/acme/shop", [listed(1, "acme"), listed(2, "stranger"), listed(3, "Ana")]
    github.answers = {
        "POST /graphql": {"data": {"repository": {"pullRequests": {"nodes": nodes}}}},
        f"{home}/issues/7/comments": [
            said("passer-by", "CONTRIBUTOR"),
            said("", "MEMBER", user={"type": "Bot"}),
        ],
        f"{home}/pulls/7/reviews": [
            said("lead", "OWNER", id=1),
            said("ana", "MEMBER", id=2, state="PENDING"),
        ],
        f"{home}/pulls/7/comments": [
            said("ben", "COLLABORATOR", path="a.py", pull_request_review_id=1),
            said("ana", "MEMBER", pull_request_review_id=2),
        ],
    }
    environ = {"HOME": str(isolated), "GH_TOKEN": "made-up"}
    hub = forge("https://github.com/acme/shop", environ, fork="https://github.com/ana/shop")
    assert [(each.author, each.path) for each in hub.comments(7) if each.member] == [
        ("lead", ""),
        ("ben", "a.py"),
    ]
    assert [(each.number, each.state) for each in hub.requests(BRANCH)] == [(1, "closed"), (3, "closed")]


@needs_gh
def test_a_github_token_goes_to_no_other_host(github, isolated):
    environ = {"HOME": str(isolated), "GH_TOKEN": "made-up", "GH_ENTERPRISE_TOKEN": "made-up"}
    with pytest.raises(NoForge, match="gh failed"):
        forge("https://github.example.com/acme/shop", environ).request(1)
    assert github.logins <= {None}


def test_gitlab_takes_a_merge_request_from_a_fork(site):
    def request(number, source, state="opened"):
        projects = {"source_project_id": source, "target_project_id": 1}
        return {"iid": number, "web_url": f"mr/{number}", "state": state, "source_branch": BRANCH, **projects}

    def note(user, **more):
        return {"author": {"id": user, "username": f"user-{user}"}, "body": "Hi.", **more}

    root = f"http://127.0.0.1:{site.server_port}"
    team, mine = "/api/v4/projects/acme%2Fweb%2Fshop", "/api/v4/projects/ana%2Fshop"
    create, update = f"POST {mine}/merge_requests", f"PUT {team}/merge_requests/4"
    site.answers = {
        "GET /api/v4/version": {},
        f"GET {team}": {"id": 1},
        f"GET {mine}": {"id": 2},
        create: request(4, 2),
        update: request(4, 2),
        f"GET {team}/merge_requests": [
            request(4, 2),
            request(3, 9),
            request(2, None),
            request(1, 1, "merged"),
        ],
        f"GET {team}/merge_requests/4/notes": [
            note(1),
            note(1, system=True),
            note(1, internal=True),
            note(2),
            note(3),
        ],
        f"GET {team}/members/all": [{"id": 1, "access_level": 30}, {"id": 2, "access_level": 10}],
    }
    assert address_of(f"{root}/acme/web/shop.git", {}).kind == "gitlab"
    forge(f"{root}/acme/web/shop.git", {"GITLAB_TOKEN": "for-gitlab.com"}).requests()
    assert site.logins == {None}

    lab = forge(
        f"{root}/acme/web/shop.git", {"GITLAB_HOST": root, "GITLAB_TOKEN": "made-up"}, f"{root}/ana/shop.git"
    )
    assert lab.open(BRANCH, "main", "Title", "Text") == "mr/4"
    branches = {"source_branch": BRANCH, "target_branch": "main", "target_project_id": 1}
    assert site.asked[create] == {**branches, "title": "Title", "description": "Text"}
    assert site.logins == {None, "Bearer made-up"}
    assert [(each.number, each.state) for each in lab.requests()] == [(4, "open"), (1, "merged")]
    assert [each.author for each in lab.comments(4) if each.member] == ["user-1"]
    lab.close(4, "")
    assert site.asked[update] == {"state_event": "close"}


@pytest.mark.parametrize(
    ("url", "link"),
    [
        ("git@github.com:a/b.git", "https://github.com/a/b/compare/main...refine/e-1?expand=1"),
        ("ssh://git@ssh.github.com:443/a/b", "https://github.com/a/b/compare/"),
        ("git@gitlab.example.com:a/b/c.git", "https://gitlab.example.com/a/b/c/-/merge_requests/new?"),
        ("ssh://git@codeberg.org:22/a/b", "https://codeberg.org/a/b/compare/main...refine/e-1"),
        ("https://me:pw@gitea.example.com:3000/git/a/b", "https://gitea.example.com:3000/git/a/b/compare/"),
        ("git@code.example.com:a/b.git", "https://code.example.com:8443/a/b/compare/main...refine/e-1"),
        ("https://bitbucket.org/a/b.git", "https://bitbucket.org/a/b/pull-requests/new?source=refine/e-1"),
    ],
)
def test_each_forge_has_its_link(url, link):
    assert address_of(url, {"GITEA_HOST": "code.example.com:8443"}).link(BRANCH, "main").startswith(link)
