"""The chat and the agents view in tmux, against the scripted model."""

import re

import pytest

from harness.models.embedded.weights import DEFAULT
from tests.support.scripted import code
from tests.support.shell import commit, harness, wait_for, write
from tests.support.terminal import Terminal, needs_tmux
from tests.support.wire import SILENCE, Wire

pytestmark = needs_tmux
LEARN = 'await harness.create("memory", "exports", "세미콜론을 쓴다.", description="CSV", reason="Told so.")'


def until(name):
    """A cell that runs until the test makes this file."""
    waits = f"while not os.path.exists('{name}'): time.sleep(0.02)"
    return f"import os, time\nopen('{name}.began', 'w').close()\n{waits}"


@pytest.fixture
def open_terminal(bench):
    opened = []

    def open_one(*args, size=(80, 24), env="", trust=True):
        opened.append(Terminal(bench.workspace, *size))
        opened[-1].start(*args, *["--trust"] * trust, "-H", bench.folder, env=env)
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
    (edit,) = bench.edits()
    assert edit.id in chat.screen()
    assert "+세미콜론을 쓴다." in chat.screen()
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
    assert (bench.workspace / "granted").exists()
    assert "120" not in chat.scrollback().split()
    chat.press("y")
    chat.expect("\\x1b[2J[bold]As text.")
    chat.press("C-o")
    wait_for(lambda: "120" in chat.scrollback().split())
    assert not re.search(r"\x1b\[(3[0-8]|9\d)", chat.screen("-e", "-S", "-"))


def test_a_review_rewords_and_asks_again_after_a_choice_that_failed(bench, model, open_terminal, tmp_path):
    other = LEARN.replace("exports", "deploys").replace("세미콜론을 쓴다.", "Ship on Tuesdays.")
    model.script(code(LEARN, other), "Done.")
    bench.run()
    write(tmp_path, {"editor": 'echo Reworded. >> "$1"'})
    chat = open_terminal(env=f"VISUAL='sh {tmp_path}/editor'")
    chat.expect("Describe a task")
    chat.enter("/review")
    chat.expect("(1 of 2)  a accept")
    assert "┃ memories/exports.md" in chat.screen()
    assert "/dev/null" not in chat.screen()
    chat.type("p")
    wait_for(lambda: "has no remote" in chat.screen("-J"))
    chat.expect("(1 of 2)  a accept")
    chat.type("r")
    chat.expect("Why?")
    chat.press("Escape")
    chat.expect("(1 of 2)  a accept")
    chat.type("e")
    chat.expect("(2 of 2)  a accept")
    assert "1 edit pending" in chat.screen().splitlines()[-1]
    assert (bench.folder / "memories/exports.md").read_text().endswith("Reworded.\n")


def test_trust_is_asked_at_the_start_and_again_when_the_harness_wants_more(bench, model, open_terminal):
    model.script("Trusted now.")
    chat = open_terminal(trust=False)
    chat.expect("Trust it?")
    chat.enter("y")
    chat.expect("Describe a task")
    bench.configure("sandbox: {profile: network}")
    chat.enter("Go.")
    chat.expect("Trust it?  y yes")
    assert "let code use the network" in chat.screen()
    assert not model.requests
    chat.press("y")
    chat.expect("Trusted now.")


def test_with_no_model_a_download_is_asked_about_and_can_be_left(bench, model, open_terminal, request):
    pytest.importorskip("xllamacpp")
    hub, revision = Wire(), "a" * 40
    request.addfinalizer(hub.close)
    files = [{"rfilename": "m.gguf", "size": 5_000_000}]
    hub.pages[f"/api/models/{DEFAULT}"] = {"id": DEFAULT, "sha": revision, "siblings": files}
    hub.pages[f"/{DEFAULT}/resolve/{revision}/m.gguf"] = SILENCE
    commit(bench.folder, {"harness.yaml": "format: 1\n"})
    model.script("From your server.")
    chat = open_terminal(env=f"HF_ENDPOINT={hub.url} HF_HUB_DISABLE_TELEMETRY=1")
    chat.expect("No model is chosen yet.")
    for key, outcome in (("n", "Nothing was downloaded."), ("y", "Starting")):
        chat.enter("Hello.")
        chat.expect("y yes  n no")
        chat.press(key)
        chat.expect(outcome)
    chat.press("Escape")
    chat.expect("Interrupted before the model was ready.")
    chat.enter(f"/model scripted {model.url}")
    chat.enter("Hello.")
    chat.expect("From your server.")
    chat.press("C-d")
    chat.expect("exit=0")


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
    assert (bench.workspace / "one").exists()
    assert (bench.workspace / "two").exists()


def test_a_plan_is_approved_with_a_key_and_a_running_cell_is_seen(bench, model, open_terminal):
    model.script("1. Write the file.", code("print('step', 6 * 7)\n" + until("a")), "Written.")
    chat = open_terminal()
    chat.expect("Describe a task")
    chat.enter("/plan Add a file.")
    chat.expect("y yes")
    chat.type("y")
    chat.expect("┊ step 42")
    wait_for((bench.workspace / "a.began").exists)
    write(bench.workspace, {"a": ""})
    chat.expect("Written.")
    assert chat.scrollback().count("Write the file.") == 1
