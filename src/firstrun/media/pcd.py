"""The header of a PCD point cloud, and a check that the body fits it.

Open3D reads the points, but it drops the width and height, returns nothing for a cut binary file,
and pads a cut ascii file with zeros. So the header is read here, and the body is measured against
it first.
"""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from firstrun.errors import FileError
from firstrun.io.files import MB, checked_size

MAX_POINTS = 20_000_000
MAX_BYTES = 1024 * MB
_MAX_HEADER_LINES = 63
_MAX_LINE_BYTES = 4096
_NUMBER_BYTES = b"0123456789+-.eE \t\r\nnNaAiIfF"  # The letters spell an exponent, nan and inf.
# A compressed body starts with its packed and its unpacked size.
_COMPRESSED_SIZES = struct.Struct("<II")


@dataclass(frozen=True)
class Header:
    """What a PCD file says about its points."""

    width: int
    height: int
    encoding: str
    values_per_point: int
    bytes_per_point: int
    line_count: int  # Of the header itself.
    is_float32: bool  # The type of the coordinates.

    @property
    def point_count(self) -> int:
        return self.width * self.height

    @property
    def is_organised(self) -> bool:
        """Whether the points are the pixels of an image, rather than a mere list."""
        return min(self.width, self.height) > 1


def checked_header(path: Path) -> Header:
    """Read a cloud's header. Refuse the file unless its body holds all that the header gives."""
    size = checked_size(path, MAX_BYTES)
    with path.open("rb") as file:
        header = _read_header(path, file)
        if header.encoding == "ascii":
            _check_ascii_body(path, file.read(), header)
        elif header.encoding in ("binary", "binary_compressed"):
            _check_binary_body(path, file, size - file.tell(), header)
        else:
            way_out = "use ascii, binary or binary_compressed"
            raise FileError(path, f"unknown encoding {header.encoding!r}; {way_out}")
    return header


def _read_entries(file: BinaryIO) -> tuple[dict[str, list[str]], int]:
    """Read lines of `KEY value value ...` up to DATA. Returns them, and how many there were."""
    entries: dict[str, list[str]] = {}
    line_count = 0
    while "DATA" not in entries and line_count < _MAX_HEADER_LINES:
        words = file.readline(_MAX_LINE_BYTES).decode("latin-1").split()
        line_count += 1
        if words:
            entries[words[0]] = words[1:]
    return entries, line_count


def _parse_header(entries: dict[str, list[str]], line_count: int) -> Header:
    """Raise KeyError, IndexError or ValueError if an entry is missing or does not fit the rest."""
    names = entries["FIELDS"]
    sizes = [int(size) for size in entries["SIZE"]]
    counts = [int(count) for count in entries.get("COUNT", ["1"] * len(names))]
    types = entries.get("TYPE", ["F"] * len(names))

    bytes_per_point = 0
    is_float32 = False
    for name, size, count, type_letter in zip(names, sizes, counts, types, strict=True):
        bytes_per_point += size * count
        if name == "z":
            is_float32 = type_letter == "F" and size == 4
    return Header(
        width=int(entries["WIDTH"][0]),
        height=int(entries["HEIGHT"][0]),
        encoding=entries["DATA"][0],
        values_per_point=sum(counts),
        bytes_per_point=bytes_per_point,
        line_count=line_count,
        is_float32=is_float32,
    )


def _read_header(path: Path, file: BinaryIO) -> Header:
    entries, line_count = _read_entries(file)
    try:
        header = _parse_header(entries, line_count)
        declared = int(entries["POINTS"][0]) if "POINTS" in entries else header.point_count
    except (KeyError, IndexError, ValueError):
        if any(key in entries for key in ("VERSION", "FIELDS", "#")):
            message = "the PCD header is missing, cut or damaged; copy the file again"
        else:
            message = "this is neither a PCD nor a PNG; save the depth as one of those"
        raise FileError(path, message) from None

    if not all(axis in entries["FIELDS"] for axis in ("x", "y", "z")):
        raise FileError(path, "the cloud has no x, y and z fields; export it with them")
    if declared != header.point_count or min(header.width, header.height) < 1:
        cause = f"the header gives {declared} points, but {header.width}x{header.height} too"
        raise FileError(path, f"{cause}; export it again")
    if declared > MAX_POINTS:
        cause = f"{declared:,} points is over the limit of {MAX_POINTS:,}"
        raise FileError(path, f"{cause}; thin the cloud")
    return header


def _check_binary_body(path: Path, file: BinaryIO, body_bytes: int, header: Header) -> None:
    needed = header.point_count * header.bytes_per_point
    if header.encoding == "binary_compressed":
        prefix_bytes = _COMPRESSED_SIZES.size
        prefix = file.read(prefix_bytes).ljust(prefix_bytes, b"\0")
        packed, unpacked = _COMPRESSED_SIZES.unpack(prefix)
        if body_bytes >= prefix_bytes and unpacked != needed:
            message = "the compressed body does not match the header; copy the file again"
            raise FileError(path, message)
        needed = prefix_bytes + packed
    if body_bytes < needed:
        raise FileError(path, f"the cloud is cut: {body_bytes} of {needed} bytes; copy it again")


def _check_ascii_body(path: Path, body: bytes, header: Header) -> None:
    # Count where values begin, which is much faster than splitting the text.
    is_filled = np.frombuffer(body, np.uint8) > ord(" ")
    value_count = int(np.count_nonzero(is_filled[1:] & ~is_filled[:-1]))
    if body and is_filled[0]:
        value_count += 1
    if value_count != header.point_count * header.values_per_point:
        found = value_count // header.values_per_point
        cause = f"the cloud is cut or damaged: {found} of {header.point_count} points"
        last_line = header.line_count + body.rstrip().count(b"\n") + 1
        raise FileError(path, f"{cause}; copy it again", last_line)

    stray = body.translate(None, delete=_NUMBER_BYTES)[:1]
    if stray:
        line = header.line_count + body.count(b"\n", 0, body.index(stray)) + 1
        message = f"{stray!r} is no part of a number; copy or export the cloud again"
        raise FileError(path, message, line)
