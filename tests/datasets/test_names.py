"""For any names: `predict` refuses one by name, or writes a run that passes `check` and reads back the same."""

import re
import shutil
from xml.sax.saxutils import escape

import pytest
from helpers import written
from hypothesis import example, given, settings
from hypothesis import strategies as st

import firstrun
from firstrun.datasets.events.records import list_event

NAMES = st.lists(
    st.text("aA1 ,;\"'é=#[_-|", min_size=1, max_size=4), min_size=2, max_size=3, unique=True
)


def for_any_names(test):
    for names in (["a", "A"], ['a"', '"b'], ["a b", "=1"], ["a,b", "é"], ["1", "01"], ["1", "["]):
        test = example(names=names)(test)
    return settings(max_examples=8)(given(names=NAMES)(test))


def predicted(task, data, trained, names, **options):
    """The runs, which pass `check`; or nothing if the names are refused, which plain ones never are."""
    try:
        runs = firstrun.predict(task, data, data.parent / "runs", trained(task)[0], **options)
    except firstrun.InputError as error:
        assert str(data) in str(error)
        assert len({name.lower() for name in names}) < len(names) or not all(
            re.fullmatch(r"\w+", n) for n in names
        )
        return []
    assert firstrun.check(task, runs[0], data, **options) == []
    return runs


def copies(source, folder, names):
    for path, name in zip(sorted(source), names, strict=False):
        written(folder, name, path.read_bytes())
    return folder


@for_any_names
def test_plants(names, demo, trained, tmp_path_factory):
    data = copies(
        demo("plant2014").test.glob("*.jpg"),
        tmp_path_factory.mktemp("a") / "data",
        [f"{n}.jpg" for n in names],
    )
    for name in names:
        written(
            data,
            f"{name}.xml",
            f"<Image><ObservationId>x{escape(name)}</ObservationId><ClassId>100</ClassId></Image>",
        )
    for run, ids in zip(
        predicted("plant2014", data, trained, names), ("x{}", "{}.jpg"), strict=False
    ):
        assert firstrun.check("plant2014", run, data) == []
        assert set(firstrun.read_run("plant2014", run)) == {
            ids.format(name).strip() for name in names
        }
        assert firstrun.score("plant2014", run, data).score >= 1 / 9 - 1e-9


@for_any_names
def test_plots(names, demo, trained, tmp_path_factory):
    data = copies(
        demo("plant2025").test.rglob("*.jpg"),
        tmp_path_factory.mktemp("a") / "data",
        [f"{n}.jpg" for n in names],
    )
    for run in predicted("plant2025", data, trained, names):
        assert (
            set(firstrun.read_run("plant2025", run)) == set(names)
            and firstrun.score("plant2025", run, run).score == 1
        )


@pytest.mark.parametrize("task", ["lmrt2018", "adlt2018"])
@for_any_names
def test_the_lifelog(task, names, demo, trained, tmp_path_factory):
    files = [f"{name}/IMG_20160820_1000{n:02}.jpg" for name in names for n in range(5)]
    data = copies(demo(task).test.rglob("*.jpg"), tmp_path_factory.mktemp("a") / "data", files)
    topics = written(data.parent, "topics.yaml", "- id: 1\n  title: cooking\n")
    for run in predicted(task, data, trained, names, topics=topics):
        read = firstrun.read_run(task, run)
        if task == "lmrt2018":
            assert sorted(read[1]) == sorted(firstrun.items(task, data)) and len(read[1]) == len(
                files
            )
        else:
            assert firstrun.score(task, read, run).score == 1


@for_any_names
def test_events(names, demo, trained, tmp_path_factory):
    data = tmp_path_factory.mktemp("a") / "data"
    copies(demo("sem2015").test.glob("01/*.jpg"), data, [f"{name}/{name}.jpg" for name in names])
    for run in predicted("sem2015", data, trained, names)[:1]:
        read = firstrun.read_run("sem2015", run)
        assert set(read["offsets"]) == set(names)
        assert set(read["clusters"]) == {item.name for item in list_event(data).items}


@settings(max_examples=3)
@example(names=["My room", "a,b"])
@example(names=["1", "é"])
@given(names=NAMES)
def test_rooms(names, demo, tmp_path_factory):
    data = copies(
        demo("robot2014").test.rglob("*.png"),
        tmp_path_factory.mktemp("a") / "data",
        [f"{n}.png" for n in range(6)],
    )
    rooms = [names[n % len(names)].replace('"', '""') for n in range(6)]
    written(
        data,
        "labels.csv",
        "photo,room,objects\n" + "".join(f'{n}.png,"{r}",cup\n' for n, r in enumerate(rooms)),
    )
    try:
        firstrun.train("robot2014", data, data.parent / "model", "smoke", method="plain")
    except firstrun.InputError as error:
        assert "labels.csv, line" in str(error) and not all(
            re.fullmatch(r"\w+", name) for name in names
        )
        return
    [run] = predicted("robot2014", data, lambda _: [data.parent / "model"], names)
    said = [answer.room or "Unknown" for answer in firstrun.read_run("robot2014", run).values()]
    assert said == [line.split()[1] for line in run.read_text().splitlines()]


@settings(max_examples=5)
@given(
    names=st.lists(st.text("aAbB1-", min_size=1, max_size=3), min_size=2, max_size=3, unique=True)
)
def test_places(names, demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a")
    shutil.copytree(demo("robot2009").test, folder / "test")
    files = [f"t{n}.5_r{names[n // 20 % len(names)]}_x1_y1_a1.png" for n in range(60)]
    copies(demo("robot2009").train.rglob("*.png"), folder / "train", files)
    try:
        firstrun.train("robot2009", folder / "train", folder / "model", "smoke", method="plain")
    except firstrun.InputError as error:
        assert str(folder) in str(error) and not all(name.isalpha() for name in names)
        return
    for run in predicted("robot2009", folder / "test", lambda _: [folder / "model"], names):
        said = [room or "" for room in firstrun.read_run("robot2009", run).values()]
        assert said == [line.partition(" ")[2] for line in run.read_text().splitlines()]
