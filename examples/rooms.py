"""Your own network on photo and depth.

After `firstrun demo`: python examples/rooms.py firstrun-demo/robot2014/data
"""

import sys
from pathlib import Path

import lightning
import timm
import torch

import firstrun
from firstrun.datasets import RoomDataModule
from firstrun.models import RoomObjectClassifier


class EarlyFusion(torch.nn.Module):
    """Depth, in metres, is a fourth channel."""

    def __init__(self, rooms: int, objects: int) -> None:
        super().__init__()
        self.sizes = [rooms, objects]
        self.body = timm.create_model("test_resnet", in_chans=4, num_classes=rooms + objects)

    def forward(self, photo: torch.Tensor, depth: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.body(torch.cat([photo, depth / 5], 1)).split(self.sizes, 1)


folder = Path(sys.argv[1])
data = RoomDataModule(folder, image_size=48, batch_size=16)
model = RoomObjectClassifier(
    EarlyFusion(len(data.rooms), len(data.objects)), data.rooms, data.objects, lr=1e-2
)
trainer = lightning.Trainer(max_epochs=8, devices=1, default_root_dir="runs/rooms")
trainer.fit(model, data)

outputs = trainer.predict(model, data)
[run] = model.write_run(outputs, data, "runs/rooms")
print(run, firstrun.score("robot2014", run, folder).score)
