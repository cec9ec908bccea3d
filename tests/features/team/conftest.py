import pytest

from tests.support.checkout import NOTES, Checkout
from tests.support.shell import commit, git, wait_for

LESSON = "The orders export uses semicolons."
SAVE = f"await harness.create('memory', 'orders-export', {LESSON!r}, reason='The read failed.')"


class Clone(Checkout):
    @property
    def place(self):
        return "-C", self.top

    __call__ = Checkout.call

    def states(self):
        return {row.id: row.state for row in self.edits()}


class Team:
    """A remote that is a bare repository, with no forge."""

    def __init__(self, root, prefix, model, bare=None):
        self.root, self.prefix, self.bare = root, prefix, bare or root / "shop.git"
        if not bare:
            git(root, "init", "-q", "--bare", self.bare)
        self.model, self.theirs = ("--model", "openai/scripted", "--base-url", model.url), root / "theirs"

    def begin(self, files=None):
        entries = {"harness.yaml": "format: 1\n", "memories/notes.md": NOTES, "runs/.gitignore": "/r-*/\n"}
        commit(
            self.theirs, files or {"a.txt": "a\n", **{self.prefix + p: text for p, text in entries.items()}}
        )
        git(self.theirs, "remote", "add", "origin", self.address("lead"))
        git(self.theirs, "push", "-q", "origin", "main")
        return self

    def address(self, who):
        return f"file://{self.bare}"

    def clone(self, name, *options):
        git(self.root, "clone", "-q", *options, self.address(name), name)
        return Clone(self.root / name)

    def push(self, branch, files):
        """Someone else's commit on a branch of the remote."""
        git(self.theirs, "fetch", "-q")
        git(self.theirs, "switch", "-q", "--detach", f"origin/{branch}")
        made = commit(self.theirs, {self.prefix + path: text for path, text in files.items()}, "Their change")
        git(self.theirs, "push", "-q", "origin", f"HEAD:{branch}")
        return made

    def merge(self, branch, how="squash"):
        git(self.theirs, "fetch", "-q")
        git(self.theirs, "switch", "-q", "--detach", "origin/main")
        if how == "merge":
            git(self.theirs, "merge", "-q", "--no-ff", "--no-edit", f"origin/{branch}")
        elif how == "rebase":
            git(self.theirs, "cherry-pick", f"HEAD..origin/{branch}")
        else:
            git(self.theirs, "merge", "-q", "--squash", f"origin/{branch}")
            git(self.theirs, "commit", "-q", "-m", "A lesson")
        git(self.theirs, "push", "-q", "origin", "HEAD:main", f":{branch}")

    def show(self, branch, path):
        return git(self.bare, "show", f"{branch}:{self.prefix}{path}")

    def branches(self):
        return git(self.bare, "for-each-ref", "--format=%(refname:short)", "refs/heads/refine/").split()


class Hosted(Team):
    """A repository on the real Gitea. `lead`, `ana` and `ben` can push to it, and `visitor` cannot."""

    def __init__(self, root, model, gitea):
        self.gitea, self.path = gitea, gitea.new_repository()
        super().__init__(root, ".harness/", model, gitea.bare(self.path))
        git(root, "config", "--global", "--add", "safe.directory", self.bare)

    def begin(self, files=None):
        super().begin(files)
        wait_for(
            lambda: not self.gitea.call("GET", f"repos/{self.path}")["empty"]
        )  # Until then it takes no request.
        return self

    def address(self, who):
        return self.gitea.address(self.path, who)

    def call(self, method, path, who="lead", /, **body):
        return self.gitea.call(method, f"repos/{self.path}/{path}", who, **body)

    def request(self, number):
        return self.call("GET", f"pulls/{number}")

    def comment(self, number, who, text):
        self.call("POST", f"issues/{number}/comments", who, body=text)

    def close(self, number):
        self.call("PATCH", f"pulls/{number}", state="closed")

    def squash(self, number):
        """The server refuses until it has checked the request for conflicts."""
        path, how = (
            f"repos/{self.path}/pulls/{number}/merge",
            {"Do": "squash", "delete_branch_after_merge": True},
        )
        wait_for(lambda: self.gitea.send("POST", path, **how).is_success)


@pytest.fixture
def team(request, tmp_path, model):
    return Team(tmp_path, getattr(request, "param", ".harness/"), model).begin()


@pytest.fixture
def hosted(tmp_path, model, gitea):
    return Hosted(tmp_path, model, gitea).begin()


@pytest.fixture
def ana(team):
    return team.clone("ana")
