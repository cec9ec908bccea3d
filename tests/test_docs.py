import re
from pathlib import Path

import click

from harness.cli.main import cli
from scripts.generate import generated
from tests.support.scripted import code
from tests.support.shell import call, commit

ROOT = Path(__file__).parent.parent


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_kernel_pages_examples_run(bench, model, tmp_path):
    cells = examples("kernel.md", "python")
    bench.configure(files={"agents/reviewer.md": (ROOT / "harness/starter/agents/reviewer.md").read_text()})
    (tmp_path / "log").write_text("1 ERROR card declined\n2 INFO fine\n3 ERROR disk full\n")

    def reply(asked):
        if not asked.get("tools"):
            return "true" if "card" in asked.task else "false"
        if asked.task.startswith("Count"):
            return code("finish(len(context))")
        return "Looks fine." if asked.task.startswith("Review") else code(cells.pop(0))

    model.otherwise = reply
    result = bench.run("Study the log.", context=(str(tmp_path / "log"),))
    finished = bench.events(result.run, "cell_finished")
    assert [cell.output for cell in finished if cell.status != "ok"] == []
    assert not cells
    assert result.answer == {"errors": 2}
    assert finished[-1].output.startswith("1 of 2")


def test_the_python_example_runs(tmp_path, model, monkeypatch, capsys):
    (program,) = examples("getting-started.md", "python")
    monkeypatch.chdir(tmp_path)
    commit(tmp_path, {"README.md": "A project.\n"})
    call("init")
    config = tmp_path / ".harness/harness.yaml"
    worker = f"model: w\nmodels: {{w: {{name: openai/scripted, base_url: '{model.url}'}}}}\n"
    commit(tmp_path, {".harness/harness.yaml": config.read_text() + worker})
    lesson = (
        "await harness.create('memory', 'levels', 'Levels come first.', description='Levels', reason='Seen.')"
    )
    model.script(code("finish(context.count('ERROR'))"), code(lesson), "Saved.")
    exec(program, {})
    assert re.fullmatch(r"done 1 None\n\['e-\w+'\]\nidentical\nTrue\n", capsys.readouterr().out)


def test_generated_files_are_current():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == [], (
        "make generated"
    )


def test_every_command_has_an_example_and_the_shared_options():
    for name in cli.list_commands(click.Context(cli)):
        command = cli.get_command(click.Context(cli), name)
        for leaf in getattr(command, "commands", {name: command}).values():
            flags = {flag for parameter in leaf.params for flag in parameter.opts}
            assert "Example" in command.help, name
            assert {"-H", "-C", "--json"} <= flags, name


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in (ROOT / "README.md", *pages):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [
        page.name for page in pages if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()
    ] == []
