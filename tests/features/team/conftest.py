import json
import signal

import pytest
from click.testing import CliRunner

from harness.base.errors import HarnessError
from harness.cli.main import cli
from tests.edits.conftest import NOTES, Desk
from tests.support.gh import Gh
from tests.support.shell import commit, git

URL = "https://github.com/acme/shop.git"
LESSON = "The orders export uses semicolons."
SAVE = f"await harness.create('memory', 'orders-export', {LESSON!r}, reason='The read failed.')"


def call(*args, expect=0, stdin=None):
    """The command, in this process. An error is in `.error`, and what `--json` prints in `.json`."""
    handler = signal.getsignal(signal.SIGTERM)
    done = CliRunner().invoke(cli, list(map(str, args)), input=stdin)
    signal.signal(signal.SIGTERM, handler)
    if isinstance(done.exception, HarnessError):
        done.error, done.exit_code = str(done.exception), done.exception.exit_code
    elif done.exception and not isinstance(done.exception, SystemExit):
        raise done.exception
    assert done.exit_code == expect, f"{done.output}\n{done.exception}"
    done.json = json.loads(done.stdout) if "--json" in args and done.stdout else None
    return done


class Clone(Desk):
    def __call__(self, name, *args, **options):
        return call(name, "-C", self.top, *args, **options)

    def states(self):
        return {row["id"]: row["state"] for row in self("log", "--json").json}


class Team:
    """A bare remote, which Git reaches in place of `URL`, and a stand-in for gh."""

    def __init__(self, root, prefix, monkeypatch, model):
        self.root, self.prefix, self.bare = root, prefix, root / "shop.git"
        git(root, "init", "-q", "--bare", self.bare)
        git(root, "config", "--global", f"url.file://{self.bare}.insteadOf", URL)
        git(root, "config", "--global", "protocol.allow", "never")
        git(root, "config", "--global", "protocol.file.allow", "always")
        self.gh, self.forge = Gh(self.bare, monkeypatch), root / "forge"
        self.model = ("--model", "openai/scripted", "--base-url", model.url)
        files = {"harness.yaml": "format: 1\n", "memories/notes.md": NOTES, "runs/.gitignore": "/r-*/\n"}
        commit(self.forge, {"a.txt": "a\n", **{prefix + path: text for path, text in files.items()}})
        git(self.forge, "remote", "add", "origin", URL)
        git(self.forge, "push", "-q", "origin", "main")

    def clone(self, name, *options):
        git(self.root, "clone", "-q", *options, URL, name)
        return Clone(self.root / name)

    def push(self, branch, files):
        """Someone else's commit on a branch of the remote."""
        git(self.forge, "fetch", "-q")
        git(self.forge, "switch", "-q", "--detach", f"origin/{branch}")
        made = commit(self.forge, {self.prefix + path: text for path, text in files.items()}, "Their change")
        git(self.forge, "push", "-q", "origin", f"HEAD:{branch}")
        return made

    def merge(self, number, how="squash"):
        branch = self.gh.requests[number - 1]["headRefName"]
        git(self.forge, "fetch", "-q")
        git(self.forge, "switch", "-q", "--detach", "origin/main")
        if how == "merge":
            git(self.forge, "merge", "-q", "--no-ff", "--no-edit", f"origin/{branch}")
        elif how == "rebase":
            git(self.forge, "cherry-pick", f"HEAD..origin/{branch}")
        else:
            git(self.forge, "merge", "-q", "--squash", f"origin/{branch}")
            git(self.forge, "commit", "-q", "-m", f"A lesson (#{number})")
        git(self.forge, "push", "-q", "origin", "HEAD:main", f":{branch}")
        self.gh.set(number, state="MERGED")

    def show(self, branch, path):
        return git(self.bare, "show", f"{branch}:{self.prefix}{path}")

    def branches(self):
        return git(self.bare, "for-each-ref", "--format=%(refname:short)", "refs/heads/refine/").split()


@pytest.fixture
def team(request, tmp_path, monkeypatch, model):
    made = Team(tmp_path, getattr(request, "param", ".harness/"), monkeypatch, model)
    yield made
    assert made.gh.misuses == ""


@pytest.fixture
def ana(team):
    return team.clone("ana")
