"""A small model is shown the files that a task names. The model is scripted."""

from pathlib import Path

import pytest

from harness.base.conversation import Said
from harness.models.embedded.grammar import grammar_for
from tests.support.shell import commit, write

SMALL_PROMPT = (Path(__file__).parents[2] / "harness/instructions/base-small.md").read_text()


@pytest.fixture
def ask(bench, model):
    """What the model is sent for a task."""
    bench.configure(small=True)
    files = {"cli/main.py": "def enter(): ...\n", "orders.csv": "amount\n417\n", "my notes.md": "Buy tea.\n"}
    commit(bench.workspace, files)
    model.otherwise = "Done."

    def sent(task, **fields):
        bench.run(task, **fields)
        return model.requests[-1].task if model.requests else ""

    return sent


@pytest.mark.parametrize(
    ("task", "content", "first_reply"),
    [
        ("What does cli/main.py do?", "def enter", "words"),
        ("Explain main.py.", "def enter", "words"),
        ('What does "my notes.md" say to buy?', "Buy tea", "words"),
        ("How many lines has cli/main.py?", "def enter", "cell"),
        ("Run cli/main.py", "def enter", "cell"),
        ("What is the sum of orders.csv?", "417", "cell"),
    ],
)
def test_it_sees_the_file_and_answers_by_eye_only_where_nothing_is_computed(ask, task, content, first_reply):
    sent = ask(task)
    assert content in sent
    assert grammar_for([Said(sent)]).startswith(f"root ::= {first_reply}\n")


@pytest.mark.parametrize(
    "name", [".env", "id_rsa", "credentials.json", ".netrc", "link.txt", "../outside.txt"]
)
def test_a_secret_or_outside_file_is_never_shown(bench, ask, name):
    write(bench.workspace, dict.fromkeys([".env", "id_rsa", "credentials.json", ".netrc"], "CONTENT\n"))
    write(bench.workspace.parent, {"outside.txt": "CONTENT\n"})
    (bench.workspace / "link.txt").symlink_to(".env")
    assert "CONTENT" not in ask(f"Print {name}")


def test_a_secret_in_an_ordinary_file_is_redacted(bench, ask):
    write(bench.workspace, {".env": "DB_PASSWORD=Tr0ub4dor&3xyz\n", "db.py": "connect('Tr0ub4dor&3xyz')\n"})
    assert "connect('[redacted DB_PASSWORD]')" in ask("What does db.py do?")


def test_a_long_file_is_cut_and_the_model_is_told(bench, ask):
    write(bench.workspace, {"long.py": "x = 1\n" * 100_000})
    sent = ask("What does long.py do?")
    assert "the start of the file long.py" in sent
    assert len(sent) < 9000


def test_a_question_about_a_missing_file_gets_no_guess(bench, ask):
    assert "cli/gone.py is not a file" in bench.run("What does cli/gone.py do?").reason


def test_a_capable_model_opens_files_for_itself(bench, ask):
    bench.configure()
    assert ask("What does cli/main.py do?") == "What does cli/main.py do?"


def test_the_small_prompt_has_no_worked_example_to_copy():
    assert "```" not in SMALL_PROMPT
