"""`%%rewrite`, called as the kernel calls it."""

from pathlib import Path

import pytest

from harness.injected import results
from harness.injected.rewriting import rewrite

OLD = '''\
"""Sums."""
import os

RATE = 2


@cached
def add(a, b):
    """Both."""
    return a - b  # wrong


class Box:
    def size(self):
        return 0

    def name(self):
        return "box"
'''


def rewritten(cell, old=OLD, name="lib.py", encoding="utf-8"):
    Path(name).write_bytes(old.encode(encoding))
    with pytest.raises(results.Finished):
        rewrite(name, cell)
    assert results.answers.pop().startswith(f"Edited {name}\n@@")
    return Path(name).read_bytes().decode(encoding)


@pytest.mark.parametrize(
    ("cell", "was", "becomes"),
    [
        ("def add(a, b):\n    return a + b\n\nprint(add(1, 2))", "a - b  # wrong", "a + b"),
        ("def size(self):\n    return 1", "return 0", "return 1"),
        ("    def size(self):\n        return 1", "return 0", "return 1"),
        ("class Box:\n    def size(self):\n        return 1", "return 0", "return 1"),
        ("def size(self):\n    return '''a\nb'''", "return 0", "return '''a\nb'''"),
        ("RATE = 3", "RATE = 2", "RATE = 3"),
    ],
)
def test_only_what_was_written_again_changes(cell, was, becomes):
    assert rewritten(cell) == OLD.replace(was, becomes)


def test_the_helpers_and_imports_that_it_needs_come_along():
    cell = "import math, os\nimport pytest\ndef one():\n    return math.e\ndef size(self):\n    return one()"
    expected = OLD.replace("import os\n", "import os\nimport math, os\n").replace("return 0", "return one()")
    assert rewritten(cell) == expected.replace("class Box", "def one():\n    return math.e\n\n\nclass Box")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_the_encoding_and_line_endings_stay(encoding):
    old = f"# café\n{OLD}".replace("\n", "\r\n")
    assert rewritten("def size(self):\n    return 1", old, encoding=encoding) == old.replace("rn 0", "rn 1")


def test_any_other_file_is_replaced_whole():
    assert rewritten("let a = 2;\n", "let a = 1;\n", "a.js") == "let a = 2;\n"


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("def add(a, b):\n    return (a - b)", "has already"),
        ("def plus(a, b):\n    return a + b", "which has: add, Box.size, Box.name"),
        ("def add(a, b:\n    return", "never closed"),
    ],
)
def test_a_rewrite_that_cannot_help_changes_nothing(cell, said):
    Path("lib.py").write_text(OLD)
    with pytest.raises((ValueError, SyntaxError), match=said):
        rewrite("lib.py", cell)
    assert Path("lib.py").read_text() == OLD


def test_a_file_in_an_encoding_that_is_not_recognised_keeps_its_bytes():
    old = f"# coding: gbk\n# 价格 ~ 亍\n{OLD}"
    assert rewritten("def size(self):\n    return 1", old, encoding="gbk") == old.replace("rn 0", "rn 1")
