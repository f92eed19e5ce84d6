"""Whether `sure` means right: python benchmarks/unknowns.py DATA

DATA holds the practice sets. A model learns three quarters of a set's species, and names each photo alone: the test of
`leaves`, and in turn each fifth of the plants in the training set of `clef2011`, which it did not see.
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


def trial(
    task: str, training: Sequence[Photo], test: Sequence[Photo], others: dict[str, list[Path]]
) -> dict[str, list]:
    """Return, for each kind of picture, rows of whether the answer is sure, is right, and can be right."""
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
        pairs = zip(answers, (names.get(photo.species) for photo in test), strict=True)
        rows = {
            "its own plants": [
                (row["sure"], row["species"] == true, bool(true)) for row, true in pairs
            ]
        }
        for name, paths in others.items():
            rows[name] = [
                (row["sure"], False, False) for row in firstrun.identify(model, paths, each=True)
            ]
    return rows


def figures(task: str, trials: Sequence[dict[str, list]]) -> Iterator[list[object]]:
    for name in trials[0]:
        sure, right, known = np.array([row for own in trials for row in own[name]], bool).T
        shares = [right[sure].mean(), sure[right].mean()] if right.any() else [None, None]
        yield [task, name, len(sure), 1 - known.mean(), sure.mean(), *shares]


if __name__ == "__main__":
    data = Path(sys.argv[1])
    others = {
        "rooms": sorted((data / "robot2009/test").rglob("*.png"))[::4],
        "a wearable camera's days": sorted((data / "wearable").rglob("*.jpg"))[::5],
        "other plants": sorted((data / "plant2014/test").rglob("*.jpg"))[::6],
    }
    truth = read_truth(data / "leaves/testwithgroundtruthxml")
    test = [replace(photo, path=data / "leaves/test" / photo.name) for photo in truth]
    rows = [
        *figures("plant2014", [trial("plant2014", read_all(data / "leaves/train"), test, others)])
    ]
    trees, trials = read_all(data / "clef2011/Train", 2011), []
    for fifth in range(5):
        unseen = {*sorted(observations(trees))[fifth::5]}
        parts = [
            [photo for photo in trees if (photo.observation in unseen) == wanted]
            for wanted in (False, True)
        ]
        trials.append(trial("plant2011", *parts, others))
    rows += figures("plant2011", trials)
    print(
        table(
            [
                "task",
                "pictures",
                "count",
                "of no known species",
                "sure",
                "right, of the sure",
                "sure, of the right",
            ],
            rows,
        )
    )
