"""A researcher's own folders, and `identify`."""

import json
import shutil
import tarfile

import numpy as np
import pytest
from helpers import written
from PIL import Image

import firstrun
from firstrun.datasets.plants.records import read_all
from firstrun.datasets.rooms.records import read_training
from firstrun.media.clouds import read_depth


@pytest.fixture(scope="module")
def garden(demo, tmp_path_factory):
    """The demo's photos in a folder for each species, with names that repeat across the folders."""
    folder, lines = tmp_path_factory.mktemp("garden"), ["Observation;File;Organ"]
    for photo in read_all(demo("plant2014").train):
        home = folder / photo.species_name
        home.mkdir(exist_ok=True)
        copy = shutil.copy(photo.path, home / f"{len(list(home.iterdir()))}.jpg")
        lines.append(f"{photo.observation};{home.name}/{copy.name};{photo.view.lower()}")
    written(folder, "observations.csv", "\ufeff" + "\r\n".join(lines))
    return folder


def test_species_folders_are_trained_on_predicted_scored_and_identified(garden, tmp_path, cli):
    firstrun.train("plant2014", garden, tmp_path / "model", "smoke")
    runs = firstrun.predict("plant2014", garden, tmp_path, tmp_path / "model")
    assert [len(firstrun.read_run("plant2014", run)) for run in runs] == [54, 108]
    assert [firstrun.check("plant2014", run, garden) for run in runs] == [[], []]
    assert (
        firstrun.score("plant2014", runs[0], garden).score
        > firstrun.score("plant2014", runs[1], garden).score
        > 0.6
    )
    files = [garden / "Striata lutea" / f"{n}.jpg" for n in (0, 1)]
    answers = json.loads(cli("identify", tmp_path / "model", *files, "--json")[1])["answers"]
    chances = [answer["probability"] for answer in answers]
    assert answers[0]["name"] == "Striata lutea" and chances == sorted(chances, reverse=True)
    assert sum(chances) == pytest.approx(1)


def test_a_name_that_several_folders_have_is_ambiguous(garden, tmp_path):
    written(
        shutil.copytree(garden, tmp_path / "a"), "observations.csv", "file,observation\n0.jpg,1\n"
    )
    with pytest.raises(firstrun.InputError, match=r"line 2: '0\.jpg' is in several folders"):
        firstrun.items("plant2014", tmp_path / "a")


@pytest.mark.parametrize("depth", ["png", "none"])
def test_rooms_from_a_csv(depth, demo, tmp_path):
    folder, lines = tmp_path / "flat", ["photo,room,objects,depth"]
    folder.mkdir()
    frames = read_training(demo("robot2014").train, None)[1]
    for frame in frames:
        shutil.copy(frame.photo, folder)
        millimetres = np.nan_to_num(1000 * read_depth(frame.cloud)).astype(np.uint16)
        Image.fromarray(millimetres).save(folder / f"d{frame.number}.png")
        cells = [frame.photo.name, f"My{frame.truth.room}", " ".join(frame.truth.objects)]
        lines.append(",".join([*cells, f"d{frame.number}.png" * (depth == "png")]))
    written(folder, "labels.csv", "\n".join(lines))
    figures = firstrun.train("robot2014", folder, tmp_path / "model", "smoke")
    assert ("depth" in figures["held_out_score"]) == (depth == "png")
    [run] = firstrun.predict("robot2014", folder, tmp_path / "runs", tmp_path / "model")
    assert firstrun.check("robot2014", run, folder) == []
    assert firstrun.score("robot2014", run, folder).metrics["rooms"] > 0.9 * len(frames)
    answers = firstrun.identify(
        tmp_path / "model", [frames[0].photo, *[folder / "d1.png"] * (depth == "png")]
    )
    assert (
        next(answer["name"] for answer in answers if answer["kind"] == "room")
        == f"My{frames[0].truth.room}"
    )


def test_advice_fits_the_file(demo, tmp_path, cli):
    np.save(tmp_path / "a.npy", np.ones(3))
    assert (
        "write-run"
        in cli("score", "plant2014", tmp_path / "a.npy", "--truth", demo("plant2014").truth)[2]
    )
    tarfile.open(tmp_path / "PlantCLEF2014test.tar", "w").close()
    assert "PlantCLEF2014test.tar, but no" in cli("inspect", "plant2014", "--data", tmp_path)[2]


@pytest.mark.parametrize(
    ("task", "source"),
    [
        ("plant2014", "lab.plantnet.org"),
        ("plant2025", "Kaggle"),
        ("robot2014", "imageclef.org"),
        ("robot2009", "KTH"),
        ("lmrt2018", "imageclef.org"),
        ("sem2015", "unitn.it"),
    ],
)
def test_an_empty_or_missing_folder_says_where_the_data_comes_from(task, source, tmp_path, cli):
    for folder in (tmp_path, tmp_path / "absent"):
        assert source in cli("inspect", task, "--data", folder)[2]
    assert (
        source in cli("train", task, "--data", tmp_path / "absent", "--out", tmp_path / "model")[2]
    )


def test_a_word_that_is_no_view_is_named(garden, tmp_path, capsys):
    shutil.copytree(garden / "Striata lutea", tmp_path / "Striata lutea")
    written(tmp_path, "observations.csv", "file,view\n0.jpg,Bark\n1.jpg,twig\n")
    assert [photo.view for photo in read_all(tmp_path)[:2]] == ["Stem", ""]
    assert "twig count(s) as no view" in capsys.readouterr().err
