"""Your own concept detector.

After `firstrun demo`: python examples/lifelog.py firstrun-demo/lmrt2018/data
"""

import sys
from pathlib import Path

import lightning
import timm

import firstrun
from firstrun.datasets import LifelogDataModule
from firstrun.models import ConceptDetector

folder = Path(sys.argv[1])
topics, truth = folder / "topics.xml", folder / "gt.txt"
data = LifelogDataModule(folder, topics, labels=folder / "labels.csv", image_size=48, batch_size=16)
network = timm.create_model(
    "test_resnet", num_classes=len(data.classes)
)  # Without one, SigLIP is used, zero-shot.
model = ConceptDetector(network, data.classes, lr=1e-2)
trainer = lightning.Trainer(max_epochs=8, devices=1, default_root_dir="runs/lifelog")
trainer.fit(model, data)

outputs = trainer.predict(model, data)
[run] = model.write_run(outputs, data, "runs/lifelog")
print(run, firstrun.score("lmrt2018", run, truth).score)
