"""`train` succeeds only if the saved model repeats the features that its heads were fitted on."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

import firstrun
from firstrun.config import Settings
from firstrun.engine import devices
from firstrun.engine.samples import sample_rows
from firstrun.models.common import branches
from firstrun.models.common.loading import load_backbone
from firstrun.tasks import all_tasks

pytestmark = pytest.mark.usefixtures("empty_cache")
TUNED = {
    "finetune": True,
    "epochs": 1,
    "head_epochs": 2,
    "backbone_lr": 1e-3,
    "batch_size": 16,
    "image_size": 32,
}


def test_the_sample_is_spread_over_the_readable_rows():
    assert sample_rows(np.array([0, 1, 1, 0, 1, 1, 1, 0], bool)).tolist() == [1, 4, 6]
    assert sample_rows(np.array([0, 1], bool)).tolist() == [1]
    assert sample_rows(np.zeros(2, bool)).tolist() == []


def tune_in_bf16(data, folder):
    settings = TUNED | {"device": "cpu", "precision": "bf16"}
    firstrun.train("plant2014", data.train, folder, "smoke", **settings)


def test_a_backbone_that_keeps_its_first_weights_is_caught(demo, tmp_path, monkeypatch):
    @contextmanager
    def keeping_half_weights():
        with torch.autocast("cpu", enabled=False, cache_enabled=True):
            yield

    # That stands for a run inside a plain disabled autocast, which goes on using the bf16 copies
    # of the first weights. The check opens the saved weights anew, and so sees a difference.
    monkeypatch.setattr(devices, "true_float32", keeping_half_weights)
    with pytest.raises(firstrun.InputError, match="features that differ by"):
        tune_in_bf16(demo("plant2014"), tmp_path)
    assert not list(tmp_path.glob("*model.ckpt*"))


def test_tuning_inside_a_callers_autocast_gives_the_same_model(demo, tmp_path):
    weights = []
    for enabled in (False, True):
        folder = tmp_path / str(enabled)
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            tune_in_bf16(demo("plant2014"), folder)
        weights.append(firstrun.load(folder).state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("task", all_tasks())
def test_wrong_features_in_the_cache_are_caught_in_every_task(task, demo, tmp_path, monkeypatch):
    extract = branches.extract

    def extract_darker(runtime, targets, sources, decoder, open_network, *rest):
        @contextmanager
        def open_darker():
            with open_network() as network:
                yield lambda pixels: network(pixels - pixels // 10)

        extract(runtime, targets, sources, decoder, open_darker, *rest)

    monkeypatch.setattr(branches, "extract", extract_darker)
    data = demo(task)
    options = {"truth": data.truth} if task == "sem2015" else data.options.get("train", {})
    with pytest.raises(firstrun.InputError, match="the trained model is not kept"):
        firstrun.train(task, data.train, tmp_path, "smoke", epochs=1, precision=32, **options)


def test_a_failed_check_keeps_the_earlier_model(demo, tmp_path, monkeypatch):
    firstrun.train("plant2014", demo("plant2014").train, tmp_path, "smoke", epochs=1)
    earlier = (tmp_path / "model.ckpt").read_bytes()
    monkeypatch.setattr(branches.PhotoEncoder, "picture", lambda self, planes, colour: planes / 128)
    with pytest.raises(firstrun.InputError, match="firstrun cache clear"):
        firstrun.train("plant2014", demo("plant2014").train, tmp_path, "smoke", epochs=2)
    assert (tmp_path / "model.ckpt").read_bytes() == earlier


def test_only_half_precision_has_a_newer_key_in_the_cache():
    branch = branches.Branch.of_photos(load_backbone("tiny", 32, pretrained=False))
    for precision, is_unchanged in [("32", True), ("bf16", False), ("fp16", False)]:
        key_of_release_4 = {
            "input": branch.decoder.recipe,
            "precision": precision,
            "views": ["whole"],
        }
        earlier = branches.ArrayCache("features", branch.encoder.recipe | key_of_release_4)
        today = branch.cache(devices.Runtime(Settings(), torch.device("cpu"), precision))
        assert (today.folder == earlier.folder) == is_unchanged
