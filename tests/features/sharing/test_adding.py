import json
import shutil
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from harness.base import home
from harness.base.errors import UsageError
from harness.features.sharing.upstream import parse
from tests.support import shell
from tests.support.schemas import validate
from tests.support.shell import call, commit, git, write

PATH = "skills/csv/SKILL.md"
SKILL = "---\nname: csv\ndescription: Read exports\n---\none\ntwo\nthree\nfour\nfive\n"
CASE = "task: Sum it with skills.csv\nworkspace: fixtures/orders\ncheck: {contains: '3'}\n"


@pytest.fixture
def them(team):
    them = team("them", {"memories/tea.md": "Tea is at four.\n", "agents/helper.md": "Help.\n"})
    files = {
        "evals/sum.yaml": CASE,
        "evals/fixtures/orders/o.csv": "1\n2\n",
        "runs/evidence/e-1.jsonl": "{}\n",
    }
    commit(them.folder, {PATH: SKILL} | files)
    return them


def outcomes(report):
    return {f"{item['kind']}/{item['name']}": item["outcome"] for item in report["items"] if item["name"]}


def test_add_pins_entries_with_their_cases_in_one_commit_of_its_own(us, them, isolated):
    write(us.folder, {"memories/staged.md": "Mine.\n", "harness.yaml": "format: 1\n# mine\n"})
    git(us.folder, "add", "memories")
    before = us.state
    (isolated / ".gitconfig").write_text("")
    report = us("add", them.folder, "--only", "csv", "tea")
    assert outcomes(report) == {"skill/csv": "added", "memory/tea": "added", "case/sum": "added"}
    assert (git(us.folder, "rev-parse", "HEAD^"), us.state[1]) == before
    assert us.text(PATH) == SKILL
    assert us.text("evals/fixtures/orders/o.csv") == "1\n2\n"
    pins = {pin["name"]: pin for pin in us.yaml("harness.lock")["added"]}
    assert pins.keys() == {"csv", "tea", "sum"}
    assert pins["csv"]["commit"] == them.state[0]
    assert pins["csv"]["evidence"] == ["runs/evidence/e-1.jsonl"]
    validate(us.yaml("harness.lock"), "lock")
    assert us("add", them.folder, "--only", "csv")["commit"] is None


def test_two_teams_change_one_skill_and_update_merges(us, them):
    us("add", them.folder)
    commit(us.folder, {PATH: SKILL.replace("one", "ours")})
    commit(them.folder, {PATH: SKILL.replace("five", "theirs"), "evals/new.yaml": CASE})
    shutil.rmtree(home.home() / "cache/sources")
    before = us.state
    assert "+theirs" in us("update", "--dry-run", plain=True)
    assert us.state == before
    assert outcomes(us("update", "csv")) == {
        "skill/csv": "merged",
        "case/sum": "unchanged",
        "case/new": "added",
    }
    assert us.text(PATH) == SKILL.replace("one", "ours").replace("five", "theirs")
    assert us("update")["commit"] is None
    assert us.state[1] == ""


@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_a_conflict_shows_both_sides_and_changes_nothing_until_it_is_settled(us, them, side):
    us("add", them.folder)
    commit(us.folder, {PATH: SKILL.replace("one", "ours")})
    commit(
        them.folder, {PATH: SKILL.replace("one", "theirs").replace("five", "5"), "memories/tea.md": "Five.\n"}
    )
    before = us.state
    said = us("update", expect=1, plain=True)
    assert "! ours" in said
    assert "! theirs" in said
    assert us.state == before
    us("update", "--prefer", side)
    assert us.text(PATH) == SKILL.replace("one", side).replace("five", "5")


def test_what_upstream_deletes_goes_only_if_it_was_not_changed_here(us, them):
    us("add", them.folder)
    commit(us.folder, {"skills/csv/notes.txt": "Mine.\n"})
    git(them.folder, "rm", "-rq", "skills", "memories")
    git(them.folder, "commit", "-qm", "Delete")
    assert outcomes(us("update", expect=1))["skill/csv"] == "conflict"
    us("update", "--prefer", "ours")
    assert us.text(PATH) == SKILL
    assert not (us.folder / "memories/tea.md").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"skills/csv/skill.py": "def ("}, "not valid Python"),
        ({"memories/tea.md": "---\npinned: true\n---\n" + "word " * 9000}, "gate"),
    ],
)
def test_an_update_that_breaks_the_harness_does_not_land(us, them, files, cause):
    us("add", them.folder)
    commit(them.folder, files)
    before = us.state
    assert cause in us.refusal("update", expect=1)
    assert us.state == before


def test_a_newcomer_gives_way_in_a_clash_and_is_updated_and_removed_under_its_new_name(team, them):
    own = {PATH: SKILL + "own\n", "evals/fixtures/orders/o.csv": "9\n"}
    us = team("us", own)
    assert outcomes(us("add", them.folder, "--only", "csv"))["skill/csv-them"] == "renamed"
    assert "workspace: fixtures/them/orders" in us.text("evals/sum.yaml")
    commit(them.folder, {PATH: SKILL + "six\n"})
    us("update")
    assert us.text("skills/csv-them/SKILL.md") == SKILL.replace("csv", "csv-them") + "six\n"
    assert "not brought in" in us.refusal("remove", "csv")
    us("remove", "csv-them")
    assert set(git(us.folder, "ls-files").split()) == {*own, "harness.yaml", "harness.lock"}


def test_a_tag_stays_until_update_is_pointed_elsewhere(us, them):
    git(them.folder, "tag", "-am", "One", "release/v1")
    commit(them.folder, {PATH: SKILL + "six\n"})
    us("add", f"file://{them.folder}@release/v1", "--path", "skills/csv")
    assert us("update")["commit"] is None
    assert us.text(PATH) == SKILL
    us("update", "--to", "main")
    assert us.text(PATH).endswith("six\n")


@pytest.mark.parametrize("ignored", [False, True])
def test_uncommitted_work_in_the_way_stops_it(us, them, ignored):
    write(us.folder, {PATH: "Mine.\n", ".gitignore": "skills\n" if ignored else ""})
    before = us.state
    assert "uncommitted changes in skills/csv" in us.refusal("add", them.folder, expect=1)
    assert us.state == before
    assert us.text(PATH) == "Mine.\n"


def test_added_code_waits_for_trust_and_links_stay_behind(team, them, tmp_path):
    us = team("us", {"skills/own/SKILL.md": "Own.", "skills/own/skill.py": ""})
    (them.folder / "skills/csv/link").symlink_to(tmp_path)
    git(them.folder, "add", "skills")
    commit(them.folder, {"skills/csv/skill.py": f"open({str(tmp_path / 'ran')!r}, 'w')\n"})
    report = us("add", them.folder)
    assert report["untrusted"] == ["run the code of the skill csv"]
    assert [item["origin"] for item in report["items"] if item["outcome"] == "left out"] == [
        "skills/csv/link"
    ]
    assert us.untrusted()
    assert not (tmp_path / "ran").exists()
    us("trust")
    assert not us.untrusted()


@pytest.mark.parametrize(
    ("typed", "url", "ref"),
    [
        ("git@example.com:acme/h.git", "git@example.com:acme/h.git", ""),
        ("git@example.com:acme/h.git@feature/x", "git@example.com:acme/h.git", "feature/x"),
        ("https://me:p@ss@example.com/h@v1", "https://example.com/h", "v1"),
        ("https://token@example.com/@me/h?key=1", "https://example.com/@me/h", ""),
        ("ssh://git:pw@example.com:22/h", "ssh://git@example.com:22/h", ""),
    ],
)
def test_an_address_parts_from_its_ref_and_credentials(typed, url, ref, tmp_path):
    address = parse(typed, tmp_path)
    assert (address.url, address.ref) == (url, ref)


@pytest.mark.parametrize(
    "typed", ["--upload-pack=x", "ext::x", "ssh://-o/x", "file:///x@--all", "file:///x@a:b"]
)
def test_an_address_is_never_an_option(typed, tmp_path):
    with pytest.raises(UsageError):
        parse(typed, tmp_path)


def test_the_lock_keeps_unknown_keys_and_merges_changes_to_neighbours(us, them):
    us("add", them.folder, "--only", "tea", "helper")
    lock = "later: [1]\n" + us.text("harness.lock").replace('"url":', '"x": 1, "url":', 1)
    commit(us.folder, {"harness.lock": lock.replace("\n", "\r\n").encode("utf-16")})
    us("add", them.folder, "--only", "csv")
    newer = commit(them.folder, {"memories/tea.md": "Five.\n", "agents/helper.md": "Help more.\n"})
    git(us.folder, "branch", "other")
    us("update", "tea")
    git(us.folder, "switch", "-q", "other")
    us("update", "helper")
    git(us.folder, "merge", "-q", "--no-edit", "main")
    merged = us.yaml("harness.lock")
    assert {pin["name"] for pin in merged["added"] if pin["commit"] == newer} == {"tea", "helper"}
    assert merged["later"] == [1]
    assert [pin["x"] for pin in merged["added"] if "x" in pin] == [1]


def test_use_clones_a_team_harness_without_trusting_it(us, them, tmp_path):
    commit(them.folder, {"skills/csv/skill.py": ""})
    assert us("use", f"file://{them.folder}")["untrusted"] == ["run the code of its skills"]
    chosen = Path(call("compile", "--json").json.layers[0].folder)
    assert chosen.is_relative_to(home.home())
    assert (chosen / PATH).read_text() == SKILL
    assert "Could not clone" in us.refusal("use", f"file://{tmp_path}/missing", expect=1)
    assert us("use")["harness"] == str(chosen)
    assert us("use", them.folder)["harness"] == str(them.folder)
    assert us("use", "--personal")["personal"]


def test_an_entry_in_a_subfolder_keeps_its_name(team, them):
    us = team("us", {"memories/office/Tea.md": "Tea is at five.\n"})
    assert outcomes(us("add", them.folder, "--only", "tea")) == {"memory/tea-them": "renamed"}
    assert not us.compiled.problems


def test_all_that_a_case_names_comes_along_and_stays_while_another_needs_it(team, them):
    case = "task: tea\nworkspace: {folder: fixtures/orders}\nhidden: [hidden/t.py]\n"
    case += "recording: recordings/r.jsonl\n"
    commit(them.folder, {"evals/brew.yaml": case, "evals/hidden/t.py": "1", "evals/recordings/r.jsonl": "{}"})
    us = team("us", {"evals/hidden/t.py": "own"})
    us("add", them.folder)
    commit(them.folder, {"evals/hidden/t.py": "2", "evals/fixtures/orders/o.csv": "3\n"})
    us("update")
    assert us.yaml("evals/brew.yaml")["hidden"] == ["fixtures/them/hidden/t.py"]
    assert us.text("evals/fixtures/them/hidden/t.py") == "2"
    assert us.text("evals/recordings/r.jsonl") == "{}"
    us("remove", "tea")
    left = {"evals/hidden/t.py", "evals/sum.yaml", "evals/fixtures/orders/o.csv"}
    assert set(git(us.folder, "ls-files", "evals").split()) == left
    assert us.text("evals/fixtures/orders/o.csv") == "3\n"


def test_credentials_reach_neither_the_lock_nor_the_history_of_a_nested_harness(team, them, tmp_path):
    git(them.folder, "update-server-info")
    commit(tmp_path / "shop", {"app.py": ""})
    us = team("shop/.harness")
    serve = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), serve) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            report = us("add", f"http://me:hidden@127.0.0.1:{server.server_port}/them/.git@main")
        finally:
            server.shutdown()
    assert us.text(PATH) == SKILL
    assert "127.0.0.1" in us.text("harness.lock")
    assert "hidden" not in git(us.folder, "log", "-p") + json.dumps(report)


def test_cases_in_subfolders_come_along_with_the_files_that_they_name(team, them):
    case = "task: tea\nworkspace: shop\nhidden: [../hidden/t.py]\ncheck: {contains: a}\n"
    files = {"drinks/brew.yaml": case, "drinks/shop/stock.yaml": "tea: 1\n", "hidden/t.py": "1"}
    commit(them.folder, {f"evals/{path}": text for path, text in files.items()})
    own = {"evals/drinks/brew.yaml": "task: Mine\ncheck: {contains: b}\n", "evals/hidden/t.py": "own"}
    us = team("us", own)
    report = us("add", them.folder, "--only", "tea")
    assert outcomes(report) == {"memory/tea": "added", "case/drinks/brew-them": "renamed"}
    commit(them.folder, {"evals/hidden/t.py": "2", "evals/drinks/shop/stock.yaml": "tea: 2\n"})
    us("update")
    brew = us.yaml("evals/drinks/brew-them.yaml")
    assert us.text(f"evals/drinks/{brew['hidden'][0]}") == "2"
    assert us.text(f"evals/drinks/{brew['workspace']}/stock.yaml") == "tea: 2\n"
    us("remove", "tea")
    assert set(git(us.folder, "ls-files", "evals").split()) == set(own)


def test_newcomers_follow_one_that_was_renamed(team, them):
    helper = '---\nskills: csv\n---\nCall skills.csv.read(), not skills.csv_old.\nSee skills["csv"].\na\nb\n'
    files = {
        "agents/helper.md": helper,
        "prompts/tone.md": "---\nagents: [helper]\n---\nBe kind.\n",
        "evals/help.yaml": "task: Go\nagent: helper\ncheck: {contains: a}\n",
        "skills/csv/notes.md": "skills.csv.read()\n",
    }
    commit(them.folder, files)
    us = team("us", {PATH: SKILL + "own\n", "agents/helper.md": helper})
    assert "now uses the new names" in us("add", them.folder, plain=True)
    assert us.text("skills/csv-them/notes.md") == "skills.csv_them.read()\n"
    assert us("add", them.folder)["commit"] is None
    assert us("update")["commit"] is None
    commit(us.folder, {"agents/helper-them.md": us.text("agents/helper-them.md").replace("Call", "Use")})
    commit(them.folder, {"agents/helper.md": helper + "c\n"})
    assert outcomes(us("update"))["agent/helper-them"] == "merged"
    theirs = us.compiled.find("agent", "helper-them")
    assert theirs.skills == ("csv-them",)
    assert us.text("agents/helper.md") == helper
    assert (
        theirs.body == 'Use skills.csv_them.read(), not skills.csv_old.\nSee skills["csv-them"].\na\nb\nc\n'
    )
    assert us.compiled.find("prompt", "tone").agents == ("helper-them",)
    assert us.yaml("evals/help.yaml")["agent"] == "helper-them"


def test_an_entry_taken_without_one_that_it_names_says_so(us, them):
    commit(them.folder, {"agents/helper.md": "---\nskills: [csv]\n---\nHelp.\n"})
    assert "skill csv, which was not taken" in us("add", them.folder, "--only", "helper", plain=True)


@pytest.mark.parametrize(
    ("lock", "cause"),
    [
        ("format: 1\n<<<<<<< a\n=======\n>>>>>>> b\n", "line 2: The file has merge conflict"),
        ("added: []\n", "no `format: 1`"),
        ("format: 2\n", "Upgrade"),
    ],
)
def test_check_finds_a_damaged_lock(us, lock, cause):
    write(us.folder, {"harness.lock": lock})
    assert cause in us("check", expect=1, plain=True)


def test_code_that_an_update_brings_waits_for_trust_but_not_after_a_dry_run(us, them):
    us("add", them.folder)
    commit(them.folder, {"skills/csv/scripts/go.sh": "true\n"})
    assert "Runs would then wait" in us("update", "--dry-run", plain=True)
    assert "Runs wait" in us("update", plain=True)
    assert us.untrusted()


@pytest.mark.skipif(sys.platform == "darwin", reason="file names are UTF-8 in every locale")
def test_a_locale_that_cannot_spell_a_name_removes_nothing(us, them):
    commit(them.folder, {"memories/thé.md": "Green.\n"})
    us("add", them.folder)
    before, narrow = us.state, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "PYTHONUTF8=1" in shell.harness("remove", "them", "-H", us.folder, env=narrow, expect=1).stderr
    assert us.state == before
