import contextlib
import plistlib

import pytest

from harness.base import home
from harness.base.errors import HarnessError
from harness.cli.working import Session
from harness.service import operations as ops
from harness.service.daemon import hosted
from harness.service.daemon.launch import unit
from harness.service.doctor import examine
from harness.service.gc import collect
from harness.service.watching import family_of
from harness.trajectory import events as ev
from harness.trajectory.log import Log, backwards, read
from harness.trajectory.store import Follower
from tests.support.scripted import code
from tests.support.shell import git, write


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
    assert collect(bench.repository, 3600) == []
    planned = collect(bench.repository, 0, dry_run=True)
    assert set(bench.store.ids()) == {*family, live}
    assert collect(bench.repository, 0) == planned
    assert {item.kind for item in planned} == {"run", "worktree", "ref", "checkpoints"}
    assert bench.store.ids() == [live]
    assert "agent/" in git(bench.workspace, "branch")
    bench.client.close()
    assert "cache" in {item.kind for item in collect(bench.repository, 0)}
    assert weights.exists() and (bench.folder / "runs/evidence/e.jsonl").exists()
    collect(bench.repository, 0, models=True)
    assert not weights.exists()


def test_doctor_runs_a_cell_calls_no_model_and_names_a_missing_key(bench, model):
    def findings():
        return {
            each.name: each for each in examine(lambda: bench.repository, bench.workspace, None, None, True)
        }

    assert [findings()[name].status for name in ("model", "kernel")] == ["ok", "ok"]
    bench.configure(api_key_env="ABSENT")
    assert "ABSENT is not set" in findings()["model"].detail
    assert model.requests == []


def test_units_start_the_supervisor_and_hold_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-one-client")
    assert plistlib.loads(unit("darwin").encode())["ProgramArguments"][-1].endswith("supervisor")
    assert "ExecStart=" in unit("linux")
    assert "for-one-client" not in unit("linux") + unit("darwin")


def test_a_dead_run_never_shows_as_working_and_a_late_follower_skips_the_past(bench, model):
    model.script("Done.")
    run = bench.run().run
    log = Log(bench.store.path(run))
    last = list(log.load())[-1].seq
    for size in (10, 9000, 3_000_000, 10):
        log.append(ev.Remarked(text="x" * size))
    log.append(ev.StatusChanged(status="running"))
    log.close()
    assert [each.status for each in family_of(bench.store, run)] == ["interrupted"]
    home.folder("daemon", "runs").joinpath(f"{run}.json").write_text("{,}")
    assert "damaged" in family_of(bench.store, run)[0].reason
    assert [event for event, _ in backwards(log.path)][::-1] == list(read(log.path))
    assert [event.seq - last for _, event in Follower(bench.store, run, last).poll()] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_keeps_unknown_keys_however_it_was_saved(encoding):
    record = hosted.Hosted("r-1", "/h", False, {"NAME": "é"})
    hosted.save(record)
    path = hosted.path_of("r-1")
    path.write_text(path.read_text().replace("{", '{"later": 1,\r\n', 1), encoding)
    assert hosted.everything() == [record]
    hosted.save(record)
    assert '"later"' in path.read_text()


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
    assert [item.name for item in collect(bench.repository, 3600)] == ["refs/harness/runs/r-gone/tree"]
    collect(bench.repository, 0)
    assert not empty.exists()
    assert len(git(bench.folder, "for-each-ref", "refs/harness/runs").splitlines()) == 2


def test_a_run_that_waits_for_its_keys_is_kept_until_it_is_stopped(bench, model):
    model.script("Done.")
    run = bench.run().run
    hosted.save(hosted.Hosted(run, str(bench.folder), True, {}, problem="Its keys were lost."))
    collect(bench.repository, 0)
    bench.client.call(ops.Stop(run, request=bench.request()))
    bench.client.close()
    collect(bench.repository, 0)
    assert bench.store.ids() == []


def test_only_edits_that_still_need_a_review_are_counted(bench, model, capsys):
    cell = "await harness.create('memory', '{0}', 'Of {0}.', description='On {0}.', reason='To count.')"
    model.script(code(*map(cell.format, ("tabs", "ports"))), "Done.", "Done.")
    git(bench.folder, "cherry-pick", bench.run().edits[0].commit)
    session = Session(bench.repository, {})
    with contextlib.closing(session.client), pytest.raises(SystemExit):
        session.see_through(session.call(ops.Start(bench.request("Again."))))
    assert "1 edit pending" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "kept"), [("results.log", True), ("node_modules/a.log", False)])
def test_gc_keeps_a_worktree_whose_ignored_files_cannot_be_made_again(bench, model, name, kept):
    model.otherwise = lambda asked: (
        "Done." if asked.turn or "Spawn." not in asked.task else code("await rlm('Help.', worktree=True)")
    )
    write(bench.workspace, {".git/info/exclude": "*.log\n"})
    (child,) = bench.store.children(bench.run("Spawn.").run)
    write(worktree := home.folder("worktrees", child), {name: "An hour's work."})
    collect(bench.repository, 0)
    assert (worktree / name).exists() == kept
