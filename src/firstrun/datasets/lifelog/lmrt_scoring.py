"""LMRT: among a topic's first X pictures, P is the share that is relevant and CR the share of its clusters found.

F1 is their harmonic mean. Each is then averaged over the truth's topics, and F1@10 ranks the runs.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from firstrun.datasets.lifelog import lmrt_runs as runs
from firstrun.datasets.scores import Scores, harmonic, ratio, source_of, within_truth
from firstrun.errors import InputError, abbreviated
from firstrun.io.terminal import warn

CUTOFFS, HEADLINE = (5, 10, 20, 30, 40, 50), "F1@10"
Relevant = Mapping[str, set[int]]


def topic_figures(ranking: Sequence[str], relevant: Relevant, listed: set[int]) -> dict[str, float]:
    clusters, figures = listed.union(*relevant.values()), dict[str, float]()
    for cutoff in CUTOFFS:
        hits = [relevant[image.lower()] for image in ranking[:cutoff] if image.lower() in relevant]
        precision, recall = len(hits) / cutoff, ratio(len(set().union(*hits)), len(clusters))
        figures |= {
            f"P@{cutoff}": precision,
            f"CR@{cutoff}": recall,
            f"F1@{cutoff}": harmonic(precision, recall),
        }
    return figures


def best_f1(relevant: Relevant, listed: set[int]) -> float:
    """Return the highest F1@10 that a topic allows.

    Below 1 for a topic with fewer than ten pictures, or more than ten clusters. Pictures are picked greedily.
    """
    unseen = set[int]().union(*relevant.values())
    hits, every = 0, len(unseen | listed)
    for _ in range(10):
        new = max((clusters & unseen for clusters in relevant.values()), key=len, default=set())
        hits, unseen = hits + len(new), unseen - new
    return harmonic(min(len(relevant), 10) / 10, ratio(hits, every))


def score(
    run: Mapping[int, Sequence[str]],
    truth: Mapping[int, Relevant],
    clusters: Mapping[int, set[int]],
) -> Scores:
    """Score each topic's ranking. `clusters` may add clusters that have no picture in the truth."""
    rows = {
        t: topic_figures(run.get(t, ()), truth[t], clusters.get(t, set())) for t in sorted(truth)
    }
    means = {name: fmean(row[name] for row in rows.values()) for name in next(iter(rows.values()))}
    per_topic = {
        str(t): {name: row[name] for name in ("P@10", "CR@10", HEADLINE)} for t, row in rows.items()
    }
    lost = {
        t: max(0.0, best_f1(truth[t], clusters.get(t, set())) - row[HEADLINE])
        for t, row in rows.items()
    }
    items = [
        {"topic": t, **row, "score": row[HEADLINE], "lost": lost[t] / len(rows)}
        for t, row in rows.items()
    ]
    units = {str(topic): row[HEADLINE] for topic, row in rows.items()}
    return Scores(
        "lmrt2018",
        means[HEADLINE],
        {**means, "topics": len(rows), "per_topic": per_topic},
        items,
        units,
    )


def score_files(
    run: Path | Mapping[int, Sequence[str]], truth: Path, clusters: Path | None = None
) -> Scores:
    true = runs.read_truth(truth)
    rankings = runs.read(run, true) if isinstance(run, Path) else within_truth(run, true, "topic")
    if repeating := [
        topic for topic, images in rankings.items() if len({*map(str.lower, images)}) < len(images)
    ]:
        raise InputError(f"the run lists a picture twice for topic {repeating[0]}")
    if absent := sorted(true.keys() - rankings.keys()):
        warn(f"{source_of(run)}: no line for topic {abbreviated(absent)}, which scores 0")
    if not any(
        image.lower() in true[topic] for topic, images in rankings.items() for image in images
    ):
        warn(
            f"{source_of(run)}: none of its pictures is relevant; `check` tells whether the ids are spelled right"
        )
    return score(rankings, true, runs.read_clusters(clusters) if clusters else {})
