"""Reading a run as the organisers' programs do, forgiving nothing, and collecting its faults."""

import codecs
import io
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from firstrun.errors import Fault, FileError, abbreviated, quoted
from firstrun.io.files import MB, checked_size, read_text

MAX_FAULTS = 10_000
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")


class Checker:
    def __init__(self, path: Path, limit: int = 64 * MB) -> None:
        self.path = path
        self.faults: list[Fault] = []
        self._text = b""
        if not path.is_file() or path.stat().st_size > limit:
            checked_size(path, limit)
        try:
            self._text = read_text(path, limit).encode()
        except FileError as error:
            self.faults.append(error.fault)
        with path.open("rb") as file:
            if file.read(3) == codecs.BOM_UTF8:
                self.fault(1, "starts with a byte-order mark; save it as UTF-8 without one")

    @property
    def readable(self) -> bool:
        return bool(self._text)

    def fault(self, line: int | None, message: str) -> None:
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(Fault(self.path, line, message))
        elif len(self.faults) == MAX_FAULTS:
            self.faults.append(
                Fault(self.path, None, f"only the first {MAX_FAULTS:,} faults are listed")
            )

    def rows(
        self, separator: str, form: str, counts: Collection[int], end: str = ""
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield the lines that have an allowed number of fields, up to a line that reads `end`."""
        for number, raw in enumerate(io.BytesIO(self._text), 1):
            line = raw.decode().removesuffix("\n")
            fields = line.split(separator)
            if end and line == end:
                return
            if not line.strip():
                self.fault(number, "a blank line; delete it")
            elif len(fields) in counts and all(fields):
                yield number, fields
            else:
                self.fault(number, f"{quoted(line)} does not have the form `{form}`")

    def whole(self, text: str, what: str, line: int) -> int | None:
        if text.isascii() and text.isdigit() and len(text) < 16 and text[0] != "0":
            return int(text)
        self.fault(line, f"the {what} {quoted(text)} is not a plain whole number of at least 1")
        return None

    def number(self, text: str, what: str, line: int) -> float | None:
        if _DECIMAL.fullmatch(text) and abs(value := float(text)) != float("inf"):
            return value
        self.fault(line, f"the {what} {quoted(text)} is not a number with a decimal point")
        return None

    def once(self, seen: dict, key: object, what: str, line: int) -> None:
        if seen.setdefault(key, line) != line:
            self.fault(line, f"{what} {key} is already on line {seen[key]}; keep one")

    def complete(
        self, seen: Collection, wanted: Iterable | None, what: str, most: int = 10**6
    ) -> None:
        """Check that the run has every `wanted` key. If those are not known, it may have no gap from 1 up to `most`."""
        wanted = range(1, min(max(seen, default=1), most) + 1) if wanted is None else wanted
        if self.readable and (absent := [key for key in wanted if key not in seen]):
            self.fault(
                None, f"no line for {what} {abbreviated(absent)}; every {what} needs an answer"
            )

    def frame(
        self, text: str, seen: dict[int, int], known: Collection[int] | None, line: int
    ) -> None:
        if (number := self.whole(text, "frame number", line)) is not None:
            self.once(seen, number, "frame", line)
            if known is not None and number not in known:
                self.fault(line, f"frame {number} is not among the data's {len(known)} frames")
