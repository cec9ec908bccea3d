"""Reviewing edits in the page. The edits are made with no model."""

import json
import os
from unittest import mock

import pytest
from playwright.sync_api import expect

from tests.page.conftest import Delay, asked, button, no_time_passing, until
from tests.proof.evals.rig import case, suite
from tests.support.checkout import checkout_in
from tests.support.shell import call, commit, git, write

NOTES = "".join(f"line {n}\n" for n in range(20))


@pytest.fixture
def url(checkout, serve):
    return serve(*checkout.place, "-C", checkout.top)


def lessons(checkout, *names):
    return [checkout.memory(name, f"About {name}.", description=name) for name in names]


def states(checkout):
    return [(edit.state, edit.verdict) for edit in checkout.edits()]


def shows(page, title):
    """Waits until that edit is in view, and can be decided."""
    expect(page.locator(".edit h1")).to_have_text(title)
    expect(page.locator(".edit .titled [aria-disabled]")).to_have_count(0)


def test_a_reason_keeps_its_box_through_the_gates_result_and_a_reload(checkout, page, url):
    lessons(checkout, "exports")
    page.goto(url)
    shows(page, "exports")
    gate = Delay(page, "**/gate")
    button(page, "Run the gate").click()
    page.keyboard.type("rIt is")
    gate.release()
    expect(page.locator(".gate .badge").first).to_have_text("static passed")
    page.keyboard.type(" a bad idea")
    page.reload()
    expect(page.locator(".reason input")).to_have_value("It is a bad idea")
    button(page, "Reject").click()
    expect(page.get_by_role("status")).to_contain_text("Rejected")
    assert states(checkout) == [("rejected", "It is a bad idea")]
    assert page.posts == ["gate", "reject"]


def test_quick_keys_decide_neither_the_edit_that_was_left_nor_one_that_was_not_seen(checkout, page, url):
    _, second, _ = lessons(checkout, "first", "second", "third")
    page.goto(url)
    shows(page, "first")
    slow = Delay(page, f"**/edits/{second.id}")
    page.keyboard.type("ja\n", delay=80)
    with no_time_passing(page):
        slow.release()
        expect(page.locator(".edit h1")).to_have_text("second")
        page.keyboard.type("a\n")
    shows(page, "second")
    page.keyboard.type("a word")  # a sentence that was meant for a box
    assert page.posts == []


def test_an_edit_that_changes_on_screen_must_be_read_again(checkout, page, url):
    (edit,) = lessons(checkout, "exports")
    page.goto(url)
    shows(page, "exports")
    late = Delay(page, "**/accept")
    button(page, "Accept").click()
    checkout.reword(edit, "memories/exports.md", lambda text: text.replace("About", "Never"))
    late.release()
    expect(page.get_by_text("has changed since the page showed it")).to_be_visible()
    expect(page.locator(".line.added").last).to_contain_text("Never exports.")
    until(page, lambda: page.evaluate("() => [...sightings.keys()].every(hasBeenSeen)"))
    expect(button(page, "Accept")).to_be_disabled()
    button(page, "I have read it again").click()
    button(page, "Accept").click()
    expect(page.get_by_role("status")).to_contain_text("Adopted")
    assert "Never exports." in checkout.git("show", "main:memories/exports.md")


def test_a_late_refusal_stays_with_its_edit_and_a_success_is_not_shown_above_another(checkout, page, url):
    lessons(checkout, "first", "second", "third")
    (checkout.folder / "memories/first.md").write_text("Uncommitted.\n")
    page.goto(url)
    late = Delay(page, "**/accept")
    button(page, "Accept").click()
    page.keyboard.press("j")
    late.release()
    expect(page.locator(".tray [role=alert]")).to_contain_text("first: e-")
    shows(page, "second")
    page.keyboard.type("a\n")
    shows(page, "third")
    expect(page.locator(".tray [role=status]")).to_contain_text("second: Adopted")
    expect(page.locator(".edit .outcome")).to_have_count(0)
    page.reload()
    page.locator(".tray").get_by_role("link", name="first").click()
    expect(page.locator(".edit [role=alert]")).to_contain_text("stays pending")


def test_a_queue_is_worked_by_keyboard_across_its_pages_and_several_at_once(checkout, page, url):
    lessons(checkout, *(f"lesson-{number:02}" for number in range(52)))
    page.goto(url)
    shows(page, "lesson-00")
    page.keyboard.type("rNo.\n")
    shows(page, "lesson-01")
    expect(page.locator(".item").first).to_contain_text("lesson-01")
    page.keyboard.type("xjxjxt")
    expect(page.locator(".chosen .line.added", has_text="About")).to_have_count(3)
    button(page, "Accept 3").click()
    expect(page.get_by_role("status").first).to_contain_text("Adopted 3 edits.")
    assert [state for state, _ in states(checkout)[:5]] == ["rejected", *["adopted"] * 3, "pending"]

    expect(page.locator(".item").last).to_contain_text("lesson-02")
    page.locator(".item").last.click()
    page.keyboard.press("j")
    expect(page.locator(".side .pager")).to_contain_text("51–52 of 52")
    expect(page.locator(".edit h1")).to_have_text("lesson-01")
    page.keyboard.type("/lesson-37\n")
    expect(page.locator(".edit h1")).to_have_text("lesson-37")
    page.get_by_label("State").select_option("rejected")
    expect(page.locator(".items")).to_have_text("Nothing matches.")


def test_before_a_decision_it_shows_what_no_longer_applies_what_is_stacked_and_the_files(checkout, page, url):
    files = {"notes.md": "Read me.\n", "skill.py": "".join(f"x{n} = {n}\n" for n in range(1507))}
    skill = checkout.make("create", "skill", "long", "Does it.", description="long", files=files)
    under = checkout.memory("exports", description="under")
    checkout.make("update", "memory", "exports", "Tabs.", over=[under])
    commit(checkout.top, {"memories/exports.md": "---\ndescription: Mine\n---\nPipes.\n"})
    page.goto(url)
    expect(page.locator(".files li").first).to_have_text("skills/long/skill.pycode+1,507 −0")
    counts = page.locator(".change .aside").inner_text()
    button(page, "Accept").click()
    expect(page.locator(".edit [role=alert]")).to_contain_text("no longer applies")
    expect(page.locator(".item").first).to_contain_text("no longer applies")
    expect(page.locator(".edit dl")).to_contain_text("Stacked on itupdate exports")
    expect(button(page, "Accept")).to_be_disabled()
    page.goto(f"{url}#/edits/{skill.id[:8]}")
    expect(page.locator(".meta .badge")).to_have_text("adopted")
    expect(page.locator(".change .aside")).to_have_text(counts)


def test_an_edit_is_reworded_adopted_as_reworded_and_reverted(checkout, page, url):
    other = checkout.make("update", "memory", "notes", NOTES.replace("line 2\n", "two\n"))
    checkout.make("update", "memory", "notes", NOTES.replace("line 17\n", "seventeen\n"))
    checkout.accept(other)
    page.goto(url)
    button(page, "Reword…").click()
    box = page.locator(".rewording textarea")
    box.fill(box.input_value().replace("seventeen", "XVII"))
    page.reload()
    button(page, "Save wording").click()
    expect(page.locator(".line.added")).to_contain_text("XVII")
    button(page, "Accept").click()
    expect(page.locator(".meta .badge")).to_have_text(["adopted", "amended"])
    expect(page.locator(".line.added")).to_contain_text("XVII")
    button(page, "Revert…").click()
    page.keyboard.type("Follow-up: use digits.")
    button(page, "Revert").click()
    expect(page.locator(".edit dl")).to_contain_text("RevertedFollow-up: use digits.")
    page.goto(f"{url}#/edits/{other.id}")
    expect(page.locator(".meta .badge")).to_have_text(["adopted"])


def test_the_queue_names_each_layer_and_an_edit_can_move_to_another(tmp_path, page, serve):
    project, team = checkout_in(tmp_path / "project", ".harness/"), checkout_in(tmp_path / "team")
    call("use", team.folder)
    lessons(project, "ours"), lessons(team, "theirs")
    page.goto(serve("-C", project.top))
    expect(page.locator(".item .facts")).to_contain_text(["project", "team"])
    button(page, "Move to team").click()
    expect(page.locator(".meta .chip")).to_have_text("team")
    button(page, "Accept").click()
    shows(page, "theirs")
    assert (team.folder / "memories/ours.md").exists()
    assert [edit.state for edit in call("log", "-C", project.top, "--json").json[::-1]] == [
        "rejected",
        "pending",
        "adopted",
    ]


def measure(checkout, passed, failed, errors=0, cost=None):
    """Record a made-up result for HEAD, with one attempt at each case."""
    outcomes = [(1, 0, 0)] * passed + [(0, 1, 0)] * failed + [(0, 0, 1)] * errors
    cases = [dict(zip(("passed", "failed", "errors"), each, strict=True)) for each in outcomes]
    summary = {
        **dict.fromkeys(("mean_score", "best_score", "median_seconds")),
        "label": "head",
        "model": "small",
        "time": "2030-01-01T00:00:00Z",
        "usage": {"cost_usd": cost},
        "tree": checkout.json("compile").tree,
        "commit": checkout.git("rev-parse", "HEAD"),
        "passed": passed,
        "failed": failed,
        "errors": errors,
        "denials": 0,
        "gave_up": 0,
        "pass_rate": passed / (passed + failed),
        "interval": (0.0, 1.0),
        "best_of_k": 1.0,
        "cases": [{"name": f"case-{n}", "split": "train", **each} for n, each in enumerate(cases)],
    }
    (results := checkout.folder / "runs/evals").mkdir(parents=True, exist_ok=True)
    with (results / "summaries.jsonl").open("a") as file:
        print(json.dumps({"format": 1, **summary}), file=file)


def test_the_history_gives_each_commit_its_own_result_and_joins_only_what_compares(checkout, page, url):
    results = {
        "A": (6, 2, 0, 0.8),
        "B": (6, 0),
        "C": (6, 4),
        "D": (2, 0, 6),
        "E": (1, 7),
        "F": (4, 4),
        "G": None,
    }
    for name, result in results.items():
        commit(checkout.top, {"evals/cases.txt": name}, name)
        if name == "B":
            commit(checkout.top, {"a.txt": "Not the harness.\n"})
        if result:
            measure(checkout, *result)
    page.goto(f"{url}#/history")
    rates = page.locator("td.figure:nth-last-child(2)")
    expect(rates).to_have_text(["–", "50%", "12%", "100%", "60%", "100%", "75%", "–"])
    expect(page.locator("tbody tr").nth(3)).to_contain_text("6 of 8 attempts ended in an error.")
    expect(page.locator("th").last).to_have_text("Cost of one attempt")
    expect(page.locator("tbody tr").nth(6)).to_contain_text("$0.10")
    path = page.locator(".plot path").first.get_attribute("d")
    assert [letter for letter in path if letter.isalpha()] == list("MMMMML")


def test_a_result_from_before_its_commit_counts_for_that_commit(bench, model, serve):
    with mock.patch.dict(os.environ, GIT_COMMITTER_DATE="2020-01-01T00:00:00Z"):
        git(bench.folder, "commit", "-q", "--amend", "--no-edit")
    write(bench.folder, lesson := {"prompts/p.md": "Agree.\n", **case("c")})
    model.otherwise = "yes"
    suite(bench)
    with mock.patch.dict(os.environ, GIT_COMMITTER_DATE="2090-01-01T00:00:00Z"):
        commit(bench.folder, lesson)
    assert [bool(row["eval"]) for row in asked(serve(*bench.place), "history").json()] == [True, False]
