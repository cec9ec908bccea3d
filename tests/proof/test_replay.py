import os
import sys
import venv
from unittest import mock

import pytest

from harness import Harness
from harness.kernel import sandbox
from harness.proof.replay import player
from harness.service import operations as ops
from tests.proof.evals.rig import flags
from tests.runtime.test_family import by_task
from tests.support.scripted import code
from tests.support.shell import commit, git, harness, write


def skill(body):
    return {
        "skills/calc/SKILL.md": "---\nname: calc\ndescription: Sums.\n---\nSums.\n",
        "skills/calc/skill.py": f"def total(numbers):\n    return {body}\n",
    }


def play(bench, *cells, **fields):
    bench.model.otherwise = by_task(root=[*(f"${cell}" for cell in cells), "Done."])
    return bench.run("root", **fields).run


def replayed(bench, run, at=None, sandbox=None, **options):
    with mock.patch.dict(os.environ, {"HARNESS_SANDBOX": sandbox} if sandbox else {}):
        return Harness.open(bench.folder, trust=True).replay(run, at=at, **options)


def pin(bench, run, **options):
    return bench.json("pin", run, *flags(**options), "--trust")


def identical(bench, run, **options):
    report = replayed(bench, run, **options)
    assert report.status == "identical", f"{report}\n{report.divergence and report.divergence.diff}"
    return report


def test_a_tree_of_depth_three_with_messages_replays_without_the_model(bench, model):
    down = "$h = await rlm('{}', context=context + [random.random()])\nr = await h.result()\nprint(r)"
    tell = "$import random\nprint(await agent_message.send('hello', receiver_role='parent'), {'a', 'b', 'c'})"
    model.otherwise = by_task(
        root=["$import random\ncontext = []", down.format("one"), "$finish(r)"],
        one=[tell, down.format("two"), "$finish(r)"],
        two=[tell, down.format("three"), "$finish(r)"],
        three=[tell, "$print(object())\nfinish(context)"],
    )
    result = bench.run("root")
    assert len(result.answer) == 3
    asked, runs = len(model.requests), bench.store.ids()
    report = identical(bench, result.run)
    assert report.runs == 4
    assert report.cells >= 11
    assert len(model.requests) == asked
    assert bench.store.ids() == runs


def test_a_changed_skill_diverges_with_a_diff_and_the_command_exits_1(bench):
    bench.configure(files=skill("sum(numbers)"))
    run = play(bench, "print(skills.calc.total([1, 2, 3]))")
    commit(bench.folder, skill("max(numbers)"))
    identical(bench, run)
    done = harness("replay", run, "--at", "HEAD", "--trust", "-H", bench.folder, expect=1)
    assert "differs in its output" in done.stdout
    assert "\n-6\n+3" in done.stdout
    assert "not trusted" in bench.refusal("replay", run)


@pytest.mark.parametrize(
    ("cell", "body", "aspect"),
    [
        ("finish(skills.calc.total([1, 2]))", "0", "result"),
        ("skills.calc.total([1, 2]);", "1 / 0", "status"),
        ("await history.runs(str(skills.calc.total([1, 2])));", "0", "host calls"),
        ("if not skills.calc.total([1]): await rlm.list_subagents()", "0", "host calls"),
        ("kept = skills.calc.total([1, 2])", "0", "calls into skills"),
        ("skills.calc.total([1]);", "__import__('threading').Event().wait()", "status"),
    ],
)
def test_loose_still_sees_every_other_difference(bench, monkeypatch, cell, body, aspect):
    if "wait()" in body:
        monkeypatch.setattr(player, "SPARE", 0.1)
        monkeypatch.setattr(player, "SLOWER", 1)
    bench.configure(files=skill("sum(numbers)"))
    run = play(bench, cell)
    commit(bench.folder, skill(body))
    assert replayed(bench, run, "HEAD", loose=True).divergence.aspect == aspect


def test_loose_ignores_output_but_for_test_counts_and_does_not_call_it_identical(bench):
    commit(bench.workspace, {".gitignore": "said\n"})
    write(bench.workspace, {"said": "on Monday: 6 failed\n"})
    run = play(bench, "!cat said")
    write(bench.workspace, {"said": "on Tuesday: 6 failed\n"})
    assert str(replayed(bench, run, loose=True)).startswith("the same but for output")
    write(bench.workspace, {"said": "on Monday: 259 passed\n"})
    assert replayed(bench, run, loose=True).status == "diverged"


@pytest.mark.parametrize("back_end", ["bubblewrap", "landlock", "off"])
def test_an_editable_install_runs_the_recorded_source_and_not_todays(bench, back_end):
    environ = {**os.environ, "HARNESS_SANDBOX": back_end}
    if back_end != "off" and sandbox.availability(environ):
        pytest.skip(f"{back_end} does not work here")
    commit(bench.workspace, {".gitignore": ".venv/\n", "src/shop.py": "FAILED = 6\n", "pyproject.toml": ""})
    venv.create(bench.workspace / ".venv", symlinks=True)
    site = f".venv/lib/python3.{sys.version_info.minor}/site-packages"
    write(bench.workspace, {f"{site}/shop.pth": f"{bench.workspace}/src\n"})
    run = play(bench, "!.venv/bin/python -Bc 'import shop; print(shop.FAILED, \"failed\", shop.__file__)'")
    commit(bench.workspace, {"src/shop.py": "FAILED = 0\n"})
    assert "6 failed" in bench.outputs(run)[0]
    assert identical(bench, run, sandbox=back_end).lines == 1


@pytest.mark.skipif(sandbox.best()[0] != "bubblewrap", reason="only bubblewrap can move a folder")
def test_cells_find_the_recorded_files_at_the_path_that_they_knew(bench):
    computed = f"{str(bench.workspace)[::-1]!r}[::-1]"
    run = play(
        bench, f"import os; print(len(os.getcwd()), open({computed} + '/log', 'a').write('x'))\n!cat log"
    )
    identical(bench, run)
    assert (bench.workspace / "log").read_text() == "x"


def test_a_skills_function_is_itself_to_a_cell_and_its_results_are_counted(bench):
    files = skill("sum(numbers)")
    files["skills/calc/skill.py"] += "async def later(n):\n    'Waits.'\n    return n\n"
    bench.configure(files=files)
    run = play(
        bench,
        "import inspect, pickle\nf, g = skills.calc.total, skills.calc.later\nhelp(g)\n"
        "print(inspect.iscoroutinefunction(g), pickle.loads(pickle.dumps(f))([1]), await g(2), f([3]))",
    )
    assert "async later(n)\n    Waits.\nTrue 1 2 3" in bench.outputs(run)[0]
    assert identical(bench, run).skill_calls == 2


def test_a_pin_masks_only_the_words_that_were_unstable(bench):
    bench.configure(files=skill("print(__import__('os').urandom(8).hex(), 'total', sum(numbers))"))
    pin(bench, play(bench, "skills.calc.total([1, 2])"), name="calc")
    again = ("replay", "recordings/calc", "--trust", "-H", bench.folder)
    assert "1 unstable word masked" in harness(*again).stdout
    commit(bench.folder, skill("print(__import__('os').urandom(8).hex(), 'total', max(numbers))"))
    assert "total 2" in harness(*again, expect=1).stdout


@pytest.mark.parametrize("sandboxed", [True, False])
def test_the_real_workspace_is_never_written(bench, sandboxed):
    commit(bench.workspace, {".gitignore": "vendor/\n", "gone.txt": "x"})
    write(
        bench.workspace,
        {"README.md": "Changed.\n", "new/a.txt": "a", "vendor/lib.txt": "lib", "vendor/log": ""},
    )
    (bench.workspace / "gone.txt").unlink()
    (bench.workspace / "link").symlink_to(bench.workspace / "new")
    git(bench.workspace, "add", "README.md")
    run = play(
        bench,
        "!git status --short; git log --oneline; cat README.md vendor/lib.txt; pwd",
        f"open('{bench.workspace}/log.txt', 'a').write('x'); open('link/a.txt', 'a').write('x')",
        "print(open('log.txt').read(), open('new/a.txt').read())",
        "open('vendor/log', 'a').write('!');",
    )
    assert replayed(bench, run, sandbox=None if sandboxed else "off").cells == (3 if sandboxed else 4)
    names = ("log.txt", "new/a.txt", "vendor/log")
    assert [(bench.workspace / name).read_text() for name in names] == ["x", "ax", "!"]


def test_with_no_sandbox_a_computed_path_does_not_reach_the_real_workspace(bench):
    run = play(bench, f"open({str(bench.workspace)[::-1]!r}[::-1] + '/log.txt', 'a').write('x')")
    report = replayed(bench, run, sandbox="off")
    assert "does not write to the real workspace" in report.divergence.diff
    assert report.warnings
    assert (bench.workspace / "log.txt").read_text() == "x"


def test_a_resume_and_a_fork_see_the_variables_and_what_a_person_changed(bench, model):
    show = "$import os\nprint(x, sorted(os.listdir()), open('README.md').read())"
    model.otherwise = by_task(root=["$x = 41\n!touch a b", "Done.", show, "Done.", show, "Done."])
    run = bench.run("root").run
    write(bench.workspace, {"README.md": "By hand.\n"})
    (bench.workspace / "a").unlink()
    bench.resume(run, "Again.")
    fork = bench.client.call(ops.Fork(str(bench.folder), run, at=None, name=None))
    bench.resume(fork, "And again.")
    assert "41" in bench.outputs(fork)[-1]
    assert "By hand" in bench.outputs(run)[-1]
    write(bench.workspace, {"README.md": "Later.\n"})
    assert identical(bench, run).cells == 2
    assert identical(bench, fork).cells == 1


def test_a_worktree_child_replays_and_its_branch_is_not_committed_to_twice(bench, model):
    model.otherwise = by_task(
        root=[
            "$h = await rlm('code', worktree=True)\nawait h.result()\n"
            "import os; os.environ['BRANCH'] = h.branch\n!git diff HEAD...$BRANCH",
            "Done.",
        ],
        code=["$!echo new >> README.md; git status --short", "Done."],
    )
    run = bench.run("root").run
    refs = git(bench.workspace, "for-each-ref")
    assert "+new" in bench.outputs(run)[0]
    assert identical(bench, run).cells == 2
    assert git(bench.workspace, "for-each-ref") == refs


def test_a_commit_is_seen_by_the_cell_and_not_made_twice(bench):
    cell = "!echo new > a.txt\nprint(await commit('Add a', ['a.txt']))\n!git log --oneline; git status -s"
    run = play(bench, cell)
    assert "Add a" in bench.outputs(run)[0]
    assert identical(bench, run).cells == 1
    assert git(bench.workspace, "rev-list", "--all", "--count") == "2"


def test_a_runs_own_edit_stays_on_top_of_another_revision_and_is_not_made_twice(bench):
    files = {"skill.py": "def total(numbers):\n    return sum(numbers)\n"}
    create = (
        f"await harness.create('skill', 'calc', 'Sums.', description='Sums.', reason='Why.', files={files})"
    )
    run = play(bench, create, "finish(skills.calc.total([1, 2]))")
    refs = git(bench.folder, "for-each-ref")
    assert bench.events(run, "cell_finished")[-1].answer == 3
    assert identical(bench, run, at="HEAD").cells == 2
    assert git(bench.folder, "for-each-ref") == refs
    pin(bench, run, name="calc")


def test_cells_that_timed_out_or_died_are_run_and_not_compared(bench):
    bench.configure("limits: {cell_seconds: 2}")
    run = play(bench, "x = 1\nwhile True: pass", "print(x)", "import os; os._exit(1)", "print('x' in dir())")
    report = identical(bench, run)
    assert (report.cells, report.uncompared) == (2, 2)


def test_a_changed_context_is_not_replayable(bench, tmp_path):
    write(tmp_path, {"input.txt": "one"})
    run = play(bench, "print(context)", context=(str(tmp_path / "input.txt"),))
    write(tmp_path, {"input.txt": "two"})
    assert "input.txt, is gone or has changed" in replayed(bench, run).reason


@pytest.mark.parametrize("megabytes", [40, 70])
def test_a_large_file_does_not_keep_a_run_from_replaying(bench, megabytes):
    with (bench.workspace / "big.bin").open("wb") as file:
        file.truncate(megabytes * 2**20)
    run = play(bench, "!wc -c big.bin; rm big.bin")
    assert identical(bench, run).cells == 1


def test_a_log_from_before_shell_lines_were_literal_replays_with_pythons_values(bench):
    run = play(bench, "n = 7\n!echo 7 {n}\nsaid = !echo 7 {n}\nfinish(said[0])")
    identical(bench, run)
    log = bench.store.path(run)
    log.write_text(log.read_text().replace('"literal_shell":true', '"_":0').replace('"7 {n}', '"7 7'))
    assert identical(bench, run).cells == 1


def test_what_a_person_changed_between_two_cells_is_replayed(bench, model):
    def by_hand(_):
        write(bench.workspace, {"README.md": "By hand.\n"})
        return code("!cat README.md")

    model.script(code("!cat README.md"), by_hand, "Done.")
    assert identical(bench, bench.run().run).cells == 2


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_tree_of_100_children_returns_each_result_once_and_replays_20_times_out_of_20(bench, model):
    fan = (
        "$tasks = [dict(task={!r}, context=f'{{context}}.{{n}}') for n in range({})]\n"
        "finish([context] + sum(await rlm.map(tasks), []))"
    )
    model.otherwise = by_task(
        root=["$context = 'r'", fan.format("one", 4)],
        one=[fan.format("two", 4)],
        two=[fan.format("three", 5)],
        three=["$import random\nprint(random.random())\nfinish([context])"],
    )
    result = bench.run("root")
    assert len(result.answer) == len(set(result.answer)) == len(bench.store.family(result.run)) == 101
    for _ in range(20):
        assert identical(bench, result.run).cells == 102
