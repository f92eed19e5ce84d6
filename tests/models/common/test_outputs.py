"""`module.write_run` knows whose outputs it was given."""

import shutil

import lightning
import pytest
import torch
from helpers import assert_same_answers, written

import firstrun


def predicted(module, data):
    return lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False).predict(
        module, data
    )


@pytest.fixture
def module(trained):
    return firstrun.load(trained("plant2014")[0])


def test_a_shuffled_loader_gives_the_same_run(module, demo, tmp_path):
    data, runs = module.datamodule(demo("plant2014").test), []
    for number, loader in enumerate(
        [data, torch.utils.data.DataLoader(data.test_set, 7, shuffle=True)], 1
    ):
        runs.append(module.write_run(predicted(module, loader), data, tmp_path, run=number)[0])
    assert_same_answers("plant2014", *runs)


def test_outputs_for_other_photos_are_refused(module, demo, tmp_path):
    photos = sorted(demo("plant2014").test.glob("*.jpg"))
    for number, photo in enumerate(photos[:6]):
        written(tmp_path, f"{number // 3}/{number % 3}.jpg", photo.read_bytes())
    outputs = predicted(module, module.datamodule(tmp_path / "0"))
    with pytest.raises(firstrun.InputError):
        module.write_run(outputs, module.datamodule(tmp_path / "1"), tmp_path / "runs")


@pytest.mark.parametrize(
    "spoil", [torch.log, lambda rows: rows * torch.nan, lambda rows: rows[:, 1:]]
)
def test_what_are_no_probabilities_is_refused(spoil, module, demo, tmp_path):
    data = module.datamodule(demo("plant2014").test)
    with pytest.raises(firstrun.InputError):
        module.write_run(list(map(spoil, predicted(module, data))), data, tmp_path)
    assert not list(tmp_path.iterdir())


def test_skip_bad_holds_in_a_trainer(demo, trained, tmp_path):
    folder, module = (
        shutil.copytree(demo("plant2014").test, tmp_path / "test"),
        trained("plant2014")[0],
    )
    min(folder.glob("*.jpg")).write_bytes(b"cut")
    module = firstrun.load(module, skip_bad=True)
    data = module.datamodule(folder)
    run = module.write_run(predicted(module, data), data, tmp_path / "runs")[0]
    assert (
        firstrun.read_run("plant2014", run).keys()
        == firstrun.read_run("plant2014", trained("plant2014")[1][0]).keys()
    )
