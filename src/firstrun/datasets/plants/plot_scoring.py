"""The score of PlantCLEF 2025 and 2026.

The task is to list every species in each quadrat, which is a photo of a vegetation plot. The
quadrats are grouped into transects.

Conventions
-----------
A list is a set of species ids, so its order and its repeats do not count. A quadrat without an
answer scores 0. The organisers' transects are not public; if the truth names none, each quadrat is
a transect by itself. Every score lies between 0 and 1, and higher is better.

Metrics
-------
- F1, the headline: for one quadrat, twice the number of right species, over the number of named
  species plus the number of true ones. The mean is taken within each transect, and then over the
  transects.
- Precision and recall: the share of the named species that are true, and of the true species that
  are named. They are averaged in the same way.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from firstrun.datasets.plants.plot_runs import read_with_transects, species_id
from firstrun.datasets.scores import Scores, ratio, source_of, within_truth
from firstrun.errors import abbreviated
from firstrun.grouping import grouped
from firstrun.io.terminal import warn

Answers = Mapping[str, Collection[str]]


def _score_quadrat(
    quadrat: str, transect: str, named: set[str], true: set[str], weight: float
) -> dict[str, Any]:
    """Return one quadrat's row of `Scores.items`."""
    right = named & true
    f1 = ratio(2 * len(right), len(named) + len(true))
    return {
        "quadrat": quadrat,
        "transect": transect,
        "score": f1,
        "weight": weight,
        "precision": ratio(len(right), len(named)),
        "recall": ratio(len(right), len(true)),
        "lost": weight * (1 - f1),
        "missed": sorted(true - named),
        "wrong": sorted(named - true),
        "right": sorted(right),
    }


def score(run: Answers, truth: Answers, transects: Mapping[str, str]) -> Scores:
    """Score the species lists by F1.

    Args:
        run: the ids that are named for each quadrat, as numbers or as text.
        truth: the true ids of each quadrat, as text.
        transects: each quadrat's transect. If it is empty, the mean is over the quadrats.
    """
    groups = grouped((transects.get(quadrat, quadrat), quadrat) for quadrat in truth)
    items = []
    transect_scores = {}
    for transect, quadrats in groups.items():
        weight = 1 / len(quadrats) / len(groups)
        f1_scores = []
        for quadrat in quadrats:
            item = _score_quadrat(
                quadrat,
                transect=transect if transects else "",
                named={species_id(label) for label in run.get(quadrat, ())},
                true=set(truth[quadrat]),
                weight=weight,
            )
            items.append(item)
            f1_scores.append(item["score"])
        transect_scores[transect] = fmean(f1_scores)

    f1 = fmean(transect_scores.values())
    metrics: dict[str, Any] = {
        "f1": f1,
        "precision": sum(item["weight"] * item["precision"] for item in items),
        "recall": sum(item["weight"] * item["recall"] for item in items),
        "quadrats": len(truth),
        "transects": len(groups) if transects else 0,
    }
    if transects:
        metrics["per_transect"] = {
            transect: {"quadrats": len(quadrats), "score": transect_scores[transect]}
            for transect, quadrats in groups.items()
        }
    return Scores("plant2025", f1, metrics, items, transect_scores)


def score_files(run: Path | Answers, truth: Path) -> Scores:
    """Score a run.

    Args:
        run: its file, or each quadrat's species.
        truth: a file in the run's form, with an optional column `transect`.
    """
    true_species, transects = read_with_transects(truth)
    answers: Answers
    if isinstance(run, Path):
        answers, _ = read_with_transects(run, known=true_species)
    else:
        answers = within_truth(run, true_species, "quadrat")

    absent = [quadrat for quadrat in true_species if quadrat not in answers]
    if absent:
        warn(f"{source_of(run)}: no line for quadrat {abbreviated(absent)}, which scores 0")
    if not transects:
        warn(
            f"{truth}: no column `transect`, so every photo counts alike; "
            "the official score averages over transects"
        )
    return score(answers, true_species, transects)
