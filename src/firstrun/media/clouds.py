"""Depth maps from PCD point clouds and 16-bit PNGs.

Open3D reads the points, but it drops the width and height, returns nothing for a cut binary file and pads a cut
ascii file with zeros. So the header is read here, and the body is measured against it first.
"""

import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

import numpy as np

from firstrun.errors import FileError, MissingLibrary, first_line
from firstrun.io.files import MB, checked_size
from firstrun.media import photos
from firstrun.media.decoder import Decoder

MAX_POINTS = 20_000_000
MAX_BYTES = 1024 * MB
KINECT_SIZE, KINECT_FOCAL = (480, 640), 525.0
UNITS = {"m": 1.0, "mm": 0.001}
MIN_VALID = 0.02  # The share of pixels below which a frame has no usable depth.
BELIEVABLE = (0.05, 50.0)  # Metres, for a frame's median depth.
_NO_RETURN = 65535  # Some cameras mark a hole with the largest 16-bit value, and not with 0.
SYSTEM_LIBRARIES = "sudo apt-get install -y libgl1 libegl1 libusb-1.0-0"


@dataclass(frozen=True)
class Header:
    width: int
    height: int
    encoding: str
    values: int
    point_bytes: int
    lines: int
    floats: bool  # Whether the coordinates are float32.

    @property
    def points(self) -> int:
        return self.width * self.height


def _header(path: Path, file: BinaryIO) -> Header:
    entries: dict[str, list[str]] = {}
    for lines in range(1, 64):  # noqa: B007
        key, *values = file.readline(4096).decode("latin-1").split() or [""]
        entries[key] = values
        if key == "DATA":
            break
    try:
        names, sizes = entries["FIELDS"], [int(size) for size in entries["SIZE"]]
        counts = [int(count) for count in entries.get("COUNT", ["1"] * len(names))]
        point_bytes = sum(size * count for size, count in zip(sizes, counts, strict=True))
        width, height = int(entries["WIDTH"][0]), int(entries["HEIGHT"][0])
        kinds = dict(
            zip(
                names, zip(entries.get("TYPE", ["F"] * len(names)), sizes, strict=True), strict=True
            )
        )
        floats = kinds.get("z") == ("F", 4)
        header = Header(width, height, entries["DATA"][0], sum(counts), point_bytes, lines, floats)
        declared = int(entries.get("POINTS", [str(header.points)])[0])
    except (KeyError, IndexError, ValueError):
        if not entries.keys() & {"VERSION", "FIELDS", "#"}:
            raise FileError(
                path, "this is neither a PCD nor a PNG; save the depth as one of those"
            ) from None
        raise FileError(
            path, "the PCD header is missing, cut or damaged; copy the file again"
        ) from None
    if not {"x", "y", "z"} <= set(names):
        raise FileError(path, "the cloud has no x, y and z fields; export it with them")
    if declared != header.points or min(width, height) < 1:
        raise FileError(
            path, f"the header gives {declared} points, but {width}x{height} too; export it again"
        )
    if declared > MAX_POINTS:
        raise FileError(
            path, f"{declared:,} points is over the limit of {MAX_POINTS:,}; thin the cloud"
        )
    return header


def checked_header(path: Path) -> Header:
    size = checked_size(path, MAX_BYTES)
    with path.open("rb") as file:
        header = _header(path, file)
        body, needed = size - file.tell(), header.points * header.point_bytes
        if header.encoding == "ascii":
            _check_text(path, file.read(), header)
            return header
        if header.encoding == "binary_compressed":
            packed, unpacked = struct.unpack("<II", file.read(8).ljust(8, b"\0"))
            if body >= 8 and unpacked != needed:
                raise FileError(
                    path, "the compressed body does not match the header; copy the file again"
                )
            needed = 8 + packed
        elif header.encoding != "binary":
            raise FileError(
                path,
                f"unknown encoding {header.encoding!r}; use ascii, binary or binary_compressed",
            )
    if body < needed:
        raise FileError(path, f"the cloud is cut: {body} of {needed} bytes; copy it again")
    return header


def _check_text(path: Path, body: bytes, header: Header) -> None:
    characters = np.frombuffer(body, np.uint8)
    filled = characters > ord(" ")
    values = int(np.count_nonzero(filled[1:] & ~filled[:-1])) + int(filled[:1].sum())
    if values != header.points * header.values:
        cause = f"the cloud is cut or damaged: {values // header.values} of {header.points} points; copy it again"
        raise FileError(path, cause, header.lines + body.rstrip().count(b"\n") + 1)
    if stray := body.translate(None, b"0123456789+-.eE \t\r\nnNaAiIfF"):
        line = header.lines + body.count(b"\n", 0, body.index(stray[:1])) + 1
        raise FileError(
            path, f"{stray[:1]!r} is no part of a number; copy or export the cloud again", line
        )


@cache
def _open3d() -> ModuleType:
    try:
        import open3d
    except ModuleNotFoundError as error:
        way_out = "run `pip install open3d` (its wheels need glibc 2.35; 2.31 up to Python 3.12), or add inputs=photo"
        raise MissingLibrary(f"point clouds need Open3D ({first_line(error)}); {way_out}") from None
    except (ImportError, OSError) as error:
        way_out = f"on Debian or Ubuntu run `{SYSTEM_LIBRARIES}`"
        raise MissingLibrary(f"Open3D does not load ({first_line(error)}); {way_out}") from None
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)  # It warns on stdout.
    return open3d


def _is_png(path: Path) -> bool:
    checked_size(path, MAX_BYTES)
    with path.open("rb") as file:
        return file.read(4) == b"\x89PNG"


def is_depth(path: Path) -> bool:
    """Return whether a file is a point cloud or a 16-bit PNG, rather than a photo."""
    if not _is_png(path):
        return path.suffix.lower() == ".pcd"
    with photos.opened(path) as image:
        return image.mode.startswith("I")


def _png_values(path: Path) -> np.ndarray:
    with photos.opened(path) as image:
        if not image.mode.startswith("I"):
            raise FileError(
                path,
                "this PNG has 8 bits or colours; save the depth as 16-bit grey, in millimetres",
            )
        values = np.asarray(image, np.float32)
    return np.where(values == _NO_RETURN, np.float32(0), values)


def _points(path: Path, header: Header) -> np.ndarray:
    try:
        if header.floats:
            points = np.asarray(_open3d().io.read_point_cloud(str(path), format="pcd").points)
        else:  # The older reader gives zeros for any other type.
            points = (
                _open3d()
                .t.io.read_point_cloud(str(path), format="pcd")
                .point.positions.numpy()
                .astype(float)
            )
    except (RuntimeError, KeyError, AttributeError):
        points = np.empty((0, 3))
    if len(points) != header.points:
        raise FileError(
            path,
            "Open3D cannot read the cloud's points; copy the file again, or export it as float32",
        )
    return points


def _refuse_other_axes(path: Path, points: np.ndarray) -> None:
    sample = points[:: len(points) // 5000 + 1]
    x, y, z = sample[np.isfinite(sample).all(axis=1) & sample.any(axis=1)].T
    if len(z) and np.mean(np.maximum(abs(x), abs(y)) < 2 * z) < 0.6:
        cause = (
            "z points backwards"
            if np.mean(z < 0) > 0.9
            else "x points forwards and z up, as in ROS"
        )
        raise FileError(
            path,
            f"most points lie outside the camera's view; perhaps {cause}. "
            "Export it with the axes x right, y down and z forwards",
        )


def read_depth(path: Path, unit: str = "auto", checked: bool = False) -> np.ndarray:
    """Read metres along the camera's axis, as rows x columns, with NaN where nothing was measured."""
    if _is_png(path):
        depth = _png_values(path) * np.float32(UNITS.get(unit, UNITS["mm"]))
    else:
        header = checked_header(path)
        points = _points(path, header) * UNITS.get(unit, UNITS["m"])
        if checked:
            _refuse_other_axes(path, points)
        if min(header.width, header.height) == 1:
            return _projected(points)
        depth = points[:, 2].astype(np.float32).reshape(header.height, header.width)
    return np.where(np.isfinite(depth) & (depth > 0), depth, np.float32("nan"))


def camera_depth(path: Path, unit: str) -> np.ndarray:
    """Read depth as `read_depth` does, but refuse axes or a unit that cannot be a camera's."""
    depth = read_depth(path, unit, checked=True)
    measured = depth[np.isfinite(depth)]
    median = float(np.median(measured[:: len(measured) // 5000 + 1])) if len(measured) else 1.0
    if not BELIEVABLE[0] <= median <= BELIEVABLE[1]:
        likely, key = ("millimetres", "mm") if median > 1 else ("metres", "m")
        way_out = (
            f"if all depth files are, add depth_unit={key} (for `inspect`, --depth-unit {key})"
        )
        raise FileError(
            path,
            f"its median depth reads as {median:.4g} m, so its unit is probably {likely}; {way_out}",
        )
    return depth


def _projected(points: np.ndarray) -> np.ndarray:
    """Project an unorganised cloud as the Kinect would see it; the nearest point wins a pixel."""
    x, y, z = points[np.isfinite(points).all(axis=1) & (points[:, 2] > 0)].T
    height, width = KINECT_SIZE
    rows, columns = (
        np.floor(KINECT_FOCAL * side / z + size / 2) for side, size in ((y, height), (x, width))
    )
    seen = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    depth = np.full(KINECT_SIZE, np.nan, np.float32)
    np.fmin.at(depth, (rows[seen].astype(int), columns[seen].astype(int)), z[seen])
    return depth


@dataclass(frozen=True)
class DepthDecoder(Decoder):
    """Decodes depth into millimetres, with 0 for no measurement."""

    unit: str = "auto"

    noun = "clouds"
    version = 3
    cost = 4
    dtype = np.uint16
    channels = 1

    @staticmethod
    def check_file(path: Path) -> None:
        _png_values(path) if _is_png(path) else checked_header(path)

    def decode(self, path: Path) -> np.ndarray:
        from PIL import Image

        depth = camera_depth(path, self.unit)
        measured = np.isfinite(depth)
        total, share = (
            np.asarray(
                Image.fromarray(plane).resize((self.size, self.size), Image.Resampling.BILINEAR)
            )
            for plane in (np.nan_to_num(depth), measured.astype(np.float32))
        )
        metres = np.where(share > 0.25, total / np.maximum(share, 0.25), 0)
        # The top bit stays clear, so that torch, which has little support for uint16, can read this as int16.
        return np.round(metres * 1000).clip(0, 32767).astype(np.uint16)[..., None]


def read_points(path: Path, unit: str = "auto") -> np.ndarray:
    """Return (rows, columns, 3) metres, with x right, y down and z forwards; NaN where nothing was measured.

    An organised cloud gives its own points. Those of a depth image, or of an unorganised cloud, follow from the
    Kinect's focal length.
    """
    depth = camera_depth(path, unit)
    if not _is_png(path) and min((header := checked_header(path)).width, header.height) > 1:
        points = _points(path, header).reshape(*depth.shape, 3) * UNITS.get(unit, UNITS["m"])
        return np.where(np.isfinite(depth)[..., None], points, np.nan).astype(np.float32)
    rows, columns = (np.indices(depth.shape).T + 0.5 - np.array(depth.shape) / 2).T
    focal = KINECT_FOCAL * depth.shape[1] / KINECT_SIZE[1]
    return np.stack([columns * depth / focal, rows * depth / focal, depth], -1).astype(np.float32)


@dataclass(frozen=True)
class PointDecoder(DepthDecoder):
    """Gives x, y and z in millimetres, from the nearest pixel, with zeros for no measurement."""

    dtype = np.int16  # type: ignore[assignment]
    channels = 3

    def decode(self, path: Path) -> np.ndarray:
        points = read_points(path, self.unit)
        rows, columns = (
            ((np.arange(self.size) + 0.5) * side / self.size).astype(int)
            for side in points.shape[:2]
        )
        return (
            np.nan_to_num(np.round(1000 * points[np.ix_(rows, columns)]))
            .clip(-32767, 32767)
            .astype(np.int16)
        )
