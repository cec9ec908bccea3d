"""The main job, through the installed command, on a scripted model."""

from tests.support.scripted import code
from tests.support.shell import commit, git, harness

LESSON = "The orders export uses semicolons."
SAVE = f"await harness.create('memory', 'orders-export', {LESSON!r}, reason='The read failed.')"
TASK = "Sum the orders export."


def test_a_failure_is_learned_accepted_reverted_and_replayed(tmp_path, model):
    shop, flags = tmp_path / "shop", ("--model", "openai/scripted", "--base-url", model.url)
    commit(shop, {"orders.csv": "id;amount\n1;5\n"})
    harness("init", cwd=shop)

    def next_request():
        model.script("Done.")
        harness("run", TASK, *flags, cwd=shop)
        return model.requests[-1].text

    model.script(code("import csv\nnext(csv.DictReader(open('orders.csv')))['amount']"), "I could not.")
    first = harness("run", TASK, *flags, "--json", cwd=shop).json["run"]
    index = (shop / ".git/index").read_bytes()
    model.script(code(SAVE), "Saved one memory.")
    [edit] = harness("refine", "--instructions", "Why?", "--json", cwd=shop).json["edits"]
    assert f"Run: {first}#" in git(shop, "log", "-1", "--format=%(trailers)", edit["branch"])
    review = harness("review", cwd=shop).stdout
    assert f"+{LESSON}" in review
    assert "KeyError" in review
    assert (shop / ".git/index").read_bytes() == index
    assert git(shop, "status", "--short") == ""
    assert LESSON not in next_request()

    harness("accept", edit["id"][:8], cwd=shop)
    assert LESSON in next_request()
    git(shop, "revert", "--no-edit", "HEAD")
    assert LESSON not in next_request()
    assert [row["state"] for row in harness("log", "--json", cwd=shop).json] == ["reverted"]
    harness("replay", first, cwd=shop)


def test_with_no_set_up_a_memory_stays_with_its_project(tmp_path, model):
    model.script(code(SAVE), "Done.", "Done.", "Done.")
    for name in ("shop", "shop", "blog"):
        (tmp_path / name).mkdir(exist_ok=True)
        harness("run", TASK, "--model", "openai/scripted", "--base-url", model.url, cwd=tmp_path / name)
    assert LESSON in model.requests[2].text
    assert LESSON not in model.requests[3].text
