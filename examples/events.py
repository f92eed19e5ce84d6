"""Your own embedding of pictures.

After `firstrun demo`: python examples/events.py firstrun-demo/sem2015/data
"""

import sys
from pathlib import Path

import lightning
import timm

import firstrun
from firstrun.datasets import EventDataModule
from firstrun.models import GallerySynchronizer

folder = Path(sys.argv[1])
# The demo has one event. With two, train on one and name the other as `test`.
data = EventDataModule(folder / "galleries", truth=folder / "truth", image_size=48)
model = GallerySynchronizer(
    timm.create_model("test_resnet", num_classes=0)
)  # Pictures to (B, D) embeddings.
trainer = lightning.Trainer(max_epochs=1, devices=1, default_root_dir="runs/events")
trainer.fit(model, data)

outputs = trainer.predict(model, data)  # Seconds for each gallery, or NaN.
run, *_ = model.write_run(outputs, data, "runs/events")
print(run, firstrun.score("sem2015", run, folder / "truth").score)
