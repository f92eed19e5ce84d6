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
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import firstrun
from firstrun import datasets, models
from firstrun.datasets import loading

QUIET = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "enable_checkpointing": False,
}


def small(outputs, channels=3):
    return nn.Sequential(
        nn.Conv2d(channels, 8, 5, 4),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, outputs),
    )


class Both(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.body = small(outputs, 4)

    def forward(self, photo, depth):
        return self.body(torch.cat([photo, depth], 1))


def parts(task, data):
    """A DataModule that validates on the test's truth, and a module."""
    torch.manual_seed(0)
    if task == "robot2014":
        module = datasets.RoomDataModule(data.train, validation=data.truth, image_size=32)
        return module, models.RoomObjectClassifier(
            Both(len(module.classes)), module.rooms, module.objects, 0.02
        )
    if task == "robot2009":
        module = datasets.PlaceDataModule(data.train, data.train, data.train, image_size=32)
        return module, models.PlaceRecognizer(small(6), module.classes, 0.02, image_size=32)
    if task == "sem2015":
        return datasets.EventDataModule(
            data.train, data.truth, image_size=32
        ), models.GallerySynchronizer(small(6))
    topics, labels = data.options["predict"]["topics"], data.options["train"]["labels"]
    module = datasets.LifelogDataModule(
        data.train, topics, data.truth, labels, task=task, image_size=32
    )
    return module, models.ConceptDetector(small(len(module.classes)), module.classes, 0.02)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("task", ["robot2014", "robot2009", "lmrt2018", "adlt2018", "sem2015"])
def test_val_score_is_the_score_of_the_written_run_and_the_checkpoint_loads(
    task, device, demo, tmp_path
):
    data = demo(task)
    module, model = parts(task, data)
    trainer = lightning.Trainer(max_epochs=2, accelerator=device, devices=1, **QUIET)
    trainer.fit(model, module)
    logged = float(trainer.callback_metrics["val/score"])
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    model = type(model).load_from_checkpoint(
        tmp_path / "a.ckpt", network=parts(task, data)[1].network, weights_only=True
    )
    test, truth = (data.train, data.train) if task == "robot2009" else (data.test, data.truth)
    values = torch.cat(trainer.predict(model, module))
    runs = firstrun.write_run(
        task, values, test, tmp_path, module.classes, **data.options.get("check", {})
    )
    assert firstrun.score(task, runs[0], truth).score == pytest.approx(logged, abs=1e-5)
    assert firstrun.score(task, firstrun.read_run(task, runs[0]), truth).score == pytest.approx(
        logged, abs=1e-5
    )
    again = model.datamodule(
        test, **data.options.get("check", {}), **{"task": task} if "2018" in task else {}
    )
    for datamodule in (module, again):
        runs = model.write_run(trainer.predict(model, datamodule), datamodule, tmp_path / "own")
        assert firstrun.score(task, runs[0], truth).score == pytest.approx(logged, abs=1e-5)


def test_the_plant_score_fuses_observations_and_weighs_authors_alike():
    model = models.PlantClassifier(nn.Identity(), ["a", "b"])
    gathered = {
        "probabilities": np.array([[0.9, 0.1], [0.4, 0.6], [0.8, 0.2], [0.7, 0.3]]),
        "label": np.array([0, 0, 1, 1]),
        "observation": np.array([0, 0, 1, 2]),
        "author": np.array([0, 0, 0, 1]),
    }
    assert model.score(gathered) == pytest.approx(((1 + 1 / 2) / 2 + 1 / 2) / 2)


def test_a_weight_for_each_item_weighs_its_own_loss(monkeypatch):
    model = models.PlantClassifier(nn.Identity(), ["a", "b"])
    monkeypatch.setattr(model, "log", lambda *_, **__: None)
    batch = {"image": torch.tensor([[0.5, 0.5], [0.25, 0.75]]).log(), "label": torch.tensor([0, 0])}
    loss = model.training_step(batch | {"weight": torch.tensor([2.0, 0.0])})["loss"]
    assert float(loss) == pytest.approx(np.log(2))


def test_own_loss_and_optimiser_are_used_and_global_state_is_left_alone(demo, tmp_path):
    data, calls = datasets.PlantDataModule(demo("plant2014").train, image_size=32), []

    def loss(logits, labels):
        calls.append(len(labels))
        return nn.functional.cross_entropy(logits, labels)

    model = models.PlantClassifier(
        small(9), np.array(data.classes), loss=loss, optimizer=lambda p: torch.optim.SGD(p, 0.1)
    )
    trainer = lightning.Trainer(max_epochs=1, limit_val_batches=0, **QUIET)
    trainer.fit(model, data)
    assert sum(calls) == len(data.train_set) and isinstance(trainer.optimizers[0], torch.optim.SGD)

    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            logging.getLogger("lightning").level,
        )

    before = state()
    firstrun.train(
        "plant2014",
        demo("plant2014").train,
        tmp_path / "model",
        "smoke",
        finetune=True,
        epochs=1,
        head_epochs=1,
    )
    assert state() == before


def test_a_room_dataset_alone_gives_depth_in_metres(demo):
    transform = v2.Compose([v2.Resize((20, 24)), v2.ToImage()])
    batch = next(
        iter(DataLoader(datasets.RoomDataset(demo("robot2014").train, transform, depth_size=40), 8))
    )
    assert batch["image"].shape == (8, 3, 20, 24) and batch["depth"].shape == (8, 1, 40, 40)
    for depth, room in zip(
        batch["depth"], batch["label"], strict=True
    ):  # The demo's wall is 2 to 2.5 m + room away.
        assert 2 + room <= depth[depth > 0].quantile(0.7) <= 2.5 + room


def held_out(model):
    with (model / "split.csv").open() as file:
        return {row["item"] for row in csv.DictReader(file) if row["fold"] == "0"}


def test_the_split_follows_split_seed_alone_and_a_datamodule_takes_it(demo, trained, tmp_path):
    data, model = demo("plant2014"), trained("plant2014")[0]
    for name, values in {"seed": {"seed": 5}, "split": {"split_seed": 5}}.items():
        firstrun.train("plant2014", data.train, tmp_path / name, "smoke", epochs=1, **values)
    assert held_out(tmp_path / "seed") == held_out(model) != held_out(tmp_path / "split")
    for options in ({"split": model}, {"folds": 3}):
        val_set = datasets.PlantDataModule(data.train, **options).val_set
        assert {val_set.dataset.photos[row].name for row in val_set.indices} == held_out(model)
    with np.load(model / "held_out.npz") as held:
        assert held_out(model) <= set(held["items"]) and held["probabilities"].sum(
            1
        ) == pytest.approx(1, abs=1e-5)


def test_the_robots_split_does_not_depend_on_the_backbone(demo, trained, tmp_path):
    firstrun.train(
        "robot2014",
        demo("robot2014").train,
        tmp_path,
        "smoke",
        epochs=1,
        seed=3,
        backbone="test_resnet",
    )
    assert (tmp_path / "split.csv").read_text() == (
        trained("robot2014")[0] / "split.csv"
    ).read_text()


def test_a_loaded_plant_model_gives_the_runs_answers(demo, trained):
    model, (_, image_run) = trained("plant2014")
    module, data = firstrun.load(model), demo("plant2014")
    images = next(
        iter(datasets.PlantDataModule(data.train, data.test, image_size=48).predict_dataloader())
    )["image"]
    lists = firstrun.read_run("plant2014", image_run)
    # A photo alone leaves three species alike.
    likely = [lists[name][:3] for name in firstrun.items("plant2014", data.test)]
    assert all(
        module.classes[n] in some for n, some in zip(module(images).argmax(1), likely, strict=False)
    )


@pytest.mark.parametrize("task", ["robot2009", "lmrt2018", "sem2015"])
def test_the_other_models_load_as_modules(task, trained):
    module = firstrun.load(trained(task)[0])
    outputs = module(torch.randn(2, 3, 48, 48))
    assert not module.training and len(outputs) == 2 and not torch.equal(*outputs)


def test_a_checkpoint_never_imports_the_users_class(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(
        tmp_path, "my_net.py", "import torch\ndef Net():\n    return torch.nn.Conv2d(3, 16, 5, 4)\n"
    )
    data = demo("plant2014")
    firstrun.train("plant2014", data.train, "model", "smoke", backbone="my_net:Net", epochs=1)
    del sys.modules["my_net"]
    with pytest.raises(firstrun.InputError, match="name it again, as in backbone=my_net:Net"):
        firstrun.predict("plant2014", data.test, "runs", "model")
    assert "my_net" not in sys.modules
    assert (
        firstrun.check(
            "plant2014",
            firstrun.predict("plant2014", data.test, "runs", "model", backbone="my_net:Net")[0],
        )
        == []
    )


def test_write_run_takes_exact_zeros_from_files_and_refuses_logits(demo, tmp_path, cli):
    data = demo("plant2014")
    truth = datasets.PlantDataset(data.truth)
    exact = np.array(
        [[photo.species == name for name in truth.classes] for photo in truth.photos], float
    )
    np.save(tmp_path / "a.npy", exact)
    np.savetxt(tmp_path / "a.csv", exact, delimiter=",")
    words = ["--data", data.test, "--classes", ",".join(truth.classes), "--out", tmp_path]
    for name in ("a.npy", "a.csv"):
        run = cli("write-run", "plant2014", tmp_path / name, *words)[1].splitlines()[0]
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
    data, places = demo("plant2014"), demo("robot2009")
    truth = datasets.PlantDataset(data.truth)
    exact = np.array(
        [[photo.species == name for name in truth.classes[::-1]] for photo in truth.photos], float
    )
    np.savetxt(
        tmp_path / "a.csv", exact, delimiter=",", header=",".join(truth.classes[::-1]), comments=""
    )
    classes = truth.classes if with_classes else None
    runs = firstrun.write_run(
        "plant2014", tmp_path / "a.csv", data.test, tmp_path / "plants", classes
    )
    assert firstrun.score("plant2014", runs[0], data.truth).score == pytest.approx(1)

    (tmp_path / "b.csv").write_text(
        "kt;cr\n" + "0.9;0.1\n" * len(firstrun.items("robot2009", places.test))
    )
    classes = ["CR", "KT"] if with_classes else None
    runs = firstrun.write_run(
        "robot2009", tmp_path / "b.csv", places.test, tmp_path / "places", classes
    )
    assert {*firstrun.read_run("robot2009", runs[0]).values()} == {"KT"}


UNDER_DDP = """import json, sys, lightning, torch
from pathlib import Path
from firstrun import datasets, models
from torch import nn

class Net(nn.Sequential):
    def forward(self, photo, depth=None):
        return super().forward(photo)

def net(outputs):
    return Net(nn.Conv2d(3, 8, 5, 4), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, outputs))

plants, rooms, places = (
    kind(folder, image_size=32)
    for kind, folder in zip((datasets.PlantDataModule, datasets.RoomDataModule, datasets.PlaceDataModule), sys.argv[1:])
)
seen = []
for data, model in (
    (plants, models.PlantClassifier(net(9), plants.classes)),
    (rooms, models.RoomObjectClassifier(net(18), rooms.rooms, rooms.objects)),
    (places, models.PlaceRecognizer(net(6), places.classes, image_size=32)),
):
    data.val_set.indices = data.val_set.indices[:11]
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **%r)
    trainer.fit(model, data)
    logged = [float(trainer.callback_metrics[name]) for name in ("val/items", "val/score")]
    seen.append([*logged, sum(float(weights.sum()) for weights in model.parameters())])
Path(f"rank{trainer.global_rank}.json").write_text(json.dumps(seen))
trainer.strategy.barrier()
"""


def test_under_ddp_each_item_counts_once_and_the_weights_agree(demo, tmp_path):
    folders = [demo(task).train for task in ("plant2014", "robot2014", "robot2009")]
    script = written(tmp_path, "ddp.py", UNDER_DDP % QUIET)
    finished([sys.executable, script, *folders], cwd=tmp_path)
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first == second and [items for items, _, _ in first] == [11, 11, 11]


def test_a_scorer_of_your_own_decides_which_matches_are_real(demo):
    class Constant(nn.Module):
        def __init__(self, odds):
            super().__init__()
            self.odds = odds

        def forward(self, batch):
            return torch.where(batch["cues"][:, 1] > 2.5, self.odds, -20.0)

    event = datasets.EventDataset(demo("sem2015").test)
    trusting, doubting = (
        models.GallerySynchronizer(small(8), Constant(odds)).offsets(event)
        for odds in (12.0, -20.0)
    )
    assert trusting["02"] == pytest.approx(7231.25, abs=0.01) and doubting["02"] is None


def test_batches_that_travel_through_a_pipe_are_the_same(demo, monkeypatch):
    monkeypatch.setattr(loading, "has_little_shared_memory", lambda: True)
    modules = (
        datasets.PlaceDataModule(demo("robot2009").train, image_size=16, num_workers=n)
        for n in (0, 1)
    )
    torch.testing.assert_close(*(next(iter(module.val_dataloader())) for module in modules))
