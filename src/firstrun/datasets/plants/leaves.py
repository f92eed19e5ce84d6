"""The run and the score of ImageCLEF 2011's plant task.

The task is to name the tree in each picture of a leaf. A picture is of one of three types: a scan,
a pseudoscan (a photo on a plain ground) or a photograph.

Conventions
-----------
A run's line is `N.jpg Genus species rank score`, and a species may have more than two words. Ranks
count from 1, and 0 stands for a true species that is not listed. A picture without a line scores 0,
where the organisers' program would crash. Every score lies between 0 and 1, and higher is better.

Metrics
-------
A picture earns 1 if its species of rank 1 is right, and otherwise 0.

- A type's score: of its pictures alone, the mean over each plant's pictures, then over each
  author's plants, and then over the authors.
- Mean, the headline: the mean of the types' scores.
- Top-1: the plain share of the pictures that are right.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from firstrun.datasets.plants import records, runs, scoring
from firstrun.datasets.plants.photo import TYPES, Photo
from firstrun.datasets.plants.ranking import Ranking, check_order
from firstrun.datasets.scores import Scores, source_of
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.checker import Checker
from firstrun.io.files import MB
from firstrun.io.tables import DelimitedFile, as_number

SOURCE = records.SOURCE_2011
FORM = "N.jpg Genus species rank score"
MAX_BYTES = 64 * MB
_FIELD_COUNTS = range(5, 12)  # A picture, a species of two to eight words, a rank and a score.
_PICTURE_NAME = re.compile(r"\S+\.jpg")  # It ends in .jpg, and has no space.

items = partial(records.items, year=2011)
inspect = partial(records.inspect, year=2011)


def run_files(
    photos: Sequence[Photo],
    species: Sequence[str],
    by_photo: np.ndarray | None,
    fused: np.ndarray,
    top: int,
) -> dict[str, Iterator[str]]:
    """Return the run's text, as `runs.run_files` does for 2014.

    The test does not say which pictures show one plant, so `fused` is not used.
    """
    if by_photo is None:
        raise FileError(
            photos[0].xml.parent,
            "a run of plant2011 judges each picture alone; give a row for each",
        )
    names = [photo.name for photo in photos]
    return {".txt": runs.text(names, species, by_photo, top, separator=" ")}


def _is_data(row: list[str]) -> bool:
    return len(row) >= 4 and as_number(row[-2]) is not None and as_number(row[-1]) is not None


def _read_ranking(path: Path) -> Ranking:
    table = DelimitedFile(path, FORM, " ", _is_data, limit=MAX_BYTES)
    rows = []
    for line, (picture, *species_words, rank, score) in table.rows(4):
        table.number(score, "score", line)
        position = table.whole(rank, "rank", line, minimum=1)
        rows.append((picture, " ".join(species_words), position, line))
    ranking = Ranking.of_rows(rows)
    check_order(path, ranking)
    return ranking


def read(path: Path) -> dict[str, list[str]]:
    """Return each picture's species, best first."""
    return _read_ranking(path).lists()


def check(path: Path, data: Path | None = None) -> list[Fault]:
    """Return a run's faults. With `data`, its pictures and species are checked too."""
    checker = Checker(path, MAX_BYTES)
    rows = []
    for line, (picture, *species_words, rank, score) in checker.rows(" ", FORM, _FIELD_COUNTS):
        checker.number(score, "score", line)
        if not _PICTURE_NAME.fullmatch(picture):
            checker.fault(line, f"the picture {quoted(picture)} is not named like 10.jpg")
            continue
        position = checker.whole(rank, "rank", line)
        if position is not None:
            rows.append((picture, " ".join(species_words), position, line))
    if rows:
        runs.check_ranking(checker, Ranking.of_rows(rows), data, year=2011)
    return checker.faults


def score(pictures: Sequence[Photo], ranks: np.ndarray, by_image: bool = True) -> Scores:
    """Score the ranks of the pictures' true species.

    Args:
        ranks: (pictures,), with 0 for a true species that is not listed.
        by_image: not used. It lets this function stand in for `scoring.score`.
    """
    points = (ranks == 1).astype(float)
    weights = np.zeros(len(pictures))
    per_type = {}
    for picture_type in TYPES:
        rows = [row for row, picture in enumerate(pictures) if picture.type == picture_type]
        if rows:
            weights[rows] = scoring.shares([pictures[row] for row in rows])
            per_type[picture_type] = float(weights[rows] @ points[rows])
    weights /= len(per_type)
    mean = float(weights @ points)

    # Authors are the independent units. One who alone gave a type of picture weighs much.
    author_scores = _author_totals(pictures, weights * points)
    author_weights = _author_totals(pictures, weights)
    metrics = {
        "mean": mean,
        **per_type,
        "top1": float(points.mean()),
        "pictures": len(pictures),
        "authors": len(author_scores),
    }
    item_rows = scoring.item_rows(pictures, ranks, points, weights, by_image=True)
    return Scores(
        "plant2011", mean, metrics, item_rows, author_scores, unit="author", weights=author_weights
    )


def _author_totals(pictures: Sequence[Photo], values: np.ndarray) -> dict[str, float]:
    """Sum (pictures,) values for each author, scaled so that the authors' mean is the whole sum."""
    authors, author_rows = np.unique([picture.author for picture in pictures], return_inverse=True)
    totals = len(authors) * np.bincount(author_rows, weights=values)
    return dict(zip(authors.tolist(), totals.tolist(), strict=True))


def score_files(run: Path | Mapping[str, Sequence[str]], truth: Path) -> Scores:
    """Score a run.

    Args:
        run: its file; or each picture's species, best first.
        truth: the folder TestXmlWithGroundTruth, or the package that holds it.
    """
    if truth.is_file():
        raise FileError(
            truth, "lacks the authors and types that the score needs; name TestXmlWithGroundTruth"
        )
    ranking = _read_ranking(run) if isinstance(run, Path) else Ranking.of(run)
    pictures = records.read_truth(truth, year=2011)
    names = [picture.name for picture in pictures]
    species = [picture.species for picture in pictures]
    ranks = scoring.true_ranks(source_of(run), ranking, names, species)
    return score(pictures, ranks)


split = partial(scoring.split, rescore=score)
