import pytest

from tests.proof.evals.rig import suite
from tests.support.checkout import Checkout
from tests.support.scripted import code
from tests.support.shell import commit, git, write


def outside_git(folder):
    write(folder, {"README.md": str(folder)})


def unborn(folder):
    outside_git(folder)
    git(folder, "init", "-q")


def no_remote(folder):
    commit(folder, {"README.md": str(folder)})


def path_remote(folder):
    no_remote(folder)
    git(folder, "remote", "add", "origin", folder.parent / "remotes/api.git")


def teach(checkout, workspace):
    checkout.accept(checkout.memory("port", "The port is 8123.", workspace=workspace))


def knows(checkout, workspace):
    return "8123" in checkout.json("compile", "-C", workspace).system_prompt


@pytest.mark.parametrize("make", [outside_git, unborn, no_remote, path_remote])
def test_a_lesson_is_not_shown_in_another_project_of_the_same_name(bench, model, tmp_path, make):
    ours, theirs = tmp_path / "a/api", tmp_path / "b/api"
    make(ours)
    make(theirs)
    model.script(code("await harness.create('memory', 'port', 'The port is 8123.')"), *["Done."] * 3)
    bench.run(workspace=str(ours))
    bench.call("accept", "--all")
    for workspace in (ours, theirs):
        bench.run("Which port?", workspace=str(workspace))
    assert ["8123" in asked.text for asked in model.requests[-2:]] == [True, False]


def test_a_project_stays_itself_through_a_clone_a_move_and_a_new_remote(checkout, tmp_path):
    no_remote(first := tmp_path / "api")
    teach(checkout, first)
    git(tmp_path, "clone", "-q", first, "copy")
    git(tmp_path / "copy", "remote", "set-url", "origin", "git@example.com:acme/service.git")
    moved = first.rename(tmp_path / "moved")
    git(moved, "commit", "-q", "--amend", "-m", "Reworded")
    no_remote(first / "new")
    assert knows(checkout, tmp_path / "copy")
    assert knows(checkout, moved)
    assert not knows(checkout, first)


def test_a_folder_stays_itself_when_it_becomes_a_repository(checkout, tmp_path):
    outside_git(tmp_path / "api")
    teach(checkout, tmp_path / "api")
    no_remote(tmp_path / "api")
    assert knows(checkout, tmp_path / "api")


@pytest.mark.parametrize("make", [outside_git, unborn, no_remote, path_remote])
def test_a_plain_name_still_means_any_project_of_that_name(checkout, tmp_path, make):
    make(tmp_path / "api")
    write(
        checkout.folder, {f"memories/{name}.md": f"---\nrepos: {name}\n---\nSo.\n" for name in ("api", "web")}
    )
    assert set(checkout.json("compile", "-C", tmp_path / "api").shown) == {"memory/notes", "memory/api"}


def test_an_attempt_at_a_case_is_shown_its_projects_lessons_even_after_a_remote_is_added(bench, model):
    teach(Checkout(bench.folder), bench.workspace)
    git(bench.workspace, "remote", "add", "origin", "git@example.com:acme/shop.git")
    bench.configure(files={"evals/port.yaml": "task: Which port?\ncheck: {contains: '8123'}\n"})
    model.script("Done.")
    suite(bench)
    assert "The port is 8123." in model.requests[0].system
