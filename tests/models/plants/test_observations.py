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
from firstrun.models.plants import fusion

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
}


class MeanColour(torch.nn.Linear):
    """A linear layer on the mean colour of an observation's photos."""

    def forward(self, images, mask, views):
        colours = images.mean(dim=(3, 4))  # (observations, photos, 3)
        total = (colours * mask[..., None]).sum(dim=1)
        return super().forward(total / mask.sum(dim=1, keepdim=True))


@pytest.mark.parametrize("task", ["plant2014", "plant2011"])
def test_val_score_is_that_of_the_held_out_file_and_the_run_is_valid(task, demo, trained, tmp_path):
    folders = demo(task)
    baseline, _ = trained(task)
    data = PlantDataModule(
        folders.train, folders.test, image_size=16, split=baseline, observations=True
    )
    module = ObservationClassifier(MeanColour(3, len(data.classes)), data.classes, 0.1)
    trainer = lightning.Trainer(max_epochs=3, **QUIET)
    trainer.fit(module, data)
    logged_score = float(trainer.callback_metrics["val/score"])

    held_out_predictions = trainer.predict(module, data.val_dataloader())
    module.write_held_out(held_out_predictions, data, tmp_path / "own.npz")
    comparison = firstrun.compare(task, [tmp_path / "own.npz", baseline])
    row = next(row for row in comparison.rows if "own" in row["run"])
    assert row["score"] == pytest.approx(logged_score, abs=1e-6)
    assert f"{len(data.held_rows)} " in comparison.caption

    test_predictions = trainer.predict(module, data)
    for run in module.write_run(test_predictions, data, tmp_path):
        assert firstrun.check(task, run, folders.test) == []


def test_a_large_observation_is_sampled_in_training_and_whole_in_a_batch_of_its_own(tmp_path):
    # The first 40 photos show one plant. Each of the other 20 is an observation by itself.
    rows = ["file,observation"]
    for number in range(60):
        species = "a" if number < 40 else "ab"[number % 2]
        name = f"{species}/{number}.png"
        pixels = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(written(tmp_path, name, b""))
        if number < 40:
            rows.append(f"{name},big")
    written(tmp_path, "observations.csv", "\n".join(rows) + "\n")

    data = PlantDataModule(
        tmp_path, tmp_path, image_size=16, batch_size=4, observations=True, most_photos=5
    )
    assert max(batch["image"].shape[1] for batch in data.train_dataloader()) <= 5
    masks = [batch["mask"] for batch in data.predict_dataloader()]
    assert max(mask.numel() for mask in masks) == 40
    assert sum(int(mask.sum()) for mask in masks) == 60


def test_rows_for_observations_write_no_image_run(demo, trained, tmp_path):
    test = demo("plant2014").test
    model, _ = trained("plant2014")
    classes = firstrun.load(model).classes[:2]
    observations = set(firstrun.features("plant2014", test, config="smoke")["observation"])
    probabilities = np.tile([0.7, 0.3], (len(observations), 1))

    runs = firstrun.write_run("plant2014", probabilities, test, tmp_path, classes, run=12)
    assert [run.name for run in runs] == ["firstrun_run12.run"]
    assert not list(tmp_path.glob("*_image.run"))
    # The organisers allow only four runs.
    faults = firstrun.check("plant2014", runs[0])
    assert any("1 to 4" in fault.message for fault in faults)


def test_models_of_different_splits_are_not_compared(demo, trained, tmp_path):
    model, _ = trained("plant2014")
    other = tmp_path / "other"
    firstrun.train("plant2014", demo("plant2014").train, other, "smoke", split_seed=3, epochs=1)
    with pytest.raises(firstrun.InputError, match="split"):
        firstrun.compare("plant2014", [model, other])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("product", 48 / 49),  # 2 * 8 * 3 against 1: the prior counts once.
        ("mean", (6 / 7 + 24 / 25) / 2),
        ("max", 24 / 25 / (24 / 25 + 1 / 7)),
    ],
)
def test_the_rules_on_paper(rule, expected):
    """An observation's photos have likelihoods of 2:1 and 8:1, so 6:1 and 24:1 with the prior."""
    log_likelihoods = np.log([[2, 1], [1, 1], [8, 1]])
    log_prior = np.log([3, 1])
    fused = fusion.fuse(rule, log_likelihoods, log_prior, fusion.padded([[0, 2], [1]]))
    # The second observation's photo says nothing, so it gets the prior.
    assert fused == pytest.approx(np.array([[expected, 1 - expected], [0.75, 0.25]]))
