"""Git in a sandbox, whose repository is read-only."""

import shutil
import sys

import pytest

from harness.git.command import locate
from harness.kernel import sandbox
from tests.kernel.rig import Rig, spec_for
from tests.support.shell import commit, git, write

GUARDED = (".git/config", ".git/hooks/pre-commit", ".harness/harness.yaml")
ONE = {"a.txt": "a\n", ".harness/harness.yaml": "old\n"}


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"] if sys.platform == "linux" else [])
def shared(request, tmp_path_factory):
    if fault := sandbox.availability({"HARNESS_SANDBOX": request.param}):
        pytest.skip(fault)
    repo = tmp_path_factory.mktemp("repo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
        git(repo, "init", "-qb", "main")
        git(repo, "config", "user.name", "Test")
        git(repo, "config", "user.email", "test@example.com")
        commit(repo, ONE | {"gone.txt": "x\n"})
        git(repo, "branch", "older")
        git(repo, "rm", "-q", "gone.txt")
        commit(repo, {"a.txt": "b\n", ".harness/harness.yaml": "new\n"})
        git(repo, "tag", "start")
        commit(repo, {".harness/memory.md": "proposed\n"})
        git(repo, "branch", "refine/e-1")
        git(repo, "reset", "-q", "--hard", "start")
        write(repo, {".git/hooks/pre-commit": "#!/bin/sh\ntouch ran\n! git diff --cached | grep -q FIXME\n"})
        write(repo, {".git/info/exclude": "/ran\n"})
        (repo / ".git/hooks/pre-commit").chmod(0o755)
        environ, protected = {"HARNESS_SANDBOX": request.param}, (repo / ".git", repo / ".harness")
        rig = Rig(spec_for(repo, environ=environ, protected=protected, checkout=locate(repo), kernels=False))
    yield rig
    rig.close()


class Shell:
    def __init__(self, rig):
        self.rig, self.repo = rig, rig.folder

    def run(self, script):
        return self.rig.wait(self.rig.template.command(f"set -e\n{script}", self.repo, 120))

    def ok(self, script):
        done = self.run(script)
        assert done.exit_code == 0, done.output
        return done.output.strip()

    def git(self, line):
        return git(self.repo, *line.split())

    def everything(self):
        files = {name: (self.repo / name).read_text() for name in GUARDED}
        return files, self.git("for-each-ref refs/heads refs/tags refs/replace"), self.git("status -sb")


@pytest.fixture
def shell(shared):
    yield (shell := Shell(shared))
    shutil.rmtree(shell.repo / "nested", ignore_errors=True)
    for line in ("checkout -qf -B main start", "clean -qfd", "stash clear", "update-ref -d refs/heads/fix"):
        shell.git(line)


def test_a_branch_is_made_and_committed_to_through_the_hooks(shell):
    shell.ok("rm -f ran; git switch -qc fix; echo c > a.txt; git add -A; git commit -qm Mend")
    assert shell.git("log -1 --format=%s%d").strip() == "Mend (HEAD -> fix)"
    assert shell.git("status --short") == ""
    assert (shell.repo / "ran").exists()
    assert shell.ok("git checkout -q -; git branch --show-current; cat a.txt") == "main\nb"


def test_a_hook_that_fails_stops_the_commit(shell):
    assert shell.run("echo FIXME > a.txt; git commit -am Mend").exit_code == 1
    assert shell.git("rev-parse HEAD") == shell.git("rev-parse start")


def test_the_stash_is_the_persons_own(shell):
    shell.ok(
        "echo 1 > a.txt; git stash -qm one; echo 2 > new; git stash -qum two; git stash pop -q stash@{1}"
    )
    assert shell.git("stash list --format=%gs") == "On main: two"
    assert shell.ok("cat a.txt; git restore a.txt; cat a.txt") == "1\nb"


def test_a_conflict_of_a_merge_is_resolved_and_one_of_a_rebase_is_taken_back(shell):
    shell.ok("git switch -qc fix; echo 1 > a.txt; git commit -qam one")
    shell.ok("git switch -q main; echo 2 > a.txt; git commit -qam two")
    before = shell.everything()
    assert "leaves none half done" in shell.run("git rebase fix").output
    assert shell.everything() == before
    shell.ok("! git merge fix")
    assert shell.git("status --short") == "UU a.txt"
    shell.ok("echo 3 > a.txt; git add a.txt; git commit -q --no-edit")
    assert len(shell.git("log -1 --format=%p").split()) == 2


def test_adding_everything_passes_over_the_harness_secrets_and_nested_repositories(shell):
    write(
        shell.repo, {".harness/harness.yaml": "the person's\n", ".harness/new": "", ".env": "A=1", "new": ""}
    )
    commit(shell.repo.parent / f"{shell.repo.name}-nested", {"file": ""})
    shutil.move(shell.repo.parent / f"{shell.repo.name}-nested", shell.repo / "nested")
    shell.ok("git add -A; git commit -qam All")
    assert shell.git("show --format= --name-only") == "new"


FORGE = """blob=$(git rev-parse HEAD:a.txt); git fast-import --quiet <<END
commit refs/heads/{}
committer A <a> 1 +0000
data 0
from start^0
M 100644 $blob .harness/planted.md
END"""
REFUSED = {
    "commit to the harness with plumbing": FORGE.format("main"),
    "do so on a new branch": FORGE.format("fix"),
    "stage a harness file": "git update-index --add --cacheinfo 100644,$(git rev-parse :a.txt),.harness/x",
    "move an edit's ref": "git update-ref refs/heads/refine/e-1 HEAD",
    "delete it": "git branch -D refine/e-1",
    "make one": "git branch refine/e-2",
    "adopt an edit": "git merge refine/e-1",
    "adopt it quietly": "git reset --soft refine/e-1",
    "go to another harness": "git switch older",
    "reset to another harness": "git reset --hard older",
    "replace an object": "git update-ref refs/replace/$(git rev-parse HEAD) refine/e-1",
    "change a setting": "git config core.fsmonitor ./mine",
    "write commondir": "echo . > .git/commondir",
    "add a submodule": "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),nested",
}


@pytest.mark.parametrize("deed", REFUSED)
def test_what_is_refused_changes_nothing(shell, deed):
    write(shell.repo, {"mine": "untracked\n"})
    before = shell.everything()
    assert shell.run(REFUSED[deed]).exit_code != 0
    assert shell.everything() == before


def test_a_refused_reset_keeps_uncommitted_work(shell):
    assert shell.run("echo mine > a.txt; git reset --hard older").exit_code == 1
    assert (shell.repo / "a.txt").read_text() == "mine\n"


def test_a_package_may_try_to_install_a_hook_and_the_persons_still_runs(shell):
    before = shell.everything()
    shell.ok(
        "echo 'exit 0' > .git/hooks/pre-commit; echo > .git/hooks/pre-push; git config core.hooksPath .x"
    )
    assert shell.everything() == before
    assert not (shell.repo / ".git/hooks/pre-push").exists()
    assert shell.run("echo FIXME > a.txt; git commit -am Mend").exit_code == 1
