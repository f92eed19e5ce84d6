"""SEM 2015. Offsets are in seconds, and a gallery is synchronised if its error is below Emax.

Precision is the share of the galleries, besides the reference, that are synchronised; NA is a miss. Accuracy is
1 - their mean error / Emax. Clusters are judged over all pairs of files.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import isnan
from pathlib import Path
from statistics import median
from typing import Any

from firstrun.datasets.events import runs
from firstrun.datasets.scores import Scores, harmonic, ratio, source_of, within_truth
from firstrun.errors import FileError, abbreviated
from firstrun.io.files import natural, walk
from firstrun.io.terminal import warn

EMAX = 1800.0
Offsets = Mapping[str, float | None]


def _pairs(labels: Iterable[object]) -> int:
    return sum(size * (size - 1) // 2 for size in Counter(labels).values())


def cluster_figures(run: Mapping[str, str], truth: Mapping[str, str]) -> dict[str, float]:
    """Score the clusters over pairs of files. A file that the run leaves out is alone; with no pair, all agree."""
    listed = [name for name in truth if name in run]
    both = _pairs((run[n], truth[n]) for n in listed)
    said = _pairs(run[n] for n in listed)
    true = _pairs(truth.values())
    precision, recall = (ratio(both, said), ratio(both, true)) if said or true else (1.0, 1.0)
    jaccard = ratio(both, said + true - both) if said or true else 1.0
    return {
        "jaccard": jaccard,
        "f1": harmonic(precision, recall),
        "pair_precision": precision,
        "pair_recall": recall,
    }


def score(run: Offsets, truth: Offsets, reference: str, emax: float = EMAX) -> Scores:
    """Score offsets relative to `reference`, so a run may have used another gallery as its own."""
    zero, true_zero = run.get(reference, 0.0), truth.get(reference) or 0.0
    rows: dict[str, dict[str, Any]] = {}
    for name in sorted(truth.keys() - {reference}, key=natural):
        said, true = run.get(name), truth[name]
        error = (
            None
            if said is None or true is None or zero is None
            else abs(said - zero - (true - true_zero))
        )
        hit = error is not None and error < emax
        rows[name] = {"offset": said, "true_offset": true, "error": error, "score": float(hit)}
    errors = [row["error"] for row in rows.values() if row["error"] is not None]
    hits = [error for error in errors if error < emax]
    metrics = {
        "precision": ratio(len(hits), len(rows)),
        "accuracy": 1 - sum(hits) / (len(hits) * emax) if hits else 0.0,
        "accuracy_paper_formula": 1 - ratio(sum(hits), len(rows) * emax),
        "median_error": median(errors) if errors else None,
        "max_error": max(errors, default=None),
        "synchronised": len(hits),
        "galleries": len(rows) + 1,
        "emax": emax,
        "per_gallery": rows,
    }
    items = [
        {"gallery": name, **row, "lost": (1 - row["score"]) / len(rows)}
        for name, row in rows.items()
    ]
    units = {name: row["score"] for name, row in rows.items()}
    return Scores("sem2015", ratio(len(hits), len(rows)), metrics, items, units)


def truth_file(truth: Path) -> Path:
    if not truth.is_dir():
        return truth
    tables = [
        path for path in walk(truth, ["offsets.txt"], depth=2) if path.name.lower() == "offsets.txt"
    ]
    if len(tables) != 1:
        raise FileError(
            truth, f"holds {len(tables)} files called offsets.txt; name one event's truth folder"
        )
    return tables[0]


def _offsets_of(run: Path | Mapping[str, Any], galleries: list[str]) -> Offsets:
    if isinstance(run, Path):
        return runs.read_offsets(run, galleries)
    offsets = within_truth(
        run["offsets"] if isinstance(run.get("offsets"), Mapping) else run, galleries, "gallery"
    )
    return {
        name: None if offset is None or isnan(offset) else float(offset)
        for name, offset in offsets.items()
    }


def _add_clusters(scores: Scores, run: Path | Mapping[str, Any], truth: Path) -> None:
    true_file = runs.clusters_beside(truth)
    paths = [runs.clusters_beside(run), true_file] if isinstance(run, Path) else [true_file]
    if missing := [path for path in paths if not path.exists()]:
        warn(f"{missing[0]} is not there, so clusters are not scored")
        return
    true = runs.read_clusters(true_file)
    if isinstance(run, Path):
        clusters = runs.read_clusters(paths[0], true)
    elif run.get("clusters"):
        given = within_truth(run["clusters"], true, "file")
        clusters = {name: runs.cluster_of(name, label) for name, label in given.items()}
    else:
        return
    if len(clusters) < len(true):
        warn(
            f"{source_of(run)}: {len(true) - len(clusters)} file(s) have no cluster; each counts as alone"
        )
    scores.metrics.update(cluster_figures(clusters, true))


def score_files(
    run: Path | Mapping[str, Any], truth: Path, emax: float = EMAX, reference: str | None = None
) -> Scores:
    truth = truth_file(truth)
    true = runs.read_offsets(truth)
    zeros = sorted((name for name, offset in true.items() if offset == 0), key=natural)
    named = [
        name for name in true if reference and runs.gallery_key(name) == runs.gallery_key(reference)
    ]
    reference = next(filter(None, [*named, reference, *zeros]), None)
    if reference is None:
        raise FileError(
            truth,
            "no gallery has an offset of 0; add the reference gallery's line, or name it with --reference",
        )
    if true.get(reference) is None and zeros:
        raise FileError(
            truth, f"has no offset for the reference {reference}; choose from {abbreviated(true)}"
        )
    offsets = _offsets_of(run, [*true, reference])
    if reference not in offsets and 0 in offsets.values():
        cause = f"has no line for the truth's reference gallery {reference}, and another gallery is at 0"
        raise FileError(
            source_of(run), f"{cause}; add that line, or name the run's own with --reference"
        )
    if reference not in offsets:
        warn(
            f"{source_of(run)}: no gallery is at 0, so its offsets are taken to count from {reference}"
        )
    if absent := [name for name in true if name not in offsets and name != reference]:
        warn(f"{source_of(run)}: no line for gallery {abbreviated(absent)}, which counts as NA")
    scores = score(offsets, true, reference, emax)
    _add_clusters(scores, run, truth)
    return scores
