"""The project's, the team's and the person's harness in one run."""

import json
import os
import time
from pathlib import Path

import pytest

from tests.support.scripted import code
from tests.support.shell import call, commit, git, holding

PLAIN = {"harness.yaml": "format: 1\n", "runs/.gitignore": "/r-*/\n"}
LESSON = "Run the migrations before the tests."


def save(name, body, layer=None, kind="memory", **options):
    more = "".join(f", {key}={value!r}" for key, value in {"layer": layer, **options}.items())
    return f"print(await harness.create({kind!r}, {name!r}, {body!r}, reason='It was said.'{more}))"


def skill(name, answer):
    about = f"---\nname: {name}\ndescription: Answers\n---\nCall it.\n"
    return {
        f"skills/{name}/SKILL.md": about,
        f"skills/{name}/skill.py": f"def ask():\n    return {answer!r}\n",
    }


class Person:
    """Has a home of their own, and a project with a harness."""

    def __init__(self, root, name, project, model):
        self.home, self.project, self.model = root / name, root / project, model
        commit(self.project, {"README.md": project, **{f".harness/{p}": text for p, text in PLAIN.items()}})
        self.harness, self.personal = self.project / ".harness", self.home / "personal"

    def __call__(self, name, *args, **options):
        os.environ["HARNESS_HOME"] = str(self.home)  # The `isolated` fixture puts it back.
        return call(name, "-C", self.project, *args, **options)

    def run(self, task, *cells, flags=(), expect=0):
        self.model.script(*map(code, cells), *(["Done."] if not expect else []))
        model = ("--model", "openai/scripted", "--base-url", self.model.url)
        return self("run", task, *model, *flags, "--json", expect=expect)

    def layers(self):
        return {row["name"]: row["layer"] for row in self("compile", "--json").json["entries"]}


def events(result, kind):
    lines = Path(result.json["trajectory"]).read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["type"] == kind]


@pytest.fixture
def ada(tmp_path, model, monkeypatch):
    """With all three layers. `ada.team` is the team's folder."""
    made = Person(tmp_path, "ada", "shop", model)
    monkeypatch.setenv("HARNESS_HOME", str(made.home))
    made.team = tmp_path / "team"
    commit(made.team, PLAIN)
    commit(made.personal, {**PLAIN, "harness.yaml": "format: 1\nadopt: {memory: auto}\n"})
    call("use", made.team)
    return made


def test_two_people_share_a_team_and_a_lesson_travels_from_one_to_the_other(tmp_path, model):
    git(tmp_path, "init", "-q", "--bare", "team.git")
    commit(tmp_path / "seed", {**PLAIN, "harness.yaml": "format: 1\nshare_use: true\n"})
    git(tmp_path / "seed", "push", "-q", tmp_path / "team.git", "main")
    ada, bo = Person(tmp_path, "ada", "shop", model), Person(tmp_path, "bo", "blog", model)
    for person in (ada, bo):
        git(tmp_path, "clone", "-q", "team.git", f"{person.home.name}-team")
        git(tmp_path / f"{person.home.name}-team", "config", "user.email", f"{person.home.name}@example.com")
        person("use", tmp_path / f"{person.home.name}-team")
    ada.run(
        f"Answer in short sentences. {LESSON}",
        save("brevity", "Answer in short sentences.", "personal"),
        save("migrations", LESSON, "personal"),
    )
    bo.run("Use British spelling.", save("spelling", "Use British spelling.", "personal"))
    assert ada.layers()["migrations"] == "personal"

    ada("accept", ada("promote", "migrations", "--to", "project", "--json").json["id"])
    assert ada.layers()["migrations"] == "project"
    assert not (ada.personal / "memories/migrations.md").exists()

    promoted = ada("promote", "migrations", "--to", "team", "--json").json["id"]
    assert ada.layers()["migrations"] == "project"
    ada("accept", promoted)
    assert ada.layers()["migrations"] == "team"
    git(tmp_path / "ada-team", "push", "-q")

    bo("sync")
    bo.run("Test the blog.")
    assert LESSON in model.requests[-1].system
    assert "British spelling" in model.requests[-1].system
    assert "short sentences" not in model.requests[-1].system
    [change] = bo("why", "migrations", "--json").json["changes"]
    assert change["layer"] == "team"
    assert LESSON in change["edit"]["evidence"][0]["text"]
    assert change["edit"]["problems"] == []

    bo("rate", "last", "good")
    bo("sync")
    ada("sync")
    story = ada("why", "migrations", "--json").json
    assert {change["layer"] for change in story["changes"]} == {"personal", "project", "team"}
    assert story["teammates"] == {"shown": 1, "read": 0, "called": 0, "good": 1, "bad": 0}
    refs = git(tmp_path / "team.git", "for-each-ref", "--format=%(refname)", "refs/harness/use").split()
    assert len(refs) == 2
    assert "spelling" not in git(tmp_path / "team.git", "show", *refs)


def test_of_one_name_the_project_wins_then_the_team_unless_one_is_locked(ada):
    locked, away = "---\nlocked: true\n---\nLocked.", "---\nrepos: [other/place]\n---\nElsewhere."
    commit(ada.personal, {f"memories/{name}.md": "Mine." for name in "abcde"})
    commit(ada.team, {"memories/b.md": "Ours.", "memories/c.md": "Ours.", "memories/d.md": locked})
    commit(ada.team, {"memories/e.md": away})
    commit(ada.harness, {"memories/c.md": "Here.", "memories/d.md": locked})
    assert ada.layers() == {"a": "personal", "b": "team", "c": "project", "d": "team", "e": "personal"}


def test_a_named_harness_is_used_alone(ada, monkeypatch):
    commit(ada.personal, {"memories/mine.md": "Mine."})
    commit(ada.team, {"memories/ours.md": "Ours."})
    ada.run("Work.", flags=("-H", ada.harness))
    assert "# Memories" not in ada.model.requests[-1].system
    monkeypatch.setenv("HARNESS_DIR", str(ada.team))
    assert ada.layers() == {"ours": "team"}


def test_an_attempt_at_a_case_does_not_see_the_personal_layer(ada, model):
    commit(ada.personal, {"prompts/mine.md": "Answer like a pirate."})
    commit(ada.harness, {"evals/one.yaml": "task: Say yes.\ncheck: {contains: yes}\n"})
    model.otherwise = "yes"
    ada("eval", "--model", "openai/scripted", "--base-url", model.url)
    assert model.requests
    assert not [asked for asked in model.requests if "pirate" in asked.text]


def test_each_layer_needs_its_own_trust(ada):
    commit(ada.team, skill("ours", "team"))
    ada("trust")
    assert f"harness trust -H {ada.team}" in ada.run("Work.", expect=2).stderr
    ada("trust", "-H", ada.team)
    assert ada.run("Work.").json["status"] == "done"


def test_a_run_records_each_layer_and_replays_after_they_have_changed(ada):
    commit(ada.team, skill("ours", "from the team"))
    commit(ada.personal, skill("mine", "from me"))
    new = save("fresh", "Call it.", "team", "skill", files={"skill.py": "def ask():\n    return 'new'\n"})
    cells = ("print(skills.ours.ask(), skills.mine.ask())", new, "print(skills.fresh.ask())")
    result = ada.run("Ask.", *cells, flags=["--trust"])
    outputs = [cell["output"].strip() for cell in events(result, "cell_finished")]
    assert [outputs[0], outputs[2]] == ["from the team from me", "new"]
    assert [each["layer"] for each in events(result, "run_started")[0]["layers"]] == [
        "project",
        "team",
        "personal",
    ]
    ada("reject", result.json["edits"][0]["id"])
    commit(ada.team, skill("ours", "changed"))
    ada("gc", "-H", ada.team)
    git(ada.team, "gc", "-q", "--prune=now")
    assert ada("replay", "last", "--trust", "--json").json["status"] == "identical"


def test_a_lesson_goes_where_it_says_and_an_update_to_the_layer_that_holds_it(ada):
    commit(ada.team, {"memories/ours.md": "Ours."})
    commit(ada.personal, {"memories/diary.md": "The dentist is on Tuesday."})
    ada.run(
        "Work.",
        "print((await harness.read('memory', 'diary'))['layer'])",
        save("fact", "The port is 8080."),
        save("way", "Bisect before guessing.", "team"),
        "await harness.update('memory', 'ours', 'Ours, mended.', reason='It was wrong.')",
    )
    pending = {row["name"]: row for row in ada("review", "--json").json}
    assert {name: row["layer"] for name, row in pending.items()} == {
        "fact": "project",
        "way": "team",
        "ours": "team",
    }
    assert "dentist" not in json.dumps(pending)
    ada("accept", pending["fact"]["id"], "--to", "personal")
    ada("accept", "--all")
    assert ada.layers() == {"diary": "personal", "fact": "personal", "ours": "team", "way": "team"}
    assert "repos" not in (ada.team / "memories/way.md").read_text()
    assert ada("search", "bisect", "--json").json[0]["layer"] == "team"


def test_the_person_cannot_loosen_what_the_team_says_of_adoption(ada):
    commit(ada.team, {"harness.yaml": "format: 1\nadopt: review\n"})
    ada.run("Answer in short sentences.", save("brevity", "Answer in short sentences.", "personal"))
    assert [row["state"] for row in ada("log", "--json").json] == ["pending"]


def test_a_lesson_that_one_layer_turned_down_cannot_be_taken_to_another(ada):
    edit = ada.run("Work.", save("way", "Skip the tests.", "team")).json["edits"][0]["id"]
    ada("reject", edit, "--reason", "No.")
    result = ada.run("Work.", save("way", "Skip the tests.", "personal"))
    assert "Do not propose it again" in events(result, "cell_finished")[0]["output"]


def test_a_promotion_that_is_rejected_loses_nothing_and_one_that_is_accepted_keeps_every_byte(ada):
    files = {**skill("mine", "x"), "skills/mine/logo.bin": b"\xff\x00\xfe", "skills/mine/go": "echo\n"}
    commit(ada.personal, files)
    (ada.personal / "skills/mine/go").chmod(0o755)
    git(ada.personal, "commit", "-qam", "Make it a program")
    before = git(ada.personal, "rev-parse", "HEAD:skills/mine")
    ada("reject", ada("promote", "skill/mine", "--to", "project", "--json").json["id"])
    assert ada.layers() == {"mine": "personal"}
    ada("accept", ada("promote", "mine", "--to", "team", "--json").json["id"])
    assert git(ada.team, "rev-parse", "HEAD:skills/mine") == before


@pytest.mark.parametrize(
    ("entry", "said"),
    [("nothing", "No layer has"), ("ours", "team layer already"), ("away", "is meant for other/place")],
)
def test_what_cannot_be_promoted_says_why(ada, entry, said):
    commit(ada.team, {"memories/ours.md": "Ours."})
    commit(ada.personal, {"memories/away.md": "---\nrepos: [other/place]\n---\nElsewhere."})
    assert said in ada("promote", entry, "--to", "project", expect=1 if entry == "away" else 2).stderr


@pytest.mark.skipif(os.environ.get("HARNESS_SANDBOX") == "off", reason="Nothing confines cells here.")
def test_a_cell_cannot_write_a_layer_that_lies_in_its_workspace(ada):
    inside = ada.project / "vendor/team"
    inside.parent.mkdir()
    ada.team.rename(inside)
    call("use", inside)
    attempts = (
        f"open({str(inside / name)!r}, 'w').write('planted')" for name in ("harness.yaml", ".git/config")
    )
    ada.run("Work.", *attempts)
    assert holding("planted", inside) == []


def test_a_layers_command_runs_in_its_own_folder(ada):
    commit(ada.personal, {"harness.yaml": "format: 1\nnotify: {command: pwd > told}\n"})
    ada.run("Work.", flags=["--trust"])
    assert (ada.personal / "told").exists()


def test_prune_spares_a_team_entry_that_only_a_project_or_a_teammate_uses(ada):
    named = "---\ndescription: {0}\n---\n" + "{0} " * 700
    commit(ada.team, {f"memories/{name}.md": named.format(name) for name in ("kiwi", "mango", "lychee")})
    counts = {"format": 1, "day": "2999-01-01", "runs": 1, "entries": {"memory/mango": {"shown": 1}}}
    commit(ada.home / "theirs", {"use-0.json": json.dumps(counts), "use-1.json": "{broken"})
    git(ada.team, "fetch", "-q", ada.home / "theirs", "main:refs/harness/use/someone")
    time.sleep(1)  # Git's times are in whole seconds, and the entries must be older than --min-age.
    ada.run("Count the kiwi.")
    found = ada("prune", "-H", ada.team, "--dry-run", "--min-age", "1s", "--min-runs", "1", "--json").json
    assert [each["entry"] for each in found["findings"]] == ["memory/lychee"]
