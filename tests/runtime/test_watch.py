from tests.support.scripted import code
from tests.support.shell import git


def test_a_switch_of_branches_is_noticed_however_git_stores_head(bench, model):
    git(bench.folder, "config", "core.preferSymlinkRefs", "true")
    git(bench.folder, "switch", "-qc", "first")
    model.script(lambda _: git(bench.folder, "switch", "-qc", "second") or code("1"), "Done.")
    bench.run()
    assert "switched to second" in model.requests[-1].text
