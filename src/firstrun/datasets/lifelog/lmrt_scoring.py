"""The official score of LMRT, which asks for pictures of the moments that a sentence describes.

The truth groups a topic's relevant pictures into clusters, one for each moment. Among the first X
pictures of a ranking, the precision P@X is the share that is relevant, and the cluster recall CR@X
is the share of the clusters that they reach. F1@X is the harmonic mean of the two. Each figure is
then averaged over the truth's topics, and F1@10 ranks the runs.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from firstrun.datasets.lifelog import lmrt_runs as runs
from firstrun.datasets.scores import Scores, harmonic, ratio, source_of, within_truth
from firstrun.errors import InputError, abbreviated
from firstrun.io.terminal import warn

CUTOFFS = (5, 10, 20, 30, 40, 50)
HEADLINE_CUTOFF = 10
HEADLINE = "F1@10"

Relevant = Mapping[str, set[int]]  # The clusters of each relevant picture, by its id in lower case.


def topic_figures(ranking: Sequence[str], relevant: Relevant, listed: set[int]) -> dict[str, float]:
    """Return P, CR and F1 at each cutoff, for one topic.

    Args:
        ranking: image ids, best first.
        relevant: the topic's truth.
        listed: further clusters to be found, which may have no picture in the truth.
    """
    clusters = listed.union(*relevant.values())
    figures = {}
    for cutoff in CUTOFFS:
        images = [image.lower() for image in ranking[:cutoff]]
        hits = [relevant[image] for image in images if image in relevant]
        reached = set().union(*hits)
        precision = len(hits) / cutoff
        recall = ratio(len(reached), len(clusters))
        figures[f"P@{cutoff}"] = precision
        figures[f"CR@{cutoff}"] = recall
        figures[f"F1@{cutoff}"] = harmonic(precision, recall)
    return figures


def best_f1(relevant: Relevant, listed: set[int]) -> float:
    """Return the highest F1@10 that a topic allows, with pictures that are picked greedily.

    It is below 1 for a topic with fewer than ten pictures, or with more than ten clusters.
    """
    reached: set[int] = set()
    for _ in range(HEADLINE_CUTOFF):
        gains = (clusters - reached for clusters in relevant.values())
        reached |= max(gains, key=len, default=set())
    precision = min(len(relevant), HEADLINE_CUTOFF) / HEADLINE_CUTOFF
    recall = ratio(len(reached), len(listed.union(*relevant.values())))
    return harmonic(precision, recall)


def score(
    run: Mapping[int, Sequence[str]],
    truth: Mapping[int, Relevant],
    clusters: Mapping[int, set[int]],
) -> Scores:
    """Score each topic's ranking. `clusters` may add clusters that have no picture in the truth."""
    all_figures = []
    per_topic = {}
    items = []
    units = {}
    for topic in sorted(truth):
        listed = clusters.get(topic, set())
        figures = topic_figures(run.get(topic, ()), truth[topic], listed)
        f1 = figures[HEADLINE]
        lost = max(0.0, best_f1(truth[topic], listed) - f1)

        all_figures.append(figures)
        per_topic[str(topic)] = {name: figures[name] for name in ("P@10", "CR@10", HEADLINE)}
        items.append({"topic": topic, **figures, "score": f1, "lost": lost / len(truth)})
        units[str(topic)] = f1

    means = {}
    for name in all_figures[0]:
        means[name] = fmean(figures[name] for figures in all_figures)
    metrics = {**means, "topics": len(truth), "per_topic": per_topic}
    return Scores("lmrt2018", means[HEADLINE], metrics, items, units)


def score_files(
    run: Path | Mapping[int, Sequence[str]], truth: Path, clusters: Path | None = None
) -> Scores:
    """Score a run, given as a file or as each topic's image ids, against a truth file."""
    relevant = runs.read_truth(truth)
    rankings: Mapping[int, Sequence[str]]
    if isinstance(run, Path):
        rankings = runs.read(run, relevant)
    else:
        rankings = within_truth(run, relevant, "topic")

    any_is_relevant = False
    for topic, images in rankings.items():
        distinct_images = {image.lower() for image in images}
        if len(distinct_images) < len(images):
            raise InputError(f"the run lists a picture twice for topic {topic}")
        if distinct_images & relevant[topic].keys():
            any_is_relevant = True

    absent = sorted(relevant.keys() - rankings.keys())
    if absent:
        warn(f"{source_of(run)}: no line for topic {abbreviated(absent)}, which scores 0")
    if not any_is_relevant:
        warn(
            f"{source_of(run)}: none of its pictures is relevant; "
            "`check` tells whether the ids are spelled right"
        )
    listed = runs.read_clusters(clusters) if clusters else {}
    return score(rankings, relevant, listed)
