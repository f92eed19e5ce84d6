"""Odd names of files, folders and classes.

For any names, `predict` either refuses one and says where it is, or writes a run that passes
`check` and reads back the same.
"""

import re
import shutil
from xml.sax.saxutils import escape

import pytest
from helpers import written
from hypothesis import example, given, settings
from hypothesis import strategies as st

import firstrun
from firstrun.datasets.events.records import list_event

NAME = st.text("aA1 ,;\"'é=#[_-|", min_size=1, max_size=4)
NAMES = st.lists(NAME, min_size=2, max_size=3, unique=True)
ROOM_CODE = st.text("aAbB1-", min_size=1, max_size=3)
ROOM_CODES = st.lists(ROOM_CODE, min_size=2, max_size=3, unique=True)
HARD_NAMES = [["a", "A"], ['a"', '"b'], ["a b", "=1"], ["a,b", "é"], ["1", "01"], ["1", "["]]


def for_any_names(test):
    """Run a test with each of the hard lists of names, and with a few random ones."""
    for names in HARD_NAMES:
        test = example(names=names)(test)
    test = given(names=NAMES)(test)
    return settings(max_examples=8)(test)


def are_words(names):
    """Return whether the names have only letters, digits and underscores."""
    return all(re.fullmatch(r"\w+", name) for name in names)


def predict_or_refuse(task, data, model, names, **options):
    """Return the runs, the first of which passes `check`; or none if the names are refused."""
    try:
        runs = firstrun.predict(task, data, data.parent / "runs", model, **options)
    except firstrun.InputError as error:
        assert str(data) in str(error)
        differ_only_in_case = len({name.lower() for name in names}) < len(names)
        assert differ_only_in_case or not are_words(names), "plain names were refused"
        return []
    assert firstrun.check(task, runs[0], data, **options) == []
    return runs


def copy_as(files, folder, names):
    """Copy the first of the files into the folder, under these names."""
    for path, name in zip(sorted(files), names, strict=False):
        written(folder, name, path.read_bytes())


@for_any_names
def test_plants(names, demo, trained, tmp_path_factory):
    data = tmp_path_factory.mktemp("a") / "data"
    copy_as(demo("plant2014").test.glob("*.jpg"), data, [f"{name}.jpg" for name in names])
    for name in names:
        observation = f"<ObservationId>x{escape(name)}</ObservationId>"
        written(data, f"{name}.xml", f"<Image>{observation}<ClassId>100</ClassId></Image>")
    observations = {f"x{name}".strip() for name in names}
    photos = {f"{name}.jpg".strip() for name in names}

    model, _ = trained("plant2014")
    runs = predict_or_refuse("plant2014", data, model, names)
    for run, queries in zip(runs, [observations, photos], strict=False):
        assert firstrun.check("plant2014", run, data) == []
        assert set(firstrun.read_run("plant2014", run)) == queries
        # The score is 1 / rank, and the true species is somewhere among the demo's nine.
        assert firstrun.score("plant2014", run, data).score >= 1 / 9 - 1e-9


@for_any_names
def test_plots(names, demo, trained, tmp_path_factory):
    data = tmp_path_factory.mktemp("a") / "data"
    copy_as(demo("plant2025").test.rglob("*.jpg"), data, [f"{name}.jpg" for name in names])

    model, _ = trained("plant2025")
    for run in predict_or_refuse("plant2025", data, model, names):
        assert set(firstrun.read_run("plant2025", run)) == set(names)
        assert firstrun.score("plant2025", run, run).score == 1


@pytest.mark.parametrize("task", ["lmrt2018", "adlt2018"])
@for_any_names
def test_the_lifelog(task, names, demo, trained, tmp_path_factory):
    files = []
    for name in names:
        files += [f"{name}/IMG_20160820_1000{second:02}.jpg" for second in range(5)]
    data = tmp_path_factory.mktemp("a") / "data"
    copy_as(demo(task).test.rglob("*.jpg"), data, files)
    topics = written(data.parent, "topics.yaml", "- id: 1\n  title: cooking\n")

    model, _ = trained(task)
    for run in predict_or_refuse(task, data, model, names, topics=topics):
        answers = firstrun.read_run(task, run)
        if task == "lmrt2018":
            assert sorted(answers[1]) == sorted(firstrun.items(task, data))
            assert len(answers[1]) == len(files)
        else:
            assert firstrun.score(task, answers, run).score == 1


@for_any_names
def test_events(names, demo, trained, tmp_path_factory):
    data = tmp_path_factory.mktemp("a") / "data"
    copy_as(demo("sem2015").test.glob("01/*.jpg"), data, [f"{name}/{name}.jpg" for name in names])

    model, _ = trained("sem2015")
    runs = predict_or_refuse("sem2015", data, model, names)
    if runs:
        answers = firstrun.read_run("sem2015", runs[0])
        assert set(answers["offsets"]) == set(names)
        assert set(answers["clusters"]) == {item.name for item in list_event(data).items}


@settings(max_examples=3)
@example(names=["My room", "a,b"])
@example(names=["1", "é"])
@given(names=NAMES)
def test_rooms(names, demo, tmp_path_factory):
    data = tmp_path_factory.mktemp("a") / "data"
    photos = [f"{index}.png" for index in range(6)]
    copy_as(demo("robot2014").test.rglob("*.png"), data, photos)
    table = "photo,room,objects\n"
    for index, photo in enumerate(photos):
        room = names[index % len(names)].replace('"', '""')  # A CSV doubles its quotes.
        table += f'{photo},"{room}",cup\n'
    written(data, "labels.csv", table)

    model = data.parent / "model"
    try:
        firstrun.train("robot2014", data, model, "smoke", method="plain")
    except firstrun.InputError as error:
        assert "labels.csv, line" in str(error)
        assert not are_words(names)
        return

    [run] = predict_or_refuse("robot2014", data, model, names)
    answers = firstrun.read_run("robot2014", run).values()
    rooms_read = [answer.room or "Unknown" for answer in answers]
    rooms_written = [line.split()[1] for line in run.read_text().splitlines()]
    assert rooms_read == rooms_written


@settings(max_examples=5)
@given(names=ROOM_CODES)
def test_places(names, demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a")
    shutil.copytree(demo("robot2009").test, folder / "test")
    files = []
    for time in range(60):
        room = names[time // 20 % len(names)]  # It changes every twenty frames.
        files.append(f"t{time}.5_r{room}_x1_y1_a1.png")
    copy_as(demo("robot2009").train.rglob("*.png"), folder / "train", files)

    model = folder / "model"
    try:
        firstrun.train("robot2009", folder / "train", model, "smoke", method="plain")
    except firstrun.InputError as error:
        assert str(folder) in str(error)
        assert not all(name.isalpha() for name in names)
        return

    for run in predict_or_refuse("robot2009", folder / "test", model, names):
        rooms_read = [room or "" for room in firstrun.read_run("robot2009", run).values()]
        rooms_written = [line.partition(" ")[2] for line in run.read_text().splitlines()]
        assert rooms_read == rooms_written
