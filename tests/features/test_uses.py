from tests.features.test_prune import commit_long_ago
from tests.support.scripted import code
from tests.support.shell import commit, harness


def skill(name, source):
    about = f"---\nname: {name}\ndescription: About {name}\n---\nUse it.\n"
    return {f"skills/{name}/SKILL.md": about, f"skills/{name}/skill.py": source}


def test_what_a_run_was_shown_read_and_called_is_known_and_it_still_replays(bench, model):
    files = skill("add-up", "def of(x):\n    return x + 1\n") | skill("manual", "") | skill("idle", "")
    files["memories/fact.md"] = "---\nname: fact\ndescription: A fact\n---\nIt is so.\n"
    files["agents/aide.md"] = "---\nname: aide\ndescription: Helps\n---\nHelp.\n"
    commit_long_ago(bench, files)
    cell = (
        "help(skills.manual); await harness.read('memory', 'fact')\n"
        "print([getattr(skills, 'add' + '_up').of(n) for n in range(3)])\n"
        "await (await agents.aide('Help me.')).result()"
    )
    model.script(code(cell), "Helped.", code("skills.add_up.of(1)"), "Done.")
    run = bench.run().run
    unused = bench.json("prune", "--dry-run", "--min-runs", 1, "--trust").findings
    assert [(each.entry, each.cause) for each in unused] == [("skill/idle", "unused")]
    assert len(bench.events(run, "skills_used")) == 1

    commit(
        bench.folder,
        {"skills/add-up/skill.py": "def _one():\n    return 1\ndef of(x):\n    return x + _one()\n"},
    )
    harness("replay", run, "--at", "HEAD", "--trust", "-H", bench.folder)
