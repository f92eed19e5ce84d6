"""ImageCLEF 2011, the plant task: one picture of a leaf at a time. Runs are `N.jpg Genus species rank score`.

A picture scores 1 if its species of rank 1 is right. The mean is taken over each plant's pictures, then over each
author's plants, then over the authors. That is done for each type of picture by itself, and the headline is the mean
of the types. A picture without a line scores 0, where the organisers' program would crash.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from firstrun.datasets.plants import records, runs, scoring
from firstrun.datasets.plants.photo import TYPES, Photo
from firstrun.datasets.plants.runs import Ranking
from firstrun.datasets.scores import Scores, source_of
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.checker import Checker
from firstrun.io.files import MB
from firstrun.io.tables import DelimitedFile, as_number

SOURCE, FORM = records.SOURCE_2011, "N.jpg Genus species rank score"
MAX_BYTES = 64 * MB
items, inspect = partial(records.items, year=2011), partial(records.inspect, year=2011)


def run_files(
    photos: Sequence[Photo],
    species: Sequence[str],
    by_photo: np.ndarray | None,
    fused: np.ndarray,
    top: int,
) -> dict[str, Iterator[str]]:
    """Return the run's text. The test does not say which pictures show one plant, so nothing is fused."""
    if by_photo is None:
        raise FileError(
            photos[0].xml.parent,
            "a run of plant2011 judges each picture alone; give a row for each",
        )
    return {".txt": runs.text([photo.name for photo in photos], species, by_photo, top, " ")}


def _ranking(path: Path) -> Ranking:
    def is_data(row: list[str]) -> bool:
        return len(row) >= 4 and as_number(row[-2]) is not None and as_number(row[-1]) is not None

    table, rows = DelimitedFile(path, FORM, " ", is_data, limit=MAX_BYTES), []
    for line, (picture, *words, rank, score) in table.rows(4):
        table.number(score, "score", line)
        rows.append((picture, " ".join(words), table.whole(rank, "rank", line, least=1), line))
    return runs.refuse_repeats(path, Ranking.of_rows(rows))


def read(path: Path) -> dict[str, list[str]]:
    """Return each picture's species, best first."""
    return _ranking(path).lists()


def check(path: Path, data: Path | None = None) -> list[Fault]:
    checker, rows = Checker(path, MAX_BYTES), []
    for line, (picture, *words, rank, score) in checker.rows(" ", FORM, range(5, 12)):
        checker.number(score, "score", line)
        if not re.fullmatch(r"\S+\.jpg", picture):
            checker.fault(line, f"the picture {quoted(picture)} is not named like 10.jpg")
        elif (position := checker.whole(rank, "rank", line)) is not None:
            rows.append((picture, " ".join(words), position, line))
    if rows:
        runs.check_ranking(checker, Ranking.of_rows(rows), data, year=2011)
    return checker.faults


def score(pictures: Sequence[Photo], ranks: np.ndarray, by_image: bool = True) -> Scores:
    """Score the ranks of the pictures' true species, with 0 for one that is not listed."""
    right, shares, per_type = (ranks == 1).astype(float), np.zeros(len(pictures)), {}
    for kind in TYPES:
        if rows := [row for row, picture in enumerate(pictures) if picture.type == kind]:
            shares[rows] = scoring.shares([pictures[row] for row in rows])
            per_type[kind] = float(shares[rows] @ right[rows])
    shares /= len(per_type)
    # Authors are the independent units. One who alone gave a type of picture weighs much.
    authors, owners = np.unique([picture.author for picture in pictures], return_inverse=True)
    units, weights = (
        dict(zip(authors.tolist(), (len(authors) * np.bincount(owners, own)).tolist(), strict=True))
        for own in (shares * right, shares)
    )
    mean = float(shares @ right)
    metrics = {
        "mean": mean,
        **per_type,
        "top1": float(right.mean()),
        "pictures": len(pictures),
        "authors": len(units),
    }
    rows_of = scoring.item_rows(pictures, ranks, right, shares, by_image=True)
    return Scores("plant2011", mean, metrics, rows_of, units, weights=weights)


def score_files(run: Path | Mapping[str, Sequence[str]], truth: Path) -> Scores:
    if truth.is_file():
        raise FileError(
            truth, "lacks the authors and types that the score needs; name TestXmlWithGroundTruth"
        )
    ranking, pictures = (
        _ranking(run) if isinstance(run, Path) else Ranking.of(run),
        records.read_truth(truth, 2011),
    )
    names, species = (
        [picture.name for picture in pictures],
        [picture.species for picture in pictures],
    )
    return score(pictures, scoring.true_ranks(source_of(run), ranking, names, species))


split = partial(scoring.split, rescore=score)
