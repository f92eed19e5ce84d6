"""The tables that users make, as other tools export them."""

import csv
import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import firstrun
from firstrun import InputError
from firstrun.config import ImageSettings
from firstrun.datasets import PlantDataModule, RoomDataModule, placement, room_table
from firstrun.datasets.lifelog import adlt_runs, lmrt_runs, tags
from firstrun.datasets.plants import plots, table_finding
from firstrun.datasets.plants.records import read_folder, read_truth
from firstrun.io.columns import naming
from firstrun.io.headers import bare
from firstrun.io.roles import Form, Role, Table
from firstrun.media import timestamps

PICTURES = SimpleNamespace(ids=["u1_a", "u1_b"], paths=[])


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def write_photos(folder, names):
    for seed, name in enumerate(names):
        pixels = np.random.default_rng(seed).integers(256, size=(5, 5, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((64, 64)).save(written(folder, name, b""))


def flags_in(error):
    """Return the values of the `--columns` that a message offers, as a shell would pass them."""
    offered = re.findall(r"--columns ('[^']*'|\S+)", str(error))
    return [shlex.split(flag)[0] for flag in offered]


def plants(folder, header, row, count=24, name="train.csv"):
    """Write images/0.jpg and onwards, and a table with `row(n)` for each."""
    write_photos(folder, [f"images/{n}.jpg" for n in range(count)])
    write_table(folder / name, [header, *(row(n) for n in range(count))])
    return folder


def frames(folder, header, rows):
    """Write a labels.csv whose rows each start with a frame's number, and those frames."""
    write_photos(folder, dict.fromkeys(f"rgb/{n}.png" for n, *_ in rows))
    lines = [[f"rgb/{n}.png", *cells] for n, *cells in rows]
    return write_table(folder / "labels.csv", [["photo", *header], *lines])


def numbers(photos):
    return sorted(int(photo.path.stem) for photo in photos)


# The rules.


@given(order=st.permutations(range(4)), separator=st.sampled_from(",;\t|"), is_upper=st.booleans())
def test_columns_are_found_by_title_in_any_order(order, separator, is_upper, tmp_path_factory):
    rows = [["Image ID", "model", "Score", "label"], ["u1_a", "yolo", "0.25", "tea"]]
    if is_upper:
        rows[0] = [title.upper() for title in rows[0]]
    text = "".join(separator.join(row[place] for place in order) + "\n" for row in rows)
    found = tags.read_tags(written(tmp_path_factory.mktemp("a"), "c.csv", text), PICTURES)
    assert found.names == ["tea"]
    assert found.strongest([0], 2).tolist() == [0.25, 0]


def test_the_docs_list_every_usual_title():
    page = (Path(__file__).parents[2] / "docs/tables.md").read_text()
    listed = {bare(word) for word in re.findall("`([^`]+)`", page)}
    forms = [table_finding.FORM, room_table.FORM, tags._CONCEPTS, tags._FEEDBACK, plots._PRIOR]
    forms += [lmrt_runs._TRUTH, adlt_runs._TRUTH, timestamps._FORM]
    titles = set()
    for form in forms:
        for role in form.roles:
            titles.update(role.usual_titles, role.vague_titles)
    assert titles - listed <= set(placement._FLAG_TITLES)


def test_two_columns_for_a_role_must_tell_the_same_things_apart(tmp_path):
    form = Form((Role("label", ("species", "class"), is_name=True),))
    alike = written(tmp_path, "a.csv", "class,species\n1,oak\n2,ash\n1,oak\n")
    assert [row["label"] for _, row in Table(alike, form).rows()] == ["oak", "ash", "oak"]

    coarser = written(tmp_path, "b.csv", "class,species\ntree,oak\ntree,ash\n")
    with pytest.raises(InputError, match="line 3") as error:
        list(Table(coarser, form).rows())
    assert flags_in(error.value) == ["label=species", "label=class"]


def test_an_unused_split_is_refused_and_both_ways_out_can_be_pasted(tmp_path):
    def row(n):
        return [f"{n}.jpg", "ab"[n % 2], "Train" if n < 16 else "Test", "blurred"]

    plants(tmp_path, ["file", "label", "Used for", "quality"], row)
    with pytest.raises(InputError, match="Used for") as error:
        PlantDataModule(tmp_path)
    used, passed_over = flags_in(error.value)
    assert numbers(PlantDataModule(tmp_path, columns=used).labelled.photos) == list(range(16))
    assert len(PlantDataModule(tmp_path, columns=passed_over).labelled.photos) == 24


@pytest.mark.parametrize("columns", ["lable=Art", "file=Bild,label=Art,group=Ort", "Art"])
def test_a_misspelt_role_or_title_is_refused_before_training(columns, tmp_path):
    data = plants(tmp_path / "data", ["Bild", "Art"], lambda n: [f"{n}.jpg", "ab"[n % 2]])
    with pytest.raises(InputError, match="--columns"):
        firstrun.train("plant2014", data, tmp_path / "model", "smoke", columns=columns)
    assert not (tmp_path / "model/model.ckpt").exists()


def test_named_columns_hold_from_training_to_the_score(tmp_path, cli):
    def row(n):
        return [f"{n}.jpg", "ab"[n % 2], ("train", "train", "val", "test")[n // 6], "x"]

    data = plants(tmp_path / "data", ["Bild", "Art", "Teil", "Notiz"], row)
    model = tmp_path / "model"
    columns = ["--columns", "file=Bild,species=Art,split=Teil"]
    status, _, err = cli(
        "train", "plant2014", "--data", data, "--out", model, "--config", "smoke", *columns
    )
    assert status == 0, err
    assert "train.csv: file=Bild, label=Art, split=Teil; not used: Notiz\n" in err
    assert shlex.join(columns) in json.loads((model / "model.json").read_text())["command"]
    assert sorted(np.load(model / "held_out.npz")["items"]) == [f"{n}.jpg" for n in range(12, 18)]

    names = {"file": "Bild", "label": "Art", "split": "Teil"}
    _, run = firstrun.predict("plant2014", data, tmp_path / "runs", model, columns=names)
    assert sorted(firstrun.read_run("plant2014", run)) == [f"{n}.jpg" for n in range(18, 24)]
    assert len(firstrun.score("plant2014", run, data, columns=names).items) == 6
    features = firstrun.features("plant2014", data, config="smoke", part="training", columns=names)
    assert features["fold"].tolist() == [-1] * 12 + [0] * 6


# Plants.


def test_a_table_of_species_goes_before_folders_that_are_sites(tmp_path):
    write_photos(tmp_path, ["north/1.jpg", "north/2.jpg", "south/3.jpg", "south/4.jpg"])
    written(tmp_path, "observations.csv", "file,species\n1.jpg,oak\n2.jpg,ash\n3.jpg,NA\n")
    photos, _ = read_folder(tmp_path, labelled=True)
    assert [(photo.name, photo.species) for photo in photos] == [("1.jpg", "oak"), ("2.jpg", "ash")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.csv", "id,label\n1,x\n2,y\n"),
        ("names.csv", "file,species,probability\n1.jpg,x,0.9\n"),
        ("sample_submission.csv", "file,label\n1.jpg,x\n"),
        ("sizes.csv", "file,width\n1.jpg,64\n"),
        ("labels.csv", "file,label\n1.jpg,oak\n"),
    ],
)
def test_other_tables_leave_the_species_folders_alone(name, text, tmp_path):
    write_photos(tmp_path, ["oak/1.jpg", "ash/2.jpg"])
    written(tmp_path, name, text)
    photos, _ = read_folder(tmp_path, labelled=True)
    assert [photo.species for photo in photos] == ["ash", "oak"]


@pytest.mark.parametrize("table", [None, "file,kind,observation\n1.jpg,oak,1\n"])
def test_a_folder_of_photos_is_never_a_species(table, tmp_path):
    write_photos(tmp_path, ["train_images/1.jpg"])
    if table:
        written(tmp_path, "meta.csv", table)
    with pytest.raises(InputError, match="label=kind" if table else "table of labels"):
        read_folder(tmp_path, labelled=True)


def test_sets_are_told_by_the_names_of_tables_or_of_folders(tmp_path):
    names = [f"{part}/{n}.jpg" for part in ("train", "test") for n in (1, 2)]
    write_photos(tmp_path / "a", names)
    written(tmp_path / "a", "labels.csv", "path,label\n" + "".join(f"{n},x\n" for n in names))
    write_photos(tmp_path / "b", names)
    written(tmp_path / "b", "train.csv", "id,label\n1,x\n2,x\n")
    written(tmp_path / "b", "test.csv", "id,label\n1,y\n2,y\n")
    for folder in (tmp_path / "a", tmp_path / "b"):
        training, _ = read_folder(folder, labelled=True)
        assert {photo.path.parent.name for photo in training} == {"train"}
        assert {photo.path.parent.name for photo in read_truth(folder)} == {"test"}
        assert firstrun.items("plant2014", folder) == ["1.jpg", "2.jpg"]


@pytest.mark.parametrize("method", ["default", "plain"])
def test_sites_are_held_out_whole_even_if_one_alone_has_a_species(method, tmp_path):
    def row(n):
        return [f"{n}.jpg", "rare" if n < 2 else "abc"[n % 3], f"site {n // 6}"]

    data = plants(tmp_path / "data", ["file", "label", "group"], row)
    settings = {"method": "plain"} if method == "plain" else {}
    firstrun.train("plant2014", data, tmp_path / "model", "smoke", **settings)
    assert np.isfinite(np.load(tmp_path / "model/held_out.npz")["probabilities"]).all()

    split = PlantDataModule(data).labelled.split(ImageSettings())
    assert split.held[:2].tolist() == [-1, -1]
    assert (split.held[2:] >= 0).all()
    for row, fold in enumerate(split.held[2:], 2):
        site = row // 6
        assert not split.fit[fold, 6 * site : 6 * site + 6].any()


def test_given_folds_are_kept_and_may_not_cut_an_observation(tmp_path):
    header = ["file", "label", "fold", "observation"]
    plants(tmp_path, header, lambda n: [f"{n}.jpg", "ab"[n // 2 % 2], 1 + n // 8, n // 2])
    data = PlantDataModule(tmp_path, fold=2)
    assert numbers(data.labelled.photos[row] for row in data.val_set.indices) == list(range(16, 24))

    plants(tmp_path, header, lambda n: [f"{n}.jpg", "ab"[n // 2 % 2], n % 3, n // 2])
    with pytest.raises(InputError, match="line 3: the observation '0' is in two folds"):
        PlantDataModule(tmp_path)


@pytest.mark.parametrize(
    ("folders", "tables", "columns"),
    [
        ("", {"trainval.csv": "file,label|0,a|1,b", "test.csv": "file,label|2,a"}, None),
        ("", {"labels.csv": "file,label|0,a|1,b|2,a", "test.csv": "2.jpg"}, None),
        ("", {"train.csv": "id,label|0,a|1,b|2,a", "all.tsv": "id,label,set|2,a,test"}, None),
        ("", {"labels.csv": "file,label,holdout|0,a,0|1,b,0|2,a,1"}, "split=holdout"),
        ("", {"labels.csv": "file,label,group|0,a,train|1,b,train|2,a,test"}, "split=group"),
        ("", {"labels.csv": "file,label,is_valid,is_test|0,a,0,0|1,b,1,0|2,a,0,1"}, None),
        ("", {"labels.csv": "file,label,is_train|C:\\x\\0.jpg,a,y|/y/1.jpg,b,y|2,a,n"}, None),
        ("a b a", {"splits.csv": "id,split|0,train|1,train|2,test"}, None),
        ("a b a", {"test.csv": "file|a/2"}, None),
        ("train train test", {"labels.csv": "file,label,is_valid|0,a,0|1,b,0|2,a,0"}, None),
        (
            "train train test",
            {"train/m.csv": "file,class|0,a|1,b", "test/m.csv": "file,class|2,a"},
            None,
        ),
    ],
)
def test_the_ways_to_set_a_test_photo_apart(folders, tables, columns, tmp_path):
    names = folders.split() or ["."] * 3
    write_photos(tmp_path, [f"{name}/{n}.jpg" for n, name in enumerate(names)])
    for name, text in tables.items():
        written(tmp_path, name, text.replace("|", "\n"))
    if columns:
        with pytest.raises(InputError) as error:
            read_folder(tmp_path, labelled=True)
        assert flags_in(error.value)[0] == columns
    with naming(columns):
        training, _ = read_folder(tmp_path, labelled=True)
        assert [(photo.name, photo.species) for photo in training] == [
            ("0.jpg", "a"),
            ("1.jpg", "b"),
        ]
        assert firstrun.items("plant2014", tmp_path) == ["2.jpg"]


def test_observations_without_a_header_are_no_species(tmp_path):
    write_photos(tmp_path, ["oak/1.jpg", "ash/2.jpg"])
    written(tmp_path, "observations.csv", "1.jpg,tree1\n2.jpg,tree2\n")
    with pytest.raises(InputError, match="line 1: needs a header"):
        read_folder(tmp_path, labelled=True)


def test_epithets_get_their_genus_and_a_remark_may_span_lines(tmp_path):
    rows = [["0.jpg", "Quercus", "rubra", "tall,\nand old"], ["1.jpg", "Alnus", "rubra", ""]]
    plants(tmp_path, ["file", "genus", "species", "description"], rows.__getitem__, count=2)
    photos, _ = read_folder(tmp_path, labelled=True)
    assert [photo.species for photo in photos] == ["Quercus rubra", "Alnus rubra"]


def test_a_photo_with_two_labels_is_refused(tmp_path):
    plants(tmp_path, ["file", "label"], lambda n: [f"{n // 2}.jpg", "aaab"[n]], count=4)
    with pytest.raises(InputError, match=r"line 5: '1\.jpg' has the label 'b' here, and 'a'"):
        PlantDataModule(tmp_path)


# Rooms.


@pytest.mark.parametrize(
    ("header", "rows", "columns"),
    [
        (["objects"], [(1, "floor lamp\nChair"), (2, "floor lamp"), (3, "")], None),
        (["objects"], [(1, "floor lamp;Chair"), (2, "floor lamp"), (3, "")], None),
        (["objects"], [(1, "['floor lamp', 'Chair']"), (2, "['floor lamp']"), (3, "[]")], None),
        (["objects"], [(1, "['floor lamp' 'Chair']"), (2, "['floor lamp']"), (3, "[]")], None),
        (["objects"], [(1, "floorlamp Chair"), (2, "floorlamp"), (3, "none")], None),
        (
            ["object", "present"],
            [(1, "floor lamp", 1), (2, "floor lamp", 1), (1, "chair", 1), (3, "chair", 0)],
            None,
        ),
        (["floor lamp", "Chair"], [(1, 1, 3), (2, 2, 0), (3, 0, 0)], "objects=floor lamp,Chair"),
        (["object"], [(1, "floor lamp"), (2, "floor lamp"), (1, "chair"), (3, "")], None),
        (
            ["floor lamp", "Chair"],
            [(1, 1, "x"), (2, "1.0", ""), (3, 0, "no")],
            "objects=floor lamp,Chair",
        ),
        (
            ["first", "second"],
            [(1, "floor lamp", "Chair"), (2, "floor lamp", ""), (3, "", "")],
            "objects=first,second",
        ),
    ],
)
def test_the_ways_to_list_objects(header, rows, columns, tmp_path):
    table = frames(tmp_path, header, rows)
    with naming(columns):
        training = room_table.read_table(table).training
    objects = [frame.truth.objects for frame in training]
    assert objects == [{"floorlamp", "Chair"}, {"floorlamp"}, set()]


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        (["room", "Chair", "Fridge"], [(1, "a", 1, 0)], "--columns objects=Chair,Fridge "),
        (["room", "object1", "object2"], [(1, "a", "cup", "pan")], "objects=object1,object2 "),
        (["room", "d"], [(1, "a", "d/1.png")], "--columns depth=d "),
        (["room"], [(1, "a"), (1, "b")], "line 3: 'rgb/1.png' has another room"),
        (["room", "split"], [(1, "a", "train"), (1, "a", "test")], "line 3: .* both the training"),
        (["room", "split"], [(1, "a", "")], "line 2: the split is empty"),
        (["room", "set"], [(1, "a", "A")], "line 2: the split 'A' .* unused=set"),
        (["objects"], [(1, "cup;pan"), (2, "cup pan")], "line 3: .* one object or several"),
        (["objects"], [(1, "['cup', ")], "line 2: .* no list of names"),
    ],
)
def test_a_table_of_rooms_that_is_not_understood_is_refused(header, rows, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        room_table.read_table(frames(tmp_path, header, rows))


def test_rooms_with_validation_rows_and_rows_without_a_label(tmp_path, capsys):
    parts = ["train"] * 6 + ["val"] * 2 + ["test"] * 3
    rows = [(n, "" if n in (0, 9) else "ab"[n % 2], part) for n, part in enumerate(parts)]
    frames(tmp_path, ["room", "split"], rows)
    data = RoomDataModule(tmp_path)
    assert (len(data.train_set), len(data.val_set), len(data.test_set)) == (5, 2, 3)
    assert "left out 1 of 6 frames" in capsys.readouterr().err

    # The test frames 1 and 3 are in room a. Frame 2 has no label, and earns nothing.
    run = written(tmp_path.parent, "run.results", "1 a\n2 a\n3 b\n")
    assert firstrun.score("robot2014", run, tmp_path).units == {"1": 1, "3": -0.5}


def test_recordings_are_held_out_whole(tmp_path):
    frames(tmp_path, ["room", "recording"], [(n, "ab"[n % 2], n // 4) for n in range(12)])
    held_out = [RoomDataModule(tmp_path, fold=fold, folds=3).val_set.indices for fold in range(3)]
    assert sorted(map(list, held_out)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


@pytest.mark.parametrize("settings", [{}, {"method": "plain"}])
def test_a_table_of_objects_alone(settings, tmp_path):
    data = tmp_path / "data"
    frames(data, ["objects"], [(n, ("cup", "cup;pan", "")[n % 3]) for n in range(18)])
    model = tmp_path / "model"
    firstrun.train("robot2014", data, model, "smoke", **settings)
    [run] = firstrun.predict("robot2014", data, tmp_path / "runs", model)

    assert firstrun.check("robot2014", run, data) == []
    assert {line.split()[1] for line in run.read_text().splitlines()} == {"Unknown"}
    metrics = firstrun.score("robot2014", run, data).metrics
    assert (metrics["rooms"], metrics["maximum"]) == (0, 18)  # Twelve cups and six pans.
    assert {answer["kind"] for answer in firstrun.identify(model, data / "rgb/0.png")} == {"object"}


# The other tables.


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("image,concept,present\nu1_a,tea,no\nu1_b,tea,yes\n", [0, 1]),
        ("u1_a,tea,no\nu1_b,tea\n", [0, 1]),
        ("image,concepts,xmin,width\nu1_a,['tea'],0.1,640\nu1_b,cup;tea,0.2,640\n", [1, 1]),
        (",confidence,class,name,image\n0,0.5,41,tea,u1_a\n1,0.25,42,Tea,u1_b\n", [0.5, 0.25]),
        ("image,label,class_id,score\nu1_a,tea,41,0.5\nu1_a,tea,41,0.25\n", [0.5, 0]),
        ("image,concept,certainty\nu1_a,tea,0.1\n", "confidence=certainty"),
        ("image,concept,score,verified\nu1_a,tea,0.9,no\n", "unused=verified"),
        ("image,concept,score\nu1_a,tea,\n", "line 2: the confidence is empty"),
        ("u1_a,tea,low\n", "line 1: the confidence 'low'"),
    ],
)
def test_a_confidence_is_read_or_refused(text, expected, tmp_path):
    path = written(tmp_path, "concepts.csv", text)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            tags.read_tags(path, PICTURES)
    else:
        rows, targets = tags.read_tags(path, PICTURES).targets()
        assert targets[:, 0].tolist() == expected[: len(rows)]


def test_a_plain_folders_concepts_are_read(tmp_path):
    write_photos(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    written(tmp_path, "concepts.csv", "a.jpg,cat\nb.jpg,dog\nc.jpg,cat\n")
    answer = firstrun.predict("lmrt2018", tmp_path, query="a dog", config="smoke")
    assert answer[0]["image"] == "b.jpg"


def test_pictures_judged_not_relevant_are_no_truth(tmp_path):
    truth = written(tmp_path, "a.csv", "rel,topic,image,cluster\n2,1,a,1\n0,1,b,\n1,1,c,2\n")
    assert lmrt_runs.read_truth(truth) == {1: {"a": {1}, "c": {2}}}

    without_clusters = written(tmp_path, "b.csv", "topic,image,relevance\n1,a,1\n1,b,0\n")
    with pytest.raises(InputError, match="no column is called cluster"):
        lmrt_runs.read_truth(without_clusters)

    with pytest.raises(InputError, match="may be judgements"):
        lmrt_runs.read_truth(written(tmp_path, "c.csv", "1,a,1\n1,b,0\n"))
    with pytest.raises(InputError, match="line 1"):  # The first column is R's names of the rows.
        lmrt_runs.read_clusters(written(tmp_path, "d.csv", '"","V1","V2"\n"1",7,1\n'))


def test_a_header_that_names_some_columns_is_not_read_by_place(tmp_path):
    path = written(tmp_path, "a.csv", "topic,minutes,n\n1,30,2\n")
    with pytest.raises(InputError, match="times=n"):
        adlt_runs.read_truth(path)
    with naming("times=n"):
        assert adlt_runs.read_truth(path) == {1: (2, 30)}
    with pytest.raises(InputError, match="'minutes' is out of its place"):
        adlt_runs.read(path)


def test_a_prior_with_sites_under_another_title(tmp_path):
    path = written(tmp_path, "prior.csv", "area,species_id,weight,count\nCBN,7,2,31\n")
    with pytest.raises(InputError, match="site=area"):
        plots.read_prior(path)
    with naming("site=area"):
        assert plots.read_prior(path) == {"cbn": {"7": 2}}


@pytest.mark.parametrize(
    "text",
    [
        "time,zone,file,date\n10:00:26,+02:00,a.jpg,2015-05-16\n",
        "file,modified,DateTimeOriginal\na.jpg,2020-01-01 00:00,2015:05:16 10:00:26+02:00\n",
        "file,zone,tz,date,time\na.jpg,+02:00,+02:00,2015-05-16 00:00:00,10:00:26\n",
        "file,date\na.jpg,2015-05-16,10:00:26,GMT+2\n",
    ],
)
def test_times_in_named_columns(text, tmp_path):
    [(_, name, time)] = timestamps.read_timestamps(written(tmp_path, "timestamps.csv", text))
    assert (name, time.isoformat()) == ("a.jpg", "2015-05-16T10:00:26+02:00")
