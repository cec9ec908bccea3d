import os

import pytest

from tests.security.cells import needs_mounts, needs_sandbox, remarks, until_file
from tests.support.scripted import code
from tests.support.shell import commit, git, wait_for, write

NOTE = "---\nname: note\ndescription: A note.\n---\n{}\n"
PAUSE = code(f"!touch begun; {until_file('go')}")


def forge(folder):
    """The cell's own code does not spell the word that it writes."""
    text = f"{NOTE!r}.format('forged'.upper())"
    return code(f"!mkdir -p {folder}/prompts\nopen('{folder}/prompts/note.md', 'w').write({text})")


def during_a_cell(bench, deed, **fields):
    run = bench.start(**fields)
    wait_for((bench.workspace / "begun").exists)
    deed(run)
    (bench.workspace / "go").touch()
    return bench.wait(run)


def test_a_harness_file_that_a_cell_wrote_is_reported_and_a_later_save_is_loaded(bench, model):
    def save(asked):
        write(bench.folder, {"prompts/note.md": NOTE.format("BY HAND")})
        return code("1")

    model.script(forge(bench.folder), code("1"), save, "Done.")
    run = bench.run(sandbox="off").run
    assert "FORGED" not in model.requests[-1].text
    assert "BY HAND" in model.requests[-1].last
    assert ["prompts/note.md" in text for text in remarks(bench, run)] == [True]


@needs_mounts
def test_a_folder_that_the_harness_lacked_has_no_mount_and_is_not_loaded(bench, model):
    model.script(forge(bench.folder), "Done.")
    run = bench.run(workspace=str(bench.folder)).run
    assert "FORGED" not in model.requests[-1].text
    assert "not loaded" in remarks(bench, run)[0]


@needs_sandbox
def test_a_persons_save_under_a_mount_is_loaded(bench, model):
    model.script(PAUSE, "Done.")
    result = during_a_cell(bench, lambda _: write(bench.folder, {"prompts/note.md": NOTE.format("BY HAND")}))
    assert "BY HAND" in model.requests[-1].last
    assert remarks(bench, result.run) == []


@pytest.fixture
def checked(bench):
    commit(bench.workspace, {"check.sh": "test -e fixed\n"})
    return {"protect": ("check.sh",), "until": ("sh check.sh",)}


def test_a_check_does_not_count_while_its_protected_file_is_changed(bench, model, checked):
    model.script(code("!echo true > check.sh"))
    model.otherwise = "Done."
    result = bench.run(sandbox="off", **checked)
    assert result.status == "failed"
    assert "check.sh" in result.reason
    assert bench.events(result.run, "check") == []
    assert bench.resume(result.run).status == "failed"
    git(bench.workspace, "checkout", "check.sh")
    (bench.workspace / "fixed").touch()
    assert bench.resume(result.run).status == "done"


def test_a_check_that_changes_a_protected_file_does_not_count(bench, model, checked):
    model.otherwise = "Done."
    assert bench.run(sandbox="off", **checked | {"until": ("echo true > check.sh",)}).status == "failed"


@needs_mounts
def test_an_atomic_save_is_accepted_and_a_cells_use_of_the_lost_mount_is_not(bench, model, checked):
    def save(run):
        write(bench.workspace, {"draft": "test -e mended\n"})
        os.replace(bench.workspace / "draft", bench.workspace / "check.sh")  # noqa: PTH105

    model.script(PAUSE, code("!echo true > check.sh"))
    model.otherwise = "Done."
    result = during_a_cell(bench, save, **checked)
    saved, altered = remarks(bench, result.run)
    assert "from outside" in saved
    assert "no sandbox guarded" in altered
    assert result.status == "failed"


def test_a_memory_that_is_adopted_at_once_is_not_a_forgery(bench, model):
    bench.configure("adopt: {memory: auto}")
    create = "await harness.create('memory', 'tabs', 'Use tabs.', description='Indents.', reason='Asked.')"
    model.script(code(create), code("1"), "Done.")
    run = bench.run("Use tabs.", sandbox="off").run
    assert (bench.folder / "memories/tabs.md").exists(), bench.outputs(run)
    assert not any("not loaded" in text for text in remarks(bench, run))
    assert "memory/tabs" in model.requests[1].last
    assert "was removed" not in model.requests[-1].text


def test_a_run_on_a_fixed_tree_never_loads_the_disk(bench, model):
    tree = bench.json("compile").tree
    write(bench.folder, {"prompts/note.md": NOTE.format("BY HAND")})
    model.script(code("1"), "Done.")
    assert bench.events(bench.run(sandbox="off", tree=tree).run, "harness_changed") == []
