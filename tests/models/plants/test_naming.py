"""What a model gets wrong, and its answers for a folder."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from helpers import written
from PIL import Image

import firstrun

COLOURS = {"=red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def draw(path, colour, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(seed)
    pixels = generator.normal(np.add(colour, generator.normal(0, 8, 3)), 10, (64, 64, 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """One green photo is filed under blue."""
    folder = tmp_path_factory.mktemp("colours")
    for n in range(60):
        name = list(COLOURS)[n % 3]
        draw(folder / "train" / ("blue" if n == 1 else name) / f"{n}.jpg", COLOURS[name], n)
    firstrun.train("plant2014", folder / "train", folder / "model", "smoke")
    return folder / "model"


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_train_names_the_report_which_finds_the_wrong_label(model, cli):
    _, printed, noted = cli(
        "train", "plant2014", "--data", model.parent / "train", "--out", model, "--config", "smoke"
    )
    assert printed.split()[2:] == ["held_out_photos", "60", "top-1", f"{59 / 60:.4f}", "top-5", "1"]
    assert cli(*noted.rpartition(": firstrun ")[2].split())[0] == 0
    [row] = rows_of(model / "report_suspect_labels.csv")
    assert (row["file"], row["label"], row["looks_like"]) == ("blue/1.jpg", "blue", "green")
    assert "blue taken for green" in (model / "report.html").read_text()
    assert "not robot2014" in cli("report", "robot2014", model)[2]


def test_the_report_of_a_room_model_leaves_out_its_objects(trained, tmp_path, cli):
    assert cli("report", "robot2014", trained("robot2014")[0], "--out", tmp_path / "a.html")[0] == 0
    page, classes = (
        (tmp_path / "a.html").read_text(),
        firstrun.load(trained("robot2014")[0]).classes,
    )
    assert f"<td>{classes[0]}</td>" in page and f"<td>{classes[-1]}</td>" not in page


def test_each_photo_gets_a_row_and_strange_or_broken_ones_stop_nothing(model, tmp_path, cli):
    for n, (name, colour) in enumerate(
        {"-a.jpg": COLOURS["=red"], "b;.JPG": COLOURS["blue"], "c/grey.png": (250,) * 3}.items()
    ):
        draw(tmp_path / "new" / name, colour, 100 + n)
    written(tmp_path, "new/d.jpg", "no photo")
    status, printed, warned = cli(
        "identify", model, tmp_path / "new", "--each", "--csv", tmp_path / "a.csv", "--json"
    )
    rows = rows_of(tmp_path / "a.csv")
    assert (
        status == 0
        and "d.jpg" in warned
        and list(rows[0])[:4] == ["file", "species", "probability", "sure"]
    )
    assert [row["file"] for row in rows] == ["'-a.jpg", "b;.JPG", "c/grey.png", "d.jpg"]
    assert [row["species"] for row in rows[:2]] == ["'=red", "blue"]
    assert [row["sure"] for row in rows] == ["true", "true", "false", ""]
    assert json.loads(printed)["answers"] == firstrun.identify(model, tmp_path / "new", each=True)


def test_an_observation_gets_one_answer_and_different_plants_a_warning(model, tmp_path, capsys):
    photos = [
        draw(tmp_path / f"{n}.jpg", COLOURS[name], 200 + n)
        for n, name in enumerate(["blue", "blue", "green", "=red"])
    ]
    written(tmp_path, "observations.csv", "file,observation\n0.jpg,7\n1.jpg,7\n")
    first, second, third, _ = firstrun.identify(model, tmp_path, each=True)
    assert first | {"file": "1.jpg"} == second and third["species"] == "green"
    assert firstrun.identify(model, photos[:2])[0]["probability"] == pytest.approx(
        first["probability"]
    )
    assert "different plants" not in capsys.readouterr().err
    firstrun.identify(model, photos[1:])
    assert "different plants" in capsys.readouterr().err


def test_a_model_without_the_threshold_leaves_sure_empty(model, tmp_path):
    contents = torch.load(shutil.copytree(model, tmp_path / "model") / "model.ckpt")
    contents["state_dict"]["sureness.tokens"] = torch.empty(0)
    torch.save(contents, tmp_path / "model/model.ckpt")
    assert (
        firstrun.identify(tmp_path / "model", [draw(tmp_path / "a.jpg", (0, 0, 0), 0)], each=True)[
            0
        ]["sure"]
        is None
    )


@pytest.mark.traces
def test_an_onnx_file_tells_all_that_its_user_needs(model, tmp_path):
    import onnxruntime

    firstrun.load(model).to_onnx(tmp_path / "a.onnx", dynamo=True)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    told = {
        key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()
    }
    steps, photos = (
        told["preprocessing"]["photo"],
        [draw(tmp_path / f"{n}.png", colour, n) for n, colour in enumerate(COLOURS.values())],
    )
    pixels = np.stack([Image.open(path).resize((steps["size"],) * 2) for path in photos])
    batch = ((pixels / 255 - steps["mean"]) / steps["std"]).transpose(0, 3, 1, 2).astype(np.float32)
    for count in (1, 3):
        [logits] = session.run(None, {session.get_inputs()[0].name: batch[:count]})
        assert [told["class_names"][n] for n in logits.argmax(1)] == list(COLOURS)[:count]
