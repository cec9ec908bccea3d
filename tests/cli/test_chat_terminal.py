"""The chat and the agents view in tmux, against the scripted model."""

import re

import pytest

from harness.improve.edits.states import all_edits
from tests.support.scripted import code
from tests.support.shell import harness, wait_for, write
from tests.support.terminal import Terminal, needs_tmux

pytestmark = needs_tmux
LEARN = 'await harness.create("memory", "exports", "세미콜론을 쓴다.", description="CSV", reason="Told so.")'


def until(name):
    """A cell that runs until the test makes this file."""
    waits = f"while not os.path.exists('{name}'): time.sleep(0.02)"
    return f"import os, time\nopen('{name}.began', 'w').close()\n{waits}"


@pytest.fixture
def open_terminal(bench):
    opened = []

    def open_one(*args, size=(80, 24), env=""):
        opened.append(Terminal(bench.workspace, *size))
        opened[-1].start(*args, "--trust", "-H", bench.folder, env=env)
        return opened[-1]

    yield open_one
    for terminal in opened:
        terminal.close()


@pytest.mark.parametrize("size", [(80, 24), (200, 50)], ids=str)
def test_a_task_a_steer_an_interrupt_a_refine_a_detach_and_an_attach(
    bench, model, daemon, open_terminal, size
):
    def began(name):
        wait_for((bench.workspace / f"{name}.began").exists)

    model.script(code("x = 41\n" + until("a")), lambda asked: f"**들었다**: {asked.last.split()[-1]}")
    chat = open_terminal(size=size)
    chat.expect("Describe a task")
    chat.enter("주문 합계를 구해 줘")
    began("a")
    chat.enter("구분자는 세미콜론")
    chat.expect("1 message queued")
    write(bench.workspace, {"a": ""})
    chat.expect("들었다: 세미콜론")
    chat.expect("worth learning")

    model.script(code(until("b")), code("print('x is', x + 1)"), "Kept.")
    chat.enter("기다려")
    began("b")
    chat.press("Escape")
    chat.expect("Interrupted.")
    chat.enter("x?")
    chat.expect("Kept.")
    assert "x is 42" in chat.scrollback()

    model.script(code(LEARN), "One lesson.")
    chat.enter("/refine")
    chat.expect("a accept")
    (edit,) = all_edits(bench.repository)
    assert edit.id in chat.screen() and "+세미콜론을 쓴다." in chat.screen()
    chat.type("ㅁ")  # the A key, with a Korean input method on
    chat.expect(f"{edit.id} is adopted")
    assert (bench.folder / "memories/exports.md").exists()

    model.script(code(until("c")), "끝났다.")
    chat.enter("오래 걸리는 일")
    began("c")
    if size == (80, 24):
        chat.press("C-d")
        chat.expect("Detached.")
        chat.expect("exit=0")
    chat.close()

    view = open_terminal("agents", size=size)
    view.expect("● running")
    assert "주문 합계를 구해 줘" in view.screen()
    view.press("q")
    view.expect("exit=0")

    view.start("-c", "--trust", "-H", bench.folder)
    view.expect("Esc interrupts")
    assert "❯ 오래 걸리는 일" in view.scrollback()
    write(bench.workspace, {"c": ""})
    view.expect("끝났다.")


def test_typing_unfolding_approving_and_a_limit_with_no_color(bench, model, open_terminal):
    bench.configure(files={"prompts/a.md": "---\nname: a\ndescription: A.\n---\nBe brief.\n"})
    write(bench.workspace, {"src/orders.py": "SEP = ';'\n"})
    asks = "print(*range(100, 140), sep='\\n')\nawait request_approval('touch granted', 'Why not.')"
    model.script(code(asks), "\x1b[2J[bold]As text.")
    chat = open_terminal("--max-turns", "1", env="NO_COLOR=1")
    chat.expect("Describe a task")
    chat.type("Read @ord")
    chat.expect("› src/orders.py")
    chat.press("Tab", "M-Enter")
    chat.paste("\n".join(f"row {number}" for number in range(30)))
    chat.expect("[paste 1: 30 lines]")
    chat.press("Enter")
    chat.expect("y yes")
    assert model.requests[0].task.startswith("Read @src/orders.py \nrow 0\nrow 1\n")
    chat.press("y")
    chat.expect("Allow as much again?  y yes")
    assert (bench.workspace / "granted").exists() and "120" not in chat.scrollback().split()
    chat.press("y")
    chat.expect("\\x1b[2J[bold]As text.")
    chat.press("C-o")
    wait_for(lambda: "120" in chat.scrollback().split())
    assert not re.search(r"\x1b\[(3[0-8]|9\d)", chat.screen("-e", "-S", "-"))


def test_run_asks_for_approval_and_drops_the_question_when_it_is_answered_elsewhere(
    bench, model, daemon, open_terminal
):
    asks = [code(f"await request_approval('touch {name}', 'Why not.')") for name in ("one", "two")]
    model.script(*asks, "Both made.")
    terminal = open_terminal("run", "Make them.")
    terminal.expect("Allow it?")
    (asked,) = harness("approve", "--json", "-H", bench.folder).json
    harness("approve", asked["id"], "-H", bench.folder)
    wait_for(lambda: terminal.screen().count("Allow it?") == 2)
    assert not (bench.workspace / "two").exists()
    terminal.enter("Y")
    terminal.expect("exit=0")
    assert (bench.workspace / "one").exists() and (bench.workspace / "two").exists()
