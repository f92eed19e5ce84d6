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
    firstrun.train("plant2014", data.train, folder, "smoke", **BRIEF | settings)
    return firstrun.load(folder).network.backbone.state_dict()


def moved(weights):
    start = load_backbone("tiny", 48, False).state_dict()
    return [
        float((weights[name] - start[name]).abs().mean())
        for name in start
        if name.endswith("weight")
    ]


def test_the_backbone_moves_and_earlier_layers_move_less(demo, tmp_path):
    even = moved(tuned(demo("plant2014"), tmp_path / "even"))
    decayed = moved(tuned(demo("plant2014"), tmp_path / "decayed", layer_decay=0.1))
    assert min(even) > 1e-4
    assert np.divide(decayed, even) == pytest.approx([0.01, 0.1, 1], rel=0.5)


def test_the_weights_that_are_kept_are_the_mean_over_the_steps(demo, tmp_path, monkeypatch):
    steps = []

    def record(self, *_):
        steps.append(self.network.encoders["photo"].backbone.net.layers[0].weight.detach().clone())

    monkeypatch.setattr(PlantClassifier, "on_train_batch_end", record)
    kept = tuned(demo("plant2014"), tmp_path, averaging=1)["net.layers.0.weight"]
    torch.testing.assert_close(kept, torch.stack(steps).mean(0))
    assert not torch.allclose(kept, steps[-1], atol=1e-5)


def test_the_best_epoch_is_kept_and_every_score_is_printed(demo, tmp_path, monkeypatch, capsys):
    scores, weights = iter([0.2, 0.9, 0.4]), []

    def score(self, gathered):
        weights.append(
            self.network.encoders["photo"].backbone.net.layers[0].weight.detach().clone()
        )
        return next(scores)

    monkeypatch.setattr(PlantClassifier, "score", score)
    assert torch.equal(
        tuned(demo("plant2014"), tmp_path, epochs=3)["net.layers.0.weight"], weights[1]
    )
    assert "val/score 0.9" in capsys.readouterr().err


def test_tuning_beats_the_frozen_head(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, "blind.py", BLIND_TO_BLUE)
    generator = np.random.default_rng(0)
    for n in range(160):
        path = written(tmp_path, f"{'train' if n < 100 else 'test'}/{n % 2}/{n}.png", b"")
        Image.new("RGB", (16, 16), (int(generator.integers(256)), n, 40 + 170 * (n % 2))).save(path)
    scores = []
    for name, settings in {
        "frozen": {},
        "tuned": BRIEF | {"epochs": 6, "head_epochs": 8, "backbone_lr": 0.05},
    }.items():
        firstrun.train(
            "plant2014", "train", name, "smoke", backbone="blind:Net", image_size=16, **settings
        )
        run = firstrun.predict("plant2014", "test", "runs", name, backbone="blind:Net")[1]
        scores.append(firstrun.score("plant2014", run, "test").score)
    assert scores[0] < 0.85 and scores[1] > 0.97  # Chance is 0.75.


def test_accumulating_gives_the_step_of_the_whole_batch(demo, tmp_path):
    same = {"total_batch": 72, "epochs": 2}
    whole, parts = (
        tuned(demo("plant2014"), tmp_path / str(n), batch_size=n, **same) for n in (72, 18)
    )
    assert (
        max(float((whole[name] - parts[name]).abs().mean()) for name in whole)
        < min(moved(whole)) / 100
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_fp16_with_checkpointing_trains(device, demo, tmp_path):
    settings = {
        "backbone": "test_vit",
        "image_size": 32,
        "precision": "fp16",
        "checkpointing": True,
        "device": device,
    }
    weights, start = (
        tuned(demo("plant2014"), tmp_path, **settings),
        load_backbone("test_vit", 32, False).state_dict(),
    )
    name = "net.model.blocks.0.attn.qkv.weight"
    assert weights[name].isfinite().all() and not torch.equal(weights[name], start[name])


@pytest.mark.cuda
def test_a_tuning_begun_on_a_cpu_goes_on_on_cuda(demo, tmp_path, capsys):
    tuned(demo("plant2014"), tmp_path, device="cpu")
    tuned(demo("plant2014"), tmp_path, device="cuda", epochs=2)
    assert "Resuming from epoch 1 of 2 (backbone)" in capsys.readouterr().err


def test_refit_frees_the_first_pixels_and_leaves_no_stage_behind(demo, tmp_path, monkeypatch):
    tables, make = [], finetune.Tuning._arrays

    def arrays(self, room):
        assert not any(table.resident for table in tables)
        tables.append(make(self, room))
        return tables[-1]

    monkeypatch.setattr(finetune.Tuning, "_arrays", arrays)
    tuned(demo("plant2014"), tmp_path, refit=True)
    assert len(tables) == 2 and not (tmp_path / "backbone-refit.ckpt").exists()


def test_slow_saves_are_spaced_out(demo, tmp_path, monkeypatch):
    saved, replacing = [], checkpoints.replacing
    monkeypatch.setattr(fitting, "QUICK_SAVE", 0)
    monkeypatch.setattr(fitting, "SAVING_SHARE", 1e-9)
    monkeypatch.setattr(
        checkpoints, "replacing", lambda path: saved.append(path.name) or replacing(path)
    )
    tuned(demo("plant2014"), tmp_path, epochs=4)
    assert (
        saved.count("backbone.ckpt") == 2
    )  # The first, which shows how long saving takes, and the last.


def test_a_folders_settings_win_over_a_preset_that_has_changed(demo, tmp_path, monkeypatch):
    before = tuned(demo("plant2014"), tmp_path)
    monkeypatch.setattr(
        configuring, "read_preset", lambda *words: config.read_preset(*words) | {"image_size": 64}
    )
    torch.testing.assert_close(tuned(demo("plant2014"), tmp_path), before)


def test_tensorboard_gets_one_run_with_the_final_score(demo, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    figures = firstrun.train(
        "plant2014", demo("plant2014").train, tmp_path, "smoke", logger="tensorboard", **BRIEF
    )
    [run] = {path.parent for path in tmp_path.rglob("events.out*")}
    events = EventAccumulator(str(run)).Reload()
    assert (
        events.Scalars("backbone/val/score")
        and "finetune: true" in (run / "hparams.yaml").read_text()
    )
    assert events.Scalars("final/official_image_score")[0].value == pytest.approx(
        figures["official_image_score"]
    )


def test_a_missing_tracker_is_named(demo, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(firstrun.InputError, match="pip install wandb"):
        tuned(demo("plant2014"), tmp_path, logger="wandb")


def test_the_bank_is_logistic_regression_and_no_fold_sees_its_own_items(tmp_path, monkeypatch):
    monkeypatch.setattr("firstrun.models.common.bank.STRENGTHS", (3.0,))
    generator, settings = (
        np.random.default_rng(0),
        ImageSettings(epochs=60, logger="none", device="cpu"),
    )
    labels = np.arange(240) % 3
    features = (np.eye(3, 8)[labels] + generator.normal(0, 0.8, (240, 8))).astype(np.float32)
    split = Split.of_folds(np.arange(240) // 80, settings)

    def logits_of(name, targets):
        with devices.running(settings) as runtime:
            folder = ModelFolder(tmp_path / name, "test", settings)
            bank = Bank(
                Training(runtime, folder, settings, split, {"label": targets}, np.ones(240)),
                class_loss,
                [3],
            )
            heads = [own["a"] for own in bank.heads({"a": features}, {"a": features}, {"a": [8]})]
        return held_out_logits(heads, features, split.held)[:80].numpy()

    logits = logits_of("true", labels)
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    units = (units - units.mean(0)) / np.sqrt(units.var(0).sum())
    scaled = units * 3**0.5  # The same as a penalty of a third.
    expected = LogisticRegression().fit(scaled[80:], labels[80:]).predict_proba(scaled[:80])
    assert torch.tensor(logits).softmax(1).numpy() == pytest.approx(expected, abs=0.03)
    assert logits_of("changed", np.where(split.held == 0, 0, labels)) == pytest.approx(
        logits, abs=1e-5
    )
    with (tmp_path / "true/logs/heads/version_0/metrics.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert float(last["train_loss"]) == pytest.approx(float(last["held_out_loss"]), rel=0.3)


def typed_settings(task, preset):
    return configuring.Request.of(find(task), preset, {}).for_training()


@pytest.mark.parametrize("task", all_tasks())
def test_the_presets_backbones_exist(task):
    import timm

    for preset in presets(task):
        for key, name in vars(typed_settings(task, preset)).items():
            if (
                key.endswith("backbone")
                and name not in ("tiny", "fisher")
                and not name.startswith("hf:")
            ):
                assert timm.is_model(name) and timm.get_pretrained_cfg(name).hf_hub_id


@pytest.mark.download
def test_the_default_presets_hub_backbones_exist():
    from huggingface_hub import hf_hub_download

    values = [vars(typed_settings(task, "default")) for task in all_tasks()]
    for name in {own[key] for own in values for key in own if key.endswith("backbone")}:
        assert name.startswith("hf:") and hf_hub_download(name.removeprefix("hf:"), "config.json")
