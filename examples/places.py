"""Your own embedding of frames. After `firstrun demo`: python examples/places.py firstrun-demo/robot2009/data"""

import sys
from pathlib import Path

import lightning
import timm
import torch

import firstrun
from firstrun.datasets import PlaceDataModule
from firstrun.models import PlaceRecognizer

folder = Path(sys.argv[1])
data = PlaceDataModule(folder / "train", test=folder / "test", image_size=48, batch_size=16)
network = timm.create_model("test_resnet", num_classes=0)  # Frames to (B, D) embeddings.
model = PlaceRecognizer(network, data.classes, lr=1e-2, image_size=48)
trainer = lightning.Trainer(max_epochs=8, devices=1, default_root_dir="runs/places")
trainer.fit(model, data)

probabilities = torch.cat(trainer.predict(model, data))  # The last column is for an unknown room.
run, optional_run = firstrun.write_run("robot2009", probabilities, folder / "test", "runs/places", classes=data.classes)
print(run, firstrun.score("robot2009", run, folder / "test_truth.txt").score)
