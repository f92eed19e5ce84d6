"""`align --xmp` on libraries where a folder is no clock. A photo is dated rightly, or left alone."""

import io
import json
import shutil
import struct
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from helpers import finished, write_video, written
from PIL import Image

from firstrun.cache.sources import read_captures
from firstrun.media.xmp import time_in, update_sidecar

UNTRAINED = ["backbone=tiny", "pretrained=false", "image_size=48", "device=cpu"]
HOUR = timedelta(hours=1)
TIMES = [
    datetime(2024, 3, 29, 9) + HOUR * hours
    for hours in np.cumsum(np.random.default_rng(0).uniform(1, 5, 20))
]
TIMES = [time.replace(microsecond=0) for time in TIMES]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shot(name, scene, time, model, serial="", zone="", **more):
    exif = Image.Exif()
    exif[0x0110] = model
    exif.get_ifd(0x8769).update({0x9003: f"{time:%Y:%m:%d %H:%M:%S}", 0xA431: serial, 0x9011: zone})
    pixels = np.random.default_rng(scene).integers(256, size=(2, 2, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((96, 96)).save(
        path := written(Path(), name, b""), exif=exif, **more
    )
    return path


def put_forward():
    for n, time in enumerate(TIMES):
        shot(f"a/{n}.jpg", n, time, "Phone")
        yield shot(f"b/{n}.jpg", n, time + HOUR * (2 + (n >= 10)), "Reflex"), time


def received_copies():
    for n, time in enumerate(TIMES):
        original = shot(f"a/IMG_{n:04}.jpg", n, time, "Phone")
        yield shot(f"b/IMG_{5000 + n}.jpg", n, time + 2 * HOUR, "Phone"), time
        if n % 2:
            yield Path(shutil.copy(original, f"b/received{n}.jpg")), time


def one_model_in_one_folder():
    for n, time in enumerate(TIMES):
        yield shot(f"a/IMG_{n:04}.jpg", n, time, "Phone"), time
        yield shot(f"a/IMG_{5000 + n}.jpg", n, time + 2 * HOUR, "Phone"), time


def a_folder_for_each_day():
    """On the second day, the camera passes places of the first."""
    for n, time in enumerate(TIMES[:10]):
        shot(f"a/{n}.jpg", n, time, "Phone")
        yield shot(f"b/DSC_{n:04}.jpg", n, time + HOUR, "Reflex"), time
        yield (
            shot(f"c/DSC_{10 + n:04}.jpg", n if n < 3 else 50 + n, time + 73 * HOUR, "Reflex"),
            time + 72 * HOUR,
        )


def live_photos():
    for n, time in enumerate(TIMES):
        shot(f"a/IMG_{n}.JPG", n, time, "Phone")
        yield shot(f"b/{n}.jpg", n, time + HOUR, "Reflex"), time
        if n < 3:
            write_video(Path(f"a/IMG_{n}.MOV"), np.zeros((20, 32, 32, 3), np.uint8), 10)


def sidecars():
    return {path: path.read_bytes() for path in Path().rglob("*.xmp")}


@pytest.mark.parametrize(
    "library",
    [put_forward, received_copies, one_model_in_one_folder, a_folder_for_each_day, live_photos],
)
def test_no_photo_gets_a_wrong_time_and_most_end_up_right(library, cli):
    truth = dict(library())
    assert cli("align", *sorted(Path().iterdir()), "--xmp", *UNTRAINED)[0] == 0
    first, right = sidecars(), []
    for (path, true), capture in zip(truth.items(), read_captures(list(truth)), strict=True):
        packet = first.get(Path(f"{path}.xmp"))
        right.append(
            abs(datetime.fromisoformat(time_in(packet) if packet else capture.time) - true)
            < HOUR / 60
        )
        assert right[-1] or not packet
    assert np.mean(right) >= 0.8
    cli("align", *sorted(Path().iterdir()), "--xmp", *UNTRAINED)
    assert sidecars() == first


def test_only_what_we_wrote_and_nobody_changed_is_replaced_or_removed():
    photos = [shot(f"{n}.jpg", n, TIMES[0], "Reflex") for n in range(3)]
    assert all(update_sidecar(photo, TIMES[1]) for photo in photos)
    rated, corrected = Path("1.jpg.xmp"), Path("2.jpg.xmp")
    rated.write_text(
        rated.read_text().replace(
            "</rdf:Description>", "<xmp:Rating>4</xmp:Rating></rdf:Description>"
        )
    )
    corrected.write_text(corrected.read_text().replace("2024", "2023", 1))
    theirs = {path: path.read_bytes() for path in (rated, corrected)}
    assert [update_sidecar(photo, TIMES[2]) for photo in photos] == [True, False, False]
    assert time_in(Path("0.jpg.xmp").read_bytes()) == TIMES[2].isoformat()
    for photo in photos:
        update_sidecar(photo, None)
    assert sidecars() == theirs


def test_a_sidecar_hides_neither_keywords_nor_another_sidecar():
    keywords = '<dc:subject xmlns:dc="http://purl.org/dc/elements/1.1/"><rdf:Bag><rdf:li>heron</rdf:li></rdf:Bag></dc:subject>'
    rdf = f'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description>{keywords}</rdf:Description></rdf:RDF>'
    packet = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{rdf}</x:xmpmeta>'.encode()
    written(Path(), "b.xmp", packet)
    assert (
        not update_sidecar(shot("b.jpg", 0, TIMES[0], "Reflex"), TIMES[1])
        and not Path("b.jpg.xmp").exists()
    )
    assert update_sidecar(shot("a.jpg", 0, TIMES[0], "Reflex", xmp=packet), datetime(2024, 1, 2, 3))
    assert "heron" in Path("a.jpg.xmp").read_text()
    if shutil.which("exiftool"):
        tags = [
            "-Subject",
            "-XMP-exif:DateTimeOriginal",
            "-XMP-xmp:CreateDate",
            "-XMP-photoshop:DateCreated",
        ]
        assert finished(["exiftool", "-s3", *tags, "a.jpg.xmp"]).stdout.splitlines() == [
            "heron",
            *["2024:01:02 03:00:00"] * 3,
        ]


def test_sidecars_of_the_same_instant_and_of_a_video():
    photo = shot("a.jpg", 0, datetime(2021, 8, 14, 22, 30), "Phone", zone="-07:00")
    video = write_video(
        Path("b.mp4"),
        np.zeros((5, 32, 32, 3), np.uint8),
        5,
        {"creation_time": "2001-01-01T00:00:00Z"},
    )
    for path in (photo, video):
        written(
            Path(), f"{path}.xmp", '<rdf:Description exif:DateTimeOriginal="2021-08-15T05:30:00Z"/>'
        )
    assert [own.time[:16] for own in read_captures([photo, video])] == [
        "2021-08-14T22:30",
        "2021-08-15T05:30",
    ]


def test_canon_cr3():
    def box(kind, content):
        return struct.pack(">I4s", 8 + len(content), kind) + content

    first, second = Image.Exif(), Image.Exif()
    first[0x0110], second[0x9003] = "Canon EOS R6", "2024:06:01 12:00:00"
    tables = box(b"CMT1", first.tobytes()[6:]) + box(b"CMT2", second.tobytes()[6:])
    canon = box(b"uuid", bytes.fromhex("85c0b687820f11e08111f4ce462b6a48") + tables)
    Image.new("RGB", (32, 32)).save(preview := io.BytesIO(), "JPEG")
    data = (
        box(b"ftyp", b"crx \0\0\0\1crx isom")
        + box(b"moov", canon)
        + box(b"mdat", preview.getvalue())
    )
    [capture] = read_captures([written(Path(), "a.CR3", data)])
    assert (capture.photo, capture.time) == (True, "2024-06-01T12:00:00") and "R6" in capture.camera


def test_joined_transport_streams_have_their_whole_length(cli):
    from helpers import write_aac

    noise = np.random.default_rng(0).normal(0, 0.1, (1, 16000 * 20)) * np.repeat(
        np.random.default_rng(1).random(200), 1600
    )
    parts = [
        write_aac(Path(f"{n}.ts"), part, 16000).read_bytes()
        for n, part in enumerate(np.split(noise, 2, 1))
    ]
    printed = cli(
        "align",
        write_aac(Path("whole.m4a"), noise, 16000),
        written(Path(), "a.MTS", b"".join(parts)),
        "--json",
    )[1]
    assert json.loads(printed)["files"][1]["duration"] == pytest.approx(20, abs=0.5)


def test_an_empty_folder_is_refused(cli):
    Path("empty").mkdir()
    assert cli("align", "empty", "--xmp", *UNTRAINED)[0] == 2
