"""How well `identify` knows what it has not seen: python benchmarks/unknowns.py DATA

DATA holds the practice sets. A model learns `leaves` without a quarter of its species. Each measure's threshold lets
95% of the held-out training photos pass.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import firstrun
from firstrun.cache.sources import check_or_raise
from firstrun.datasets.plants.records import read_truth
from firstrun.io.terminal import table
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.module import cached_features
from firstrun.models.plants.novelty import PASSING, likeness

data = Path(sys.argv[1])
training, test = (read_truth(data / "leaves" / part) for part in ("train", "testwithgroundtruthxml"))
left_out = {*sorted({photo.species for photo in training})[::4]}
groups = {
    "known species": [data / "leaves/test" / photo.name for photo in test if photo.species not in left_out],
    "unseen species": [data / "leaves/test" / photo.name for photo in test if photo.species in left_out],
    "rooms (robot2009)": sorted((data / "robot2009/test").rglob("*.png"))[::4],
    "a wearable camera's days": sorted((data / "wearable").rglob("*.jpg"))[::5],
    "other plants (plant2014)": sorted((data / "plant2014/test").rglob("*.jpg"))[::6],
}
with tempfile.TemporaryDirectory() as scratch:
    (folder := Path(scratch, "train")).mkdir()
    for path in (path for photo in training if photo.species not in left_out for path in (photo.path, photo.xml)):
        shutil.copy(path, folder)
    firstrun.train("plant2014", folder, model := Path(scratch, "model"))
    module, measures = firstrun.load(model), {}
    known = module.stored["known"]
    thresholds = known["threshold"], np.quantile(np.load(model / "held_out.npz")["probabilities"].max(1), 1 - PASSING)
    for name, paths in groups.items():
        sources = {"photo": check_or_raise(paths, PhotoDecoder, module.settings)}
        features = cached_features(module.branches, sources, module.settings)["photo"]
        largest = [row["probability"] for row in firstrun.identify(model, paths, each=True)]
        measures[name] = likeness(features, known["tokens"]), np.array(largest)

rows = []
for name, both in measures.items():
    rows.append([name, len(both[0])])
    for own, usual, threshold in zip(both, measures["known species"], thresholds, strict=True):
        rows[-1] += [np.mean(own < threshold), roc_auc_score([1] * len(usual) + [0] * len(own), [*usual, *own])]
print(table(["pictures", "count", "flagged by distance", "AUROC", "flagged by probability", "AUROC"], rows))
