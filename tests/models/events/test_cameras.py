"""Several cameras' photos of one outing: the lag between them, `align`, and the times that it reads and writes."""

import csv
import io
import json
import shutil
import struct
from datetime import datetime, timedelta

import numpy as np
import pytest
from helpers import finished, written
from PIL import Image

import firstrun
from firstrun.cache.sources import read_captures
from firstrun.media.capture import Capture, _counted, _time_of_day
from firstrun.models.events.outings import PLAIN, Outing, Recipe, _shares, _to_nearest
from firstrun.models.events.pictures import Pictures

UNTRAINED = ["backbone=tiny", "pretrained=false", "image_size=48"]
NOON, FAST = datetime(2024, 6, 1, 12), timedelta(days=1, minutes=2)


def outing(scenes, times, parts, recipe):
    """Photos of one scene have a cosine of about 0.6."""
    generator, count = np.random.default_rng(0), len(times)
    features = generator.normal(size=(max(scenes) + 1, 200))[scenes] + 0.8 * generator.normal(
        size=(count, 200)
    )
    pictures = Pictures(np.arange(count), np.zeros(count), features, np.full((count, 2), np.nan))
    return Outing(pictures, np.array(times, float), np.array(parts), recipe)


@pytest.mark.parametrize("recipe", [Recipe(), PLAIN])
def test_alike_photos_at_about_the_same_times_give_the_lag(recipe):
    times = np.cumsum(np.random.default_rng(1).uniform(2000, 20000, 12))
    later = times + 90000 + np.resize([-60, 0, 60], 12)
    [match] = outing([*range(12)] * 2, [*times, *later], [0] * 12 + [1] * 12, recipe).joins(0, 0.5)
    assert abs(match.lag - 90000) <= 60 < match.error < 300


def test_the_same_places_at_other_times_give_no_lag():
    generator = np.random.default_rng(2)
    unrelated = outing(
        [*range(12)] * 2, generator.uniform(0, 1e6, 24), [0] * 12 + [1] * 12, Recipe()
    )
    assert list(unrelated.joins(0, 0.5)) == [] and len(list(unrelated.joins(0, 0))) == 1


def test_a_placed_gallery_helps_the_next():
    """The third shares no scene with the first."""
    times = np.cumsum(np.random.default_rng(1).uniform(2000, 20000, 16))
    scenes, parts = [*range(8), *range(16), *range(8, 16)], np.repeat([0, 1, 2], [8, 16, 8])
    chain = outing(scenes, times[scenes] + 5e4 * parts, parts, Recipe())
    assert len(list(chain.joins(0, 0.5))) == 2 and chain.times == pytest.approx(times[scenes])


def test_occasions_and_nearest_photos_agree_with_all_pairs():
    times, others = 1.7e9 + np.random.default_rng(0).integers(0, 9000, (2, 50)).astype(float)
    assert _shares(times, 600) == pytest.approx(
        1 / np.exp(-abs(times[:, None] - times) / 600).sum(1)
    )
    assert _to_nearest(times, others).tolist() == abs(times[:, None] - others).min(1).tolist()


def exif_of(time, model="", zone=""):
    exif = Image.Exif()
    exif.endian, exif[0x0110] = "<", model
    exif.get_ifd(0x8769).update({0x9003: f"{time:%Y:%m:%d %H:%M:%S}", 0x9011: zone})
    return exif.tobytes()


@pytest.fixture
def mixed(tmp_path):
    """A phone that knows its zone, and a camera whose clock is a day and two minutes ahead."""
    (folder := tmp_path / "trip").mkdir()
    for n in range(10):
        scene = Image.fromarray(
            np.random.default_rng(n).integers(256, size=(2, 2, 3), dtype=np.uint8)
        ).resize((96, 96))
        time = NOON + timedelta(minutes=17 * n * n)
        scene.save(folder / f"a{n}.jpg", exif=exif_of(time, "Phone", "+02:00"))
        scene.save(folder / f"b{n}.jpg", exif=exif_of(time + FAST, "Reflex"), quality=60)
    return folder


def test_align_sorts_a_folder_by_camera_and_writes_sidecars_once(mixed, cli):
    theirs = written(mixed, "b1.jpg.xmp", "<x:xmpmeta>an editor's history</x:xmpmeta>")
    before = {path: path.read_bytes() for path in mixed.iterdir()}
    status, printed, warned = cli("align", mixed, "--xmp", *UNTRAINED)
    assert status == 0 and "1 day 2 min fast, give or take" in printed and theirs.stem in warned
    assert {path: path.read_bytes() for path in before} == before
    assert "<exif:DateTimeOriginal>2024-06-01T13:08:00+02:00<" in (mixed / "b2.jpg.xmp").read_text()
    assert cli("align", mixed, "--xmp", *UNTRAINED)[1] == printed
    cameras = json.loads(cli("align", mixed, "--json", "--reference", "reflex", *UNTRAINED)[1])[
        "cameras"
    ]
    assert [(own["camera"], own["fast"]) for own in cameras] == [
        ("Phone", pytest.approx(-86520, abs=1)),
        ("Reflex", 0),
    ]
    if shutil.which("exiftool"):
        read = finished(
            ["exiftool", "-s3", "-XMP-exif:DateTimeOriginal", mixed / "b2.jpg.xmp"]
        ).stdout
        assert read.strip() == "2024:06:01 13:08:00+02:00"


def test_a_run_has_the_references_zone_a_confidence_and_the_pairs(mixed, tmp_path, cli):
    for path in sorted(mixed.iterdir()):
        written(tmp_path, f"event/{path.name[0]}/{path.name}", path.read_bytes())
    firstrun.predict(
        "sem2015",
        tmp_path / "event",
        tmp_path / "runs",
        backbone="tiny",
        pretrained=False,
        image_size=48,
    )
    times = dict(csv.reader((tmp_path / "runs/firstrun_run1_times.csv").read_text().splitlines()))
    assert times["b/b0.jpg"] == "2024-06-01 12:00:00.000000+02:00"
    gallery = json.loads((tmp_path / "runs/firstrun_run1.json").read_text())["galleries"]["b"]
    assert gallery["confidence"] > 0.5 and 0 < gallery["error"] < 1800
    assert cli("report", "sem2015", tmp_path / "runs", "--out", tmp_path / "a.html")[0] == 0
    assert (
        "The photos that tie b to a" in (page := (tmp_path / "a.html").read_text())
        and "image/jpeg" in page
    )


def test_the_times_of_raw_photos_and_in_xmp(tmp_path):
    def jpeg(**more):
        Image.new("RGB", (8, 8)).save(data := io.BytesIO(), "JPEG", **more)
        return data.getvalue()

    packet = b'<rdf:Description xmp:CreateDate="2001-01-01T00:00:00" exif:DateTimeOriginal="2024-06-01T12:00:00"/>'
    after_magic, preview = exif_of(NOON)[10:], jpeg(exif=exif_of(NOON))
    files = {
        "a.rw2": b"IIU\0" + after_magic,
        "b.orf": b"IIRO" + after_magic,
        "c.raf": b"FUJIFILMCCD-RAW ".ljust(84) + struct.pack(">II", 92, len(preview)) + preview,
        "d.jpg": jpeg(xmp=packet),
        "e.jpg": jpeg(exif=exif_of(NOON + FAST)),
    }
    written(tmp_path, "e.xmp", packet)
    captures = read_captures([written(tmp_path, name, data) for name, data in files.items()])
    assert [(capture.photo, capture.time) for capture in captures] == [
        (True, "2024-06-01T12:00:00")
    ] * 5


@pytest.mark.parametrize(
    ("code", "stamp", "expected"),
    [
        (
            "18:00:00:00",
            "18:01:04",
            "18:01:04.800000",
        ),  # 64,800 s of 30 frames, played at 30 / 1.001.
        ("18:00:00:00", "18:00:01", "18:00:00"),
        ("18:00:00;00", "18:01:04", "18:00:00"),
    ],
)
def test_a_time_code_without_dropped_frames_is_read_as_the_stamp_agrees(code, stamp, expected):
    counter = _time_of_day({"timecode": code}, 48000, 30000 / 1001)
    assert (
        _counted(Capture(time=f"2024-06-01T{stamp}"), *counter, None).time
        == f"2024-06-01T{expected}"
    )


def test_a_recording_without_a_duration_in_its_header(tmp_path):
    import av

    with av.open(str(tmp_path / "a.webm"), "w", options={"live": "1"}) as container:
        stream = container.add_stream("libopus", 48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 3 * 48000), np.int16), layout="mono")
        frame.sample_rate, frame.pts = 48000, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    assert read_captures([tmp_path / "a.webm"])[0].seconds == pytest.approx(3, abs=0.05)


def test_some_galleries_of_an_event_take_their_times_from_it(tmp_path):
    pytest.importorskip("torch")
    from firstrun.models.events.cameras import read_items

    for gallery in "abc":
        Image.new("RGB", (8, 8)).save(written(tmp_path, f"{gallery}/1.jpg", b""))
    written(
        tmp_path,
        "timestamps.csv",
        "".join(f"{name}/1.jpg,2024-06-0{n} 12:00\n" for n, name in enumerate("abc", 1)),
    )
    items = read_items([tmp_path / "c", tmp_path / "a"])
    assert [item.capture.time for item in items] == ["2024-06-03T12:00:00", "2024-06-01T12:00:00"]
