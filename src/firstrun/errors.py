"""What is wrong with a user's input, and where."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

UNREADABLE = "the system cannot read it"


class InputError(Exception):
    """Input that cannot be used. The message names the file, the cause and the way out."""


class MissingLibrary(InputError):
    """A feature needs a library that is not installed, or does not load. The message has the line to run."""


@dataclass(frozen=True)
class Fault:
    """One thing wrong with a file. `line` is None when it concerns the whole file."""

    path: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{place(self.path, self.line)}: {self.message}"


class FileError(InputError):
    """An InputError about one file, which a caller can collect as a Fault and carry on."""

    def __init__(self, path: Path, message: str, line: int | None = None) -> None:
        self.fault = Fault(path, line, message)
        super().__init__(str(self.fault))


def refuse_files(faults: Sequence[Fault], way_out: str) -> None:
    """Raise one error that lists every bad file, if there is any."""
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise InputError(f"{len(faults)} file(s) cannot be used:{listed}\n{way_out}")


def place(path: Path, line: int | None) -> str:
    return f"{path}, line {line}" if line else str(path)


def suggestion(word: str, known: Iterable[str]) -> str:
    names = list(known)
    close = get_close_matches(word, names, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {abbreviated(names, 40)}"


def abbreviated(things: Iterable[object], most: int = 8) -> str:
    """Return a list short enough for a message."""
    names = [str(thing) for thing in things]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def quoted(text: object) -> str:
    return repr(text[:117] + "..." if isinstance(text, str) and len(text) > 120 else text)


def unreadable(error: OSError) -> str:
    """Return the cause for an error of the system, which may pass, and so is never cached."""
    return f"{UNREADABLE} ({error.strerror})"


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
