"""Whether a replayed text differs from the recorded one in more than what changes from run to run."""

import datetime
import difflib
import re
import time
from collections.abc import Iterator

import msgspec

_FOLDERS = r"(?<![^\s\"'`=:(\[])[/~][^\s\"'`:]{0,300}?"
_CUT = "[… cut …]"
_UNIT = r" ?(?:[mµμun]?s|m?secs?|(?:milli)?seconds?)\b"
_INCIDENTAL = tuple(
    (re.compile(pattern), mask)
    for pattern, mask in (
        (r"\[redacted [^\s\]]{1,200}\]", "[redacted]"),
        (r"\[… cut: [\d,]+ bytes in all; [^\n]{0,500} …\]", _CUT),
        (r"(?<= at )0x[0-9a-fA-F]{6,16}\b|\b0x(?:7[0-9a-f]|5[56]|ff)[0-9a-f]{10}\b", "0x…"),
        (r"(?:/private)?/tmp/git-harness-\d+/\w+/box-\w+(?:/shared/\d+-)?", "<scratch>"),
        (_FOLDERS + r"/cache/skills/\w{16}/\w{40,64}", "<skill>"),
        (_FOLDERS + r"/harness/injected/", "<runner>/"),
        (r"_harness_kernel(?:\.[a-z_]+)+", "<runner>"),  # `help()` names a module, which may move
        (_FOLDERS + r"/lib/python3\.\d+/", "<python>/"),
        # Temporary names, as Python, mktemp, Node and pytest make them.
        (
            r"(?:<scratch>)?/tmp/[\w.-]{0,100}[\w-]{6}(?![\w.-])|\btmp(?:[a-z0-9_]{8}|\.\w{10})\b",
            "<temporary>",
        ),
        (r"(?<=/pytest-)\d+(?=/)", "N"),
        # Durations. Some runners print one in brackets only when a test was slow.
        (r" \((?:\d+(?:\.\d+)? ?m?s|\d+:\d\d:\d\d)\)|, estimated \d+ s", ""),
        (r"(?<![\w.])(?:(?:\d+m ?)?\d+\.\d+" + _UNIT + r"|\d+ ?[mµμun]s\b)", "<duration>"),
        (r"\b(in|took|after|[Tt]ime:|[Ee]lapsed:?|Duration:?)( +)(?:\d+m ?)?\d+" + _UNIT, r"\1\2<duration>"),
        (r"\b(duration\w*|elapsed\w*|took)(['\"]?[:= ] *)\d+\.\d+(?:e-\d+)?", r"\1\2<duration>"),
        (r"(?m)^={3,}(?= )|(?<= )={3,}$", "==="),  # pytest pads its last line around the duration
    )
)
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?"
_CLOCK = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_TIME = re.compile(
    rf"(?<![\d.])(?:\d{{4}}[-/]\d\d[-/]\d\d(?:[T _]{_CLOCK})?"
    rf"|{_DAY}{_MONTH} +\d\d?(?:,? +(?:{_CLOCK}|\d{{4}}|[A-Z]{{3,4}}\b)){{1,3}}"
    rf"|{_DAY}\d\d? {_MONTH} \d{{4}}(?: {_CLOCK})?"
    r"|(?<=datetime\()\d{4}(?:, \d+){2,6}"
    r"|(?P<epoch>[12]\d{9})(?:\.\d+|(?:\d{3}){1,3})?"
    r"|(?P<clock>\d\d:\d\d:\d\d(?:[.,]\d+)?))(?!\d)"
)
# The totals of pytest, unittest, Jest, Vitest, Mocha, Node's runner, Cargo and Go.
_TEST_COUNT = re.compile(
    r"\b\d+ (?:x?passed|x?failed|errors?|skipped|passing|failing|pending)\b|\bRan \d+ tests?\b"
    r"|\b(?:failures|errors|skipped)=\d+|^\S (?:tests|pass|fail|skipped) \d+$|^(?:ok|FAIL)\s+\S+(?=\t)",
    re.MULTILINE,
)
_WORD = re.compile(r"[\w.+-]+|\S")
_RESIZED, _INSERTED = -1, -2  # in place of a word's number: its line's words, or the lines above it


class Compared(msgspec.Struct, frozen=True):
    diff: str  # empty if the two are the same
    lines: int
    masked: int = 0  # words that are known to be unstable


def masked(text: str) -> str:
    for pattern, mask in _INCIDENTAL:
        text = pattern.sub(mask, text)
    return text


def timeless(text: str) -> str:
    return _TIME.sub("<time>", text)


def same_test_counts(recorded: str, replayed: str) -> bool:
    return sorted(_TEST_COUNT.findall(recorded)) == sorted(_TEST_COUNT.findall(replayed))


def compare(recorded: str, replayed: str, variant: str | None = None) -> Compared:
    """Of two `masked` texts. What differed in `variant`, an earlier replay, may differ again."""
    old, new = _alike(recorded, replayed)
    unstable: set[tuple[int, int]] = set()
    if variant is not None:
        known, other = (timeless(text).split("\n") for text in (recorded, variant))
        unstable = set(_changes(known, other))
        if same_test_counts(recorded, replayed):
            now = timeless(replayed).split("\n")
            reordered = known != other and sorted(known) == sorted(other) == sorted(now)
            new = old if reordered or set(_changes(known, now)) <= unstable else new
    return Compared(
        unified(old, new), sum(map(bool, old.split("\n"))), sum(word >= 0 for _, word in unstable)
    )


def unified(recorded: str, replayed: str) -> str:
    if recorded == replayed:
        return ""
    lines = difflib.unified_diff(
        recorded.split("\n"), replayed.split("\n"), "recorded", "replayed", lineterm=""
    )
    return "\n".join(lines).rstrip()


def _alike(recorded: str, replayed: str) -> tuple[str, str]:
    """A time is masked only where the replay printed the present, so a wrong date is still a difference."""
    if _CUT in recorded and _CUT in replayed:  # A longer duration moves the place of the cut.
        old, new = ([part.strip("\n") for part in text.split(_CUT, 1)] for text in (recorded, replayed))
        head, tail = (min(old[n].count("\n"), new[n].count("\n")) for n in (0, 1))
        if head and tail:
            recorded, replayed = (
                "\n".join([*start.split("\n")[:head], _CUT, *end.split("\n")[-tail:]])
                for start, end in (old, new)
            )
    present = [_is_present(found) for found in _TIME.finditer(replayed)]

    def without_present(text: str) -> str:
        marks = iter(present)
        return _TIME.sub(lambda found: "<time>" if next(marks, False) else found[0], text)

    return without_present(recorded), without_present(replayed)


def _is_present(found: re.Match[str]) -> bool:
    """Within a day, since a program may print any zone's time."""
    if found["epoch"]:
        return abs(int(found["epoch"]) - time.time()) < 86_400
    numbers = [int(number) for number in re.findall(r"\d+", found[0])]
    days = (datetime.date.today() + datetime.timedelta(days) for days in (-1, 0, 1))
    return bool(found["clock"]) or any(
        numbers[:3] == [day.year, day.month, day.day]
        or (day.ctime()[4:7] in found[0] and numbers[0] == day.day)
        for day in days
    )


def _changes(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """The words of `old` that `new` does not have in their place, each as its line and its number."""
    for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if kind == "equal":
            continue
        if not (paired := end - start == last - first):
            yield start, _INSERTED
        for line in range(start, end):
            was = _WORD.findall(old[line])
            now = _WORD.findall(new[first + line - start]) if paired else []
            if len(was) != len(now) or was == now:
                yield line, _RESIZED
            for kind, low, high, _, _ in difflib.SequenceMatcher(None, was, now, False).get_opcodes():
                yield from ((line, word) for word in range(low, high) if kind != "equal")
