"""Networks that fuse an observation's photos, and the arithmetic of the baseline's rules."""

import lightning
import numpy as np
import pytest
import torch
from helpers import written
from PIL import Image

import firstrun
from firstrun.datasets import PlantDataModule
from firstrun.models import ObservationClassifier
from firstrun.models.plants import confidence, fusion

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
}


class MeanColour(torch.nn.Linear):
    def forward(self, images, mask, views):
        return super().forward(
            (images.mean((3, 4)) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        )


@pytest.mark.parametrize("task", ["plant2014", "plant2011"])
def test_val_score_is_that_of_the_held_out_file_and_the_run_is_valid(task, demo, trained, tmp_path):
    folders, model = demo(task), trained(task)[0]
    data = PlantDataModule(
        folders.train, folders.test, image_size=16, split=model, observations=True
    )
    module, trainer = (
        ObservationClassifier(MeanColour(3, len(data.classes)), data.classes, 0.1),
        lightning.Trainer(max_epochs=3, **QUIET),
    )
    trainer.fit(module, data)
    logged = float(trainer.callback_metrics["val/score"])
    module.write_held_out(
        trainer.predict(module, data.val_dataloader()), data, tmp_path / "own.npz"
    )
    comparison = firstrun.compare(task, [tmp_path / "own.npz", model])
    assert next(row["score"] for row in comparison.rows if "own" in row["run"]) == pytest.approx(
        logged, abs=1e-6
    )
    assert f"{len(data.held_rows)} " in comparison.caption
    for run in module.write_run(trainer.predict(module, data), data, tmp_path):
        assert firstrun.check(task, run, folders.test) == []


def test_a_large_observation_is_sampled_in_training_and_whole_in_a_batch_of_its_own(tmp_path):
    names = [f"{'ab'[n >= 40 and n % 2]}/{n}.png" for n in range(60)]
    for n, name in enumerate(names):
        pixels = np.random.default_rng(n).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(written(tmp_path, name, b""))
    written(
        tmp_path,
        "observations.csv",
        "file,observation\n" + "".join(f"{name},big\n" for name in names[:40]),
    )
    data = PlantDataModule(
        tmp_path, tmp_path, image_size=16, batch_size=4, observations=True, most_photos=5
    )
    assert max(batch["image"].shape[1] for batch in data.train_dataloader()) <= 5
    masks = [batch["mask"] for batch in data.predict_dataloader()]
    assert (
        max(mask.numel() for mask in masks) == 40 and sum(int(mask.sum()) for mask in masks) == 60
    )


def test_rows_for_observations_write_no_image_run(demo, trained, tmp_path):
    test, classes = demo("plant2014").test, firstrun.load(trained("plant2014")[0]).classes[:2]
    count = len(set(firstrun.features("plant2014", test, config="smoke")["observation"]))
    runs = firstrun.write_run(
        "plant2014", np.tile([0.7, 0.3], (count, 1)), test, tmp_path, classes, run=12
    )
    assert [run.name for run in runs] == ["firstrun_run12.run"] and not list(
        tmp_path.glob("*_image.run")
    )
    assert "1 to 4" in " ".join(fault.message for fault in firstrun.check("plant2014", runs[0]))


def test_models_of_different_splits_are_not_compared(demo, trained, tmp_path):
    firstrun.train(
        "plant2014", demo("plant2014").train, tmp_path / "other", "smoke", split_seed=3, epochs=1
    )
    with pytest.raises(firstrun.InputError, match="split"):
        firstrun.compare("plant2014", [trained("plant2014")[0], tmp_path / "other"])


@pytest.mark.parametrize(
    ("rule", "first"),
    [("product", 48 / 49), ("mean", (6 / 7 + 24 / 25) / 2), ("max", 24 / 25 / (24 / 25 + 1 / 7))],
)
def test_the_rules_on_paper(rule, first):
    """The photos' likelihoods are 2:1 and 8:1, and the prior 3:1, which the product counts once."""
    evidence, prior = np.log([[2, 1], [1, 1], [8, 1]]), np.log([3, 1])
    fused = fusion.fuse(rule, evidence, prior, fusion.padded([[0, 2], [1]]))
    assert fused == pytest.approx(np.array([[first, 1 - first], [0.75, 0.25]]))


def test_the_threshold_of_sure_keeps_the_precision():
    """The 40 most probable answers are right, and then every fourth."""
    cues, right = (
        np.column_stack([-np.arange(100.0), np.zeros(100)]),
        (np.arange(100) < 40) | (np.arange(100) % 4 == 0),
    )
    *slopes, least = confidence.fit_threshold(cues, right, np.ones(100))
    sure = cues @ slopes >= least
    assert sure[:40].all() and right[sure].mean() >= 0.9 > right[:60].mean()
