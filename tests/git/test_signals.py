"""Commands that commit, when a signal or a full disk stops them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.checkout import checkout_in
from tests.support.shell import HARNESS, commit, git, harness, wait_for, write

# Git as it is, but the command's process group gets the signal as soon as HEAD or the index has moved.
GIT = """#!/bin/sh
state() {{ cat "$TOP/.git/refs/heads/main"; GIT_INDEX_FILE=.git/index {git} -C "$TOP" ls-files -s; }}
before=$(state)
{git} "$@"; status=$?
[ "$before" = "$(state)" ] || kill -s "$SIGNAL" -- "-$(cat "$TOP.pid")"
exit $status
"""
SKILL = "---\nname: tables\ndescription: Tables\n---\n"


def signalled(checkout, signal, *words):
    write(tools := checkout.top.parent / "tools", {"git": GIT.format(git=shutil.which("git"))})
    (tools / "git").chmod(0o755)
    env = {"PATH": f"{tools}:{os.environ['PATH']}", "TOP": str(checkout.top), "SIGNAL": signal}
    command = ["sh", "-c", 'echo $$ > "$TOP.pid"; exec "$@"', "sh", HARNESS, *words, "-H", checkout.folder]
    assert subprocess.run(command, env=os.environ | env, start_new_session=True).returncode


def accept(checkout, _):
    return "accept", checkout.memory().id


def revert(checkout, _):
    return "revert", checkout.accept(checkout.memory()).id


def add(_, source):
    commit(source, {"skills/tables/SKILL.md": SKILL})
    return "add", source


def update(checkout, source):
    harness(*add(checkout, source), "-H", checkout.folder)
    commit(source, {"skills/tables/SKILL.md": f"{SKILL}More.\n"})
    return ("update",)


def remove(checkout, source):
    harness(*add(checkout, source), "-H", checkout.folder)
    return "remove", "tables"


def import_(_, source):
    write(source, {"skills/tables/SKILL.md": SKILL})
    return "import", source


@pytest.mark.parametrize(
    ("signal", "command"),
    [("TERM", accept), *(("KILL", command) for command in (accept, revert, add, update, remove, import_))],
)
def test_a_signal_half_way_leaves_the_whole_commit_and_no_lock(checkout, tmp_path, signal, command):
    words, head = command(checkout, tmp_path / "source"), checkout.git("rev-parse", "HEAD")
    signalled(checkout, signal, *words)
    wait_for(lambda: not (checkout.top / ".git/index.lock").exists(), 10)
    assert checkout.git("rev-parse", "HEAD^") == head
    assert checkout.git("status", "--short") == ""


def test_init_that_is_refused_leaves_no_half_of_a_starter(tmp_path):
    commit(tmp_path, {"a.txt": "a\n"})
    (tmp_path / ".git/refs/heads/main.lock").touch()
    assert harness("init", "--ci", "github", cwd=tmp_path, expect=None).returncode
    assert git(tmp_path, "status", "--short") == ""
    (tmp_path / ".git/refs/heads/main.lock").unlink()
    harness("init", "--ci", "github", cwd=tmp_path)
    assert git(tmp_path, "rev-list", "--count", "HEAD") == "3"


def test_a_second_call_finishes_what_a_stopped_machine_left_half_done(checkout):
    edit = checkout.memory()
    checkout.git("checkout", edit.branch, "--", "memories")
    (checkout.top / ".git/index.lock").write_text("Git Harness is landing a commit.\n")
    assert checkout.accept(edit).state == "adopted"
    assert checkout.git("status", "--short") == ""


@pytest.mark.parametrize("command", [import_, add])
@pytest.mark.parametrize(("state", "cause"), [("bisect start", "bisect"), ("switch -q --detach", "detached")])
def test_nothing_is_committed_where_no_branch_would_keep_it(checkout, tmp_path, command, state, cause):
    checkout.git(*state.split())
    words, before = command(checkout, tmp_path / "source"), checkout.looks()
    assert cause in harness(*words, "-H", checkout.folder, expect=1).stderr
    assert checkout.looks() == before


def accept_with_ever_more_room(folder):
    """Run where `folder` is a small disk of its own. Prints how often it was refused."""
    checkout = checkout_in(Path(folder, "harness"))
    edit = checkout.make("update", "memory", "notes", "".join(f"Line {n} is new.\n" for n in range(900)))
    commit(checkout.top, {"b.txt": "b\n"})
    before, filler = checkout.looks(), Path(folder, "filler")
    for pages in range(200):
        filler.write_bytes(b"")
        filler.write_bytes(bytes(max(shutil.disk_usage(folder).free - pages * 4096, 0)))
        if checkout.call("accept", edit.id, expect=None).returncode == 0:
            break
        assert checkout.looks() == before
        assert not list((checkout.top / ".git").rglob("*.lock"))
    assert checkout.now(edit).state == "adopted"
    assert checkout.git("status", "--short") == ""
    print(pages)


def test_a_full_disk_changes_nothing_and_a_second_call_finishes(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m disk "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("needs a user namespace, for a small disk")
    script = f"import tests.git.test_signals as t; t.accept_with_ever_more_room({str(tmp_path)!r})"
    top = Path(__file__).parents[2]
    done = subprocess.run([*mount, sys.executable, "-c", script], cwd=top, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 0
