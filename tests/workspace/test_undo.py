"""Undo and diff, through real runs of the scripted model."""

import os
import signal
import stat
import subprocess
import time

import pytest

from harness.base import home
from harness.service import operations as ops
from tests.runtime.test_family import by_task
from tests.security.cells import answer, asked, needs_sandbox, remarks, until_file
from tests.support.scripted import code
from tests.support.shell import HARNESS, commit, git, holding, wait_for, write

PASSWORD = "Tr0ub4dor&3xyz"


@pytest.fixture
def command(bench):
    def invoke(*words, expect=0, lines=()):
        done = bench.call(*words, expect=expect, stdin="".join(f"{line}\n" for line in lines))
        return done.json if "--json" in words else done.output

    return invoke


def play(bench, *cells, **fields):
    bench.model.script(*(code(cell) if isinstance(cell, str) else cell for cell in cells), "Done.")
    result = bench.run(**fields)
    assert result.status == "done", result.reason
    return result.run


def by_hand(bench, files, then):
    """The person writes these files while the model thinks."""

    def reply(_):
        write(bench.workspace, files)
        return code(then)

    return reply


def contents(folder):
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
        if ".git" not in path.parts
    }


def stored():
    """The bytes that only the runner's home holds."""
    found = [path.lstat() for path in home.home().glob("checkpoints/**/*")]
    return sum(each.st_size for each in found if stat.S_ISREG(each.st_mode) and each.st_nlink == 1)


@pytest.mark.parametrize("in_git", [True, False])
def test_untracked_modified_and_ignored_files_come_back_and_undo_can_be_undone(
    bench, command, tmp_path, in_git
):
    bench.workspace = folder = tmp_path / "shop"
    (commit if in_git else write)(folder, {".gitignore": ".env\n", "a.py": "1\n", "src/b.py": "2\n"})
    write(folder, {"a.py": "mine\n", "notes.txt": "notes\n", ".env": f"DB_PASSWORD={PASSWORD}\n"})
    (folder / ".env").chmod(0o600)
    before = contents(folder)
    play(
        bench, "!rm a.py notes.txt .env", "!mkdir -p new/deep; echo x > new/deep/c; mv src lib; ln -s lib src"
    )
    after = contents(folder)
    planned = command("undo", "--dry-run", "--json")
    assert planned["restored"] == [".env", "a.py", "notes.txt", "src/b.py"]
    assert planned["removed"] == ["lib/b.py", "new/deep/c", "src"]
    assert contents(folder) == after
    command("undo")
    assert contents(folder) == before
    assert "takes back the last undo" in command("undo")
    assert contents(folder) == after


def test_the_repository_is_left_as_it_was(bench, command):
    write(bench.workspace, {"README.md": "Stashed.\n"})
    git(bench.workspace, "stash")
    write(bench.workspace, {"staged.txt": "staged", ".env": f"DB_PASSWORD={PASSWORD}\n"})
    git(bench.workspace, "add", "staged.txt")

    def repository():
        return {path: path.read_bytes() for path in bench.workspace.glob(".git/**/*") if path.is_file()}

    before = repository()
    play(bench, "!rm staged.txt .env README.md")
    command("undo")
    command("show", "--format", "diff")
    assert repository() == before


def test_what_the_person_changed_is_kept_and_a_clash_is_reported(bench, command):
    cells = "!echo agent | tee a b c", by_hand(bench, {"c": "between", "mine": "mine"}, "!echo again >> c")
    play(bench, *cells)
    write(bench.workspace, {"b": "afterwards"})
    undone = command("undo", "--json", expect=1)
    assert [clash["path"] for clash in undone["clashes"]] == ["b", "c"]
    left = {path.name: path.read_text() for path in bench.workspace.glob("[a-z]*")}
    assert left == {"b": "afterwards", "c": "between", "mine": "mine"}
    command("undo", "--to", undone["to"], "--force")
    assert [path.name for path in bench.workspace.glob("[a-z]*")] == ["mine"]
    command("undo")
    assert (bench.workspace / "b").read_text() == "afterwards"


def test_undo_stops_at_the_last_message_goes_to_an_event_and_tells_the_model(bench, command, model):
    run = play(bench, "!touch one", "!touch two")
    model.script(code("!touch three"), "Done.", "Seen.")
    bench.resume(run, "More.")
    assert command("undo", "--json")["removed"] == ["three"]
    first = bench.events(run, "cell_finished")[0].seq
    assert command("undo", run, "--to", first, "--json")["removed"] == ["two"]
    assert "has events 1 to" in command("undo", "--to", 9999, expect=2)
    bench.resume(run, "And now?")
    assert "The person undid your changes to 1 file: two (removed)" in model.requests[-1].text


def test_last_never_undoes_a_run_of_another_folder(bench, command, tmp_path):
    (other := tmp_path / "other").mkdir()
    play(bench, "!touch made", workspace=str(other))
    assert "No run has worked here" in command("undo", expect=2)
    assert (other / "made").exists()


def test_changes_by_checks_jobs_subagents_and_a_dead_kernel_count(bench, command, model):
    model.otherwise = by_task(
        root=[
            "$await (await rlm('child')).result()",
            f"$job = await background('{until_file('go')}; touch by-job')",
            lambda _: (
                write(bench.workspace, {"go": ""}),
                wait_for((bench.workspace / "by-job").exists),
                code("1"),
            )[2],
            "$import os; open('by-dying-cell', 'w'); os._exit(1)",
            "Done.",
        ],
        child=["$!touch by-child", "Done."],
    )
    bench.run("root", until=("touch by-check",))
    assert command("undo", "--json")["removed"][:4] == ["by-check", "by-child", "by-dying-cell", "by-job"]


def test_an_approved_command_counts_but_not_what_the_person_did_while_deciding(bench, command, model):
    model.script(code("open('early', 'w'); await request_approval('rm README.md', 'Needed.')"), "Done.")
    run = bench.start(approvals="wait")
    asked(bench)
    wait_for(lambda: bench.events(run, "workspace_changed"))
    write(bench.workspace, {"mine": "mine"})
    answer(bench)
    bench.wait(run)
    undone = command("undo", "--json")
    assert (undone["restored"], undone["removed"]) == (["README.md"], ["early"])


def test_a_working_run_is_refused_and_an_interrupted_cell_is_undone(bench, command, model):
    model.script(code("import os, time; os.remove('README.md'); time.sleep(600)"))
    run = bench.start(linger=600)
    wait_for(lambda: not (bench.workspace / "README.md").exists())
    assert "still working" in command("undo", expect=1)
    bench.client.call(ops.Interrupt(run))
    bench.wait(run)
    command("undo")
    assert (bench.workspace / "README.md").read_text() == "A project.\n"


def test_a_cell_whose_host_was_killed_is_undone_and_later_work_is_kept(bench, command, model):
    model.script(code("!rm README.md; echo x > made\nimport time; time.sleep(600)"))
    words = [HARNESS, "run", "Go.", "--trust", "-H", bench.folder, "-C", bench.workspace]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as host:
        wait_for((bench.workspace / "made").exists)
        host.send_signal(signal.SIGKILL)
    later = time.time() + 0.6  # Up to half a second after its last sign of life, a change is the agent's.
    wait_for(lambda: time.time() > later)
    write(bench.workspace, {"mine": "mine"})
    assert "deleted file" in command("show", "--format", "diff")
    undone = command("undo", "--json", expect=1)
    assert (undone["restored"], undone["removed"]) == (["README.md"], ["made"])
    assert [clash["path"] for clash in undone["clashes"]] == ["mine"]


def test_beside_an_idle_chat_a_jobs_deletion_is_undone_and_other_changes_are_clashes(bench, command, model):
    model.script(code(f"await background('{until_file('go')}; rm README.md; sleep 600')"), "Started.")
    run = bench.start(purpose="chat", linger=600)
    bench.wait(run)
    later = time.time() + 0.6
    wait_for(lambda: time.time() > later)
    write(bench.workspace, {"go": "mine"})
    wait_for(lambda: not (bench.workspace / "README.md").exists())
    try:
        undone = command("undo", "--json", expect=1)
    finally:
        bench.client.call(ops.Stop(run))
    assert undone["restored"] == ["README.md"]
    assert [clash["path"] for clash in undone["clashes"]] == ["go"]


def test_no_cell_runs_without_its_checkpoint_and_the_run_can_be_resumed(bench, command, model):
    (in_the_way := home.folder("checkpoints") / "runs").touch()
    model.script(code("!rm README.md"), code("!rm README.md"), "Done.")
    failed = bench.run()
    assert "Cannot checkpoint" in failed.reason
    assert (bench.workspace / "README.md").exists()
    in_the_way.unlink()
    bench.resume(failed.run)
    assert command("undo", "--json")["restored"] == ["README.md"]


def test_runs_share_one_copy_and_a_file_too_large_to_copy_is_held_by_a_link(bench, command):
    write(bench.workspace, {"data.bin": os.urandom(2**20)})
    with (bench.workspace / "huge.bin").open("wb") as file:
        file.truncate(2**30)
    for cell in ("1", "2", "!rm data.bin huge.bin"):
        play(bench, cell)
    assert command("undo", "--json")["restored"] == ["data.bin", "huge.bin"]
    assert (bench.workspace / "huge.bin").stat().st_size == 2**30
    assert stored() + sum(path.stat().st_size for path in bench.store.folder.rglob("*")) < 1.5 * 2**20
    play(bench, "!echo more >> huge.bin")
    assert "written in place" in command("undo", expect=1)


def test_what_cannot_be_covered_is_named_and_the_rest_is_still_covered(bench, command, monkeypatch):
    monkeypatch.setattr("harness.workspace.tracking.MAX_UNTRACKED", 8)
    write(bench.workspace, {".gitignore": "data/\n", "src/a/b": "b", **{f"data/{n}": "" for n in range(9)}})
    run = play(bench, "!rm -r src")
    assert any("cannot bring back data" in text for text in remarks(bench, run))
    assert command("undo", "--json")["restored"] == ["src/a/b"]


def test_a_diff_applies_and_shows_no_env_file_ignored_file_or_secret(bench, command):
    commit(bench.workspace, {".gitignore": "private/\n"})
    write(
        bench.workspace,
        {".env": f"HOST=inner.shop.test\nDB_PASSWORD={PASSWORD}\n", "private/a": "dear diary"},
    )
    play(
        bench,
        "!echo More. >> README.md; tail -1 .env | cut -d= -f2 > 'a copy'",
        "!rm .env .gitignore; echo again >> private/a; echo diary > later; echo later > .gitignore",
    )
    patch = command("show", "--format", "diff")
    assert [text for text in ("inner.shop", PASSWORD, "diary") if text in patch] == []
    assert "+[redacted DB_PASSWORD]" in patch
    assert "# Deleted .env, which is not shown" in patch
    command("undo")
    assert command("show", "--format", "diff") == ""
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=bench.workspace, check=True)
    assert (bench.workspace / "README.md").read_text() == "A project.\nMore.\n"


def test_the_chat_shows_a_diff_and_undoes(bench, command, model):
    model.script(code("!echo More. >> README.md"), "Done.", "Seen.")
    said = command("chat", "--trust", lines=["Add a line.", "/diff", "/undo", "Well?"])
    assert "+More." in said
    assert (bench.workspace / "README.md").read_text() == "A project.\n"
    assert "undid your changes" in model.requests[-1].text


@needs_sandbox
def test_the_store_is_the_owners_alone_hidden_from_cells_and_never_staged(bench):
    write(bench.workspace, {".env": f"DB_PASSWORD={PASSWORD}\n"})
    store = home.home() / "checkpoints"
    run = play(bench, f"import glob; print(glob.glob('{store}/*/*'))")
    assert bench.outputs(run) == ["[]\n"]
    assert {path.parent for path in holding(PASSWORD, home.home(), bench.folder)} == {store / "blobs"}
    assert stat.S_IMODE(store.stat().st_mode) == 0o700
    git(home.home(), "init", "-q")
    assert git(home.home(), "status", "--porcelain", "--", "checkpoints") == ""


def test_gc_frees_the_checkpoints_of_the_runs_that_it_frees_and_no_others(bench, command):
    write(bench.workspace, {"old.txt": "only the old run had this", "new.txt": "the new run needs this"})
    old = play(bench, "!rm old.txt")
    play(bench, "!rm new.txt")
    os.utime(bench.store.path(old), (0, 0))
    command("gc")
    assert holding("only the old run", home.home()) == []
    command("undo")
    assert (bench.workspace / "new.txt").read_text() == "the new run needs this"
    command("gc", "--older-than", "0")
    assert stored() < 10


def test_an_edit_that_was_adopted_during_a_cell_is_not_undone(bench, command):
    bench.workspace = bench.folder
    bench.model.script(code(f"!touch made; {until_file('go')}; rm go"), "Done.")
    run = bench.start()
    wait_for((bench.folder / "made").exists)
    commit(bench.folder, {"memories/a.md": "---\nname: a\ndescription: A.\n---\nA.\n"})
    write(bench.folder, {"go": ""})
    bench.wait(run)
    assert command("undo", "--json")["removed"] == ["made"]


def test_a_deleted_nested_repository_is_named_once_and_comes_back(bench, command):
    (nested := bench.workspace / "lib").mkdir()
    git(nested, "init", "-q")
    first = commit(nested, {"b": "1"})
    run = play(bench, "!rm -rf lib")
    assert command("show", run, "--format", "diff").count(".git") == 1
    assert command("undo", run, "--json")["restored"] == ["lib/.git", "lib/b"]
    assert git(nested, "rev-parse", "HEAD") == first
