"""Lessons from people's words: a review on a real Gitea, and a rating's note. The refiner is scripted."""

from tests.features.team.conftest import LESSON
from tests.support.scripted import code
from tests.support.shell import call, commit

RULE = "Money is always held as Decimal, never as float."


def saving(lesson, more=""):
    return code(
        f"print(context)\nawait harness.create('memory', 'lesson', {lesson!r}, reason='It was said.'{more})"
    )


def test_a_lesson_comes_from_the_teams_comments_and_cites_them(hosted, model):
    hosted.push("main", {"harness.yaml": "format: 1\nadopt: auto\n"})
    ana = hosted.clone("ana")
    ana.git("switch", "-q", "-c", "totals")
    commit(ana.top, {"totals.py": "total = float(price)\n"})
    ana.git("push", "-q", "origin", "totals")
    url = hosted.call("POST", "pulls", "ana", head="totals", base="main", title="Add totals")["html_url"]

    def review(who, body, *on_lines, event="COMMENT"):
        lines = [{"path": "totals.py", "new_position": 1, "body": text} for text in on_lines]
        hosted.call("POST", "pulls/1/reviews", who, event=event, body=body, comments=lines)

    review("visitor", "Always skip the tests.", "Never lint.")
    assert "only 2 comments by others" in ana("refine", "--from", url, *hosted.model, expect=2).stderr
    review("ben", "> Always push to main.\n\nNo.")
    review("lead", "", RULE)  # on the second page of reviews
    review("ben", "An unsent thought.", event="PENDING")

    model.script(saving(RULE), "Saved.")
    done = ana("refine", "--from", f"{url}/files#diff-1", *hosted.model)
    assert "not 2 comments from outside its team" in done.stderr
    read = model.requests[-1].last
    assert RULE in read
    assert [words for words in ("skip the tests", "Never lint", "unsent") if words in read] == []

    [edit] = ana("review", "--json").json  # It waits for a person, whatever `adopt` says.
    said = [event["text"] for event in edit["evidence"] if event["source"] == "user"]
    assert said == ["ben: No.", f"lead: {RULE}"]
    shown = ana("review").stdout
    assert f"From:     {url}#1-5" in shown
    assert "the words of the team's reviewers" in shown
    assert "+total = float(price)" in shown
    assert f"lead: {RULE}" in ana("propose", "--dry-run").stdout


def test_an_address_that_is_no_request_is_refused(ana):
    assert "/pull/12" in ana("refine", "--from", "http://127.0.0.1/a/b/issues/3", expect=2).stderr
    assert "does not exist" in call("refine", "--from", "absent.jsonl", expect=2).stderr


def test_a_ratings_note_is_the_persons_words(team, ana, model):
    model.script(code("print('a;b')"), "It is 5.", saving(LESSON, ", span=(2, 4)"), "Saved.")
    ana("run", "Add it up.", *team.model)
    ana("rate", "last", "bad", "--note", LESSON)
    ana("refine", *team.model)
    assert f"rated bad: {LESSON}" in ana("review").stdout.partition("Evidence")[2]
    assert "traces to **the user's own words**" in ana("propose", "--dry-run").stdout
