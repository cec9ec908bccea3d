"""Asked to fix a bug, a small model is shown the failing check and the code, and answers with `%%rewrite`."""

import ast
import asyncio
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from harness.base.text import clip, instructions
from harness.injected.rewriting import first_line, functions
from harness.models.replies import parse_python
from harness.runtime.policies.checks import Checks
from harness.runtime.run import Run
from harness.runtime.shown_files import may_hold_secrets, named, quoted, read_start

_ASKED = re.compile(
    r"(?i)(^|[.!?:,]\s+|\b(?:and|then|please|you)\s+)(fix|mend|repair|correct|debug|implement|make\b.*\bpass)\b"
)
_TEST = re.compile(r"(^|/)(test_[^/]*|conftest\.py|[^/]*[_.](test|spec)\.\w+)$|(^|/)tests?/")
_PYTEST = "python3 -m pytest -x -q --tb=short --no-header -p no:cacheprovider"
_GREP = "grep -rlE --include='*.py' --exclude-dir='.?*' --exclude-dir={node_modules,site-packages,build}"
_NOISE = re.compile(r"^([=_!-]{3,}|FAILED |\d+ failed|[.FEsx]+ +\[|E +(\+ +where|Use -v|$)|\s*\^+$)")
_CAUSE = re.compile(r"^([>E] |\S+\.py:\d+: )")  # in a long report of pytest's
_ROOM, _OUTPUT = 4000, 800  # characters of code, and of the check's output
_WHOLE = 1200  # A longer file would not fit in a reply, and would hide the function that matters.
_MOST_NAMES, _MOST_FILES, _LARGEST = 40, 4, 1_000_000


def is_asked(task: str) -> bool:
    return bool(_ASKED.search(task))


async def briefing(run: Run, checks: Checks, task: str, names: Sequence[str]) -> str | None:
    """`names` are the files that the task names. None if there is no code to show."""
    command, output = await _failing(run, checks, names)
    clues = f"{task}\n{output}"
    traced, _ = await asyncio.to_thread(named, output, run.workspace)
    words = re.findall(r"\b([A-Za-z_]\w*)\(", clues, re.ASCII)[::-1]
    words += re.findall(r"(?m)[:,] in (\w+)$", output, re.ASCII)
    words = list(dict.fromkeys([*words, *re.findall(r"\b[A-Za-z_]\w{2,}", task, re.ASCII)]))[:_MOST_NAMES]
    sources = [name for name in dict.fromkeys([*names, *traced[::-1]]) if not _TEST.search(name)]
    if not any(name in names for name in sources):
        sources += [name for name in await _defining(run, words) if name not in sources]
    shown, room = {}, _ROOM
    for name in sources[:_MOST_FILES]:
        if (text := await _part(run, name, words, room)) is not None:
            shown[name], room = text, room - len(text)
    if not shown:
        return None
    failure = [f"`{command.replace(_PYTEST, 'pytest')}` fails:\n\n````\n{output}\n````"] if output else []
    form = "\nor ".join(f"%%rewrite {name}" for name in shown)
    return "\n\n".join([*shown.values(), *failure, f"Task: {task}\n{instructions('files-mend')}\n{form}"])


async def _failing(run: Run, checks: Checks, names: Sequence[str]) -> tuple[str, str]:
    """With no check given, the tests that go with the named files become one, if they can be run."""
    sandbox, seconds = await run.kernel.template(), run.state.terms.limits.cell_seconds
    given = checks.commands
    found = [] if given else await asyncio.to_thread(_tests, run.workspace, names)
    for command in (*given, *found):
        done = await sandbox.command(command, run.workspace, seconds)
        if not given and not re.search(r"\d+ (passed|failed|error)", done.output):
            break
        if not given:
            checks.add(command)
        if done.exit_code != 0:
            return command, _brief(run.redactor.text(done.output)) or "It prints nothing."
    return "", ""


def _brief(output: str) -> str:
    """Without pytest's rules and summaries, each of which takes a small model seconds to read."""
    lines = [line for line in output.splitlines() if not _NOISE.search(line)]
    if len("\n".join(lines)) > _OUTPUT:
        lines = [line for line in lines if _CAUSE.search(line)] or lines
    return clip("\n".join(lines).strip(), _OUTPUT)


def _tests(workspace: Path, names: Sequence[str]) -> list[str]:
    own = [PurePath(name) for name in names if name.endswith(".py")]
    beside = [folder / f"test_{path.name}" for path in own for folder in (path.parent, PurePath("tests"))]
    found = [path for path in own if _TEST.search(str(path))] or [
        p for p in beside if (workspace / p).is_file()
    ]
    if found or (not names and ((workspace / "tests").is_dir() or any(workspace.glob("test_*.py")))):
        return [" ".join([_PYTEST, *(shlex.quote(f"./{path}") for path in dict.fromkeys(found))])]
    return []


async def _defining(run: Run, words: Iterable[str]) -> list[str]:
    pattern = shlex.quote(rf"^\s*(async )?def ({'|'.join(words)})\(")
    done = await (await run.kernel.template()).command(f"{_GREP} {pattern} .", run.workspace, 20)
    found = sorted(line[2:] for line in done.output.splitlines() if line.startswith("./"))
    return [name for name in found if not _TEST.search(name)]


async def _part(run: Run, name: str, words: Sequence[str], room: int) -> str | None:
    """A short file whole, and of a longer Python file the functions that were named."""
    if (start := await read_start(run, name, min(_WHOLE, room))) is None:
        return None
    if start[1]:  # The grammar lets no line begin so, and a file that is replaced whole would lose it.
        lossy = not name.endswith(".py") and re.search(r"""(?m)^\s*(`|""|'')""", start[0])
        return None if lossy else quoted(name, *start)
    code = (
        await asyncio.to_thread(_functions, run.workspace, name, words, room) if name.endswith(".py") else ""
    )
    return f"This is from the file {name}:\n\n````\n{run.redactor.text(code)}\n````" if code else None


def _functions(workspace: Path, name: str, words: Sequence[str], room: int) -> str:
    """Then those that they call, as far as there is room."""
    path = workspace / name
    if path.stat().st_size > _LARGEST or may_hold_secrets(workspace, name):
        return ""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    known = dict(functions(tree.body)) if (tree := parse_python(text)) else {}
    wanted = [key for word in words for key, node in known.items() if node.name == word]
    calls = [ast.unparse(n.func) for key in wanted for n in ast.walk(known[key]) if isinstance(n, ast.Call)]
    wanted += [key for key, node in known.items() if {node.name, f"self.{node.name}"} & set(calls)]
    lines, parts = text.split("\n"), []
    for key in dict.fromkeys(wanted):
        owner = [f"class {key.split('.')[-2]}:"] if key.count(".") > 1 else []
        part = "\n".join([*owner, *lines[first_line(known[key]) : known[key].end_lineno]])
        if len(part) <= room:
            parts.append(part)
            room -= len(part)
    return "\n\n".join(parts)
