"""Small networks, and each public module around one with its data."""

import torch
from torch import nn

from firstrun import datasets, models

QUIET = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "enable_checkpointing": False,
}


def small(outputs, channels=3):
    return nn.Sequential(
        nn.Conv2d(channels, 8, 5, 4, padding=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, outputs),
    )


class MeanOfPhotos(nn.Sequential):
    """A network for whole observations."""

    def forward(self, images, mask, views):
        logits = super().forward(images.flatten(0, 1)).unflatten(0, mask.shape)
        return (logits * mask[..., None]).sum(dim=1)


class PhotoAndDepth(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        *layers, self.head = small(outputs, channels=4)
        self.body = nn.Sequential(*layers)

    def forward(self, photo, depth):
        return self.head(self.body(torch.cat([photo, depth], dim=1)))


def parts(task, data):
    """Return a DataModule, and a module to train on it. All but plants validate on the test."""
    torch.manual_seed(0)
    if task == "plant2014":
        datamodule = datasets.PlantDataModule(data.train, data.test, image_size=32)
        model = models.PlantClassifier(small(len(datamodule.classes)), datamodule.classes, lr=0.02)
    elif task == "observations":
        datamodule = datasets.PlantDataModule(
            data.train, data.test, image_size=32, observations=True
        )
        network = MeanOfPhotos(*small(len(datamodule.classes)))
        model = models.ObservationClassifier(network, datamodule.classes, lr=0.02)
    elif task == "robot2014":
        datamodule = datasets.RoomDataModule(data.train, validation=data.truth, image_size=32)
        network = PhotoAndDepth(len(datamodule.classes))
        model = models.RoomObjectClassifier(network, datamodule.rooms, datamodule.objects, lr=0.02)
    elif task == "robot2009":
        datamodule = datasets.PlaceDataModule(data.train, data.train, data.train, image_size=32)
        model = models.PlaceRecognizer(small(6), datamodule.classes, lr=0.02, image_size=32)
    elif task == "sem2015":
        datamodule = datasets.EventDataModule(data.train, data.truth, image_size=32)
        model = models.GallerySynchronizer(small(6))
    else:
        topics = data.options["predict"]["topics"]
        labels = data.options["train"]["labels"]
        datamodule = datasets.LifelogDataModule(
            data.train, topics, data.truth, labels, task=task, image_size=32
        )
        network = small(len(datamodule.classes))
        model = models.ConceptDetector(network, datamodule.classes, lr=0.02)
    return datamodule, model
