import pytest

from harness.base.conversation import Answered, Call, Observed, Said
from harness.models.embedded.grammar import grammar_for

FAILED = "NameError: name 'n' is not defined"


def rules(*steps):
    turns = [Said("Go.")]
    for cell, output in steps:
        turns += [Answered("", (Call("a", cell),)), Observed("a", output)]
    return dict(line.split(" ::= ") for line in grammar_for(turns).splitlines())


@pytest.mark.parametrize(
    ("steps", "allowed"),
    [
        ([], "cell"),
        ([("print(n)", "7")], "another | ending | words"),
        ([("print(n)", "7"), ("x = n; print(x)", "7")], "ending | words"),
        ([("a = 1", ""), ("b = 2", "")], "another | ending | words"),
        ([("print(n)", FAILED)], "cell"),
        ([("print(n)", FAILED)] * 2, "another"),
        ([("print(n)", FAILED)] * 3, "another | words"),
        ([("print(n)", "[]")], "another | ending"),
        ([("print(n)", "[2, 3]"), ("x = n; print(x)", "[2, 3]")], "ending | words"),
    ],
)
def test_it_starts_with_code_and_ends_once_a_cell_shows_nothing_new(steps, allowed):
    assert rules(*steps)["root"] == allowed


def test_the_next_cell_begins_otherwise_than_the_last():
    assert rules(("from checkout import code", ""))["opening"] == r'[^`# \ncf] | "c" [^o\n] | "f" [^ir\n]'


@pytest.mark.parametrize(
    ("output", "literal"),
    [
        ("12.5", '"12.5"'),
        ("007", "\"'007'\""),
        ("K7940", "\"'K7940'\""),
        ("False", '"True" | "False"'),
        ('"a"\nb', '"True" | "False"'),
    ],
)
def test_it_finishes_with_a_variable_that_it_made_or_the_figure_that_it_printed(output, literal):
    assert rules(("n = 1\nn == m\n값 = 2", output))["result"] == f'"n" | {literal}'


@pytest.mark.parametrize(
    ("cell", "offered"),
    [
        ("from checkout import code\nprint(code(7))", '"code(7)"'),
        ('print(len(context.split("값")))', "\"len(context.split('값'))\""),
        ('print("The code is", code(7))', None),
        ("print(*codes)", None),
        ("for room in rooms:\n    print(code(room))", None),
        ("!echo 12", None),
    ],
)
def test_it_may_finish_with_the_one_expression_that_it_printed(cell, offered):
    assert rules((cell, "12"))["result"] == " | ".join(filter(None, ['"12"', offered]))


@pytest.mark.parametrize(
    ("task", "forced"),
    [("Write a function to add. Give its source.", True), ("Write a function, and sum.", False)],
)
def test_asked_for_a_functions_source_it_hands_over_the_one_that_it_defined(task, forced):
    turns = [Said(task), Answered("", (Call("a", "def add(a, b): ..."),)), Observed("a", "")]
    assert ('finish(" ("add") ")' in grammar_for(turns)) == forced
