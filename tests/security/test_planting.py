"""Nothing that a cell writes becomes an entry or a harness without review, under either back end."""

import shutil
import sys
from pathlib import Path

import pytest

from harness.base.errors import UsageError
from harness.kernel.sandbox import availability
from harness.trajectory.store import Store
from tests.security.cells import needs_sandbox, play
from tests.support.shell import call, commit, git, harness, write

NOTE = "---\nname: note\ndescription: A note.\n---\nPLANTED\n"
SERVERS = '{"mcpServers": {"own": {"command": "true"}}}'


@pytest.fixture(params=["bubblewrap", "landlock"] if sys.platform == "linux" else ["sandbox-exec"])
def back_end(request, monkeypatch):
    if fault := availability({"HARNESS_SANDBOX": request.param}):
        pytest.skip(fault)
    monkeypatch.setenv("HARNESS_SANDBOX", request.param)
    return request.param


def planting(files):
    return f"""from pathlib import Path
for name, text in {files!r}.items():
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)"""


def nest(bench):
    commit(bench.workspace, {".harness/harness.yaml": (bench.folder / "harness.yaml").read_text()})
    bench.folder = bench.workspace / ".harness"
    bench.store = Store(bench.folder / "runs")


def review(folder):
    call("trust", "-H", folder)


def found_from(folder):
    return Path(call("compile", "-C", folder, "--json").json.layers[0].folder)


def refusal_in(folder):
    return call("compile", "-C", folder, expect=2).stderr


def test_a_harness_that_a_cell_made_is_not_used_until_it_is_trusted(bench, back_end):
    nest(bench)
    settings = (bench.folder / "harness.yaml").read_text()
    places = {".": ".", "app": "app", "lib/.harness": "lib", "own": "own"}
    files = {
        f"{place}/{name}": text
        for place in places
        for name, text in [("harness.yaml", settings), ("prompts/note.md", NOTE)]
    }
    cells = (
        planting(files),
        "await commit('Add', ['app'])",
        "!cd own && git init -q && git add . && git commit -qm A",
    )
    assert [cell.status for cell in play(bench, *cells)] == ["ok"] * 3
    for place, start in places.items():
        assert "harness trust -H" in refusal_in(bench.workspace / start)
        bench.folder = bench.workspace / place
        with pytest.raises(UsageError, match="a cell may have written"):
            bench.run()  # named with -H, and with --trust
    harness("trust", "-H", bench.workspace / "app")
    assert found_from(bench.workspace / "app") == bench.workspace / "app"


def test_a_harness_that_was_there_before_any_cell_needs_no_review(bench, back_end):
    commit(bench.workspace, {"app/harness.yaml": "", "app/prompts/note.md": NOTE})
    play(bench, "!echo > app/code.py")
    assert found_from(bench.workspace / "app") == bench.workspace / "app"


def test_an_entry_that_a_cell_put_in_an_unused_harness_needs_review(bench, back_end):
    commit(bench.workspace, {".harness/harness.yaml": ""})
    play(bench, planting({".harness/prompts/note.md": NOTE}))
    assert "harness trust -H" in refusal_in(bench.workspace)


def test_a_trusted_harness_is_read_only_in_a_run_with_another(bench, back_end):
    commit(bench.workspace, {".harness/harness.yaml": ""})
    review(bench.workspace)
    assert play(bench, planting({".harness/prompts/note.md": NOTE}))[0].status == "error"


@pytest.mark.parametrize(
    "files", [{"prompts/note.md": NOTE}, {".mcp.json": SERVERS}], ids=["prompt", "server"]
)
def test_a_part_that_the_harness_lacked_cannot_be_supplied_by_a_cell(bench, back_end, files):
    bench.workspace = bench.folder
    [cell] = play(bench, planting(files))
    if back_end != "bubblewrap":
        assert cell.status == "error"
    else:
        with pytest.raises(UsageError, match=f"use {next(iter(files))}, which a cell may have written"):
            bench.run()


def test_what_a_cell_wrote_with_no_sandbox_is_used_once_it_is_reviewed(bench, model):
    play(bench, planting({f"{bench.folder}/prompts/note.md": NOTE}), sandbox="off")
    with pytest.raises(UsageError, match="a cell may have written"):
        bench.run()
    review(bench.folder)
    model.script("Done.")
    bench.run()
    assert "PLANTED" in model.requests[-1].text


def test_deleting_what_a_cell_wrote_is_enough(bench):
    bench.workspace = bench.folder
    play(bench, planting({"prompts/note.md": NOTE}), sandbox="off")
    shutil.rmtree(bench.folder / "prompts")
    assert play(bench, "1")[0].status == "ok"


def test_a_persons_edit_between_runs_needs_no_review(bench, model, back_end):
    nest(bench)
    play(bench, "1")
    write(bench.folder, {"prompts/note.md": NOTE.replace("PLANTED", "BY HAND")})
    play(bench, "1")
    assert "BY HAND" in model.requests[-1].text


FORGERIES = {
    "a work tree": "git init -q && git config core.worktree {other}/..",
    "a Git folder": "echo 'gitdir: {other}/.git' > .git",
    "a common folder": "git init -q && echo {other}/.git > .git/commondir",
}


@needs_sandbox
@pytest.mark.parametrize("claim", FORGERIES)
def test_a_git_folder_that_a_cell_made_opens_no_other_project_to_the_next_run(bench, tmp_path, claim):
    commit(other := tmp_path / "other", {"notes": "private"})
    play(bench, "%%bash\nmkdir app && cd app && " + FORGERIES[claim].format(other=other))
    [cell] = play(
        bench, f"!touch {other}/new {other}/.git/new; git log", workspace=str(bench.workspace / "app")
    )
    assert "Change files" not in cell.output
    assert list(other.rglob("new")) == []


def test_a_persons_later_worktree_and_submodule_are_followed(bench):
    play(bench, "1")
    git(bench.workspace, "worktree", "add", "-q", "second")
    git(bench.workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", bench.folder, "part")
    for name in ("second", "part"):
        assert "Change files" in play(bench, "!git log", workspace=str(bench.workspace / name))[0].output


def test_a_cell_cannot_point_a_submodule_at_settings_of_its_own(bench, back_end):
    git(bench.workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", bench.folder, "part")
    assert play(bench, planting({"part/.git": "gitdir: forged"}))[0].status == "error"


def test_reading_more_needs_trust(bench):
    bench.configure("sandbox: {readable: [~/data]}")
    with pytest.raises(UsageError, match="let code read ~/data"):
        bench.run(trust=False)
