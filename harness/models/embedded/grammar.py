"""What a small model may reply, as a llama.cpp grammar.

Left to itself, it guesses an answer, writes on after its code and invents the output, replaces its input
with made-up data, repeats a cell for ever, or finishes with a variable that it never made.
"""

import ast
import json
import re
from collections.abc import Sequence

from harness.conversation import Answered, Observed, Turn
from harness.models.fences import parse_python
from harness.text import instructions

# `other` is any line that does not start with `context =` or a comment, which costs seconds on a CPU.
_RULES = r"""
cell ::= "```python\n" line+ "```"
line ::= other? "\n"
other ::= [^`#c\n] rest | "c" ([^o\n] rest | "o" ([^n\n] rest | "n" ([^t\n] rest | "t" after-cont)?)?)?
after-cont ::= ([^e\n] rest | "e" ([^x\n] rest | "x" ([^t\n] rest | "t" (" "? [^ =\n] rest)?)?)?)?
another ::= "```python\n" opening rest "\n" line* "```"
ending ::= "```python\nfinish(" (result | ["'[{] rest) ")\n```"
rest ::= [^\n]*
words ::= [^`]+
"""
_TRUTH = ("True", "False")
_ASSIGNED = re.compile(r"^([A-Za-z_]\w*) *=(?!=)", re.MULTILINE | re.ASCII)
_FIGURE, _NUMBER = re.compile(r"[\w.-]{1,40}", re.ASCII), re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")


def grammar_for(turns: Sequence[Turn]) -> str:
    cells = [call.code for turn in turns if isinstance(turn, Answered) for call in turn.calls]
    outputs = [turn.text.strip() for turn in turns if isinstance(turn, Observed)]
    told = bool(turns) and not isinstance(turns[-1], Observed)
    root = "cell | words" if cells and told else _allowed(cells, outputs)
    if told and instructions("files-read") in turns[-1].text:
        root = "words"
    elif told and instructions("files-open") in turns[-1].text:
        root = "cell"
    return (
        f"root ::= {root}\n"
        f"opening ::= {_opening(cells[-1] if cells else '')}\n"
        f"result ::= {_results(cells, outputs[-1] if outputs else '')}{_RULES}"
    )


def _allowed(cells: list[str], outputs: list[str]) -> str:
    """Code first. At temperature 0, a cell that is begun as the last one was is that same cell again."""
    if not cells:
        return "cell"
    repeated = cells[-1] in cells[:-1]
    if re.search(r"\w(Error|Exception)\b|Traceback", outputs[-1]):
        return "another | words" if repeated or cells[-1].startswith("answer") else "cell | words"
    nothing_new = repeated or (_FIGURE.fullmatch(outputs[-1]) and outputs[-1] in outputs[:-1])
    return "ending | words" if nothing_new else "another | ending | words"


def _results(cells: list[str], output: str) -> str:
    """The variables that it has made, and what it has just printed, as the figure or the expression.

    Offered a truth value beside a figure, it takes `finish(True)` to mean "done", and drops the answer.
    """
    names = [name for cell in cells for name in _ASSIGNED.findall(cell)]
    if _FIGURE.fullmatch(output) and output not in _TRUTH:
        names.append(output if _NUMBER.fullmatch(output) else f"'{output}'")
    else:
        names += _TRUTH
    names += _printed(cells[-1]) if cells else []
    return " | ".join(json.dumps(name, ensure_ascii=False) for name in dict.fromkeys(names))


def _printed(cell: str) -> list[str]:
    tree = parse_python(cell)
    match tree.body if tree else []:
        case [*_, ast.Expr(ast.Call(ast.Name("print"), [value], []))] if not isinstance(value, ast.Starred):
            return [text] if (text := ast.unparse(value)).isprintable() else []
    return []


def _opening(previous: str) -> str:
    """Any first two letters but the previous cell's, and those of `context` and `finish`."""
    barred: dict[str, str] = {}
    for start in ("co", "fi", previous[:2]):
        if re.fullmatch(r"\w\w", start, re.ASCII):
            barred[start[0]] = barred.get(start[0], "") + start[1]
    pairs = (f'"{first}" [^{seconds}\\n]' for first, seconds in barred.items())
    return " | ".join([f"[^`# \\n{''.join(barred)}]", *pairs])
