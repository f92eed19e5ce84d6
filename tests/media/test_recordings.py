"""Capture times as cameras and recorders write them, and sound that stays in its place."""

from datetime import datetime

import numpy as np
import pytest
from helpers import write_aac, write_tracks
from PIL import ExifTags, Image
from scipy.signal import correlate, resample_poly

from firstrun.datasets.events.demo import music, write_wav
from firstrun.datasets.events.records import read_event
from firstrun.media.capture import parse_stamp, read_capture
from firstrun.media.sound import RATE, read_sound
from firstrun.media.video import KeyFrameDecoder

REAL_TIMES = {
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


@pytest.fixture(scope="module")
def tune():
    """Twelve seconds of music, at RATE."""
    return music(12, np.random.default_rng(0), RATE)


def delay_and_similarity(path, expected):
    """Return the samples by which a file's sound is late, and its correlation at that delay.

    The first two seconds are left out, so that the delay is measured after any damage there.
    """
    sound = read_sound(path).astype(float)
    start = 2 * RATE
    products = correlate(sound[start:], expected[start:])
    correlations = products / np.linalg.norm(sound) / np.linalg.norm(expected)
    no_delay = len(expected) - start - 1  # The position of lag 0 in a full correlation.
    return correlations.argmax() - no_delay, correlations.max()


def test_a_repeated_tag_counts_with_its_last_value(tmp_path):
    tags = {
        "date": "2001-01-01T00:00:00Z;2024-01-28T09:54:20Z",
        "timecode": "01:00:00;00;09:54:20;00",
    }
    path = write_tracks(tmp_path / "a.mkv", [np.zeros(8000)], 8000, tags, video=True)

    capture = read_capture(path)
    assert capture.stamp == "2024-01-28T09:54:20+00:00"
    assert capture.counter == pytest.approx(9 * 3600 + 54 * 60 + 20, abs=60)  # 09:54:20


@pytest.mark.parametrize(("pattern", "time"), REAL_TIMES.items())
def test_real_capture_times(real, pattern, time):
    path = next((real / "media").glob(pattern))
    capture = read_capture(path)

    found = datetime.fromisoformat(capture.time)
    expected = datetime.fromisoformat(time)
    assert abs((found - expected).total_seconds()) < 0.05
    assert found.utcoffset() == expected.utcoffset()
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

    path = real / "media/video_rotate.mp4"
    with av.open(path) as container:
        # The middle of the first of eight parts, from a duration in microseconds.
        first_key_time = container.duration / 16e6
        frame = next(frame for frame in container.decode(video=0) if frame.time >= first_key_time)
        assert frame.rotation % 180 == 90
        # FFmpeg gives the angle counter-clockwise, and so does Pillow take it.
        upright = frame.to_image().rotate(frame.rotation, expand=True)
        expected = np.asarray(upright.resize((32, 32)), float)

    first_key_frame = KeyFrameDecoder(32).decode(path)[0]
    assert abs(first_key_frame - expected).mean() < 6


@pytest.mark.parametrize("rate", [16000, 44100])
def test_a_click_stays_in_place_through_aac_and_opposite_phase(rate, tmp_path):
    seconds = np.arange(2 * rate) / rate
    click = np.exp(-(((seconds - 1) / 2e-4) ** 2)) / 2  # A narrow bell, at one second.
    channels = np.stack([click, -click])  # Their plain mean is silence.
    write_wav(tmp_path / "a.wav", np.ascontiguousarray(channels.T), rate)
    write_aac(tmp_path / "a.m4a", channels, rate)

    for name in ("a.wav", "a.m4a"):
        amplitudes = abs(read_sound(tmp_path / name))
        assert amplitudes.argmax() == RATE
        assert amplitudes.max() > 0.3


@pytest.mark.parametrize("unused", ["silence", "hiss", "no decoder", "time code"])
def test_the_sound_is_found_in_any_track_or_channel(unused, tune, tmp_path):
    path = tmp_path / "a.mov"
    noise = np.random.default_rng(1).normal(size=len(tune))
    if unused == "time code":
        # A loud square wave in one channel, and the tune, faint, in the other.
        square_wave = np.repeat(np.sign(noise[::2]), 2) / 2
        write_wav(path, np.column_stack([square_wave, tune / 10]), RATE)
    else:
        level = 0 if unused == "silence" else 0.01
        write_tracks(path, [noise * level, tune], RATE)
    if unused == "no decoder":
        # Change the first track's codec from PCM to one that FFmpeg cannot decode.
        content = path.read_bytes()
        path.write_bytes(content.replace(b"sowt\0\0\0\0\0\0\0\1", b"apac\0\0\0\0\0\0\0\1", 1))

    delay, similarity = delay_and_similarity(path, tune)
    assert delay == 0
    assert similarity > 0.7


@pytest.mark.parametrize("filler", [0, 255, 77])
def test_a_damaged_packet_moves_nothing(filler, tune, tmp_path):
    import av

    tune_at_48k = resample_poly(tune, up=6, down=1)
    path = write_aac(tmp_path / "a.m4a", tune_at_48k[None], 48000)
    with av.open(path) as container:
        places = [(packet.pos, packet.size) for packet in container.demux()]
    start, size = places[40]
    content = bytearray(path.read_bytes())
    content[start : start + size] = [filler] * size
    path.write_bytes(content)

    delay, _ = delay_and_similarity(path, tune)
    assert delay == 0


@pytest.mark.parametrize(
    ("name", "file_format"),
    [("a.NEF", "TIFF"), ("a.insp", "JPEG"), ("a", "JPEG"), ("a.avif", "AVIF")],
)
def test_a_photo_is_told_by_its_content(name, file_format, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:06:01 12:00:00"
    Image.new("RGB", (16, 16)).save(tmp_path / name, file_format, exif=exif.tobytes())

    capture = read_capture(tmp_path / name)
    assert capture.photo is True
    assert capture.video is False
    assert capture.time == "2024-06-01T12:00:00"


@pytest.mark.parametrize(
    ("code", "stamp", "time", "is_doubted"),
    [
        # The code refines the stamp: 5 frames, of 25 a second, are 0.2 s.
        ("12:00:03:05", "12:00:00", "2024-06-01T12:00:03.200000+00:00", False),
        # The code is in local time, two hours ahead of the stamp.
        ("14:00:00:10", "12:00:00", "2024-06-01T14:00:00.400000+02:00", False),
        # Midnight lies between the two.
        ("00:00:02:00", "23:59:59", "2024-06-02T00:00:02+00:00", False),
        # The code counts something else.
        ("01:12:00:00", "12:00:00", "2024-06-01T12:00:00+00:00", True),
        # The code is not set.
        ("00:00:00:00", "12:00:00", "2024-06-01T12:00:00+00:00", False),
        # Nothing gives the date.
        ("10:00:00:00", None, "1970-01-01T10:00:00", False),
    ],
)
def test_time_codes(code, stamp, time, is_doubted, tune, tmp_path):
    tags = {"timecode": code}
    if stamp:
        tags["creation_time"] = f"2024-06-01T{stamp}Z"
    path = write_tracks(tmp_path / "a.mov", [tune], RATE, tags, video=True)

    capture = read_capture(path)
    assert capture.time == time
    assert bool(capture.doubt) == is_doubted


def test_a_time_reference_without_a_date_takes_the_events(tune, tmp_path):
    ten_o_clock = 10 * 3600  # A time reference counts samples since midnight.
    dated_tags = {
        "origination_date": "2024-06-01",
        "origination_time": "09:00:00",
        "time_reference": str(ten_o_clock * RATE),
    }
    dateless_tags = {"time_reference": str((ten_o_clock + 5) * RATE)}
    odd_name = "\u3000\U0001f468\u200d\U0001f3a4.wav"  # A wide space, and a joined emoji.
    write_tracks(tmp_path / "a" / odd_name, [tune], RATE, dated_tags)
    write_tracks(tmp_path / "b/b.wav", [tune], RATE, dateless_tags)

    dated, dateless = [item.capture for item in read_event(tmp_path).items]
    assert dated.time == "2024-06-01T10:00:00"
    assert "3600 s from" in dated.doubt  # Its stamp is an hour earlier.
    assert dateless.time == "2024-06-01T10:00:05"
    assert "has no date" in dateless.doubt


def test_tags_that_are_not_utf8_do_not_stop_a_file(tmp_path):
    tags = {"title": "XXXX", "date": "2015-05-16 10:00:26"}
    two_seconds = music(2, np.random.default_rng(0), RATE)
    path = write_tracks(tmp_path / "a.wav", [two_seconds], RATE, tags)
    path.write_bytes(path.read_bytes().replace(b"XXXX", b"\xe9\xff\xfeX"))

    assert read_capture(path).time == "2015-05-16T10:00:26"
    assert len(read_sound(path)) == 2 * RATE
