"""Your own embedding of frames.

After `firstrun demo`: python examples/places.py firstrun-demo/robot2009/data
"""

import sys
from pathlib import Path

import lightning
import timm
import torch
from torchvision.transforms import v2

import firstrun
from firstrun.datasets import PlaceDataModule
from firstrun.models import PlaceRecognizer

folder = Path(sys.argv[1])
# The test is in other light, so the network sees no colour.
grey = v2.Compose(
    [
        v2.Resize((48, 48)),
        v2.Grayscale(3),
        v2.RandomAutocontrast(1),
        v2.ToImage(),
        v2.ToDtype(torch.float32, True),
    ]
)
data = PlaceDataModule(
    folder / "train", test=folder / "test", batch_size=16, transform=grey, eval_transform=grey
)
network = timm.create_model("test_resnet", num_classes=0)  # Frames to (B, D) embeddings.
model = PlaceRecognizer(network, data.classes, lr=1e-2, image_size=48)
trainer = lightning.Trainer(max_epochs=8, devices=1, default_root_dir="runs/places")
trainer.fit(model, data)

outputs = trainer.predict(model, data)  # The last column is for an unknown room.
run, optional_run = model.write_run(outputs, data, "runs/places")
print(run, firstrun.score("robot2009", run, folder / "test_truth.txt").score)
