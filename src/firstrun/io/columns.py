"""`--columns role=title,...`, by which a user says which column of a table plays which role.

The names hold for every table that a command reads, wherever it finds them. So they are kept in a
context, which `roles.Table` looks into, and are not handed down from function to function.
"""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from firstrun.errors import InputError, abbreviated, quoted
from firstrun.io.headers import bare

UNUSED = "unused"  # The role of a column that is to be passed over.

# Text as on the command line; or a title, or several, for each role.
ColumnNames = str | Mapping[str, str | Sequence[str]] | None
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass
class Naming:
    """What the user named, and what the command's tables have made of it so far.

    Attributes:
        pairs: each role with a title, as they were typed.
        found: those of `pairs` that some table has.
        offers: each table's roles and titles, for an error to show.
        tells: whether each table says which column took which role.
        told: the tables that have said so.
    """

    pairs: list[tuple[str, str]] = field(default_factory=list)
    found: set[tuple[str, str]] = field(default_factory=set)
    offers: dict[Path, str] = field(default_factory=dict)
    tells: bool = False
    told: set[Path] = field(default_factory=set)

    @property
    def text(self) -> str:
        return _text_of(self.pairs)

    def flag_with(self, pairs: Sequence[tuple[str, str]]) -> str:
        """Return the flag to paste, which adds these roles and titles to those named so far."""
        titles = {bare(title) for _, title in pairs}
        kept = [pair for pair in self.pairs if bare(pair[1]) not in titles]
        return f"--columns {shlex.quote(_text_of([*kept, *pairs]))}"

    def refuse_unfound(self) -> None:
        """Refuse a role or a title that none of the tables has, since it is probably misspelt."""
        for role, title in self.pairs:
            if (role, title) not in self.found:
                offers = abbreviated(self.offers.values(), 2) or "no table with a header was read"
                raise InputError(f"--columns: no table has {quoted(f'{role}={title}')}; {offers}")


def _text_of(pairs: Sequence[tuple[str, str]]) -> str:
    words = []
    last_role = None
    for role, title in pairs:
        # Only a title's letters and digits count, so it can do without our separators.
        title = title.replace(",", " ").replace("=", " ")
        words.append(title if role == last_role else f"{role}={title}")
        last_role = role
    return ",".join(words)


def _pairs_of(columns: str | Mapping[str, str | Sequence[str]]) -> list[tuple[str, str]]:
    """Return each role with a title. In text, a title without a role has the role before it."""
    pairs = []
    if isinstance(columns, Mapping):
        for role, titles in columns.items():
            pairs += [(role, title) for title in ([titles] if isinstance(titles, str) else titles)]
        return pairs

    role = ""
    for word in columns.split(","):
        title = word
        if "=" in word:
            role, title = word.split("=", 1)
        if not bare(role) or not bare(title):
            raise InputError(f"--columns must read role=title,role=title, not {quoted(columns)}")
        pairs.append((role.strip(), title.strip()))
    return pairs


_CURRENT: ContextVar[Naming | None] = ContextVar("columns", default=None)


def current_naming() -> Naming:
    """Return the running command's names; outside a command, none."""
    return _CURRENT.get() or Naming()


@contextmanager
def naming(columns: ColumnNames, strict: bool = True) -> Iterator[None]:
    """Let the names hold for the tables read within. Without any, an outer command's still hold.

    Args:
        strict: refuse, at the end, a name that none of those tables had.
    """
    if not columns and _CURRENT.get():
        yield
        return
    token = _CURRENT.set(Naming(_pairs_of(columns or {})))
    try:
        yield
        if strict:
            current_naming().refuse_unfound()
    finally:
        _CURRENT.reset(token)


def takes_columns(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a function under the names in its keyword argument `columns`."""

    @wraps(function)
    def named(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with naming(cast(ColumnNames, kwargs.get("columns"))):
            return function(*args, **kwargs)

    return named
