"""Reading a run as the organisers' programs do, forgiving nothing, and collecting its faults."""

import codecs
import io
import math
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from firstrun.errors import Fault, FileError, abbreviated, quoted
from firstrun.io.files import MB, checked_size, read_text

MAX_FAULTS = 10_000
_MAX_DIGITS = 15  # Of a whole number.
# A number as 7, 7., 7.5 or .5, perhaps with a sign, and with an exponent of up to three digits.
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")


class Checker:
    """Collects the `faults` of one run file. Only a missing or oversized file raises an error.

    In its methods, `what` is a field's name in a fault, and `line` is the line's number.

    Args:
        limit: the largest file, in bytes.
    """

    def __init__(self, path: Path, limit: int = 64 * MB) -> None:
        self.path = path
        self.faults: list[Fault] = []
        self._content = b""
        if not path.is_file() or path.stat().st_size > limit:
            checked_size(path, limit)  # This raises the error.

        try:
            self._content = read_text(path, limit).encode()
        except FileError as error:
            self.faults.append(error.fault)
        with path.open("rb") as file:
            if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
                self.fault(1, "starts with a byte-order mark; save it as UTF-8 without one")

    @property
    def readable(self) -> bool:
        """Whether the file holds any text."""
        return bool(self._content)

    def fault(self, line: int | None, message: str) -> None:
        """Note a fault of one line, or with None of the whole file."""
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(Fault(self.path, line, message))
        elif len(self.faults) == MAX_FAULTS:
            notice = f"only the first {MAX_FAULTS:,} faults are listed"
            self.faults.append(Fault(self.path, None, notice))

    def rows(
        self, separator: str, form: str, counts: Collection[int], end: str = ""
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield the number and the fields of each well-formed line. Any other is a fault.

        Args:
            form: what a line should look like, for the fault.
            counts: the numbers of fields that a line may have. No field may be empty.
            end: a line that reads so ends the rows.
        """
        for number, raw_line in enumerate(io.BytesIO(self._content), 1):
            line = raw_line.decode().removesuffix("\n")
            if end and line == end:
                return
            fields = line.split(separator)
            if not line.strip():
                self.fault(number, "a blank line; delete it")
            elif len(fields) in counts and all(fields):
                yield number, fields
            else:
                self.fault(number, f"{quoted(line)} does not have the form `{form}`")

    def whole(self, text: str, what: str, line: int) -> int | None:
        """Parse digits with no leading zero; or note a fault, and return None."""
        if text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS and text[0] != "0":
            return int(text)
        self.fault(line, f"the {what} {quoted(text)} is not a plain whole number of at least 1")
        return None

    def number(self, text: str, what: str, line: int) -> float | None:
        """Parse a finite number; or note a fault, and return None."""
        if _DECIMAL.fullmatch(text):
            value = float(text)
            if math.isfinite(value):
                return value
        self.fault(line, f"the {what} {quoted(text)} is not a number with a decimal point")
        return None

    def once(self, seen: dict, key: object, what: str, line: int) -> None:
        """Enter the key's line in `seen`, or note a fault if another line has that key."""
        first_line = seen.setdefault(key, line)
        if first_line != line:
            self.fault(line, f"{what} {key} is already on line {first_line}; keep one")

    def complete(
        self, seen: Collection, wanted: Iterable | None, what: str, limit: int = 10**6
    ) -> None:
        """Check that the run has every `wanted` key.

        If those are not known, the keys that it has must leave no gap from 1 up. Gaps above `limit`
        are not looked for.
        """
        if wanted is None:
            highest = min(max(seen, default=1), limit)
            wanted = range(1, highest + 1)
        if not self.readable:
            return
        absent = [key for key in wanted if key not in seen]
        if absent:
            message = f"no line for {what} {abbreviated(absent)}; every {what} needs an answer"
            self.fault(None, message)

    def frame(
        self, text: str, seen: dict[int, int], known: Collection[int] | None, line: int
    ) -> None:
        """Check that a frame's number is well formed, is new, and is among any `known` ones."""
        number = self.whole(text, "frame number", line)
        if number is None:
            return
        self.once(seen, number, "frame", line)
        if known is not None and number not in known:
            self.fault(line, f"frame {number} is not among the data's {len(known)} frames")
