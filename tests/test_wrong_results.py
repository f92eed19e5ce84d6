"""Input that could give a wrong result in silence: each gives the right one, or a message that names the cause."""

import errno
import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import flags, written
from PIL import Image

import firstrun
from firstrun import InputError
from firstrun.cache.sources import hash_and_check
from firstrun.datasets.lifelog.tags import read_tags
from firstrun.datasets.rooms.demo import write_cloud
from firstrun.io import files
from firstrun.media import clouds
from firstrun.media.photos import PhotoDecoder, read_photo


def record(run):
    return json.loads((run.parent / "firstrun_run1.json").read_text())


def test_one_flipped_bit_in_the_weights_is_found(demo, trained, tmp_path):
    model = shutil.copytree(trained("plant2014")[0], tmp_path / "model") / "model.ckpt"
    largest = max(zipfile.ZipFile(model).infolist(), key=lambda entry: entry.file_size)
    data = bytearray(model.read_bytes())
    data[largest.header_offset + largest.file_size // 2] ^= 64
    model.write_bytes(data)
    with pytest.raises(InputError, match=r"model\.ckpt: .*checksums fail"):
        firstrun.predict("plant2014", demo("plant2014").test, tmp_path, model)


@pytest.mark.parametrize("task", ["plant2014", "plant2025", "robot2014", "lmrt2018"])
def test_weights_that_are_not_finite_write_no_run(task, demo, trained, tmp_path):
    import torch

    contents = torch.load(trained(task)[0] / "model.ckpt", weights_only=True)
    next(value for name, value in contents["state_dict"].items() if "linear.weight" in name).fill_(
        np.nan
    )
    torch.save(contents, tmp_path / "a.ckpt")
    with pytest.raises(InputError, match="not finite"):
        firstrun.predict(
            task,
            demo(task).test,
            tmp_path,
            tmp_path / "a.ckpt",
            **demo(task).options.get("predict", {}),
        )
    assert not list(tmp_path.glob("*run1*"))


def test_another_tasks_run_is_not_overwritten(demo, trained, tmp_path):
    out = shutil.copytree(trained("robot2014")[1][0].parent, tmp_path / "runs")
    with pytest.raises(InputError, match="a run of robot2014; choose another --run"):
        firstrun.predict("robot2009", demo("robot2009").test, out, trained("robot2009")[0])


def test_interrupting_more_epochs_leaves_the_finished_model(demo, trained, tmp_path, monkeypatch):
    model = shutil.copytree(trained("plant2014")[0], tmp_path / "model")
    from firstrun.models.common.learner import Learner

    before, step = (model / "model.json").read_text(), Learner.training_step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Learner,
            "training_step",
            lambda self, batch: step(self, batch) if self.current_epoch < 12 else 1 / 0,
        )
        firstrun.train("plant2014", demo("plant2014").train, model, "smoke", epochs=400)
    assert (model / "model.json").read_text() == before
    assert firstrun.train("plant2014", demo("plant2014").train, model, "smoke", epochs=9)[
        "held_out_photos"
    ]


def test_a_passing_read_error_is_not_remembered(demo, empty_cache, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    photo = next(demo("plant2014").test.glob("*.jpg"))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", fail)
        assert hash_and_check([photo], PhotoDecoder).faults
    assert not hash_and_check([photo], PhotoDecoder).faults


def test_a_constant_that_shapes_features_is_in_their_key(monkeypatch):
    from firstrun.models.common.loading import load_backbone
    from firstrun.models.places import memory as network

    backbone = load_backbone("tiny", 32, False)
    before = network.RegionEncoder(backbone).recipe
    monkeypatch.setattr(network, "GRID", 3)
    assert network.RegionEncoder(backbone).recipe != before


def test_a_place_that_cannot_be_written(demo, trained, tmp_path, monkeypatch, cli):
    """Permissions do not bind root, so the refusal is mocked."""

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    data, (model, runs), open_ = demo("plant2014"), trained("plant2014"), Path.open
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Read-only"):
        patch.setattr(tempfile, "TemporaryFile", refuse)
        firstrun.predict("plant2014", data.test, tmp_path, tmp_path / "no model is read")
    moved = shutil.copytree(data.test, tmp_path / "test")
    monkeypatch.setattr(
        Path,
        "open",
        lambda p, *a, **k: (
            refuse()
            if p.suffix == files.PARTIAL and tmp_path not in p.parents
            else open_(p, *a, **k)
        ),
    )
    assert cli("inspect", "plant2014", "--data", moved)[0] == 0
    assert (
        firstrun.predict("plant2014", moved, tmp_path / "runs", model)[0].read_text()
        == runs[0].read_text()
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\t0\nb\t7,231\n", "line 2: the offset '7,231' may have a decimal comma"),
        ("b\t7231.5 s\na\t0\n", "line 1: cannot read"),
        ("b\t0\n", "no line for the truth's reference gallery a"),
        ("a\t0\nb\t1e308\n", "line 2: .*is it in seconds"),
    ],
)
def test_doubtful_offsets(text, cause, tmp_path):
    truth = written(tmp_path, "truth/offsets.txt", "a\t0\nb\t7231\n")
    with pytest.raises(InputError, match=cause):
        firstrun.score("sem2015", written(tmp_path, "a_offsets.txt", text), truth)
    with pytest.raises(InputError, match="thousands"):
        firstrun.score("sem2015", truth, truth, emax="1,800")


def test_clusters_are_numbers_and_na_is_none(tmp_path):
    truth, run = (
        written(tmp_path, f"{name}/offsets.txt", "a\t0\nb\t1\n") for name in ("truth", "run")
    )
    for offsets, labels in ((truth, "1 1 2 3"), (run, "1 1.0 NA NA")):
        written(
            offsets.parent,
            "clusters.txt",
            "".join(f"a/{n}.jpg\t{c}\n" for n, c in enumerate(labels.split())),
        )
    assert firstrun.score("sem2015", run, truth).metrics["f1"] == 1


def test_a_header_sets_the_order_of_the_columns(tmp_path):
    assert firstrun.read_run(
        "adlt2018", written(tmp_path, "a.csv", "topic,minutes,times\n1,90,3\n")
    ) == {1: (3, 90)}


@pytest.mark.parametrize(
    "ranks", [("0;9", "1;5", "2;1"), ("1.000000000000000000e+00;0.9", "2.0e+00;0.5", "3.0e+00;0.1")]
)
def test_ranks_from_zero_and_from_numpy(ranks, tmp_path):
    run = written(
        tmp_path,
        "a.run",
        "".join(f"7;{species};{rank}\n" for species, rank in zip("abc", ranks, strict=True)),
    )
    assert firstrun.read_run("plant2014", run) == {"7": ["a", "b", "c"]}


def test_rising_confidences_are_warned_of_and_remarks_passed_over(tmp_path, capsys):
    assert firstrun.read_run("lmrt2018", written(tmp_path, "a.csv", "1,x,0.1\n1,y,0.9\n")) == {
        1: ["x", "y"]
    }
    assert "line 2: confidences rise" in capsys.readouterr().err
    labels = written(tmp_path, "labels.csv", "image,concept,remark\nx,tea,a bit dark\ny,bus,\n")
    assert sorted(read_tags(labels, SimpleNamespace(ids=["x", "y"], paths=[])).names) == [
        "bus",
        "tea",
    ]


def cloud(path, points):
    header = "VERSION 0.7\nFIELDS x y z\nSIZE 8 8 8\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 4\nHEIGHT 3\nPOINTS 12\nDATA binary\n"
    return written(
        path.parent, path.name, header.encode() + np.tile(np.array(points, "<f8"), 12).tobytes()
    )


def test_clouds_of_doubles_other_units_and_other_axes(tmp_path):
    assert clouds.camera_depth(cloud(tmp_path / "a.pcd", [0.1, 0.2, 2.5]), "auto") == pytest.approx(
        np.full((3, 4), 2.5)
    )
    assert clouds.camera_depth(cloud(tmp_path / "a.pcd", [100, 200, 2500]), "mm") == pytest.approx(
        np.full((3, 4), 2.5)
    )
    for point, cause in (
        ([100, 200, 2500], "depth_unit=mm"),
        ([0.1, 0.2, -2.5], "backwards"),
        ([2.5, 0.1, 0.2], "ROS"),
    ):
        with pytest.raises(InputError, match=rf"a\.pcd: .*{cause}"):
            clouds.camera_depth(cloud(tmp_path / "a.pcd", point), "auto")


def test_frames_without_usable_depth_are_counted(demo, trained, tmp_path, cli):
    data = shutil.copytree(demo("robot2014").test, tmp_path / "data")
    write_cloud(data / "testDepth/depth_2.pcd", np.full((60, 80), np.nan))
    err = cli(
        "predict",
        "robot2014",
        "--data",
        data,
        "--checkpoint",
        trained("robot2014")[0],
        "--out",
        tmp_path / "r",
    )[2]
    assert "1 of 32" in err
    write_cloud(data / "testDepth/depth_3.pcd", np.full((60, 80), 2000.0))
    status, out, _ = cli("inspect", "robot2014", "--data", data)
    assert status == 1 and re.search(r"depth_3\.pcd: .*millimetres", out)


def test_a_tiff_is_turned_once_and_floats_are_not_black(tmp_path):
    grey = np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4)
    Image.fromarray(np.rot90(grey)).convert("RGB").save(tmp_path / "turned.tif", tiffinfo={274: 6})
    Image.fromarray((grey / 255).astype(np.float32)).save(tmp_path / "floats.tif")
    for name in ("turned.tif", "floats.tif"):
        assert np.asarray(read_photo(tmp_path / name))[..., 0].tolist() == grey.tolist()


def test_the_view_tag_is_declared_and_can_be_switched_off(demo, trained, tmp_path):
    """Here the tags give the species away, so the model has reason to use them."""
    folders = {}
    for part in ("train", "blank"):
        folders[part] = shutil.copytree(demo("plant2014").train, tmp_path / part)
        for xml in folders[part].glob("*.xml"):
            species = int(re.search(r"<ClassId>(\d+)", xml.read_text())[1])
            view = (
                ("Branch", "Entire", "Flower", "Fruit", "Leaf")[species % 5]
                if part == "train"
                else ""
            )
            xml.write_text(re.sub(r"<Content>\w+", f"<Content>{view}", xml.read_text()))
    firstrun.train("plant2014", folders["train"], tmp_path / "model", "smoke")
    tagged, off, blank = (
        firstrun.predict(
            "plant2014", folders[part], tmp_path / f"runs{n}", tmp_path / "model", views=views
        )[1]
        for n, (part, views) in enumerate([("train", True), ("train", False), ("blank", True)])
    )
    assert tagged.read_text() != off.read_text() == blank.read_text()
    assert ["view tag" in record(run)["method"] for run in (tagged, off, blank)] == [
        True,
        False,
        False,
    ]


def test_the_official_validation_figure_is_what_score_gives(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "firstrun.datasets.copies.COPY_DISTANCE", 0
    )  # Validation would skip one drawing as a copy.
    data = demo("plant2014")
    named = shutil.copytree(data.test, tmp_path / "validation")
    shutil.copytree(data.truth, named, dirs_exist_ok=True)
    figures = firstrun.train("plant2014", data.train, tmp_path / "model", "smoke", validation=named)
    scores = [
        firstrun.score("plant2014", run, named).score
        for run in firstrun.predict("plant2014", named, tmp_path / "r", tmp_path / "model")
    ]
    assert scores == pytest.approx(
        [figures["official_observation_score"], figures["official_image_score"]]
    )


def test_a_setting_without_effect_is_warned_of(demo, trained, tmp_path, capsys):
    config = written(tmp_path, "mine.yaml", "tta: 4\n")
    run = firstrun.predict(
        "plant2014", demo("plant2014").test, tmp_path, trained("plant2014")[0], config
    )[0]
    assert (
        "tta=1, which --config cannot change" in capsys.readouterr().err
        and record(run)["settings"]["tta"] == 1
    )
    firstrun.train(
        "plant2014", demo("plant2014").train, tmp_path / "model", "smoke", epochs=1, layer_decay=0.5
    )
    assert "layer_decay: no effect" in capsys.readouterr().err


def test_a_photo_whose_xml_is_cut_is_answered_and_check_tells(demo, trained, tmp_path):
    test = shutil.copytree(demo("plant2014").test, tmp_path / "test")
    xml = min(test.glob("*.xml"))
    xml.write_text(xml.read_text()[:60])
    runs = firstrun.predict(
        "plant2014", test, tmp_path / "runs", trained("plant2014")[0], skip_bad=True
    )
    assert f"{xml.stem}.jpg" in firstrun.read_run("plant2014", runs[1])
    assert any(fault.path == xml for fault in firstrun.check("plant2014", runs[0], test))


def test_a_report_with_other_programs_files_beside_the_run(demo, trained, tmp_path, cli):
    data, run = (
        demo("robot2014"),
        shutil.copy(trained("robot2014")[1][0], tmp_path / "a_run1.results"),
    )
    words = ["report", "robot2014", run, "--truth", data.truth, "--out", tmp_path / "a.html"]
    written(tmp_path, "a_run1.json", '[{"model": "mine"}]')
    assert cli(*words, *flags({"data": data.test}))[0] == 0
    shutil.copy(
        trained("plant2014")[1][0].with_name("firstrun_run1_details.npz"),
        tmp_path / "a_run1_details.npz",
    )
    assert "a_run1_details.npz: belongs to another task" in cli(*words)[2]


def test_no_table_passes_terminal_escapes_on(demo, tmp_path, cli):
    data = demo("adlt2018")
    run = written(tmp_path, "\x1b[2Ja.csv", data.chance[".csv"])
    for form in ("table", "csv", "markdown", "latex"):
        out = cli("compare", "adlt2018", run, "--truth", data.truth, "--format", form)[1]
        assert "2Ja.csv" in out and "\x1b" not in out


def test_a_perfect_run_has_no_card_marked_wrong(demo, tmp_path, cli):
    data = demo("robot2009")
    run = written(tmp_path, "a_run1.results", data.truth.read_text())
    assert (
        cli(
            "report",
            "robot2009",
            run,
            "--data",
            data.test,
            "--truth",
            data.truth,
            "--out",
            tmp_path / "a.html",
        )[0]
        == 0
    )
    assert "✓" in (tmp_path / "a.html").read_text() and "✗" not in (tmp_path / "a.html").read_text()
