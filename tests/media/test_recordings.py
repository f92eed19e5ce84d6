from datetime import datetime

import numpy as np
import pytest
from helpers import write_aac

from firstrun.demo.sem2015 import write_wav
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


@pytest.mark.parametrize(("pattern", "time"), TIMES.items())
def test_real_capture_times(real, pattern, time):
    capture = read_capture(next((real / "media").glob(pattern)))
    found, expected = datetime.fromisoformat(capture.time), datetime.fromisoformat(time)
    assert abs((found - expected).total_seconds()) < 0.05 and found.utcoffset() == expected.utcoffset()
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
        expected = np.asarray(frame.to_image().rotate(frame.rotation, expand=True).resize((32, 32)), float)
    assert abs(KeyFrameDecoder(32).decode(real / "media/video_rotate.mp4")[0] - expected).mean() < 6


@pytest.mark.parametrize("rate", [16000, 44100])
def test_a_click_stays_in_place_through_aac_and_opposite_phase(rate, tmp_path):
    click = np.exp(-(((np.arange(2 * rate) / rate - 1) / 2e-4) ** 2)) / 2
    write_wav(tmp_path / "a.wav", np.stack([click, -click], 1), rate)
    write_aac(tmp_path / "a.m4a", np.stack([click, -click]), rate)
    for name in ("a.wav", "a.m4a"):
        sound = abs(read_sound(tmp_path / name))
        assert sound.argmax() == RATE and sound.max() > 0.3
