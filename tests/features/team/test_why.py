from tests.support.shell import call, commit, git, wait_for

MEMORY = "---\ndescription: Exports\npinned: true\n---\n{}\n"


def test_an_entry_is_found_by_name_kind_or_path_even_once_deleted(ana):
    skill = "---\nname: notes\ndescription: Take notes\n---\nWrite.\n"
    commit(ana.folder, {"skills/notes/SKILL.md": skill, "skills/notes/skill.py": "X = 1\n"}, "Add a skill")
    assert "memory/notes and skill/notes" in ana("why", "notes", expect=2).stderr
    assert "Did you mean" in ana("why", "ntoes", expect=2).stderr
    git(ana.folder, "rm", "-qr", "skills")
    git(ana.folder, "commit", "-qm", "Drop it")
    for reference in (
        "skill/notes",
        "skills/notes/",
        ".harness/skills/notes/skill.py",
        ana.folder / "skills/notes",
    ):
        story = ana("why", reference, "--json").json
        assert (story["entry"], story["exists"]) == ("skill/notes", False)
        assert [change["subject"] for change in story["changes"]] == ["Drop it", "Add a skill"]


def test_runs_count_for_the_version_that_they_saw(bench, model):
    model.otherwise, here = "Done.", ("-H", bench.folder)
    bench.run()
    commit(bench.folder, {"memories/exports.md": MEMORY.format("Commas.")}, "First")
    old = bench.run(until=("false",), max_turns=1).run
    commit(bench.folder, {"memories/exports.md": MEMORY.format("Semicolons.")}, "Second")
    new = bench.run(until=("true",)).run
    call("rate", old, "good", *here)
    call("rate", old, "BAD", "--note", "Wrong column.", *here)
    assert bench.store.resolve("last") == new
    story = call("why", "exports", "--json", *here).json
    assert [change["runs"] for change in story["changes"]] == [
        [{"run": new, "passed": True, "rating": None, "note": ""}],
        [{"run": old, "passed": False, "rating": "bad", "note": "Wrong column."}],
    ]
    assert (story["runs"]["runs"], story["other_runs"]["runs"]) == (2, 1)
    assert f"{old} was bad: Wrong column." in call("why", "exports", *here).stdout


def test_an_open_run_is_rated_through_its_host_and_goes_on(bench, model):
    model.script("One.", "Two.")
    run = bench.start(linger=600.0)
    wait_for(lambda: bench.events(run, "status")[-1].status == "done")
    call("rate", run, "good", "-H", bench.folder)
    assert bench.client.host.find(run)
    assert [event.rating for event in bench.events(run, "rated")] == ["good"]
    assert bench.resume(run, "Again.").answer == "Two."
