import json
import plistlib

import pytest

from harness import HarnessError
from harness.base import home
from harness.service import operations as ops
from harness.service.daemon.launch import unit
from harness.trajectory import events as ev
from harness.trajectory.log import Log, backwards, read
from harness.trajectory.store import Follower
from tests.security.cells import crash_after
from tests.support.scripted import code
from tests.support.shell import call, git, write


def collect(bench, older_than, *words):
    return bench.json("gc", "--older-than", older_than, *words).freed


def keep_record(bench, run, encoding="utf-8", **fields):
    """Leave the file in which a daemon notes a run that it hosts."""
    path = home.folder("daemon", "runs") / f"{run}.json"
    record = {"format": 1, "run": run, "harness": str(bench.folder), "trust": True, "environ": {}, **fields}
    path.write_text(json.dumps(record, ensure_ascii=False), encoding)
    return path


def test_gc_frees_whole_trees_and_spares_what_lives_or_matters(bench, model):
    model.otherwise = lambda asked: (
        "Done." if asked.turn or "Spawn." not in asked.task else code("await rlm('Help.', worktree=True)")
    )
    write(
        bench.folder,
        {"memories/a.md": "---\nname: a\ndescription: A.\n---\nA.\n", "runs/evidence/e.jsonl": "{}\n"},
    )
    weights = home.folder("cache", "models") / "m.gguf"
    weights.write_text("GGUF")
    old, live = bench.run("Spawn.").run, bench.start(linger=600)
    bench.wait(live)
    family = set(bench.store.family(old))
    assert collect(bench, 3600) == []
    planned = collect(bench, 0, "--dry-run")
    assert set(bench.store.ids()) == {*family, live}
    assert collect(bench, 0) == planned
    assert {item.kind for item in planned} == {"run", "worktree", "ref", "checkpoints"}
    assert bench.store.ids() == [live]
    assert "agent/" in git(bench.workspace, "branch")
    bench.client.close()
    assert "cache" in {item.kind for item in collect(bench, 0)}
    assert weights.exists()
    assert (bench.folder / "runs/evidence/e.jsonl").exists()
    collect(bench, 0, "--models")
    assert not weights.exists()


def test_doctor_runs_a_cell_calls_no_model_and_names_a_missing_key(bench, model):
    def checks():
        return {each.name: each for each in bench.json("doctor", "--trust", expect=None).checks}

    found = checks()
    assert found["model"].status == "ok"
    assert found["kernel"].status == "ok"
    bench.configure(api_key_env="ABSENT")
    assert "ABSENT is not set" in checks()["model"].detail
    assert model.requests == []


def test_units_start_the_supervisor_and_hold_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-one-client")
    assert plistlib.loads(unit("darwin").encode())["ProgramArguments"][-1].endswith("supervisor")
    assert "ExecStart=" in unit("linux")
    assert "for-one-client" not in unit("darwin") + call("doctor", "--service").stdout


def test_a_dead_run_never_shows_as_working_and_a_late_follower_skips_the_past(bench, model):
    model.script("Done.")
    run = bench.run().run
    log = Log(bench.store.path(run))
    last = list(log.load())[-1].seq
    for size in (10, 9000, 3_000_000, 10):
        log.append(ev.Remarked(text="x" * size))
    log.append(ev.StatusChanged(status="running"))
    log.close()
    assert [each.status for each in bench.json("runs")] == ["interrupted"]
    home.folder("open").joinpath(run).symlink_to(bench.store.folder)  # as a host leaves it when it dies
    assert [each.status for each in bench.json("ps")] == ["interrupted"]
    keep_record(bench, run).write_text("{,}")
    assert "damaged" in bench.json("ps")[0].reason
    assert [event for event, _ in backwards(log.path)][::-1] == list(read(log.path))
    assert [event.seq - last for _, event in Follower(bench.store, run, last).poll()] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_keeps_unknown_keys_however_it_was_saved(bench, daemon, model, encoding):
    model.script(code("1"), "Done.")
    run = bench.run().run
    crash_after(bench, run, "cell_started")
    path = keep_record(bench, run, encoding, environ={"NAME": "é"}, trust=False, later=1)
    daemon.greet(start=True)
    daemon.await_recovery()
    record = json.loads(path.read_bytes())
    assert "not trusted" in record["problem"]
    assert record["environ"] == {"NAME": "é"}
    assert record["later"] == 1


def test_a_kernel_that_dies_while_starting_is_started_again(bench, model):
    start, deaths = bench.client.host.start_template, [HarnessError("The kernel did not start.")] * 2

    async def dying(spec):
        if deaths:
            raise deaths.pop()
        return await start(spec)

    bench.client.host.start_template = dying
    model.script(code("print(6 * 7)"), "Done.")
    assert bench.outputs(bench.run().run) == ["42\n"]


def test_gc_drops_the_refs_of_runs_that_are_nowhere_and_empty_sandbox_caches(bench, tmp_path):
    git(bench.folder, "worktree", "add", "-q", tmp_path / "linked")
    write(tmp_path / "linked", {"runs/r-linked/log": "", "app/harness.yaml": "", "app/runs/r-nested/log": ""})
    for run in ("r-gone", "r-linked", "r-nested"):
        git(bench.folder, "update-ref", f"refs/harness/runs/{run}/tree", "HEAD^{tree}")
    empty = home.folder("cache", "sandbox", "project")
    assert [item.name for item in collect(bench, 3600)] == ["refs/harness/runs/r-gone/tree"]
    collect(bench, 0)
    assert not empty.exists()
    assert len(git(bench.folder, "for-each-ref", "refs/harness/runs").splitlines()) == 2


def test_a_run_that_waits_for_its_keys_is_kept_until_it_is_stopped(bench, model):
    model.script("Done.")
    run = bench.run().run
    keep_record(bench, run, problem="Its keys were lost.")
    collect(bench, 0)
    bench.client.call(ops.Stop(run, request=bench.request()))
    bench.client.close()
    collect(bench, 0)
    assert bench.store.ids() == []


def test_only_edits_that_still_need_a_review_are_counted(bench, model):
    cell = "await harness.create('memory', '{0}', 'Of {0}.', description='On {0}.', reason='To count.')"
    model.script(code(*map(cell.format, ("tabs", "ports"))), "Done.", "Done.")
    git(bench.folder, "cherry-pick", bench.run().edits[0].commit)
    assert "1 edit pending" in bench.call("run", "Again.", "--trust").stderr


@pytest.mark.parametrize(("name", "kept"), [("results.log", True), ("node_modules/a.log", False)])
def test_gc_keeps_a_worktree_whose_ignored_files_cannot_be_made_again(bench, model, name, kept):
    model.otherwise = lambda asked: (
        "Done." if asked.turn or "Spawn." not in asked.task else code("await rlm('Help.', worktree=True)")
    )
    write(bench.workspace, {".git/info/exclude": "*.log\n"})
    (child,) = bench.store.children(bench.run("Spawn.").run)
    write(worktree := home.folder("worktrees", child), {name: "An hour's work."})
    collect(bench, 0)
    assert (worktree / name).exists() == kept
