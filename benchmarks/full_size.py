"""The tasks at their real sizes: python benchmarks/full_size.py [PART ...]

`plants` and `lifelog` load the default backbones, and fill the cache with made-up features in their name. `lifelog`
and `organisers` read the organisers' files from FIRSTRUN_TEST_DATA/files. COPIES=10 makes the lifelog ten
times as long.
"""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import torch
from generated import distinct_jpegs, fill_cache, jpegs, write_photos, write_plants
from measuring import Row, cost, firstrun, run

from firstrun.datasets.plants import runs as plant2014
from firstrun.datasets.rooms.frame import OBJECTS, ROOMS, Answer, Labels
from firstrun.datasets.rooms.records import read_mat
from firstrun.datasets.rooms.scoring import score
from firstrun.engine.samples import sample_rows
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import load_backbone
from firstrun.models.common.prediction import cached_features
from firstrun.models.lifelog.custom import picture_branch
from firstrun.models.plants.reading import read_training
from firstrun.models.plants.settings import PlantSettings
from firstrun.models.rooms import svm
from firstrun.models.rooms.decision import decide

FILES = Path(os.environ.get("FIRSTRUN_TEST_DATA", "absent")) / "files"
_BARE_PASS = """import sys
for line in open(sys.argv[1]):
    query, species, rank, score = line.split(";")
    int(query), int(species), int(rank), float(score)"""
_AFTER_START_UP = """import sys, time, firstrun, firstrun.models.lifelog.model
from transformers import AutoModel, AutoTokenizer, SiglipModel
start = time.perf_counter()
firstrun.predict(sys.argv[1], sys.argv[2], sys.argv[3], topics=sys.argv[4])
print(time.perf_counter() - start)"""


def plant_scoring(folder: Path) -> Iterator[Row]:
    write_plants(folder / "truth", 13146, 8163, 500, None)
    chances = np.random.default_rng(0).dirichlet(np.ones(500), 8163)
    with (path := folder / "a_run1.run").open("w") as file:
        file.writelines(
            plant2014.text(list(map(str, range(8163))), list(map(str, range(500))), chances, 500)
        )
    bare = min(cost(sys.executable, "-c", _BARE_PASS, path) for _ in range(3))
    ours = min(firstrun("score", "plant2014", path, "--truth", folder / "truth") for _ in range(3))
    yield "8,163 x 500 lines", "a bare Python pass", bare.seconds, "s"
    yield (
        "8,163 x 500 lines",
        "score, with 13,146 XML files",
        ours.seconds,
        f"s, {ours.megabytes:.0f} MB",
    )


def plants(folder: Path) -> Iterator[Row]:
    generator, photos = np.random.default_rng(0), distinct_jpegs()
    branch = Branch.of_photos(load_backbone("hf:facebook/dinov2-small", 224, True, layers=4))
    centres = generator.normal(0, 0.12, (500, branch.encoder.width))
    for part, count, observations in (("train", 47815, 10600), ("test", 13146, 8163)):
        species = write_plants(folder / part, count, observations, 500, photos)
        paths = [folder / part / f"{n}.jpg" for n in range(count)]
        if part == "train":  # `train` checks these few against their files, so theirs must be true.
            sources = read_training(folder / part, PlantSettings())[0].labelled.sources
            cached_features(
                {"photo": branch},
                {"photo": sources.take(sample_rows(np.ones(count)))},
                PlantSettings(),
            )
        fill_cache(
            branch, paths, lambda rows, species=species: generator.normal(centres[species[rows]])
        )
    spent = firstrun("train", "plant2014", "--data", folder / "train", "--out", folder / "model")
    yield (
        "500 species, features cached",
        "train on 47,815",
        spent.seconds,
        f"s, {spent.megabytes:.0f} MB",
    )
    spent = firstrun(
        "predict",
        "plant2014",
        "--data",
        folder / "test",
        "--checkpoint",
        folder / "model",
        "--out",
        folder / "runs",
    )
    yield (
        "500 species, features cached",
        "predict 13,146",
        spent.seconds,
        f"s, {spent.megabytes:.0f} MB",
    )


def _write_lifelog(folder: Path, copies: int) -> list[Path]:
    """The real ids, repeated every 56 days."""
    days: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    paths = []
    for real in (FILES / "lifelog2018/allowed_image_ids.txt").read_text().split():
        for copy in range(copies):
            utc = datetime.strptime(real[3:20], "%Y-%m-%d_%H%M%S") + timedelta(56 * copy)
            local, name = utc + timedelta(hours=1), f"u1_{utc:%Y-%m-%d_%H%M%S}{real[20:]}"
            paths.append(folder / (path := f"u1/{local:%Y-%m-%d}/{name}.jpg"))
            image = f"<image><image-id>{name}</image-id><image-path>{path}</image-path></image>"
            days[f"{local:%Y-%m-%d}"][local.hour * 60 + local.minute].append(image)
    write_photos(paths, jpegs((16, 16)))
    with (folder / "metadata.xml").open("w") as file:
        file.write('<users><user id="u1"><days>')
        for day, images in sorted(days.items()):
            logs = "<location><name>Home</name></location><bodymetrics><heart-rate>70</heart-rate></bodymetrics>"
            minutes = "".join(
                f'<minute id="{n}">{logs}<images>{"".join(images[n])}</images></minute>\n'
                for n in range(1440)
            )
            file.write(f"<day><date>{day}</date><minutes>{minutes}</minutes></day>")
        file.write("</days></user></users>")
    return paths


def lifelog(folder: Path) -> Iterator[Row]:
    if not FILES.is_dir():
        yield "lifelog", "needs FIRSTRUN_TEST_DATA", None, "s"
        return
    generator = np.random.default_rng(0)
    branch = picture_branch(load_backbone("hf:google/siglip-base-patch16-224", 224, True))
    scenes, topics = (
        generator.normal(size=(200, branch.encoder.width)),
        FILES / "lifelog2018/lmrt_topics_2018.xml",
    )

    def features(rows: list[int]) -> np.ndarray:
        noise = generator.standard_normal((len(rows), branch.encoder.width), np.float32)
        return scenes[np.array(rows) // 300 % 200] + noise

    paths = _write_lifelog(data := folder / "data", int(os.environ.get("COPIES", 1)))
    fill_cache(branch, paths, features)
    for task, prompts in (
        ("lmrt2018", "embedded too"),
        ("lmrt2018", "cached"),
        ("adlt2018", "cached"),
    ):
        spent = cost(sys.executable, "-c", _AFTER_START_UP, task, data, folder / task, topics)
        unit = f"s after imports ({spent.seconds:.0f} s in all), {spent.megabytes:.0f} MB"
        yield (
            f"ten topics, {len(paths):,} pictures",
            f"{task}, prompts {prompts}",
            float(spent.output),
            unit,
        )


def organisers(folder: Path) -> Iterator[Row]:
    if not FILES.is_dir():
        yield "organisers' classifier", "needs FIRSTRUN_TEST_DATA", None, "points"
        return
    training, test = (
        [
            read_mat(FILES / f"robot2014/{name}For{part}.mat", f"{name}For{part}")
            for name in ("features", "clases", "objects")
        ]
        for part in ("Training", "Test")
    )
    # The score depends on numbers alone, so any names will do.
    machines = svm.OrganisersBaseline({"method": "svm"}, ROOMS, OBJECTS, ["photo"])
    machines.fit(training[0], training[1].astype(int) - 1, training[2].T)
    answers = machines.classify({"photo": torch.tensor(test[0])}).sigmoid().numpy()
    said = decide(*np.split(answers, [len(ROOMS)], 1), Labels(ROOMS, OBJECTS))
    true = [
        Answer(ROOMS[int(room) - 1], frozenset(np.array(OBJECTS)[seen > 0]))
        for room, seen in zip(test[1], test[2].T, strict=True)
    ]
    metrics = score(dict(enumerate(said)), dict(enumerate(true)), ROOMS, OBJECTS).metrics
    for key in ("total", "rooms", "objects", "maximum"):
        yield "organisers' classifier, their 4,500 + 500 frames", key, metrics[key], "points"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (plant_scoring, plants, lifelog, organisers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/full_size.json"))
    arguments = parser.parse_args()
    run(parts, arguments.parts, arguments.out)
