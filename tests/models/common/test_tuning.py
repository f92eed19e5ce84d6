"""That fine-tuning learns, and that each part of its recipe acts."""

import csv
import sys

import numpy as np
import pytest
import torch
from helpers import written
from PIL import Image
from sklearn.linear_model import LogisticRegression

import firstrun
from firstrun import config, configuring
from firstrun.config import ImageSettings, presets
from firstrun.datasets.splits import Split
from firstrun.engine import checkpoints, devices, fitting
from firstrun.engine.fitting import Training
from firstrun.engine.folder import ModelFolder
from firstrun.models import PlantClassifier
from firstrun.models.common import finetune
from firstrun.models.common.bank import Bank, held_out_logits
from firstrun.models.common.learner import class_loss
from firstrun.models.common.loading import load_backbone
from firstrun.tasks import all_tasks, find

BRIEF = {
    "finetune": True,
    "epochs": 1,
    "head_epochs": 1,
    "batch_size": 16,
    "backbone_lr": 1e-3,
    "device": "cpu",
}
# At first it sees only red, so no head can learn from it what only blue shows.
BLIND_TO_BLUE = """import torch
def Net():
    mix = torch.nn.Conv2d(3, 4, 1)
    mix.weight.data[:, 1:] = 0
    return torch.nn.Sequential(mix, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
"""


def tuned(data, folder, **settings):
    """Fine-tune briefly, and return the backbone's weights."""
    firstrun.train("plant2014", data.train, folder, "smoke", **BRIEF | settings)
    return firstrun.load(folder).network.backbone.state_dict()


def mean_difference(tensor, other):
    return float((tensor - other).abs().mean())


def moved(weights):
    """Return how far each layer of the tiny backbone is from where it started."""
    start = load_backbone("tiny", 48, pretrained=False).state_dict()
    names = [name for name in start if name.endswith("weight")]
    return [mean_difference(weights[name], start[name]) for name in names]


def first_layer(module):
    """Return a copy of the first layer's weights, during training."""
    return module.network.encoders["photo"].backbone.net.layers[0].weight.detach().clone()


def test_the_backbone_moves_and_earlier_layers_move_less(demo, tmp_path):
    even = moved(tuned(demo("plant2014"), tmp_path / "even"))
    decayed = moved(tuned(demo("plant2014"), tmp_path / "decayed", layer_decay=0.1))
    assert min(even) > 1e-4
    # Each of the three layers learns at a tenth of the next one's rate.
    assert np.divide(decayed, even) == pytest.approx([0.01, 0.1, 1], rel=0.5)


def test_the_weights_that_are_kept_are_the_mean_over_the_steps(demo, tmp_path, monkeypatch):
    steps = []

    def record(self, *_):
        steps.append(first_layer(self))

    monkeypatch.setattr(PlantClassifier, "on_train_batch_end", record)
    saved = tuned(demo("plant2014"), tmp_path, averaging=1)["net.layers.0.weight"]
    torch.testing.assert_close(saved, torch.stack(steps).mean(dim=0))
    assert not torch.allclose(saved, steps[-1], atol=1e-5)


def test_the_best_epoch_is_kept_and_every_score_is_printed(demo, tmp_path, monkeypatch, capsys):
    scores = iter([0.2, 0.9, 0.4])
    weights_by_epoch = []

    def score(self, gathered):
        weights_by_epoch.append(first_layer(self))
        return next(scores)

    monkeypatch.setattr(PlantClassifier, "score", score)
    saved = tuned(demo("plant2014"), tmp_path, epochs=3)["net.layers.0.weight"]
    assert torch.equal(saved, weights_by_epoch[1])
    assert "val/score 0.9" in capsys.readouterr().err


def test_tuning_beats_the_frozen_head(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, "blind.py", BLIND_TO_BLUE)
    rng = np.random.default_rng(0)
    for number in range(160):
        part = "train" if number < 100 else "test"
        species = number % 2
        red = int(rng.integers(256))
        blue = 40 + 170 * species
        path = written(tmp_path, f"{part}/{species}/{number}.png", b"")
        Image.new("RGB", (16, 16), (red, number, blue)).save(path)

    def image_score(model, **settings):
        backbone = "blind:Net"
        firstrun.train(
            "plant2014", "train", model, "smoke", backbone=backbone, image_size=16, **settings
        )
        _, image_run = firstrun.predict("plant2014", "test", "runs", model, backbone=backbone)
        return firstrun.score("plant2014", image_run, "test").score

    # A guess ranks the right species first or second, and so scores (1 + 1/2) / 2 = 0.75.
    assert image_score("frozen") < 0.85
    tuning = BRIEF | {"epochs": 6, "head_epochs": 8, "backbone_lr": 0.05}
    assert image_score("tuned", **tuning) > 0.97


def test_accumulating_gives_the_step_of_the_whole_batch(demo, tmp_path):
    data = demo("plant2014")
    whole = tuned(data, tmp_path / "whole", batch_size=72, total_batch=72, epochs=2)
    in_parts = tuned(data, tmp_path / "parts", batch_size=18, total_batch=72, epochs=2)
    largest_difference = max(mean_difference(whole[name], in_parts[name]) for name in whole)
    assert largest_difference < min(moved(whole)) / 100


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_fp16_with_checkpointing_trains(device, demo, tmp_path):
    settings = {
        "backbone": "test_vit",
        "image_size": 32,
        "precision": "fp16",
        "checkpointing": True,
        "device": device,
    }
    weights = tuned(demo("plant2014"), tmp_path, **settings)
    start = load_backbone("test_vit", 32, pretrained=False).state_dict()
    name = "net.model.blocks.0.attn.qkv.weight"
    assert weights[name].isfinite().all()
    assert not torch.equal(weights[name], start[name])


@pytest.mark.cuda
def test_a_tuning_begun_on_a_cpu_goes_on_on_cuda(demo, tmp_path, capsys):
    tuned(demo("plant2014"), tmp_path, device="cpu")
    tuned(demo("plant2014"), tmp_path, device="cuda", epochs=2)
    assert "Resuming from epoch 1 of 2 (backbone)" in capsys.readouterr().err


def test_refit_frees_the_first_pixels_and_leaves_no_stage_behind(demo, tmp_path, monkeypatch):
    made = []
    real_arrays = finetune.Tuning._arrays

    def watched_arrays(self, room):
        assert not any(arrays.resident for arrays in made)
        made.append(real_arrays(self, room))
        return made[-1]

    monkeypatch.setattr(finetune.Tuning, "_arrays", watched_arrays)
    tuned(demo("plant2014"), tmp_path, refit=True)
    assert len(made) == 2
    assert not (tmp_path / "backbone-refit.ckpt").exists()


def test_slow_saves_are_spaced_out(demo, tmp_path, monkeypatch):
    saved = []
    real_replacing = checkpoints.replacing

    def watched_replacing(path):
        saved.append(path.name)
        return real_replacing(path)

    monkeypatch.setattr(fitting, "QUICK_SAVE", 0)
    monkeypatch.setattr(fitting, "SAVING_SHARE", 1e-9)
    monkeypatch.setattr(checkpoints, "replacing", watched_replacing)
    tuned(demo("plant2014"), tmp_path, epochs=4)
    # The first epoch, which shows how long saving takes, and the last.
    assert saved.count("backbone.ckpt") == 2


def test_a_folders_settings_win_over_a_preset_that_has_changed(demo, tmp_path, monkeypatch):
    def changed_preset(*arguments):
        return config.read_preset(*arguments) | {"image_size": 64}

    before = tuned(demo("plant2014"), tmp_path)
    monkeypatch.setattr(configuring, "read_preset", changed_preset)
    torch.testing.assert_close(tuned(demo("plant2014"), tmp_path), before)


def test_tensorboard_gets_one_run_with_the_final_score(demo, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train = demo("plant2014").train
    figures = firstrun.train("plant2014", train, tmp_path, "smoke", logger="tensorboard", **BRIEF)
    [run] = {path.parent for path in tmp_path.rglob("events.out*")}
    assert "finetune: true" in (run / "hparams.yaml").read_text()
    events = EventAccumulator(str(run)).Reload()
    assert events.Scalars("backbone/val/score")
    final = events.Scalars("final/official_image_score")[0].value
    assert final == pytest.approx(figures["official_image_score"])


def test_a_missing_tracker_is_named(demo, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(firstrun.InputError, match="pip install wandb"):
        tuned(demo("plant2014"), tmp_path, logger="wandb")


def test_the_bank_is_logistic_regression_and_no_fold_sees_its_own_items(tmp_path, monkeypatch):
    monkeypatch.setattr("firstrun.models.common.bank.STRENGTHS", (3.0,))
    rng = np.random.default_rng(0)
    settings = ImageSettings(epochs=60, logger="none", device="cpu")
    labels = np.arange(240) % 3
    features = (np.eye(3, 8)[labels] + rng.normal(0, 0.8, (240, 8))).astype(np.float32)
    split = Split.of_folds(np.arange(240) // 80, settings)

    def logits_of_first_fold(name, targets):
        with devices.running(settings) as runtime:
            folder = ModelFolder(tmp_path / name, "test", settings)
            training = Training(runtime, folder, settings, split, {"label": targets}, np.ones(240))
            bank = Bank(training, class_loss, [3])
            by_fold = bank.heads({"a": features}, {"a": features}, {"a": [8]})
            heads = [fold["a"] for fold in by_fold]
        return held_out_logits(heads, features, split.held)[:80].numpy()

    # The bank brings each row to length one, centres the rows, and scales them to variance one.
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    standardised = (units - units.mean(axis=0)) / np.sqrt(units.var(axis=0).sum())
    scaled = standardised * 3**0.5  # The same as a penalty of a third.
    expected = LogisticRegression().fit(scaled[80:], labels[80:]).predict_proba(scaled[:80])
    logits = logits_of_first_fold("true", labels)
    assert torch.tensor(logits).softmax(dim=1).numpy() == pytest.approx(expected, abs=0.03)

    # A fold's labels have no effect on its logits.
    changed_labels = np.where(split.held == 0, 0, labels)
    assert logits_of_first_fold("changed", changed_labels) == pytest.approx(logits, abs=1e-5)

    with (tmp_path / "true/logs/heads/version_0/metrics.csv").open() as file:
        last_row = list(csv.DictReader(file))[-1]
    held_out_loss = float(last_row["held_out_loss"])
    assert float(last_row["train_loss"]) == pytest.approx(held_out_loss, rel=0.3)


def backbones_of(task, preset):
    """Return the names of all the backbones that a preset trains with."""
    settings = configuring.Request.of(find(task), preset, {}).for_training()
    return [name for key, name in vars(settings).items() if key.endswith("backbone")]


@pytest.mark.parametrize("task", all_tasks())
def test_the_presets_backbones_exist(task):
    import timm

    for preset in presets(task):
        for name in backbones_of(task, preset):
            if name in ("tiny", "fisher") or name.startswith("hf:"):
                continue
            assert timm.is_model(name)
            assert timm.get_pretrained_cfg(name).hf_hub_id


@pytest.mark.download
def test_the_default_presets_hub_backbones_exist():
    from huggingface_hub import hf_hub_download

    names = set()
    for task in all_tasks():
        names.update(backbones_of(task, "default"))
    for name in names:
        assert name.startswith("hf:")
        assert hf_hub_download(name.removeprefix("hf:"), "config.json")
