import numpy as np
import pytest
from helpers import written
from PIL import Image

from firstrun.datasets.rooms.demo import write_cloud
from firstrun.errors import InputError
from firstrun.media import photos
from firstrun.media.clouds import DepthDecoder, read_depth
from firstrun.media.photos import PhotoDecoder, read_photo


@pytest.mark.parametrize(
    ("mode", "form"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("RGB", "GIF")],
)
def test_any_mode_under_any_name(mode, form, tmp_path):
    Image.new("RGB", (40, 30), (204, 51, 51)).convert(mode).save(tmp_path / "1.jpg", form)
    expected = [97] * 3 if mode == "L" else [204, 51, 51]
    assert PhotoDecoder(16).decode(tmp_path / "1.jpg").mean((0, 1)) == pytest.approx(
        expected, abs=3
    )


@pytest.mark.parametrize(
    ("orientation", "size", "bright"),
    [(0, (40, 20), (2, 2)), (6, (20, 40), (17, 2)), (3, (40, 20), (37, 17))],
)
def test_photos_come_out_upright(orientation, size, bright, tmp_path):
    image, exif = Image.new("RGB", (40, 20)), Image.Exif()
    image.paste("white", (0, 0, 8, 8))
    exif[0x112] = orientation
    image.save(tmp_path / "1.jpg", exif=exif)
    photo = read_photo(tmp_path / "1.jpg")
    assert photo.size == size and min(photo.getpixel(bright)) > 200


@pytest.mark.parametrize("name", ["1.jpg", "1.png"])
def test_cut_and_oversized_photos_are_named(name, tmp_path, monkeypatch):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / name)
    with pytest.raises(InputError, match=f"cut{name}: the photo is cut"):
        PhotoDecoder.check_file(written(tmp_path, f"cut{name}", path.read_bytes()[:-600]))
    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match=f"{name}: the photo is over the limit"):
        PhotoDecoder.check_file(path)


@pytest.mark.parametrize("name", ["office1", "five_people", "capture0001"])
def test_real_kinect_clouds(real, name):
    depth = read_depth(real / f"pcd/{name}.pcd")
    assert (
        depth.shape == (480, 640)
        and 0.12 <= np.isnan(depth).mean() <= 0.38
        and 0.4 < np.nanmedian(depth) < 8
    )


def test_an_unorganised_cloud_is_projected(real):
    depth = read_depth(real / "pcd/milk_color.pcd")
    assert depth.shape == (480, 640) and np.isfinite(depth).sum() > 5000


def test_depth_keeps_its_holes(tmp_path):
    write_cloud(tmp_path / "a.pcd", np.where(np.arange(32) < 16, 2.5, np.nan) * np.ones((24, 1)))
    assert DepthDecoder(16).decode(tmp_path / "a.pcd")[5, [2, 13], 0].tolist() == [2500, 0]


def test_cut_clouds_are_errors_in_every_encoding(real, tmp_path):
    header = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 2\nPOINTS 4\nDATA ascii\n"
    text = (header + "0 0 1\n0 0 2\nnan nan nan\n0 0 4\n").encode()
    np.testing.assert_equal(read_depth(written(tmp_path, "a.pcd", text)), [[1, 2], [np.nan, 4]])
    write_cloud(tmp_path / "b.pcd", np.ones((4, 4)))
    for whole in (text, (tmp_path / "b.pcd").read_bytes(), (real / "pcd/office1.pcd").read_bytes()):
        with pytest.raises(InputError, match=r"cut\.pcd.* the cloud is cut"):
            read_depth(written(tmp_path, "cut.pcd", whole[: len(whole) - max(8, len(whole) // 50)]))
