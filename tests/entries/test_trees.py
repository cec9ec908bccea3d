import pytest

from harness.base.errors import UsageError
from harness.entries import trees
from harness.entries.repository import Repository
from harness.entries.trees import files, hold, overlay, scan, snapshot, tree_at
from tests.support.shell import commit, git, write


@pytest.fixture
def repository(empty):
    return Repository.open(empty.folder)


@pytest.mark.parametrize("prefix", ["", ".harness/"])
@pytest.mark.parametrize("settled", [0, 10**12])
def test_a_snapshot_is_the_disk_and_leaves_the_index_alone(tmp_path, monkeypatch, prefix, settled):
    monkeypatch.setattr(trees, "_SETTLED_NS", settled)
    names = ("harness.yaml", "memories/a.md", "evals/e.yaml", "app.py")
    commit(tmp_path, {".gitignore": "*.tmp\n"} | {prefix + name: "a: 1" for name in names})
    repository, index = Repository.open(tmp_path), (tmp_path / ".git/index").read_bytes()
    assert snapshot(repository) == snapshot(repository) == tree_at(repository, "HEAD")
    before = scan(repository).fingerprint
    write(
        repository.folder, {"memories/배포.md": "b", "memories/x.tmp": "", "skills/s/__pycache__/a.pyc": ""}
    )
    (repository.folder / "memories/a.md").unlink()
    assert set(files(repository, snapshot(repository))) == {"harness.yaml", "memories/배포.md"}
    assert scan(repository).fingerprint != before
    assert (tmp_path / ".git/index").read_bytes() == index


def test_an_unborn_head_and_an_ignored_harness_have_a_snapshot(tmp_path):
    git(tmp_path, "init", "-q")
    write(tmp_path, {".gitignore": ".harness\n", ".harness/harness.yaml": "", ".harness/prompts/p.md": "p"})
    repository = Repository.open(tmp_path)
    assert repository.head() is None
    assert set(files(repository, snapshot(repository))) == {"harness.yaml", "prompts/p.md"}


def test_a_held_tree_survives_collection_and_a_pruned_one_is_made_again(repository, build):
    hold(repository, "r-1", build().tree)
    assert git(repository.top, "for-each-ref", "refs/harness") == ""
    held = build({"memories/a.md": "held"}).tree
    hold(repository, "r-1", held)
    pruned = build({"memories/a.md": "pruned"}).tree
    git(repository.top, "prune")
    assert "memories/a.md" in files(repository, held)
    assert snapshot(repository) == pruned
    assert "memories/a.md" in files(repository, pruned)


def test_an_overlay_is_the_tree_that_saving_would_give(repository, build):
    empty, full = build().tree, build({"skills/s/SKILL.md": "s"}).tree
    item = files(repository, full)["skills/s/SKILL.md"]
    assert overlay(repository, empty, {"skills/s/SKILL.md": item, "runs/evidence/e.jsonl": item}) == full
    assert overlay(repository, full, {"skills/s/SKILL.md": None}) == empty
    with pytest.raises(UsageError):
        overlay(repository, empty, {"skills/../x": item})


def test_inherited_git_variables_do_not_redirect_it(repository, monkeypatch, tmp_path):
    expected = tree_at(repository, "HEAD")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    assert snapshot(repository) == expected


def test_an_unknown_revision_is_named(repository):
    with pytest.raises(UsageError, match="'--all' is not a revision"):
        tree_at(repository, "--all")


def test_a_skill_that_was_cloned_into_the_harness_counts(repository):
    git(repository.folder, "init", "-q", "skills/s")
    commit(repository.folder / "skills/s", {"SKILL.md": "Cloned"})
    assert "skills/s/SKILL.md" in files(repository, snapshot(repository))
