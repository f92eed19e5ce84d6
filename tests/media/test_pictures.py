"""Photos and depth come out right in any format, and a damaged file is named."""

import numpy as np
import pytest
from helpers import written
from PIL import ExifTags, Image

from firstrun.datasets.rooms.demo import write_cloud
from firstrun.errors import InputError
from firstrun.media import photos
from firstrun.media.clouds import DepthDecoder, read_depth
from firstrun.media.photos import PhotoDecoder, read_photo

ASCII_CLOUD = b"""\
FIELDS x y z
SIZE 4 4 4
TYPE F F F
COUNT 1 1 1
WIDTH 2
HEIGHT 2
POINTS 4
DATA ascii
0 0 1
0 0 2
nan nan nan
0 0 4
"""


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("RGB", "GIF")],
)
def test_any_mode_under_any_name(mode, file_format, tmp_path):
    red = (204, 51, 51)
    grey = (97, 97, 97)  # 0.299 * 204 + 0.587 * 51 + 0.114 * 51
    path = tmp_path / "1.jpg"
    Image.new("RGB", (40, 30), red).convert(mode).save(path, file_format)

    colour = PhotoDecoder(16).decode(path).mean(axis=(0, 1))
    assert colour == pytest.approx(grey if mode == "L" else red, abs=3)


@pytest.mark.parametrize(
    ("orientation", "size", "white_pixel"),
    [
        (0, (40, 20), (2, 2)),  # Not set: the white corner stays at the top left.
        (6, (20, 40), (17, 2)),  # A quarter turn clockwise takes it to the top right.
        (3, (40, 20), (37, 17)),  # A half turn takes it to the bottom right.
    ],
)
def test_photos_come_out_upright(orientation, size, white_pixel, tmp_path):
    image = Image.new("RGB", (40, 20))
    image.paste("white", (0, 0, 8, 8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / "1.jpg", exif=exif)

    photo = read_photo(tmp_path / "1.jpg")
    assert photo.size == size
    assert min(photo.getpixel(white_pixel)) > 200


@pytest.mark.parametrize("name", ["1.jpg", "1.png"])
def test_cut_and_oversized_photos_are_named(name, tmp_path, monkeypatch):
    path = tmp_path / name
    Image.effect_noise((64, 64), 50).save(path)

    cut_path = written(tmp_path, f"cut{name}", path.read_bytes()[:-600])
    with pytest.raises(InputError, match=f"cut{name}: the photo is cut"):
        PhotoDecoder.check_file(cut_path)

    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match=f"{name}: the photo is over the limit"):
        PhotoDecoder.check_file(path)


@pytest.mark.parametrize("name", ["office1", "five_people", "capture0001"])
def test_real_kinect_clouds(real, name):
    depth = read_depth(real / f"pcd/{name}.pcd")
    assert depth.shape == (480, 640)
    assert 0.12 <= np.isnan(depth).mean() <= 0.38
    assert 0.4 < np.nanmedian(depth) < 8


def test_an_unorganised_cloud_is_projected(real):
    depth = read_depth(real / "pcd/milk_color.pcd")
    assert depth.shape == (480, 640)
    assert np.isfinite(depth).sum() > 5000


def test_depth_keeps_its_holes(tmp_path):
    metres = np.full((24, 32), 2.5)
    metres[:, 16:] = np.nan
    write_cloud(tmp_path / "a.pcd", metres)

    millimetres = DepthDecoder(16).decode(tmp_path / "a.pcd")
    assert millimetres[5, 2, 0] == 2500
    assert millimetres[5, 13, 0] == 0


def test_cut_clouds_are_errors_in_every_encoding(real, tmp_path):
    depth = read_depth(written(tmp_path, "a.pcd", ASCII_CLOUD))
    np.testing.assert_equal(depth, [[1, 2], [np.nan, 4]])

    write_cloud(tmp_path / "b.pcd", np.ones((4, 4)))
    binary_cloud = (tmp_path / "b.pcd").read_bytes()
    compressed_cloud = (real / "pcd/office1.pcd").read_bytes()
    for cloud in (ASCII_CLOUD, binary_cloud, compressed_cloud):
        lost_bytes = max(8, len(cloud) // 50)
        cut_path = written(tmp_path, "cut.pcd", cloud[:-lost_bytes])
        with pytest.raises(InputError, match=r"cut\.pcd.* the cloud is cut"):
            read_depth(cut_path)
