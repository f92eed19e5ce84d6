"""Labels reach a module by their names, whatever order the data has them in."""

import shutil

import lightning
import numpy as np
import pytest
import torch
from networks import QUIET, PhotoAndDepth, parts, small
from torch.utils.data import ConcatDataset, DataLoader

import firstrun
from firstrun import datasets, models


def labels_seen(module, *loaders, **data):
    """Return the first training batch and the first validation batch, as the steps get them."""
    batches = []

    class Watch(lightning.Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, *_):
            batches.append(batch)

        on_validation_batch_end = on_train_batch_end

    limits = {"limit_train_batches": 1, "limit_val_batches": 1, "num_sanity_val_steps": 0}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, callbacks=[Watch()], **limits, **QUIET
    )
    trainer.fit(module, *loaders, **data)
    return batches


@pytest.mark.parametrize("observations", [False, True])
def test_species_in_another_order(observations, demo):
    data = datasets.PlantDataModule(
        demo("plant2014").train, image_size=16, observations=observations
    )
    classes = ["a stranger", *data.classes[::-1]]
    module = models.PlantClassifier(small(len(classes)), classes)
    for batch in labels_seen(module, datamodule=data):
        first_photos = batch["index"][:, 0] if observations else batch["index"]
        expected = [data.labelled.photos[row].species for row in first_photos]
        assert [classes[label] for label in batch["label"]] == expected


def test_each_plain_loader_has_its_own_classes(demo):
    transform = datasets.loading.photo_transform(16)
    everything = datasets.PlantDataset(demo("plant2014").train, transform)
    last = everything.classes[-1]
    one = datasets.PlantDataset(
        [photo for photo in everything.photos if photo.species == last], transform
    )
    module = models.PlantClassifier(small(9), everything.classes)
    _, validation = labels_seen(module, DataLoader(everything, 4), DataLoader(one, 4))
    assert validation["label"].tolist() == [8] * 4

    with pytest.raises(firstrun.InputError, match="list different classes"):
        labels_seen(module, DataLoader(ConcatDataset([everything, one]), 4))


def test_rooms_and_objects_in_another_order(demo):
    data, _ = parts("robot2014", demo("robot2014"))
    network = PhotoAndDepth(len(data.classes))
    module = models.RoomObjectClassifier(network, data.rooms[::-1], data.objects[::-1])
    for batch in labels_seen(module, datamodule=data):
        for row, room, objects in zip(
            batch["index"], batch["label"], batch["objects"], strict=True
        ):
            truth = data.labelled.frames[row].truth
            assert module.rooms[room] == truth.room
            assert set(np.array(module.objects)[objects.numpy() > 0]) == set(truth.objects)


def test_places_in_another_order_keep_the_unknown_room_last(demo):
    train = demo("robot2009").train
    data = datasets.PlaceDataModule(train, validation=train, image_size=16, batch_size=1000)
    expected = [data.classes[label] for label in data.val_set.labels]
    module = models.PlaceRecognizer(small(6), ["XX", *data.classes[::-1]], image_size=16)
    _, validation = labels_seen(module, datamodule=data)
    assert [module.classes[label] for label in validation["label"]] == expected

    only_first = datasets.PlaceDataset(train, data.val_set.transform, data.classes[:1])
    _, validation = labels_seen(module, data.train_dataloader(), DataLoader(only_first, 1000))
    names = [[*module.classes, "UK"][label] for label in validation["label"]]
    assert names == [room if room == data.classes[0] else "UK" for room in expected]


def test_concepts_in_another_order(demo):
    data, _ = parts("lmrt2018", demo("lmrt2018"))
    data.val_set = None
    module = models.ConceptDetector(small(len(data.classes)), data.classes[::-1])
    [batch] = labels_seen(module, datamodule=data)
    as_given = [data.train_set.dataset[row]["label"] for row in batch["index"].tolist()]
    assert batch["label"].flip(1).tolist() == np.array(as_given).tolist()


@pytest.mark.parametrize("task", ["plant2014", "robot2014", "robot2009", "lmrt2018"])
def test_a_class_that_the_module_lacks_is_refused(task, demo):
    data, module = parts(task, demo(task))
    names = module.rooms if task == "robot2014" else module.classes
    names[0] = "another"
    with pytest.raises(firstrun.InputError, match="not among the module's"):
        labels_seen(module, datamodule=data)


def test_tuning_a_loaded_model_on_two_species_keeps_their_names(demo, trained, tmp_path):
    module = firstrun.load(trained("plant2014")[0])
    photos = datasets.PlantDataset(demo("plant2014").train).photos
    for species in module.classes[-2:]:
        (tmp_path / species).mkdir()
        for photo in photos:
            if photo.species == species:
                shutil.copy(photo.path, tmp_path / species)
    batch, _ = labels_seen(module, datamodule=datasets.PlantDataModule(tmp_path, image_size=48))
    assert set(batch["label"].tolist()) == {7, 8}


def test_held_out_answers_are_written_under_their_own_names(demo, tmp_path):
    data = datasets.PlantDataModule(demo("plant2014").train, image_size=16)
    network = small(9)
    torch.nn.init.zeros_(network[-1].weight)
    network[-1].bias.data = torch.eye(9)[0]  # It always answers with its first class.
    module = models.PlantClassifier(network, data.classes[::-1])
    outputs = lightning.Trainer(accelerator="cpu", **QUIET).predict(module, data.val_dataloader())
    module.write_held_out(outputs, data, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as saved:
        assert set(saved["classes"][saved["probabilities"].argmax(axis=1)]) == {data.classes[-1]}
