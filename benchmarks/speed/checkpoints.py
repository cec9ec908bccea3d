"""What checkpoints cost: in a large repository, and for a cell that changes nothing."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.lab import HARNESS, Lab, Row
from benchmarks.speed.server import cell

TURNS = 40


def repository(lab: Lab, name: str, files: int) -> Path:
    """A hundred files to a folder, all committed."""
    top = lab.root / name
    for number in range(files):
        path = top / f"{number // 2000}" / f"{number // 100}" / f"{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n")
    for command in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Begin"), ("status",)):
        lab.do("git", "-C", top, *command)
    return top


def changing(lab: Lab) -> Iterator[Row]:
    """The whole turn is timed, with the checkpoints before and after its cell."""
    top = repository(lab, "large", 50_000)

    def turn() -> float:
        script = lab.server.script(
            lambda n: cell(f"with open('0/0/{n}.py', 'a') as f: f.write('#')") if n <= TURNS else "Done."
        )
        lab.ours(script, "-C", top)
        undone = lab.do(HARNESS, "undo", "-H", lab.harness, "-C", top)
        assert undone.count("Restored") == TURNS + 1, undone
        return (script.times[-1] - script.times[1]) / TURNS * 1000

    def status() -> float:
        lab.do("git", "-C", top, "status")  # It refreshes the index.
        return lab.seconds("git", "-C", top, "status") * 1000

    ours, git = lab.medians(turn, status)
    yield Row("A turn that changes one file among 50,000", ours, git, "ms", "`git status`", 1.5)


def idle(lab: Lab) -> Iterator[Row]:
    top = repository(lab, "small", 200)

    def each(agent: str, *flags: object) -> float:
        times = lab.cells(agent, 201, *flags)
        return (times[201] - times[1]) / 200 * 1000

    ours, mini = lab.medians(lambda: each("ours", "-C", top), lambda: each("mini"), repeats=3)
    yield Row("A turn that changes none among 200", ours, mini, "ms", "mini-swe-agent", 0.4)
