"""Your own network on plant photos.

After `firstrun demo`: python examples/plants.py firstrun-demo/plant2014/data
"""

import sys
from pathlib import Path

import lightning
import timm

import firstrun
from firstrun.datasets import PlantDataModule
from firstrun.models import PlantClassifier

folder = Path(sys.argv[1])
data = PlantDataModule(folder / "train", test=folder / "test", image_size=48, batch_size=16)
network = timm.create_model(
    "test_resnet", num_classes=len(data.classes)
)  # Photos to (B, C) logits.
model = PlantClassifier(network, data.classes, lr=1e-2)
trainer = lightning.Trainer(max_epochs=8, devices=1, default_root_dir="runs/plants")
trainer.fit(model, data)

outputs = trainer.predict(model, data)
run, image_run = model.write_run(outputs, data, "runs/plants")
print(run, firstrun.score("plant2014", run, folder / "testwithgroundtruthxml").score)
