"""A report as text for a terminal, as Markdown for a pull request, and as JUnit for CI."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from harness.base.text import fenced, printable
from harness.proof.gate.report import CaseResult, Finding, GateReport, Live

_LISTED = 30  # a forge limits the length of a request's text
_DETAILED = 5
_COLOURS = {"passed": "green", "failed": "red"}


def lines(report: GateReport) -> Iterator[tuple[str, str | None]]:
    """Each with its colour."""
    yield _span(report), None
    for title, items in _lists(report):
        yield f"\n{title}:", None
        yield from ((f"  {item}", None) for item in _some(items))
    yield "", None
    for name, level in report.levels.named():
        yield f"{name:<7} {level.status:<8} {level.summary}", _COLOURS.get(level.status)
        for finding in level.findings:
            colour = {"error": "red", "warning": "yellow"}.get(finding.severity)
            yield f"  {finding.severity}: {finding}", colour
            yield from ((f"      {line}", None) for line in finding.detail.splitlines())
    for title, items in _measured(report.levels.live):
        yield f"  {title}{':' if items else ''}", None
        yield from ((f"    {item}", None) for item in _some(items))
    yield f"\n{_ending(report)}", _COLOURS.get(report.outcome)


def _ending(report: GateReport) -> str:
    if report.outcome == "not run":
        return "The gate had nothing to check."
    absent = [name for name, level in report.levels.named() if level.status == "not run"]
    return f"The gate {report.outcome}." + (
        f" Not run: {', '.join(absent)}." if absent and report.passed else ""
    )


def markdown(report: GateReport) -> str:
    parts = [f"### Gate: {report.outcome}", _escaped(_span(report))]
    for title, items in _lists(report):
        parts += [f"**{title}**", _bullets(items)]
    rows = (
        f"| {name} | {level.status} | {_escaped(level.summary)} |" for name, level in report.levels.named()
    )
    parts.append("\n".join(["| Level | Status | |", "|---|---|---|", *rows]))
    for name, level in report.levels.named():
        if findings := sorted(level.findings, key=lambda finding: finding.severity != "error"):
            parts += [f"**{name}**", _bullets([f"{each.severity}: {each}" for each in findings])]
            parts += [_block(each) for each in findings[:_DETAILED] if each.detail]
    for title, items in _measured(report.levels.live):
        parts += [f"**{title}**", _bullets(items)] if items else [_escaped(title)]
    return "\n\n".join(parts) + "\n"


def junit(report: GateReport) -> str:
    """A test for each error, and one for each level that has none."""
    root = ElementTree.Element("testsuites", name="harness gate")
    for name, level in report.levels.named():
        skipped = level.status == "not run" and not level.errors
        counts = {"tests": len(level.errors) or 1, "failures": len(level.errors), "skipped": int(skipped)}
        suite = ElementTree.SubElement(root, "testsuite", {k: str(n) for k, n in counts.items()}, name=name)
        for error in level.errors:
            title = _xml(f"{error.check} {error.path}".strip())
            case = ElementTree.SubElement(suite, "testcase", classname=f"gate.{name}", name=title)
            ElementTree.SubElement(case, "failure", message=_xml(str(error))).text = _xml(error.detail)
        if not level.errors:
            case = ElementTree.SubElement(suite, "testcase", classname=f"gate.{name}", name=name)
            if skipped:
                ElementTree.SubElement(case, "skipped", message=_xml(level.summary))
        said = [level.summary, *(str(each) for each in level.findings if each.severity != "error")]
        ElementTree.SubElement(suite, "system-out").text = _xml("\n".join(said))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _span(report: GateReport) -> str:
    since = f" (merge base {report.merge_base[:12]})" if report.merge_base else ""
    if report.base_reason == report.merge_base:
        return f"{report.head[:12]} against {report.base_reason[:12]}."
    return f"{report.head[:12]} against {report.base_reason}{since}."


def _lists(report: GateReport) -> list[tuple[str, Sequence[str]]]:
    edits = [
        f"{edit.id} {edit.entry}: {edit.summary}" + ("" if edit.state == "intact" else f" ({edit.state})")
        for edit in report.edits
    ]
    found: list[tuple[str, Sequence[str]]] = [
        ("Skills whose tests were dropped or weakened", report.weakened_tests),
        ("Changes to the judge, which the gate did not use", report.judge_changes),
        ("Changes with no evidence", report.without_evidence),
        ("Self-edits", edits),
        ("Added under evals/, and so no proof of this change", report.added_evals),
    ]
    return [(title, items) for title, items in found if items and report.base]


def _measured(live: Live) -> Iterator[tuple[str, list[str]]]:
    def shown(cases: Sequence[CaseResult]) -> list[str]:
        return [f"{case.name}: {_rate(case.base)} to {_rate(case.head)}" for case in cases]

    if live.planned:
        yield f"Attempts: {live.attempts:,} made and {live.reused:,} reused, of {live.planned:,} planned.", []
    if live.tokens_change is not None:
        cost = "unknown" if live.cost_change is None else f"{live.cost_change:+.4f} dollars"
        spent = "" if live.spent_usd is None else f" The gate spent ${live.spent_usd:.2f}."
        yield (
            f"Change per attempt on {live.model}: {live.tokens_change:+,.0f} tokens, cost {cost}.{spent}",
            [],
        )
    if moved := [case for case in live.cases if case.base != case.head]:
        yield "Cases that differ", shown(moved)
    if live.added_cases:
        yield "Cases added by the change, which are no proof", shown(live.added_cases)


def _rate(rate: float | None) -> str:
    return "no result" if rate is None else f"{rate:.0%}"


def _some(items: Sequence[str]) -> list[str]:
    more = [f"and {len(items) - _LISTED:,} more"] if len(items) > _LISTED else []
    return [*(" ".join(item.split("\n")) for item in items[:_LISTED]), *more]


def _bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {_escaped(item)}" for item in _some(items))


def _escaped(text: str) -> str:
    """One line that makes no link, image, tag, mention or table cell. Code spans stay."""
    parts = re.split(r"(`[^`|]+`)", " ".join(printable(text).split()))
    for index in range(0, len(parts), 2):
        plain = re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", parts[index])
        parts[index] = re.sub(r"[@#](?=\w)|:(?=//)|www(?=\.)", r"\g<0>&#8203;", plain)
    return "".join(parts)


def _block(finding: Finding) -> str:
    return fenced(f"{finding.path}\n{finding.detail}")


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
