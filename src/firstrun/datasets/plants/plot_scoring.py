"""PlantCLEF 2025 and 2026: F1 between the named and the true species of each photo; then the mean within each
transect; then the mean over transects. A photo without an answer scores 0.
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


def score(run: Answers, truth: Answers, transects: Mapping[str, str]) -> Scores:
    """Score the species lists by F1, averaged over transects; without `transects`, over photos."""
    groups = grouped((transects.get(name, name), name) for name in truth)
    items: list[dict[str, Any]] = []
    for transect, names in groups.items():
        for name in names:
            said, true = set(map(species_id, run.get(name, ()))), set(truth[name])
            right, weight = len(said & true), 1 / len(names) / len(groups)
            f1 = ratio(2 * right, len(said) + len(true))
            item = {
                "quadrat": name,
                "transect": transect if transects else "",
                "score": f1,
                "weight": weight,
            }
            item |= {
                "precision": ratio(right, len(said)),
                "recall": ratio(right, len(true)),
                "lost": weight * (1 - f1),
            }
            items.append(
                item
                | {
                    "missed": sorted(true - said),
                    "wrong": sorted(said - true),
                    "right": sorted(said & true),
                }
            )
    by_name = {item["quadrat"]: item["score"] for item in items}
    units = {transect: fmean(by_name[name] for name in names) for transect, names in groups.items()}
    metrics = {
        key: sum(item["weight"] * item[key] for item in items) for key in ("precision", "recall")
    }
    metrics |= {"quadrats": len(truth), "transects": len(groups) if transects else 0}
    if transects:
        metrics["per_transect"] = {
            name: {"quadrats": len(groups[name]), "score": f1} for name, f1 in units.items()
        }
    return Scores(
        "plant2025", fmean(units.values()), {"f1": fmean(units.values()), **metrics}, items, units
    )


def score_files(run: Path | Answers, truth: Path) -> Scores:
    true, transects = read_with_transects(truth)
    answers = (
        read_with_transects(run, true)[0]
        if isinstance(run, Path)
        else within_truth(run, true, "quadrat")
    )
    if absent := [name for name in true if name not in answers]:
        warn(f"{source_of(run)}: no line for quadrat {abbreviated(absent)}, which scores 0")
    if not transects:
        warn(
            f"{truth}: no column `transect`, so every photo counts alike; the official score averages over transects"
        )
    return score(answers, true, transects)
