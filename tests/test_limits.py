"""Each limit in docs/files.md is the one that is enforced, before the work."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, write_aac, written
from PIL import Image

import firstrun

TABLE = (ROOT / "docs/files.md").read_text().partition("## Limits")[2]
LIMITS = {
    name: (int(n.replace(",", "")), unit)
    for name, n, unit in re.findall(r"\| (.+) \| ([\d,]+) ?(\w*) \|", TABLE)
}
TOPIC = "<topic><id>{}</id><title>{}</title></topic>"


def call(name, *args):
    module, function = name.rsplit(".", 1)
    return getattr(importlib.import_module(f"firstrun.{module}"), function)(*args)


def frames(path, demo):
    return firstrun.write_run("robot2009", path, demo("robot2009").test, "runs")


def prior(path, demo):
    folder = demo("plant2025").test
    values = np.full((len(firstrun.items("plant2025", folder)), 1), 0.5)
    return firstrun.write_run("plant2025", values, folder, "runs", ["1"], prior=path)


# The file's name, how it starts, and what reads it.
SIZES = {
    "A photo's file": (
        "a.jpg",
        b"\xff\xd8\xff",
        lambda path, _: call("media.photos.read_photo", path),
    ),
    "A point cloud's file": (
        "a.pcd",
        b"",
        lambda path, _: call("media.clouds.read_points", path, "m"),
    ),
    "A recording's file": (
        "a.wav",
        b"RIFF",
        lambda path, _: call("media.containers.opened", path).__enter__(),
    ),
    "Lifelog metadata": (
        "metadata.xml",
        b"<users>",
        lambda path, _: firstrun.items("adlt2018", path.parent),
    ),
    "A topics file": (
        "a.xml",
        b"<topics>",
        lambda path, _: call("datasets.lifelog.topics.read_topics", path),
    ),
    "A YAML file": ("a.yaml", b"", lambda path, _: call("config.read_yaml", path)),
    "A plant's XML file": (
        "a.xml",
        b"<Image><ObservationId>",
        lambda path, _: firstrun.items("plant2014", path.parent),
    ),
    "A `.mat`": ("a.mat", b"MATLAB", lambda path, _: firstrun.items("robot2014", path.parent)),
    "A lifelog's table by the minute": (
        "a.csv",
        b"minute_id,local_time\n" + b"a,2018-05-03_08:00\n" * 9999,
        lambda path, _: firstrun.items("adlt2018", path.parent),
    ),
    "A CSV for `write-run`": ("a.csv", b"", frames),
    "A `.npy` or `.npz`": ("a.npy", b"", frames),
    "A prior": ("a.csv", b"", prior),
    "A `plant2014` run": ("a.run", b"", lambda path, _: firstrun.read_run("plant2014", path)),
    "The `plant2025` training table": (
        "a.csv",
        b"image_name;species_id\n",
        lambda path, _: firstrun.train("plant2025", path.parent, "../model", "smoke", table=path),
    ),
    "A CSV of concepts or labels": (
        "a.csv",
        b"",
        lambda path, demo: call(
            "datasets.lifelog.tags.read_tags",
            path,
            call("datasets.lifelog.records.read_collection", demo("lmrt2018").test),
        ),
    ),
    "A list of image ids": (
        "a.txt",
        b"",
        lambda path, _: firstrun.check("lmrt2018", written(Path(), "a_run1.csv", "1,a,1\n"), path),
    ),
    "Any other run, truth or table": (
        "a.txt",
        b"",
        lambda path, _: firstrun.read_run("plant2011", path),
    ),
}


def photos(count, days=False):
    for n in range(count):
        Image.new("RGB", (4, 4)).save(
            written(Path(), f"data/{n % 2}/IMG_2020010{1 + n * days}_10000{n}.jpg", b"")
        )
    return Path("data")


def topics(text):
    return call(
        "datasets.lifelog.topics.read_topics", written(Path(), "t.xml", f"<topics>{text}</topics>")
    )


def cloud():
    header = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 3\nHEIGHT 1\nPOINTS 3\nDATA ascii\n"
    return call("media.clouds.read_points", written(Path(), "a.pcd", header + "0 0 1\n" * 3), "m")


def sounds(count):
    return [write_aac(Path(f"{n}.m4a"), np.zeros((1, 8000)), 8000) for n in range(count)]


# The constant, a lower value for it, and what then passes that.
COUNTS = {
    "Files in a data folder": (
        "io.files.MAX_FILES",
        2,
        lambda _: firstrun.items("plant2014", photos(3)),
    ),
    "Levels in a data folder": (
        "io.files.MAX_DEPTH",
        0,
        lambda _: firstrun.items("plant2014", photos(3)),
    ),
    "Pixels in a photo": (
        "media.photos.MAX_PIXELS",
        15,
        lambda _: call("media.photos.read_photo", next(photos(1).rglob("*.jpg"))),
    ),
    "Points in a cloud": ("media.clouds.MAX_POINTS", 2, lambda _: cloud()),
    "Hours in a recording": (
        "media.containers.MAX_HOURS",
        0,
        lambda _: call("media.containers.refuse_long", Path("a"), 1),
    ),
    "Media files in an event": (
        "datasets.events.records.MAX_MEDIA",
        2,
        lambda _: firstrun.items("sem2015", photos(3)),
    ),
    "Recordings for `align`": (
        "sync.align.MAX_RECORDINGS",
        2,
        lambda _: call("sync.align.align_files", sounds(3)),
    ),
    "Days in a lifelog": (
        "datasets.lifelog.records.MAX_DAYS",
        2,
        lambda _: firstrun.items("adlt2018", photos(3, True)),
    ),
    "Topics": (
        "datasets.lifelog.topics.MAX_TOPICS",
        1,
        lambda _: topics(TOPIC.format(1, "a") + TOPIC.format(2, "b")),
    ),
    "Characters in a topic's field": (
        "datasets.lifelog.topics.MAX_CHARACTERS",
        3,
        lambda _: topics(TOPIC.format(1, "four")),
    ),
    "Columns for `write-run`": (
        "io.arrays.MAX_COLUMNS",
        4,
        lambda demo: frames(written(Path(), "a.csv", "0,0,0,0,0,0,0,1\n"), demo),
    ),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_row_has_a_case():
    assert LIMITS.keys() == SIZES.keys() | COUNTS.keys() and len(LIMITS) == TABLE.count("\n| ") - 1


@pytest.mark.parametrize("name", SIZES)
def test_a_file_over_its_limit(name, demo, tmp_path):
    (number, unit), (file, start, read) = LIMITS[name], SIZES[name]
    megabytes = number * {"MB": 1, "GB": 1024}[unit]
    with (path := written(tmp_path, f"data/{file}", start)).open("ab") as opened:
        opened.truncate((megabytes << 20) + 1)  # It takes no room on the disk.
    with pytest.raises(firstrun.InputError, match=rf"limit of ({megabytes}|{megabytes:,}) MB"):
        read(path, demo)
    path.unlink()


@pytest.mark.parametrize("name", COUNTS)
def test_a_count_over_its_limit(name, demo, monkeypatch):
    constant, lower, work = COUNTS[name]
    module, key = constant.rsplit(".", 1)
    module = importlib.import_module(f"firstrun.{module}")
    assert getattr(module, key) == LIMITS[name][0]
    demo("robot2009")
    monkeypatch.setattr(module, key, lower)
    with pytest.raises(firstrun.InputError, match=r"limit|more than|at most"):
        work(demo)


def test_far_too_many_rows_are_refused_before_they_are_parsed(demo):
    with pytest.raises(firstrun.InputError, match="rows"):
        frames(written(Path(), "a.csv", "0.1,0.9\n" * 9000 + "0.1,broken\n"), demo)
