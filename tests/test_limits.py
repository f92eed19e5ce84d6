"""Each limit in docs/files.md is the one that is enforced, before the work."""

import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import ROOT, write_aac, written
from PIL import Image

import firstrun
from firstrun.config import read_yaml
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.tags import read_tags
from firstrun.datasets.lifelog.topics import read_topics
from firstrun.media import containers
from firstrun.media.clouds import read_points
from firstrun.media.photos import read_photo
from firstrun.sync.align import align_files

MB = 1 << 20
TABLE = (ROOT / "docs/files.md").read_text().partition("## Limits")[2]
CLOUD_OF_THREE_POINTS = """\
FIELDS x y z
SIZE 4 4 4
TYPE F F F
COUNT 1 1 1
WIDTH 3
HEIGHT 1
POINTS 3
DATA ascii
0 0 1
0 0 1
0 0 1
"""


class Limit(NamedTuple):
    number: int
    unit: str


class SizeCase(NamedTuple):
    file_name: str
    read: Callable  # It gets the file's path, and the `demo` fixture.
    start: bytes = b""  # By which the reader recognises the file.


class CountCase(NamedTuple):
    constant: str  # As module.NAME, within firstrun.
    lowered: int
    exceed: Callable  # It gets the `demo` fixture, and passes the lowered limit.


def documented_limits():
    limits = {}
    # A row reads `| name | 1,024 MB |`, with or without a unit.
    for name, number, unit in re.findall(r"\| (.+) \| ([\d,]+) ?(\w*) \|", TABLE):
        limits[name] = Limit(int(number.replace(",", "")), unit)
    return limits


def open_recording(path, demo):
    with containers.opened(path):
        pass


def write_run_from(path, demo):
    firstrun.write_run("robot2009", path, demo("robot2009").test, "runs")


def write_run_with_prior(path, demo):
    folder = demo("plant2025").test
    quadrats = firstrun.items("plant2025", folder)
    values = np.full((len(quadrats), 1), 0.5)
    firstrun.write_run("plant2025", values, folder, "runs", ["1"], prior=path)


def train_with_table(path, demo):
    firstrun.train("plant2025", path.parent, "../model", "smoke", table=path)


def read_concepts(path, demo):
    collection = read_collection(demo("lmrt2018").test)
    read_tags(path, collection)


def check_run_against_ids(path, demo):
    run = written(Path(), "a_run1.csv", "1,a,1\n")
    firstrun.check("lmrt2018", run, path)


def folder_reader(task):
    """Return a function that lists the task's items, in the folder of a file."""
    return lambda path, _: firstrun.items(task, path.parent)


def run_reader(task):
    """Return a function that reads a file as the task's run."""
    return lambda path, _: firstrun.read_run(task, path)


def write_photos(count, days_apart=0):
    """Write photos of 4 x 4 pixels, dated by their names, into two subfolders of a new folder."""
    for number in range(count):
        day = 1 + number * days_apart
        name = f"data/{number % 2}/IMG_2020010{day}_10000{number}.jpg"
        Image.new("RGB", (4, 4)).save(written(Path(), name, b""))
    return Path("data")


def read_one_photo(demo):
    folder = write_photos(1)
    read_photo(next(folder.rglob("*.jpg")))


def read_three_points(demo):
    read_points(written(Path(), "a.pcd", CLOUD_OF_THREE_POINTS), "m")


def align_three_recordings(demo):
    silence = np.zeros((1, 8000))
    align_files([write_aac(Path(f"{number}.m4a"), silence, 8000) for number in range(3)])


def read_topics_titled(*titles):
    topics = ""
    for number, title in enumerate(titles, 1):
        topics += f"<topic><id>{number}</id><title>{title}</title></topic>"
    read_topics(written(Path(), "t.xml", f"<topics>{topics}</topics>"))


def write_run_of_eight_columns(demo):
    write_run_from(written(Path(), "a.csv", "0,0,0,0,0,0,0,1\n"), demo)


LIMITS = documented_limits()
MINUTE_TABLE = b"minute_id,local_time\n" + b"a,2018-05-03_08:00\n" * 9999
SIZE_CASES = {
    "A photo's file": SizeCase("a.jpg", lambda path, _: read_photo(path), b"\xff\xd8\xff"),
    "A point cloud's file": SizeCase("a.pcd", lambda path, _: read_points(path, "m")),
    "A recording's file": SizeCase("a.wav", open_recording, b"RIFF"),
    "Lifelog metadata": SizeCase("metadata.xml", folder_reader("adlt2018"), b"<users>"),
    "A topics file": SizeCase("a.xml", lambda path, _: read_topics(path), b"<topics>"),
    "A YAML file": SizeCase("a.yaml", lambda path, _: read_yaml(path)),
    "A plant's XML file": SizeCase("a.xml", folder_reader("plant2014"), b"<Image><ObservationId>"),
    "A `.mat`": SizeCase("a.mat", folder_reader("robot2014"), b"MATLAB"),
    "A lifelog's table by the minute": SizeCase("a.csv", folder_reader("adlt2018"), MINUTE_TABLE),
    "A CSV for `write-run`": SizeCase("a.csv", write_run_from),
    "A `.npy` or `.npz`": SizeCase("a.npy", write_run_from),
    "A prior": SizeCase("a.csv", write_run_with_prior),
    "A `plant2014` run": SizeCase("a.run", run_reader("plant2014")),
    "The `plant2025` training table": SizeCase(
        "a.csv", train_with_table, b"image_name;species_id\n"
    ),
    "A CSV of concepts or labels": SizeCase("a.csv", read_concepts),
    "A list of image ids": SizeCase("a.txt", check_run_against_ids),
    "Any other run, truth or table": SizeCase("a.txt", run_reader("plant2011")),
}
COUNT_CASES = {
    "Files in a data folder": CountCase(
        constant="io.files.MAX_FILES",
        lowered=2,
        exceed=lambda _: firstrun.items("plant2014", write_photos(3)),
    ),
    "Levels in a data folder": CountCase(
        constant="io.files.MAX_DEPTH",
        lowered=0,
        exceed=lambda _: firstrun.items("plant2014", write_photos(3)),
    ),
    "Pixels in a photo": CountCase(
        constant="media.photos.MAX_PIXELS",
        lowered=15,
        exceed=read_one_photo,
    ),
    "Points in a cloud": CountCase(
        constant="media.pcd.MAX_POINTS",
        lowered=2,
        exceed=read_three_points,
    ),
    "Hours in a recording": CountCase(
        constant="media.containers.MAX_HOURS",
        lowered=0,
        exceed=lambda _: containers.refuse_long(Path("a"), seconds=1),
    ),
    "Media files in an event": CountCase(
        constant="datasets.events.records.MAX_MEDIA",
        lowered=2,
        exceed=lambda _: firstrun.items("sem2015", write_photos(3)),
    ),
    "Recordings for `align`": CountCase(
        constant="sync.align.MAX_RECORDINGS",
        lowered=2,
        exceed=align_three_recordings,
    ),
    "Days in a lifelog": CountCase(
        constant="datasets.lifelog.records.MAX_DAYS",
        lowered=2,
        exceed=lambda _: firstrun.items("adlt2018", write_photos(3, days_apart=1)),
    ),
    "Topics": CountCase(
        constant="datasets.lifelog.topics.MAX_TOPICS",
        lowered=1,
        exceed=lambda _: read_topics_titled("a", "b"),
    ),
    "Characters in a topic's field": CountCase(
        constant="datasets.lifelog.topics.MAX_CHARACTERS",
        lowered=3,
        exceed=lambda _: read_topics_titled("four"),
    ),
    "Columns for `write-run`": CountCase(
        constant="io.arrays.MAX_COLUMNS",
        lowered=4,
        exceed=write_run_of_eight_columns,
    ),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_row_has_a_case():
    assert LIMITS.keys() == SIZE_CASES.keys() | COUNT_CASES.keys()
    row_count = TABLE.count("\n| ") - 1  # Without the header.
    assert len(LIMITS) == row_count


@pytest.mark.parametrize("name", SIZE_CASES)
def test_a_file_over_its_limit(name, demo, tmp_path):
    limit = LIMITS[name]
    case = SIZE_CASES[name]
    megabytes = limit.number * {"MB": 1, "GB": 1024}[limit.unit]
    path = written(tmp_path, f"data/{case.file_name}", case.start)
    with path.open("ab") as file:
        file.truncate(megabytes * MB + 1)  # A sparse file, which takes no room on the disk.

    with pytest.raises(firstrun.InputError, match=rf"limit of ({megabytes}|{megabytes:,}) MB"):
        case.read(path, demo)
    path.unlink()


@pytest.mark.parametrize("name", COUNT_CASES)
def test_a_count_over_its_limit(name, demo, monkeypatch):
    case = COUNT_CASES[name]
    module_name, constant = case.constant.rsplit(".", 1)
    module = importlib.import_module(f"firstrun.{module_name}")
    assert getattr(module, constant) == LIMITS[name].number

    demo("robot2009")  # Make the demo while the limit is still high.
    monkeypatch.setattr(module, constant, case.lowered)
    with pytest.raises(firstrun.InputError, match=r"limit|more than|at most"):
        case.exceed(demo)


def test_far_too_many_rows_are_refused_before_they_are_parsed(demo):
    path = written(Path(), "a.csv", "0.1,0.9\n" * 9000 + "0.1,broken\n")
    with pytest.raises(firstrun.InputError, match="rows"):
        write_run_from(path, demo)
