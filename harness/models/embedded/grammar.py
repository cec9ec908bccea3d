"""What a small model may say next, as a grammar for llama.cpp.

Left to itself, it guesses an answer, writes on after its code and invents the output, replaces its input
with made-up data, repeats a cell for ever, or finishes with a variable that it never made.
"""

import ast
import json
import re
from collections.abc import Sequence

from harness.base.conversation import Answered, Observed, Said, Turn
from harness.base.text import instructions
from harness.models.replies import parse_python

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
_ERROR = re.compile(r"\w(Error|Exception)\b|Traceback")
_EMPTY, _TRIES = ("None", "[]", "{}", "set()"), 2
_TRUTH = ("True", "False")
_ASSIGNED = re.compile(r"^([A-Za-z_]\w*) *=(?!=)", re.MULTILINE | re.ASCII)
_ASKS_CODE = re.compile(r"(?is)\A\W*(write|complete|implement)\b.{,30}\bfunction\b.*(\bsource\b|\bdef \w)")
_DEFINED = re.compile(r"^def (\w+)", re.MULTILINE | re.ASCII)
_FIGURE, _NUMBER = re.compile(r"[\w.-]{1,40}", re.ASCII), re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
# A line of code never opens a docstring: `%%rewrite` keeps the old one, which would take long to copy.
_REWRITE = r"""root ::= [A-Z] [^\n]{20,300} "\n\n```python\n%%rewrite " file "\n" line+ "```"
line ::= [ \t]* ([^ \t\n`'"] [^\n]* | ["] [^"\n] [^\n]* | ['] [^'\n] [^\n]*)? "\n"
"""


def grammar_for(turns: Sequence[Turn]) -> str:
    if files := _to_rewrite(turns):
        return f"{_REWRITE}file ::= {' | '.join(json.dumps(name, ensure_ascii=False) for name in files)}\n"
    cells = [call.code for turn in turns if isinstance(turn, Answered) for call in turn.calls]
    outputs = [turn.text.strip() for turn in turns if isinstance(turn, Observed)]
    told = bool(turns) and not isinstance(turns[-1], Observed)
    asks_code = bool(turns) and _ASKS_CODE.search(turns[0].text.partition("[runner] ")[0])
    defined = _DEFINED.findall(cells[-1]) if cells and asks_code and not told else []
    if defined and not _ERROR.search(outputs[-1]):  # Or it describes the function, and never hands it over.
        names = " | ".join(map(json.dumps, dict.fromkeys(defined)))
        return f'root ::= "```python\\nfinish(" ({names}) ")\\n```"\n'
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


def is_retry(turns: Sequence[Turn]) -> bool:
    """Whether it has failed in a way that, at temperature 0, it would only fail in again."""
    if _to_rewrite(turns):
        return not _to_rewrite(turns[-1:])
    outputs = [turn.text for turn in turns if isinstance(turn, Observed)]
    return sum(bool(_ERROR.search(output)) for output in outputs[-2:]) == 2


def _to_rewrite(turns: Sequence[Turn]) -> list[str]:
    """The files that it was told to choose from, if only the runner has spoken since."""
    for turn in reversed(turns):
        if isinstance(turn, Said):
            _, told, form = turn.text.rpartition(instructions("files-mend"))
            if told or not turn.text.startswith("[runner] "):
                return re.findall(r"%%rewrite (.+)", form) if told else []
    return []


def _allowed(cells: list[str], outputs: list[str]) -> str:
    """Code first. At temperature 0, a cell that is begun as the last one was is that same cell again."""
    if not cells:
        return "cell"
    repeated = cells[-1] in cells[:-1]
    # Allowed to speak after a failure, it writes its next try as prose, which ends the run.
    words = " | words" * (sum(bool(_ERROR.search(each)) or each in _EMPTY for each in outputs) > _TRIES)
    if _ERROR.search(outputs[-1]):
        return ("another" if repeated or cells[-1].startswith("answer") else "cell") + words
    if outputs[-1] in _EMPTY and outputs[-1] not in outputs[:-1]:
        return f"another | ending{words}"
    nothing_new = repeated or (outputs[-1] not in ("", "[No output.]") and outputs[-1] in outputs[:-1])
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
