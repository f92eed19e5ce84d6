"""Notes, warnings and progress go to stderr; results go to stdout."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from firstrun.cluster import is_rank_zero

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_BETWEEN_LOG_LINES = 15


def plain(text: object) -> str:
    """Escape the control characters in a user's text, so that it cannot steer the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def note(message: str) -> None:
    if is_rank_zero():
        print(plain(message), file=sys.stderr, flush=True)


class _ToStderr(logging.Handler):
    """Prints warnings to whatever stderr is at the time, unless the program's own logging does."""

    def emit(self, record: logging.LogRecord) -> None:
        if not any(
            getattr(handler, "stream", None) is sys.stderr
            for handler in logging.getLogger().handlers
        ):
            note(f"warning: {record.getMessage()}")


_LOGGER = logging.getLogger("firstrun")
_LOGGER.addHandler(_ToStderr())


def warn(message: object) -> None:
    """Log a warning to the logger `firstrun`."""
    if is_rank_zero():
        _LOGGER.warning("%s", plain(message))


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    return "-" if value is None else plain(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format aligned columns that are never wrapped or cut, so that they can be piped."""
    lines = [[cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def tabulated(metrics: Mapping[str, Any]) -> Iterator[tuple[list[str], list[list[Any]]]]:
    """Return headers and rows: one table for the single values, and one for each dict of values or dict of dicts."""
    if single := [
        [name, value] for name, value in metrics.items() if not isinstance(value, Mapping)
    ]:
        yield ["figure", "value"], single
    for name, rows in metrics.items():
        if isinstance(rows, Mapping) and rows:
            rows = {
                key: row if isinstance(row, Mapping) else {"": row} for key, row in rows.items()
            }
            columns = list(dict.fromkeys(column for row in rows.values() for column in row))
            yield [name, *columns], [[key, *map(row.get, columns)] for key, row in rows.items()]


def figures(metrics: Mapping[str, Any]) -> str:
    return "\n\n".join(table(header, rows) for header, rows in tabulated(metrics))


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work: a bar on a terminal, and an occasional line in a log."""
    if total and is_rank_zero() and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress, TextColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            *Progress.get_default_columns()[1:],
        )
        with Progress(
            *columns, MofNCompleteColumn(), console=Console(stderr=True), transient=True
        ) as bar:
            task = bar.add_task(title, total=total)
            yield lambda count: bar.advance(task, count)
        return
    done, last = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last
        done += count
        if time.monotonic() - last > _SECONDS_BETWEEN_LOG_LINES:
            last = time.monotonic()
            note(f"{title}: {done}/{total}")

    yield advance
