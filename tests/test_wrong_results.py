"""Input that could give a wrong result in silence.

Each gives the right result, or a message that names the cause.
"""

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
from helpers import written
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
    model, _ = trained("plant2014")
    checkpoint = shutil.copytree(model, tmp_path / "model") / "model.ckpt"
    largest = max(zipfile.ZipFile(checkpoint).infolist(), key=lambda entry: entry.file_size)
    middle = largest.header_offset + largest.file_size // 2
    contents = bytearray(checkpoint.read_bytes())
    contents[middle] ^= 64
    checkpoint.write_bytes(contents)
    with pytest.raises(InputError, match=r"model\.ckpt: .*checksums fail"):
        firstrun.predict("plant2014", demo("plant2014").test, tmp_path, checkpoint)


@pytest.mark.parametrize("task", ["plant2014", "plant2025", "robot2014", "lmrt2018"])
def test_weights_that_are_not_finite_write_no_run(task, demo, trained, tmp_path):
    import torch

    model, _ = trained(task)
    contents = torch.load(model / "model.ckpt", weights_only=True)
    state = contents["state_dict"]
    first_head = next(name for name in state if "linear.weight" in name)
    state[first_head].fill_(np.nan)
    checkpoint = tmp_path / "a.ckpt"
    torch.save(contents, checkpoint)

    data = demo(task)
    with pytest.raises(InputError, match="not finite"):
        firstrun.predict(task, data.test, tmp_path, checkpoint, **data.options.get("predict", {}))
    assert not list(tmp_path.glob("*run1*"))


def test_another_tasks_run_is_not_overwritten(demo, trained, tmp_path):
    _, other_runs = trained("robot2014")
    out = shutil.copytree(other_runs[0].parent, tmp_path / "runs")
    model, _ = trained("robot2009")
    with pytest.raises(InputError, match="a run of robot2014; choose another --run"):
        firstrun.predict("robot2009", demo("robot2009").test, out, model)


def test_interrupting_more_epochs_leaves_the_finished_model(demo, trained, tmp_path, monkeypatch):
    from firstrun.models.common.learner import Learner

    data = demo("plant2014")
    original, _ = trained("plant2014")
    model = shutil.copytree(original, tmp_path / "model")
    before = (model / "model.json").read_text()
    real_step = Learner.training_step

    def fail_at_epoch_12(self, batch):
        if self.current_epoch >= 12:
            raise ZeroDivisionError
        return real_step(self, batch)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "training_step", fail_at_epoch_12)
        firstrun.train("plant2014", data.train, model, "smoke", epochs=400)
    assert (model / "model.json").read_text() == before

    figures = firstrun.train("plant2014", data.train, model, "smoke", epochs=9)
    assert figures["held_out_photos"]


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
    data = demo("plant2014")
    model, expected = trained("plant2014")
    real_open = Path.open

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    def open_with_read_only_cache(path, *args, **kwargs):
        if path.suffix == files.PARTIAL and tmp_path not in path.parents:
            refuse()
        return real_open(path, *args, **kwargs)

    # A read-only output folder is refused before any other work.
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Read-only"):
        patch.setattr(tempfile, "TemporaryFile", refuse)
        firstrun.predict("plant2014", data.test, tmp_path, tmp_path / "no model is read")

    # A read-only cache stops nothing.
    moved = shutil.copytree(data.test, tmp_path / "test")
    monkeypatch.setattr(Path, "open", open_with_read_only_cache)
    status, _, _ = cli("inspect", "plant2014", "--data", moved)
    assert status == 0
    runs = firstrun.predict("plant2014", moved, tmp_path / "runs", model)
    assert runs[0].read_text() == expected[0].read_text()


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
    def write_answers(name, clusters):
        lines = [f"a/{number}.jpg\t{cluster}\n" for number, cluster in enumerate(clusters)]
        written(tmp_path, f"{name}/clusters.txt", "".join(lines))
        return written(tmp_path, f"{name}/offsets.txt", "a\t0\nb\t1\n")

    truth = write_answers("truth", ["1", "1", "2", "3"])
    run = write_answers("run", ["1", "1.0", "NA", "NA"])
    assert firstrun.score("sem2015", run, truth).metrics["f1"] == 1


def test_a_header_sets_the_order_of_the_columns(tmp_path):
    run = written(tmp_path, "a.csv", "topic,minutes,times\n1,90,3\n")
    assert firstrun.read_run("adlt2018", run) == {1: (3, 90)}


@pytest.mark.parametrize(
    "ranks", [("0;9", "1;5", "2;1"), ("1.000000000000000000e+00;0.9", "2.0e+00;0.5", "3.0e+00;0.1")]
)
def test_ranks_from_zero_and_from_numpy(ranks, tmp_path):
    lines = [f"7;{species};{rank}\n" for species, rank in zip("abc", ranks, strict=True)]
    run = written(tmp_path, "a.run", "".join(lines))
    assert firstrun.read_run("plant2014", run) == {"7": ["a", "b", "c"]}


def test_rising_confidences_are_warned_of_and_remarks_passed_over(tmp_path, capsys):
    run = written(tmp_path, "a.csv", "1,x,0.1\n1,y,0.9\n")
    assert firstrun.read_run("lmrt2018", run) == {1: ["x", "y"]}
    assert "line 2: confidences rise" in capsys.readouterr().err

    labels = written(tmp_path, "labels.csv", "image,concept,remark\nx,tea,a bit dark\ny,bus,\n")
    tags = read_tags(labels, SimpleNamespace(ids=["x", "y"], paths=[]))
    assert sorted(tags.names) == ["bus", "tea"]


def cloud(path, point):
    """Write a cloud of doubles, 4 wide and 3 high, whose points are all the same."""
    header = (
        b"VERSION 0.7\nFIELDS x y z\nSIZE 8 8 8\nTYPE F F F\nCOUNT 1 1 1\n"
        b"WIDTH 4\nHEIGHT 3\nPOINTS 12\nDATA binary\n"
    )
    points = np.tile(np.array(point, "<f8"), 12)
    return written(path.parent, path.name, header + points.tobytes())


def test_clouds_of_doubles_other_units_and_other_axes(tmp_path):
    def depth_of(point, unit):
        return clouds.camera_depth(cloud(tmp_path / "a.pcd", point), unit)

    metres = np.full((3, 4), 2.5)
    assert depth_of([0.1, 0.2, 2.5], "auto") == pytest.approx(metres)
    assert depth_of([100, 200, 2500], "mm") == pytest.approx(metres)
    for point, cause in (
        ([100, 200, 2500], "depth_unit=mm"),
        ([0.1, 0.2, -2.5], "backwards"),
        ([2.5, 0.1, 0.2], "ROS"),
    ):
        with pytest.raises(InputError, match=rf"a\.pcd: .*{cause}"):
            depth_of(point, "auto")


def test_frames_without_usable_depth_are_counted(demo, trained, tmp_path, cli):
    data = shutil.copytree(demo("robot2014").test, tmp_path / "data")
    model, _ = trained("robot2014")
    write_cloud(data / "testDepth/depth_2.pcd", np.full((60, 80), np.nan))
    words = ["--data", data, "--checkpoint", model, "--out", tmp_path / "r"]
    _, _, err = cli("predict", "robot2014", *words)
    assert "1 of 32" in err

    write_cloud(data / "testDepth/depth_3.pcd", np.full((60, 80), 2000.0))
    status, out, _ = cli("inspect", "robot2014", "--data", data)
    assert status == 1
    assert re.search(r"depth_3\.pcd: .*millimetres", out)


def test_a_tiff_is_turned_once_and_floats_are_not_black(tmp_path):
    grey = np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4)
    turned = Image.fromarray(np.rot90(grey)).convert("RGB")
    # Tag 274 is the orientation, and 6 asks for a quarter turn clockwise.
    turned.save(tmp_path / "turned.tif", tiffinfo={274: 6})
    Image.fromarray((grey / 255).astype(np.float32)).save(tmp_path / "floats.tif")
    for name in ("turned.tif", "floats.tif"):
        pixels = np.asarray(read_photo(tmp_path / name))
        assert pixels[..., 0].tolist() == grey.tolist()


def copy_with_views(folder, target, views):
    """Copy a plant folder, and give each photo the view that its species' number picks."""
    shutil.copytree(folder, target)
    for xml in target.glob("*.xml"):
        text = xml.read_text()
        species = int(re.search(r"<ClassId>(\d+)", text)[1])
        view = views[species % len(views)]
        xml.write_text(re.sub(r"<Content>\w+", f"<Content>{view}", text))
    return target


def test_the_view_tag_is_declared_and_can_be_switched_off(demo, trained, tmp_path):
    """Here the tags give the species away, so the model has reason to use them."""
    views = ["Branch", "Entire", "Flower", "Fruit", "Leaf"]
    with_tags = copy_with_views(demo("plant2014").train, tmp_path / "train", views)
    without_tags = copy_with_views(demo("plant2014").train, tmp_path / "blank", [""])
    model = tmp_path / "model"
    firstrun.train("plant2014", with_tags, model, "smoke")

    _, tagged = firstrun.predict("plant2014", with_tags, tmp_path / "runs0", model, views=True)
    _, off = firstrun.predict("plant2014", with_tags, tmp_path / "runs1", model, views=False)
    _, blank = firstrun.predict("plant2014", without_tags, tmp_path / "runs2", model, views=True)

    assert tagged.read_text() != off.read_text()
    assert off.read_text() == blank.read_text()
    assert "view tag" in record(tagged)["method"]
    assert "view tag" not in record(off)["method"]
    assert "view tag" not in record(blank)["method"]


def test_the_official_validation_figure_is_what_score_gives(demo, tmp_path, monkeypatch):
    # Validation would skip one drawing as a copy.
    monkeypatch.setattr("firstrun.datasets.copies.COPY_DISTANCE", 0)
    data = demo("plant2014")
    validation = shutil.copytree(data.test, tmp_path / "validation")
    shutil.copytree(data.truth, validation, dirs_exist_ok=True)
    model = tmp_path / "model"
    figures = firstrun.train("plant2014", data.train, model, "smoke", validation=validation)

    runs = firstrun.predict("plant2014", validation, tmp_path / "r", model)
    by_observation, by_image = [firstrun.score("plant2014", run, validation) for run in runs]
    assert by_observation.score == pytest.approx(figures["official_observation_score"])
    assert by_image.score == pytest.approx(figures["official_image_score"])


def test_a_setting_without_effect_is_warned_of(demo, trained, tmp_path, capsys):
    data = demo("plant2014")
    model, _ = trained("plant2014")
    config = written(tmp_path, "mine.yaml", "tta: 4\n")
    runs = firstrun.predict("plant2014", data.test, tmp_path, model, config)
    assert "tta=1, which --config cannot change" in capsys.readouterr().err
    assert record(runs[0])["settings"]["tta"] == 1

    firstrun.train("plant2014", data.train, tmp_path / "model", "smoke", epochs=1, layer_decay=0.5)
    assert "layer_decay: no effect" in capsys.readouterr().err


def test_a_photo_whose_xml_is_cut_is_answered_and_check_tells(demo, trained, tmp_path):
    test = shutil.copytree(demo("plant2014").test, tmp_path / "test")
    xml = min(test.glob("*.xml"))
    xml.write_text(xml.read_text()[:60])
    model, _ = trained("plant2014")
    run, image_run = firstrun.predict("plant2014", test, tmp_path / "runs", model, skip_bad=True)
    assert f"{xml.stem}.jpg" in firstrun.read_run("plant2014", image_run)
    assert any(fault.path == xml for fault in firstrun.check("plant2014", run, test))


def test_a_report_with_other_programs_files_beside_the_run(demo, trained, tmp_path, cli):
    data = demo("robot2014")
    _, room_runs = trained("robot2014")
    run = shutil.copy(room_runs[0], tmp_path / "a_run1.results")
    words = ["report", "robot2014", run, "--truth", data.truth, "--out", tmp_path / "a.html"]
    written(tmp_path, "a_run1.json", '[{"model": "mine"}]')
    status, _, _ = cli(*words, "--data", data.test)
    assert status == 0

    _, plant_runs = trained("plant2014")
    plant_details = plant_runs[0].with_name("firstrun_run1_details.npz")
    shutil.copy(plant_details, tmp_path / "a_run1_details.npz")
    _, _, err = cli(*words)
    assert "a_run1_details.npz: belongs to another task" in err


def test_no_table_passes_terminal_escapes_on(demo, tmp_path, cli):
    data = demo("adlt2018")
    run = written(tmp_path, "\x1b[2Ja.csv", data.chance[".csv"])  # This would clear the screen.
    for form in ("table", "csv", "markdown", "latex"):
        _, out, _ = cli("compare", "adlt2018", run, "--truth", data.truth, "--format", form)
        assert "2Ja.csv" in out
        assert "\x1b" not in out


def test_a_perfect_run_has_no_card_marked_wrong(demo, tmp_path, cli):
    data = demo("robot2009")
    run = written(tmp_path, "a_run1.results", data.truth.read_text())
    page = tmp_path / "a.html"
    words = ["--data", data.test, "--truth", data.truth, "--out", page]
    status, _, _ = cli("report", "robot2009", run, *words)
    assert status == 0
    assert "✓" in page.read_text()
    assert "✗" not in page.read_text()
