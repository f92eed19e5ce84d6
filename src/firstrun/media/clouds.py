"""Depth maps and 3D points, from PCD point clouds and 16-bit PNGs.

The axes are a camera's: x right, y down and z forwards. Depth is z. Where a file does not say how
points and pixels correspond, and no camera is given, the Kinect's pinhole camera is assumed.

Depth may also be an array in memory: floats in metres, or whole numbers as in a PNG.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from firstrun.errors import FileError, InputError, MissingLibrary, first_line, quoted
from firstrun.io.files import checked_size
from firstrun.io.tables import as_number
from firstrun.media import pcd, photos
from firstrun.media.decoder import Decoder

DepthSource = Path | np.ndarray


class Camera(NamedTuple):
    """A pinhole camera, in pixels. As in OpenCV, the middle of the first pixel is at 0, 0."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def resized(self, width: int, height: int) -> "Camera":
        """Return the camera whose pictures show the same view, at another size."""
        scale_x = width / self.width
        scale_y = height / self.height
        cx = (self.cx + 0.5) * scale_x - 0.5
        cy = (self.cy + 0.5) * scale_y - 0.5
        return Camera(self.fx * scale_x, self.fy * scale_y, cx, cy, width, height)


def kinect_like(width: int, height: int) -> Camera:
    """Return a camera with square pixels, and the Kinect's field of view from left to right."""
    focal = 525.0 * width / 640
    return Camera(focal, focal, (width - 1) / 2, (height - 1) / 2, width, height)


KINECT = kinect_like(640, 480)
UNITS = {"m": 1.0, "mm": 0.001}  # In metres.
MIN_VALID = 0.02  # The share of pixels below which a frame has no usable depth.
# Metres. A frame whose median depth is outside these is probably in another unit.
MIN_MEDIAN_DEPTH = 0.05
MAX_MEDIAN_DEPTH = 50.0
SYSTEM_LIBRARIES = "sudo apt-get install -y libgl1 libegl1 libusb-1.0-0"

_NO_RETURN = 65535  # Some cameras mark a hole with the largest 16-bit value, and not with 0.
_MAX_MILLIMETRES = 32767  # The largest int16.
_MIN_MEASURED_SHARE = 0.25  # Of the area of a resized pixel. With no more, it is a hole.
_MIN_SHARE_IN_VIEW = 0.6  # Of a cloud's points. With fewer, its axes are not a camera's.
_SAMPLE_SIZE = 5000  # Points that are enough for a check.


def metres_per_count(unit: str, auto: str = "mm") -> float:
    """Return the size of a unit: "m", "mm", or a number of metres. "auto" stands for `auto`."""
    name = str(unit).lower()
    metres = UNITS.get(auto if name == "auto" else name) or as_number(name)
    if not metres or not 0 < metres <= 1:
        raise InputError(
            "depth_unit must be auto, m, mm, or the metres of one count, such as 0.0002; "
            f"not {quoted(unit)}"
        )
    return metres


@cache
def _open3d() -> ModuleType:
    """Import Open3D, or say how to get it."""
    try:
        import open3d
    except ModuleNotFoundError as error:
        raise MissingLibrary(
            f"point clouds need Open3D ({first_line(error)}); run `pip install open3d` "
            "(its wheels need glibc 2.35; 2.31 up to Python 3.12), or add inputs=photo"
        ) from None
    except (ImportError, OSError) as error:
        way_out = f"on Debian or Ubuntu run `{SYSTEM_LIBRARIES}`"
        raise MissingLibrary(f"Open3D does not load ({first_line(error)}); {way_out}") from None
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)  # It warns on stdout.
    return open3d


def _is_png(path: Path) -> bool:
    checked_size(path, pcd.MAX_BYTES)
    with path.open("rb") as file:
        return file.read(4) == b"\x89PNG"


def is_depth(path: photos.PhotoSource | DepthSource) -> bool:
    """Return whether this is an array, a point cloud or a 16-bit PNG, rather than a photo."""
    if not isinstance(path, Path):
        return isinstance(path, np.ndarray)
    if not _is_png(path):
        return path.suffix.lower() == ".pcd"
    with photos.opened(path) as image:
        return image.mode.startswith("I")  # Pillow's modes of 16 or 32 bits.


def _read_png(path: Path) -> np.ndarray:
    """Return (rows, columns) whole numbers, in the file's unit."""
    with photos.opened(path) as image:
        if not image.mode.startswith("I"):
            way_out = "save the depth as 16-bit grey, in millimetres"
            raise FileError(path, f"this PNG has 8 bits or colours; {way_out}")
        return np.asarray(image)


def _in_metres(values: np.ndarray, unit: str) -> np.ndarray:
    """Convert a depth image to float32 metres. Floats are metres already."""
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    # By way of millimetres, so that the same depth has the same bits in every unit.
    counts = np.where(values == _NO_RETURN, 0, values)
    millimetres = counts * (metres_per_count(unit) / UNITS["mm"])
    return millimetres.astype(np.float32) * np.float32(UNITS["mm"])


def _read_cloud(path: Path, header: pcd.Header, unit: str) -> np.ndarray:
    """Return (points, 3) metres, in float64."""
    try:
        if header.is_float32:
            cloud = _open3d().io.read_point_cloud(str(path), format="pcd")
            points = np.asarray(cloud.points)
        else:  # The older reader, above, gives zeros for any other type.
            cloud = _open3d().t.io.read_point_cloud(str(path), format="pcd")
            points = cloud.point.positions.numpy().astype(float)
    except (RuntimeError, KeyError, AttributeError):
        points = np.empty((0, 3))
    if len(points) != header.point_count:
        way_out = "copy the file again, or export it as float32"
        raise FileError(path, f"Open3D cannot read the cloud's points; {way_out}")
    return points * metres_per_count(unit, auto="m")


def _sample(values: np.ndarray) -> np.ndarray:
    """Return up to _SAMPLE_SIZE rows, taken at even steps."""
    step = len(values) // _SAMPLE_SIZE + 1
    return values[::step]


def _refuse_other_axes(path: Path, points: np.ndarray) -> None:
    """Refuse a cloud of which a camera that looks along z would see too little."""
    sample = _sample(points)
    is_measured = np.isfinite(sample).all(axis=1) & sample.any(axis=1)
    if not is_measured.any():
        return
    x, y, z = sample[is_measured].T
    is_in_view = np.maximum(abs(x), abs(y)) < 2 * z  # Up to 63 degrees to each side.
    if is_in_view.mean() >= _MIN_SHARE_IN_VIEW:
        return

    if np.mean(z < 0) > 0.9:
        cause = "z points backwards"
    else:
        cause = "x points forwards and z up, as in ROS"
    raise FileError(
        path,
        f"most points lie outside the camera's view; perhaps {cause}. "
        "Export it with the axes x right, y down and z forwards",
    )


def _project(points: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the (rows, columns, 3) points that a camera would see. The nearest wins a pixel."""
    in_front = points[np.isfinite(points).all(axis=1) & (points[:, 2] > 0)]
    x, y, z = in_front.T
    rows = np.floor(camera.fy * y / z + (camera.cy + 0.5))
    columns = np.floor(camera.fx * x / z + (camera.cx + 0.5))
    is_seen = (rows >= 0) & (rows < camera.height) & (columns >= 0) & (columns < camera.width)
    seen = in_front[is_seen].astype(np.float32)
    pixels = (rows[is_seen] * camera.width + columns[is_seen]).astype(int)

    nearest = np.full(camera.height * camera.width, np.nan, np.float32)
    np.fmin.at(nearest, pixels, seen[:, 2])
    wins = seen[:, 2] == nearest[pixels]
    by_pixel = np.full((len(nearest), 3), np.nan, np.float32)
    by_pixel[pixels[wins]] = seen[wins]
    return by_pixel.reshape(camera.height, camera.width, 3)


def is_cloud(source: DepthSource) -> bool:
    """Return whether the depth is a point cloud, and not an image."""
    return isinstance(source, Path) and not _is_png(source)


def is_unorganised(source: DepthSource) -> bool:
    """Return whether the depth is a cloud that does not say which pixel each point is of."""
    return (
        isinstance(source, Path)
        and is_cloud(source)
        and not pcd.checked_header(source).is_organised
    )


def _cloud_by_pixel(path: Path, unit: str, camera: Camera, checked: bool = False) -> np.ndarray:
    """Return a cloud's own points, as (rows, columns, 3). `camera` is for an unorganised one."""
    header = pcd.checked_header(path)
    points = _read_cloud(path, header, unit)
    if checked:
        _refuse_other_axes(path, points)
    if header.is_organised:
        return points.reshape(header.height, header.width, 3)
    return _project(points, camera)


def read_depth(source: DepthSource, unit: str = "auto", checked: bool = False) -> np.ndarray:
    """Read a depth map from a PCD cloud, a 16-bit PNG or an array.

    Args:
        unit: as for `metres_per_count`. With "auto", a cloud is in metres and whole numbers are
            millimetres.
        checked: refuse a cloud whose axes cannot be a camera's.

    Returns:
        (rows, columns) metres along the camera's axis, in float32. NaN is no measurement.
    """
    if isinstance(source, np.ndarray):
        depth = _in_metres(source, unit)
    elif _is_png(source):
        depth = _in_metres(_read_png(source), unit)
    else:
        depth = _cloud_by_pixel(source, unit, KINECT, checked)[..., 2].astype(np.float32)
    is_measured = np.isfinite(depth) & (depth > 0)
    return np.where(is_measured, depth, np.float32("nan"))


def camera_depth(path: DepthSource, unit: str) -> np.ndarray:
    """Read depth as `read_depth` does, but refuse axes or a unit that cannot be a camera's."""
    depth = read_depth(path, unit, checked=True)
    measured = depth[np.isfinite(depth)]
    if not len(measured):
        return depth
    median = float(np.median(_sample(measured)))
    if MIN_MEDIAN_DEPTH <= median <= MAX_MEDIAN_DEPTH:
        return depth

    if isinstance(path, np.ndarray):
        raise InputError(
            f"the depth's median reads as {median:.4g} m; "
            "give floats in metres, or whole numbers in `depth_unit`"
        )
    likely_unit = "mm" if median > MAX_MEDIAN_DEPTH else "m"
    unit_name = {"mm": "millimetres", "m": "metres"}[likely_unit]
    raise FileError(
        path,
        f"its median depth reads as {median:.4g} m, so its unit is probably {unit_name}; "
        f"if all depth files are, add depth_unit={likely_unit} "
        f"(for `inspect`, --depth-unit {likely_unit})",
    )


def read_points(
    source: DepthSource, unit: str = "auto", camera: Camera | None = None
) -> np.ndarray:
    """Read the 3D point of each pixel.

    A cloud gives the points that it holds. Those of a depth image follow from the camera, which by
    default has the Kinect's field of view.

    Returns:
        (rows, columns, 3) metres, in float32. NaN is no measurement.
    """
    depth = camera_depth(source, unit)
    if isinstance(source, Path) and is_cloud(source):
        points = _cloud_by_pixel(source, unit, camera or KINECT)
        is_measured = np.isfinite(points[..., 2:]) & (points[..., 2:] > 0)
        return np.where(is_measured, points, np.nan).astype(np.float32)

    height, width = depth.shape
    camera = camera.resized(width, height) if camera else kinect_like(width, height)
    rows, columns = np.ogrid[:height, :width]
    x = (columns - camera.cx) / camera.fx * depth
    y = (rows - camera.cy) / camera.fy * depth
    return np.stack([x, y, depth], axis=-1, dtype=np.float32)


@dataclass(frozen=True)
class DepthDecoder(Decoder):
    """Decodes depth into (size, size, 1) millimetres, with 0 for no measurement."""

    unit: str = "auto"

    noun = "clouds"
    version = 3
    cost = 4
    dtype = np.uint16
    channels = 1

    @staticmethod
    def check_file(path: Path) -> None:
        if _is_png(path):
            _read_png(path)
        else:
            pcd.checked_header(path)

    def decode(self, path: DepthSource) -> np.ndarray:
        depth = camera_depth(path, self.unit)

        # Average only what was measured (normalised convolution), so that holes do not pull the
        # depth around them towards zero.
        mean_with_holes = self._resize(np.nan_to_num(depth))
        measured_share = self._resize(np.isfinite(depth).astype(np.float32))
        mean = mean_with_holes / np.maximum(measured_share, _MIN_MEASURED_SHARE)
        metres = np.where(measured_share > _MIN_MEASURED_SHARE, mean, 0)

        # The top bit stays clear, so that torch, with little support for uint16, can read int16.
        millimetres = np.round(metres * 1000).clip(0, _MAX_MILLIMETRES)
        return millimetres.astype(np.uint16)[..., None]

    def _resize(self, plane: np.ndarray) -> np.ndarray:
        from PIL import Image

        image = Image.fromarray(plane)
        return np.asarray(image.resize((self.size, self.size), Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class PointDecoder(DepthDecoder):
    """Gives x, y and z in millimetres, from the nearest pixel, with zeros for no measurement."""

    dtype = np.int16  # type: ignore[assignment]
    channels = 3

    def decode(self, path: DepthSource) -> np.ndarray:
        points = read_points(path, self.unit)
        height, width, _ = points.shape
        centres = np.arange(self.size) + 0.5
        rows = (centres * height / self.size).astype(int)
        columns = (centres * width / self.size).astype(int)

        metres = points[np.ix_(rows, columns)]  # (size, size, 3)
        millimetres = np.nan_to_num(np.round(1000 * metres))
        return millimetres.clip(-_MAX_MILLIMETRES, _MAX_MILLIMETRES).astype(np.int16)
