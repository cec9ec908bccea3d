"""Printing. Results go to stdout, all else to stderr, and no outside text can steer the terminal."""

import json
from collections.abc import Sequence

import click

from harness.base.text import printable


def say(text: str = "", color: str | None = None, bold: bool = False, dim: bool = False) -> None:
    """A result, on stdout."""
    click.echo(_styled(text, color, bold, dim))


def note(text: str = "", color: str | None = None, bold: bool = False, dim: bool = False) -> None:
    """Progress or advice, on stderr."""
    click.echo(_styled(text, color, bold, dim), err=True)


def warn(text: str) -> None:
    note(f"warning: {text}", "yellow")


def print_json(value: object) -> None:
    """Any JSON value, dataclass or event."""
    import msgspec

    text = json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=2, ensure_ascii=False)
    click.echo(text if printable(text) == text else json.dumps(json.loads(text), indent=2))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns, with no lines drawn, so that it reads the same in a pipe."""
    from wcwidth import wcswidth

    cells = [[" ".join(printable(cell).split("\n")) for cell in row] for row in (header, *rows)]
    widths = [max(wcswidth(row[column]) for row in cells) for column in range(len(header))]
    for number, row in enumerate(cells):
        padded = (cell + " " * (width - wcswidth(cell)) for cell, width in zip(row, widths, strict=True))
        say("  ".join(padded).rstrip(), dim=number == 0)


def _styled(text: str, color: str | None, bold: bool, dim: bool) -> str:
    import os

    if os.environ.get("NO_COLOR") or not (color or bold or dim):
        return printable(text)
    return click.style(printable(text), fg=color, bold=bold or None, dim=dim or None)
