from datetime import datetime

import numpy as np
import pytest
from helpers import write_aac, write_tracks
from PIL import Image
from scipy.signal import correlate, resample_poly

from firstrun.datasets.events.demo import music, write_wav
from firstrun.datasets.events.records import read_event
from firstrun.media.capture import parse_stamp, read_capture
from firstrun.media.sound import RATE, read_sound
from firstrun.media.video import KeyFrameDecoder

TIMES = {
    "Canon_40D.jpg": "2008-05-30T15:56:01",
    "Nikon_D70.jpg": "2008-03-15T09:52:01",
    "DSCN0010.jpg": "2008-10-22T16:28:39",
    "*Kathmandu.jpg": "2024-04-14T02:20:31+05:45",
    "*Montevideo.jpg": "2024-04-13T17:35:30-03:00",
    "IMG_7943.HEIC": "2026-03-23T15:57:20+01:00",
    "IMG_7943_HEVC.MOV": "2026-03-23T15:57:19+01:00",
    "20240128_105420.mp4": "2024-01-28T09:54:20+00:00",
    "video_rotate.mp4": "2019-02-15T21:13:20+00:00",
    "VID_20191220_170832.mp4": "2019-12-20T20:08:34+00:00",
    "A101_3.WAV": "2018-12-31T12:40:59.6",
}


def test_a_repeated_tag_counts_with_its_last_value(tmp_path):
    tags = {
        "date": "2001-01-01T00:00:00Z;2024-01-28T09:54:20Z",
        "timecode": "01:00:00;00;09:54:20;00",
    }
    capture = read_capture(
        write_tracks(tmp_path / "a.mkv", [np.zeros(8000)], 8000, tags, video=True)
    )
    assert capture.stamp == "2024-01-28T09:54:20+00:00"
    assert capture.counter == pytest.approx(9 * 3600 + 54 * 60 + 20, abs=60)


@pytest.mark.parametrize(("pattern", "time"), TIMES.items())
def test_real_capture_times(real, pattern, time):
    capture = read_capture(next((real / "media").glob(pattern)))
    found, expected = datetime.fromisoformat(capture.time), datetime.fromisoformat(time)
    assert (
        abs((found - expected).total_seconds()) < 0.05 and found.utcoffset() == expected.utcoffset()
    )
    assert capture.marks_end == pattern.startswith("VID_")


def test_an_edited_photo_is_undated(real):
    assert read_capture(real / "media/Canon_40D_photoshop_import.jpg").time == ""


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("0000:00:00 00:00:00", None),
        ("    :  :     :  :  ", None),
        ("2015:05:16 24:10:00", datetime(2015, 5, 16, 0, 10)),
        ("2015:05:16 10:10: 5\0", datetime(2015, 5, 16, 10, 10, 5)),
        ("2015:05:16 10:10:05   :  ", datetime(2015, 5, 16, 10, 10, 5)),
    ],
)
def test_what_cameras_write(text, time):
    assert parse_stamp(text) == time


def test_rotated_video_comes_out_as_ffmpeg_shows_it(real):
    import av

    with av.open(real / "media/video_rotate.mp4") as container:
        frame = next(f for f in container.decode(video=0) if f.time >= container.duration / 16e6)
        # FFmpeg gives the angle counter-clockwise, and so does Pillow take it.
        assert frame.rotation % 180 == 90
        expected = np.asarray(
            frame.to_image().rotate(frame.rotation, expand=True).resize((32, 32)), float
        )
    assert abs(KeyFrameDecoder(32).decode(real / "media/video_rotate.mp4")[0] - expected).mean() < 6


@pytest.mark.parametrize("rate", [16000, 44100])
def test_a_click_stays_in_place_through_aac_and_opposite_phase(rate, tmp_path):
    click = np.exp(-(((np.arange(2 * rate) / rate - 1) / 2e-4) ** 2)) / 2
    write_wav(tmp_path / "a.wav", np.stack([click, -click], 1), rate)
    write_aac(tmp_path / "a.m4a", np.stack([click, -click]), rate)
    for name in ("a.wav", "a.m4a"):
        sound = abs(read_sound(tmp_path / name))
        assert sound.argmax() == RATE and sound.max() > 0.3


def shift(path, sound):
    """Samples by which the file is late, and how alike it is then."""
    read = read_sound(path).astype(float)
    sums = (
        correlate(read[2 * RATE :], sound[2 * RATE :])
        / np.linalg.norm(read)
        / np.linalg.norm(sound)
    )
    return sums.argmax() - (len(sound) - 2 * RATE - 1), sums.max()


@pytest.fixture(scope="module")
def tune():
    return music(12, np.random.default_rng(0), RATE)


@pytest.mark.parametrize("unused", ["silence", "hiss", "no decoder", "time code"])
def test_the_sound_is_found_in_any_track_or_channel(unused, tune, tmp_path):
    noise, path = np.random.default_rng(1).normal(size=len(tune)), tmp_path / "a.mov"
    write_tracks(path, [noise * 0.01 * (unused != "silence"), tune], RATE)
    if unused == "no decoder":
        path.write_bytes(
            path.read_bytes().replace(b"sowt\0\0\0\0\0\0\0\1", b"apac\0\0\0\0\0\0\0\1", 1)
        )
    if unused == "time code":
        write_wav(path, np.column_stack([np.repeat(np.sign(noise[::2]), 2) / 2, tune / 10]), RATE)
    late, alike = shift(path, tune)
    assert late == 0 and alike > 0.7


@pytest.mark.parametrize("filler", [0, 255, 77])
def test_a_damaged_packet_moves_nothing(filler, tune, tmp_path):
    import av

    path = write_aac(tmp_path / "a.m4a", resample_poly(tune, 6, 1)[None], 48000)
    with av.open(path) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][40]
    data = path.read_bytes()
    path.write_bytes(data[:start] + bytes([filler]) * size + data[start + size :])
    assert shift(path, tune)[0] == 0


@pytest.mark.parametrize(
    ("name", "form"), [("a.NEF", "TIFF"), ("a.insp", "JPEG"), ("a", "JPEG"), ("a.avif", "AVIF")]
)
def test_a_photo_is_told_by_its_content(name, form, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2024:06:01 12:00:00"
    Image.new("RGB", (16, 16)).save(tmp_path / name, form, exif=exif.tobytes())
    capture = read_capture(tmp_path / name)
    assert (capture.photo, capture.video, capture.time) == (True, False, "2024-06-01T12:00:00")


@pytest.mark.parametrize(
    ("code", "stamp", "time", "doubted"),
    [
        ("12:00:03:05", "12:00:00", "2024-06-01T12:00:03.200000+00:00", False),
        ("14:00:00:10", "12:00:00", "2024-06-01T14:00:00.400000+02:00", False),
        ("00:00:02:00", "23:59:59", "2024-06-02T00:00:02+00:00", False),
        ("01:12:00:00", "12:00:00", "2024-06-01T12:00:00+00:00", True),
        ("00:00:00:00", "12:00:00", "2024-06-01T12:00:00+00:00", False),
        ("10:00:00:00", None, "1970-01-01T10:00:00", False),
    ],
)
def test_time_codes(code, stamp, time, doubted, tune, tmp_path):
    tags = {"timecode": code} | ({"creation_time": f"2024-06-01T{stamp}Z"} if stamp else {})
    capture = read_capture(write_tracks(tmp_path / "a.mov", [tune], RATE, tags, video=True))
    assert (capture.time, bool(capture.doubt)) == (time, doubted)


def test_a_time_reference_without_a_date_takes_the_events(tune, tmp_path):
    dated = {
        "origination_date": "2024-06-01",
        "origination_time": "09:00:00",
        "time_reference": str(36000 * RATE),
    }
    write_tracks(tmp_path / "a/\u3000\U0001f468\u200d\U0001f3a4.wav", [tune], RATE, dated)
    write_tracks(tmp_path / "b/b.wav", [tune], RATE, {"time_reference": str(36005 * RATE)})
    far, dateless = (item.capture for item in read_event(tmp_path).items)
    assert (far.time, dateless.time) == ("2024-06-01T10:00:00", "2024-06-01T10:00:05")
    assert "3600 s from" in far.doubt and "has no date" in dateless.doubt


def test_tags_that_are_not_utf8_do_not_stop_a_file(tmp_path):
    tags = {"title": "XXXX", "date": "2015-05-16 10:00:26"}
    path = write_tracks(tmp_path / "a.wav", [music(2, np.random.default_rng(0), RATE)], RATE, tags)
    path.write_bytes(path.read_bytes().replace(b"XXXX", b"\xe9\xff\xfeX"))
    assert read_capture(path).time == "2015-05-16T10:00:26" and len(read_sound(path)) == 2 * RATE
