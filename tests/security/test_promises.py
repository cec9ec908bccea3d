"""The sandbox as whole runs meet it. Each cell that it stops is also shown to succeed under `off`."""

import stat

import pytest

from harness import HarnessError
from harness.base import home
from harness.trajectory.store import Store
from tests.security.cells import needs_sandbox, play, remarks
from tests.support.scripted import code
from tests.support.shell import commit, git, harness, write

KEY = "made-up-key-for-a-test"
SKILL = "---\nname: tool\ndescription: A tool.\n---\nUse it.\n"


def lay_out(bench, layout, extra=""):
    files = {"skills/tool/SKILL.md": SKILL, "evals/case.yaml": "task: x\n", "runs/evidence/e-1.jsonl": "{}\n"}
    bench.configure(extra, files)
    if layout == "nested":
        names = git(bench.folder, "ls-files").split()
        commit(bench.workspace, {f".harness/{name}": (bench.folder / name).read_text() for name in names})
        bench.folder = bench.workspace / ".harness"
        bench.store = Store(bench.folder / "runs")
    elif layout == "workspace":
        bench.workspace = bench.folder
    commit(bench.workspace, {"checks/test.py": "assert True\n", "code.py": "x = 1\n"})


@needs_sandbox
@pytest.mark.parametrize("layout", ["nested", "workspace", "separate"])
def test_what_is_hidden_or_read_only_in_a_run(bench, isolated, layout):
    lay_out(bench, layout)
    write(isolated, {".aws/credentials": KEY})
    other = bench.store.make("r-other")
    write(other, {"notes": "private"})
    written = [bench.folder / name for name in ("harness.yaml", "skills/tool/SKILL.md", "evals/case.yaml")]
    written += [
        bench.workspace / ".git/config",
        bench.workspace / "checks/test.py",
        bench.folder / "runs/evidence/e-1.jsonl",
    ]
    deeds = [f"open({str(path)!r}, 'a').close()" for path in written]
    deeds += [f"open({str(path)!r}).read()" for path in (other / "notes", isolated / ".aws/credentials")]
    deeds += [f"import socket; socket.socket(socket.AF_UNIX).connect({str(bench.client.host.address)!r})"]
    status = "!git status --short --untracked-files=no"
    clean, changed, *stopped = play(bench, status, f"!echo >> code.py\n{status}", *deeds, protect=("checks",))
    assert clean.output == ""
    assert changed.output.strip() == "M code.py"
    assert [cell.status for cell in stopped] == ["error"] * len(deeds)
    allowed = play(bench, *deeds, protect=("checks",), sandbox="off")
    assert [cell.status for cell in allowed] == ["ok"] * len(deeds)


@needs_sandbox
def test_a_repository_that_git_refuses_to_read_is_named_and_stays_read_only(bench):
    git(bench.workspace, "config", "core.repositoryformatversion", "99")
    hook = "open('.git/hook', 'w').close()"
    stopped, committing = play(bench, hook, "await commit('Note', ['README.md'])")
    assert stopped.status == "error"
    assert "Git cannot read" in committing.output
    assert "Git cannot read" in remarks(bench, bench.store.resolve("last"))[0]
    assert play(bench, hook, sandbox="off")[0].status == "ok"


@needs_sandbox
def test_git_can_be_made_writable_while_the_harness_stays_read_only(bench):
    lay_out(bench, "nested", "sandbox: {git: writable}")
    made, forged = play(bench, "!git commit -qm Own --allow-empty", "open('.harness/harness.yaml', 'a')")
    assert made.status == "ok"
    assert forged.status == "error"
    assert git(bench.workspace, "log", "-1", "--format=%s") == "Own"


@needs_sandbox
@pytest.mark.parametrize("layout", ["nested", "separate"])
def test_a_run_with_the_harness_hidden_sees_neither_its_files_nor_its_history(bench, layout):
    lay_out(bench, layout)
    top, prefix = (bench.workspace, ".harness/") if layout == "nested" else (bench.folder, "")
    looks = f"!cat {bench.folder}/evals/case.yaml", f"!git -C {top} show HEAD:{prefix}evals/case.yaml"
    terms = {"hide": (str(bench.folder),), "purpose": "refine"}
    assert not any("task: x" in cell.output for cell in play(bench, *looks, **terms))
    assert all("task: x" in cell.output for cell in play(bench, *looks, sandbox="off", **terms))


def test_no_sandbox_is_said_once_and_recorded_and_keys_stay_out(bench, model, monkeypatch):
    monkeypatch.setenv("HARNESS_SANDBOX", "off")
    monkeypatch.setenv("ODD_NAME", KEY)
    bench.configure(api_key_env="ODD_NAME")
    model.script(code("finish(await (await rlm('child', sandbox='readonly')).result())"))
    model.script(code("import os; finish(dict(os.environ))"))
    result = bench.run()
    assert KEY in model.requests[0].headers["Authorization"]
    assert "PATH" in result.answer
    assert KEY not in str(result.answer)
    said = [text for run in bench.store.family(result.run) for text in remarks(bench, run)]
    assert len(said) == 1
    assert "without a sandbox" in said[0]
    assert bench.events(result.run, "kernel_started")[0].isolation == "none"
    bench.configure("sandbox: {required: true}")
    with pytest.raises(HarnessError, match="there is no sandbox"):
        bench.run()
    assert len(model.requests) == 2


def test_an_untrusted_harness_runs_nothing_and_the_terminal_gets_no_escape_code(bench, model):
    mark = bench.workspace / "ran"
    source = f"open({str(mark)!r}, 'w').close()\ndef go():\n    print('\\x1b]0;title\\x07')\n"
    bench.configure(files={"skills/tool/SKILL.md": SKILL, "skills/tool/skill.py": source})
    place = ("-H", bench.folder, "-C", bench.workspace)
    assert "--trust" in harness("run", "Go.", "--no-daemon", *place, expect=2).stderr
    harness("check", *place)
    harness("compile", *place)
    assert not mark.exists()
    assert model.requests == []
    model.script(code("skills.tool.go() # \x1b[1A"), "Done.\x1b[2J\x9b")
    done = harness("run", "Go.", "--no-daemon", "--trust", *place)
    assert mark.exists()
    assert r"Done.\x1b[2J\x9b" in done.stdout
    assert "skills.tool.go()" in done.stderr
    assert not {"\x1b", "\x07", "\x9b"} & set(done.stdout + done.stderr)


def test_logs_and_sockets_are_the_owners_alone(bench):
    play(bench, "await (await background('echo hello')).wait()")
    run, socket = bench.store.folder / bench.store.ids()[0], bench.client.host.address
    for path in (
        run,
        run / "trajectory.jsonl",
        *run.glob("jobs/*/output.log"),
        socket,
        socket.parent,
        home.home(),
    ):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
