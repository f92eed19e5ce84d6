"""Attention over an observation's frozen features, against our product rule, on one fold.

python examples/fusion.py TASK TRAIN MODEL, where MODEL is from `firstrun train TASK --data TRAIN`
"""

import sys

import lightning
import torch
from torch import Tensor, nn

import firstrun
from firstrun.datasets import PlantDataModule, PlantDataset
from firstrun.models import ObservationClassifier


class Attention(nn.Module):
    """Classifies a mean of the photos, weighted by their features and views (Ilse et al. 2018)."""

    def __init__(self, features: Tensor, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", features.mean(0))
        self.register_buffer("deviation", features.std(0) + 1e-6)
        self.weigh = nn.Sequential(nn.Linear(features.shape[1], 32), nn.Tanh(), nn.Linear(32, 1))
        view_scores = torch.zeros(len(PlantDataset.views), 1)
        self.views = nn.Embedding.from_pretrained(view_scores, freeze=False)
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(features.shape[1], classes))

    def forward(self, features: Tensor, mask: Tensor, views: Tensor) -> Tensor:
        features = (features - self.mean) / self.deviation
        scores = self.weigh(features) + self.views(views)
        scores = scores.masked_fill(~mask[..., None], -torch.inf)
        return self.head((scores.softmax(1) * features).sum(1))


task, train, model = sys.argv[1:]
lightning.seed_everything(0)
table = firstrun.features(task, train, model)
batching = {"observations": True, "most_photos": 3, "batch_size": 8}
data = PlantDataModule(train, split=model, features=table, **batching)
network = Attention(torch.tensor(table["photo"]), len(data.classes))
module = ObservationClassifier(network, data.classes, lr=3e-3)
no_files = {"logger": False, "enable_checkpointing": False}
trainer = lightning.Trainer(max_epochs=40, check_val_every_n_epoch=40, **no_files)
trainer.fit(module, data)
module.write_held_out(trainer.predict(module, data.val_dataloader()), data, "runs/attention.npz")
comparison = firstrun.compare(task, ["runs/attention.npz", model], answers="observation")
print(comparison.text())
