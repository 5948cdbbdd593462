"""The terminal: results go to stdout, progress and notes to stderr."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

# Labels and column names are users' text, so control characters must not reach the terminal.
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


def printable(value: Any) -> str:
    return str(value).translate(_ESCAPES)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def print_summary(summary: Any) -> None:
    """Of a fit, an update or a scoring run: its notes to stderr, and its lines to stdout."""
    for line in summary.notes:
        note(line)
    for line in summary.lines():
        click.echo(printable(line))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """The first column is aligned left and the others right. Nothing is cut or read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [
        Column(printable(header), justify="right" if place else "left")
        for place, header in enumerate(headers)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage in a terminal; in a log, a line as each stage first starts."""
    bars: dict[str, Any] = {}
    if not sys.stderr.isatty():

        def log(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = note(f"{stage}...")  # type: ignore[func-returns-value]

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:

        def draw(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = display.add_task(stage)
            display.update(bars[stage], completed=done, total=total)

        yield draw
