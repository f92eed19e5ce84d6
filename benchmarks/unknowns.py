"""Whether `sure` means right: python benchmarks/unknowns.py DATA

DATA holds the practice sets. A model learns three quarters of a set's species, and names each photo alone: the test of
`leaves`, and a fifth of the plants in the training set of `clef2011`, which it did not see.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import firstrun
from firstrun.datasets.plants.records import Photo, observations, read_all, read_truth
from firstrun.io.terminal import table


def trial(task: str, training: Sequence[Photo], test: Sequence[Photo], others: dict[str, list[Path]]) -> Iterator[list]:
    left_out = {*sorted({photo.species for photo in training})[::4]}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "train")).mkdir()
        for photo in (photo for photo in training if photo.species not in left_out):
            shutil.copy(photo.path, folder)
            shutil.copy(photo.xml, folder)
        firstrun.train(task, folder, model := Path(scratch, "model"))
        module = firstrun.load(model)
        names = dict(zip(module.classes, module.class_names, strict=True))
        answers = firstrun.identify(model, [photo.path for photo in test], each=True)
        sure = np.array([row["sure"] for row in answers])
        right = np.array([row["species"] == names.get(p.species) for row, p in zip(answers, test, strict=True)])
        yield [task, "its own plants", len(test), sure.mean(), right[sure].mean(), sure[right].mean()]
        for name, paths in others.items():
            sure = np.array([row["sure"] for row in firstrun.identify(model, paths, each=True)])
            yield [task, name, len(paths), sure.mean(), None, None]


if __name__ == "__main__":
    data = Path(sys.argv[1])
    others = {
        "rooms": sorted((data / "robot2009/test").rglob("*.png"))[::4],
        "a wearable camera's days": sorted((data / "wearable").rglob("*.jpg"))[::5],
        "other plants": sorted((data / "plant2014/test").rglob("*.jpg"))[::6],
    }
    truth = read_truth(data / "leaves/testwithgroundtruthxml")
    test = [replace(photo, path=data / "leaves/test" / photo.name) for photo in truth]
    rows = [*trial("plant2014", read_all(data / "leaves/train"), test, others)]
    trees = read_all(data / "clef2011/Train", 2011)
    unseen = {*sorted(observations(trees))[::5]}
    parts = [[photo for photo in trees if (photo.observation in unseen) == wanted] for wanted in (False, True)]
    rows += trial("plant2011", *parts, others)
    print(table(["task", "pictures", "count", "sure", "right, of the sure", "sure, of the right"], rows))
