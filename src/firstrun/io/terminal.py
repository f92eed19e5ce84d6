"""Notes, warnings and progress go to stderr; results go to stdout.

When several processes train together, only the first of them speaks.
"""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from firstrun.cluster import is_rank_zero

# The control characters, but for tab and newline; and the surrogates, by which Python holds the
# bytes of a file's name that are not UTF-8.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_BETWEEN_LOG_LINES = 15


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def plain(text: object) -> str:
    """Escape the control characters in a user's text, so that it cannot steer the terminal."""
    return _CONTROL.sub(_escape, str(text))


def note(message: str) -> None:
    """Print a line to stderr."""
    if is_rank_zero():
        print(plain(message), file=sys.stderr, flush=True)


class _ToStderr(logging.Handler):
    """Prints warnings to whatever stderr is at the time, unless the user's own logging does."""

    def emit(self, record: logging.LogRecord) -> None:
        for handler in logging.getLogger().handlers:
            if getattr(handler, "stream", None) is sys.stderr:
                return
        note(f"warning: {record.getMessage()}")


_LOGGER = logging.getLogger("firstrun")
_LOGGER.addHandler(_ToStderr())


def warn(message: object) -> None:
    """Log a warning to the logger `firstrun`."""
    if is_rank_zero():
        _LOGGER.warning("%s", plain(message))


def cell(value: object) -> str:
    """Format a value for a table: a float with up to four decimals, and None as a dash."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    return plain(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format aligned columns that are never wrapped or cut, so that they can be piped."""
    text_rows = []
    for row in (header, *rows):
        text_rows.append([cell(value) for value in row])

    widths = []
    for column in zip(*text_rows, strict=True):
        widths.append(max(len(text) for text in column))

    lines = []
    for texts in text_rows:
        padded = [text.ljust(width) for text, width in zip(texts, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def tabulated(metrics: Mapping[str, Any]) -> Iterator[tuple[list[str], list[list[Any]]]]:
    """Yield tables as a header and rows: one for all single values, then one for each dict."""
    single = [[name, value] for name, value in metrics.items() if not isinstance(value, Mapping)]
    if single:
        yield ["figure", "value"], single
    for name, value in metrics.items():
        if isinstance(value, Mapping) and value:
            yield _table_of_dict(name, value)


def _table_of_dict(name: str, entries: Mapping[str, Any]) -> tuple[list[str], list[list[Any]]]:
    """Give each entry a row. An entry that is a dict fills a column for each of its keys."""
    cells_by_key = {}
    columns = []
    for key, entry in entries.items():
        cells = entry if isinstance(entry, Mapping) else {"": entry}
        cells_by_key[key] = cells
        for column in cells:
            if column not in columns:
                columns.append(column)

    rows = []
    for key, cells in cells_by_key.items():
        values = [cells.get(column) for column in columns]
        rows.append([key, *values])
    return [name, *columns], rows


def figures(metrics: Mapping[str, Any]) -> str:
    """Format scores as tables, with a blank line between them."""
    return "\n\n".join(table(header, rows) for header, rows in tabulated(metrics))


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Give a function to call with each count of finished items.

    It shows a bar on a terminal, and writes an occasional line to a log.
    """
    if not (total and is_rank_zero() and sys.stderr.isatty()):
        yield _logged_progress(title, total)
        return

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    # The first of rich's columns is replaced, since it would read a title's brackets as markup.
    title_column = TextColumn("{task.description}", markup=False)
    columns = (title_column, *Progress.get_default_columns()[1:], MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)


def _logged_progress(title: str, total: int) -> Callable[[int], None]:
    done = 0
    last_logged = time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_logged
        done += count
        if time.monotonic() - last_logged > _SECONDS_BETWEEN_LOG_LINES:
            last_logged = time.monotonic()
            note(f"{title}: {done}/{total}")

    return advance
