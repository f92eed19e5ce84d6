"""What is wrong with a user's input, and where; and the phrases that messages are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

UNREADABLE = "the system cannot read it"
_MAX_CHOICES = 40  # Names that a message lists.
_MAX_QUOTED = 120  # Characters of the user's text that a message repeats.


class InputError(Exception):
    """Input that cannot be used. The message names the file, the cause and the way out."""


class MissingLibrary(InputError):
    """A feature needs a library that is not installed, or does not load.

    The message gives the command that installs it.
    """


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
    """Return "FILE, line N", or only the file if no line is known."""
    return f"{path}, line {line}" if line else str(path)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown word: the known one that is like it, or else the choices."""
    names = list(known)
    close_matches = get_close_matches(word, names, n=1)
    if close_matches:
        return f"did you mean {close_matches[0]}?"
    return f"choose from {abbreviated(names, _MAX_CHOICES)}"


def abbreviated(things: Iterable[object], limit: int = 8) -> str:
    """Return a list that is short enough for a message, as in "a, b, c and 5 more"."""
    names = [str(thing) for thing in things]
    text = ", ".join(names[:limit])
    if len(names) > limit:
        text += f" and {len(names) - limit} more"
    return text


def quoted(text: object) -> str:
    """Return the `repr` of a value for a message, with a long string cut short."""
    if isinstance(text, str) and len(text) > _MAX_QUOTED:
        text = text[: _MAX_QUOTED - len("...")] + "..."
    return repr(text)


def unreadable(error: OSError) -> str:
    """Return the cause for an error of the system, which may pass, and so is never cached."""
    return f"{UNREADABLE} ({error.strerror})"


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, or the name of its class if it has none."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
