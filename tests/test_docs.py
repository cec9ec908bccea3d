import re
from pathlib import Path

from tests.support.scripted import code

ROOT = Path(__file__).parent.parent


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_kernel_pages_examples_run(bench, model, tmp_path):
    cells = examples("kernel.md", "python")
    bench.configure(files={"agents/reviewer.md": (ROOT / "agents/reviewer.md").read_text()})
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
    assert [cell.output for cell in finished if cell.status != "ok"] == [] and not cells
    assert result.answer == {"errors": 2} and finished[-1].output.startswith("1 of 2")
