"""The public Lightning parts, in a user's own Trainer."""

import csv
import json
import logging
import sys

import lightning
import numpy as np
import pytest
import torch
from helpers import finished, written
from networks import QUIET, parts, small
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import firstrun
from firstrun import datasets, models
from firstrun.datasets import loading


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("task", ["robot2014", "robot2009", "lmrt2018", "adlt2018", "sem2015"])
def test_val_score_is_the_score_of_the_written_run_and_the_checkpoint_loads(
    task, device, demo, tmp_path
):
    data = demo(task)
    datamodule, model = parts(task, data)
    trainer = lightning.Trainer(max_epochs=2, accelerator=device, devices=1, **QUIET)
    trainer.fit(model, datamodule)
    logged = pytest.approx(float(trainer.callback_metrics["val/score"]), abs=1e-5)

    checkpoint = tmp_path / "a.ckpt"
    trainer.save_checkpoint(checkpoint)
    _, fresh = parts(task, data)
    model = type(model).load_from_checkpoint(checkpoint, network=fresh.network, weights_only=True)

    test = data.train if task == "robot2009" else data.test
    truth = data.train if task == "robot2009" else data.truth
    options = dict(data.options.get("check", {}))
    outputs = torch.cat(trainer.predict(model, datamodule))
    runs = firstrun.write_run(task, outputs, test, tmp_path, datamodule.classes, **options)
    assert firstrun.score(task, runs[0], truth).score == logged
    assert firstrun.score(task, firstrun.read_run(task, runs[0]), truth).score == logged

    # The module writes the same run, from the user's DataModule and from one that it makes.
    if task in ("lmrt2018", "adlt2018"):
        options["task"] = task
    for source in (datamodule, model.datamodule(test, **options)):
        runs = model.write_run(trainer.predict(model, source), source, tmp_path / "own")
        assert firstrun.score(task, runs[0], truth).score == logged


def test_the_plant_score_fuses_observations_and_weighs_authors_alike():
    model = models.PlantClassifier(nn.Identity(), ["a", "b"])
    gathered = {
        "probabilities": np.array([[0.9, 0.1], [0.4, 0.6], [0.8, 0.2], [0.7, 0.3]]),
        "label": np.array([0, 0, 1, 1]),
        "observation": np.array([0, 0, 1, 2]),
        "author": np.array([0, 0, 0, 1]),
    }
    # The right species comes first for observation 0, and second for the other two.
    first_author = (1 + 1 / 2) / 2
    second_author = 1 / 2
    assert model.score(gathered) == pytest.approx((first_author + second_author) / 2)


def test_a_weight_for_each_item_weighs_its_own_loss(monkeypatch):
    model = models.PlantClassifier(nn.Identity(), ["a", "b"])
    monkeypatch.setattr(model, "log", lambda *_, **__: None)
    batch = {
        "image": torch.tensor([[0.5, 0.5], [0.25, 0.75]]).log(),
        "label": torch.tensor([0, 0]),
        "weight": torch.tensor([2.0, 0.0]),
    }
    loss = model.training_step(batch)["loss"]
    # The items' losses are log 2 and log 4, so the mean is (2 log 2 + 0 log 4) / 2.
    assert float(loss) == pytest.approx(np.log(2))


def test_own_loss_and_optimiser_are_used_and_global_state_is_left_alone(demo, tmp_path):
    train = demo("plant2014").train
    data = datasets.PlantDataModule(train, image_size=32)
    batch_sizes = []

    def loss(logits, labels):
        batch_sizes.append(len(labels))
        return nn.functional.cross_entropy(logits, labels)

    def sgd(parameters):
        return torch.optim.SGD(parameters, lr=0.1)

    model = models.PlantClassifier(small(9), np.array(data.classes), loss=loss, optimizer=sgd)
    trainer = lightning.Trainer(max_epochs=1, limit_val_batches=0, **QUIET)
    trainer.fit(model, data)
    assert sum(batch_sizes) == len(data.train_set)
    assert isinstance(trainer.optimizers[0], torch.optim.SGD)

    def global_state():
        return {
            "torch": torch.get_rng_state().tolist(),
            "numpy": np.random.get_state()[1].tolist(),
            "logging": logging.getLogger("lightning").level,
        }

    before = global_state()
    tuning = {"finetune": True, "epochs": 1, "head_epochs": 1}
    firstrun.train("plant2014", train, tmp_path / "model", "smoke", **tuning)
    assert global_state() == before


def test_a_room_dataset_alone_gives_depth_in_metres(demo):
    transform = v2.Compose([v2.Resize((20, 24)), v2.ToImage()])
    dataset = datasets.RoomDataset(demo("robot2014").train, transform, depth_size=40)
    batch = next(iter(DataLoader(dataset, batch_size=8)))
    assert batch["image"].shape == (8, 3, 20, 24)
    assert batch["depth"].shape == (8, 1, 40, 40)
    for depth, room in zip(batch["depth"], batch["label"], strict=True):
        # The demo's wall is 2 to 2.5 m away in room 0, and a metre further in each next room.
        wall = depth[depth > 0].quantile(0.7)
        assert 2 + room <= wall <= 2.5 + room


def held_out(model):
    """Return the items in a model folder's first fold."""
    with (model / "split.csv").open() as file:
        return {row["item"] for row in csv.DictReader(file) if row["fold"] == "0"}


def test_the_split_follows_split_seed_alone_and_a_datamodule_takes_it(demo, trained, tmp_path):
    data = demo("plant2014")
    model, _ = trained("plant2014")
    firstrun.train("plant2014", data.train, tmp_path / "seed", "smoke", epochs=1, seed=5)
    firstrun.train("plant2014", data.train, tmp_path / "split", "smoke", epochs=1, split_seed=5)
    assert held_out(tmp_path / "seed") == held_out(model)
    assert held_out(tmp_path / "split") != held_out(model)

    for options in ({"split": model}, {"folds": 3}):
        val_set = datasets.PlantDataModule(data.train, **options).val_set
        assert {val_set.dataset.photos[row].name for row in val_set.indices} == held_out(model)
    with np.load(model / "held_out.npz") as saved:
        assert held_out(model) <= set(saved["items"])
        assert saved["probabilities"].sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_the_robots_split_does_not_depend_on_the_backbone(demo, trained, tmp_path):
    train = demo("robot2014").train
    firstrun.train("robot2014", train, tmp_path, "smoke", epochs=1, seed=3, backbone="test_resnet")
    model, _ = trained("robot2014")
    assert (tmp_path / "split.csv").read_text() == (model / "split.csv").read_text()


def test_a_loaded_plant_model_gives_the_runs_answers(demo, trained):
    data = demo("plant2014")
    model, (_, image_run) = trained("plant2014")
    module = firstrun.load(model)
    loader = datasets.PlantDataModule(data.train, data.test, image_size=48).predict_dataloader()
    best_classes = module(next(iter(loader))["image"]).argmax(dim=1)

    rankings = firstrun.read_run("plant2014", image_run)
    photos = firstrun.items("plant2014", data.test)
    for photo, best in zip(photos, best_classes, strict=False):
        # A photo alone leaves three species alike.
        assert module.classes[best] in rankings[photo][:3]


@pytest.mark.parametrize("task", ["robot2009", "lmrt2018", "sem2015"])
def test_the_other_models_load_as_modules(task, trained):
    model, _ = trained(task)
    module = firstrun.load(model)
    outputs = module(torch.randn(2, 3, 48, 48))
    assert not module.training
    assert len(outputs) == 2
    assert not torch.equal(outputs[0], outputs[1])


def test_a_checkpoint_never_imports_the_users_class(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "import torch\ndef Net():\n    return torch.nn.Conv2d(3, 16, 5, 4)\n"
    written(tmp_path, "my_net.py", source)
    data = demo("plant2014")
    firstrun.train("plant2014", data.train, "model", "smoke", backbone="my_net:Net", epochs=1)
    del sys.modules["my_net"]
    with pytest.raises(firstrun.InputError, match="name it again, as in backbone=my_net:Net"):
        firstrun.predict("plant2014", data.test, "runs", "model")
    assert "my_net" not in sys.modules

    runs = firstrun.predict("plant2014", data.test, "runs", "model", backbone="my_net:Net")
    assert firstrun.check("plant2014", runs[0]) == []


def one_hot(photos, classes):
    """Return the (photos, classes) probabilities of a perfect model."""
    rows = []
    for photo in photos:
        rows.append([photo.species == name for name in classes])
    return np.array(rows, float)


def test_write_run_takes_exact_zeros_from_files_and_refuses_logits(demo, tmp_path, cli):
    data = demo("plant2014")
    truth = datasets.PlantDataset(data.truth)
    exact = one_hot(truth.photos, truth.classes)
    np.save(tmp_path / "a.npy", exact)
    np.savetxt(tmp_path / "a.csv", exact, delimiter=",")
    words = ["--data", data.test, "--classes", ",".join(truth.classes), "--out", tmp_path]
    for name in ("a.npy", "a.csv"):
        _, out, _ = cli("write-run", "plant2014", tmp_path / name, *words)
        run = out.splitlines()[0]
        assert firstrun.check("plant2014", run, data.test) == []
        assert firstrun.score("plant2014", run, data.truth).score == pytest.approx(1)

    for values, cause in (
        (exact * 9 - 4, "apply a softmax"),
        (exact[1:], "got 53 rows"),
        (exact * np.nan, "nan"),
    ):
        with pytest.raises(firstrun.InputError, match=cause):
            firstrun.write_run("plant2014", values, data.test, tmp_path, truth.classes)


@pytest.mark.parametrize("with_classes", [False, True])
def test_a_header_tells_write_run_the_order_of_the_columns(with_classes, demo, tmp_path):
    plants = demo("plant2014")
    truth = datasets.PlantDataset(plants.truth)
    columns = truth.classes[::-1]
    table = tmp_path / "a.csv"
    exact = one_hot(truth.photos, columns)
    np.savetxt(table, exact, delimiter=",", header=",".join(columns), comments="")
    classes = truth.classes if with_classes else None
    runs = firstrun.write_run("plant2014", table, plants.test, tmp_path / "plants", classes)
    assert firstrun.score("plant2014", runs[0], plants.truth).score == pytest.approx(1)

    places = demo("robot2009")
    frames = len(firstrun.items("robot2009", places.test))
    table = written(tmp_path, "b.csv", "kt;cr\n" + "0.9;0.1\n" * frames)
    classes = ["CR", "KT"] if with_classes else None
    runs = firstrun.write_run("robot2009", table, places.test, tmp_path / "places", classes)
    assert set(firstrun.read_run("robot2009", runs[0]).values()) == {"KT"}


UNDER_DDP = """import json, sys, lightning, torch
from pathlib import Path
from firstrun import datasets, models
from torch import nn

class Net(nn.Sequential):
    def forward(self, photo, depth=None):
        return super().forward(photo)

def net(outputs):
    return Net(nn.Conv2d(3, 8, 5, 4), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, outputs))

plants = datasets.PlantDataModule(sys.argv[1], image_size=32)
rooms = datasets.RoomDataModule(sys.argv[2], image_size=32)
places = datasets.PlaceDataModule(sys.argv[3], image_size=32)
results = []
for data, model in (
    (plants, models.PlantClassifier(net(9), plants.classes)),
    (rooms, models.RoomObjectClassifier(net(18), rooms.rooms, rooms.objects)),
    (places, models.PlaceRecognizer(net(6), places.classes, image_size=32)),
):
    data.val_set.indices = data.val_set.indices[:11]  # Two processes cannot share these evenly.
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **%r)
    trainer.fit(model, data)
    results.append({
        "items": float(trainer.callback_metrics["val/items"]),
        "score": float(trainer.callback_metrics["val/score"]),
        "weights": sum(float(weights.sum()) for weights in model.parameters()),
    })
Path(f"rank{trainer.global_rank}.json").write_text(json.dumps(results))
trainer.strategy.barrier()
"""


def test_under_ddp_each_item_counts_once_and_the_weights_agree(demo, tmp_path):
    folders = [demo(task).train for task in ("plant2014", "robot2014", "robot2009")]
    script = written(tmp_path, "ddp.py", UNDER_DDP % QUIET)
    finished([sys.executable, script, *folders], cwd=tmp_path)
    first = json.loads((tmp_path / "rank0.json").read_text())
    second = json.loads((tmp_path / "rank1.json").read_text())
    assert first == second
    assert [result["items"] for result in first] == [11, 11, 11]


def test_a_scorer_of_your_own_decides_which_matches_are_real(demo):
    class Constant(nn.Module):
        """Gives every strong match the same log odds, and rejects the others."""

        def __init__(self, log_odds):
            super().__init__()
            self.log_odds = log_odds

        def forward(self, batch):
            return torch.where(batch["cues"][:, 1] > 2.5, self.log_odds, -20.0)

    event = datasets.EventDataset(demo("sem2015").test)
    trusting = models.GallerySynchronizer(small(8), Constant(12.0)).offsets(event)
    doubting = models.GallerySynchronizer(small(8), Constant(-20.0)).offsets(event)
    assert trusting["02"] == pytest.approx(7231.25, abs=0.01)
    assert doubting["02"] is None


def test_batches_that_travel_through_a_pipe_are_the_same(demo, monkeypatch):
    monkeypatch.setattr(loading, "has_little_shared_memory", lambda: True)

    def first_batch(workers):
        data = datasets.PlaceDataModule(demo("robot2009").train, image_size=16, num_workers=workers)
        return next(iter(data.val_dataloader()))

    torch.testing.assert_close(first_batch(workers=0), first_batch(workers=1))
