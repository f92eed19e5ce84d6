"""The score of PlantCLEF 2014.

The task is to rank the species for each query. A query is an observation, which is the photos that
one person took of one plant on one day; or, in an image run, a single photo.

Conventions
-----------
Ranks count from 1. A rank of 0 stands for a true species that is not listed, or for a query that
the run leaves out. Queries and species are matched whatever their letter case. Every score lies
between 0 and 1, and higher is better.

Metrics
-------
A query earns 1/rank of its true species, the reciprocal rank; and 0 for a rank of 0.

- Observation score: the mean over each author's observations, and then over the authors.
- Image score: the same, after an inner mean over each observation's photos.
- Top-1 and top-5: the plain share of the queries whose true species has such a rank.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.plants.ranking import Ranking
from firstrun.datasets.plants.records import observations, read_truth
from firstrun.datasets.plants.runs import is_image_run, read_ranking
from firstrun.datasets.scores import Scores, source_of
from firstrun.errors import FileError, quoted
from firstrun.grouping import grouped, positions
from firstrun.io.files import folded
from firstrun.io.terminal import warn


def shares(queries: Sequence[Photo]) -> np.ndarray:
    """Return each query's weight in the official mean. The weights sum to 1.

    The authors weigh alike, and so do one author's observations, and one observation's queries.
    """
    query_counts = Counter((query.author, query.observation) for query in queries)
    observation_counts = Counter(author for author, _ in query_counts)
    author_count = len(observation_counts)

    weights = []
    for query in queries:
        observations_of_author = observation_counts[query.author]
        queries_of_observation = query_counts[query.author, query.observation]
        weights.append(1 / (author_count * observations_of_author * queries_of_observation))
    return np.array(weights)


def reciprocal(ranks: np.ndarray) -> np.ndarray:
    """Return 1 over each rank, and 0 for a rank of 0."""
    return np.where(ranks > 0, 1 / np.maximum(ranks, 1), 0.0)


def score(
    queries: Sequence[Photo], ranks: np.ndarray, by_image: bool, photos: Sequence[Photo] = ()
) -> Scores:
    """Score the ranks of the true species.

    Args:
        queries: every photo if `by_image`, and otherwise one photo of each observation.
        ranks: (queries,) the rank of each one's true species, or 0.
        by_image: whether this is the image score, and not the observation score.
        photos: all photos of the queries' observations, if `queries` are only some of them.
    """
    points = reciprocal(ranks)
    weights = shares(queries)

    author_count = len({query.author for query in queries})
    per_author: dict[str, float] = defaultdict(float)
    for query, weighted_points in zip(queries, (weights * points).tolist(), strict=True):
        per_author[query.author] += weighted_points * author_count
    total = sum(per_author.values()) / author_count

    headline = "image_score" if by_image else "observation_score"
    metrics: dict[str, Any] = {
        headline: total,
        "top1": float(np.mean(ranks == 1)),
        "top5": float(np.mean((ranks >= 1) & (ranks <= 5))),
        "queries": len(queries),
        "authors": author_count,
    }
    if by_image:
        metrics["per_view"] = _scores_per_view(queries, points)
    items = item_rows(queries, ranks, points, weights, by_image, photos)

    if author_count > 1:
        return Scores("plant2014", total, metrics, items, dict(per_author), unit="author")
    # One author would allow no test of significance, so the observations are the units.
    per_observation = {}
    for observation, rows in observations(queries).items():
        per_observation[observation] = float(points[rows].mean())
    return Scores("plant2014", total, metrics, items, per_observation, unit="observation")


def _scores_per_view(photos: Sequence[Photo], points: np.ndarray) -> dict[str, dict[str, float]]:
    """Return the image score of each view's photos by themselves."""
    rows_by_view = positions(photo.view for photo in photos)
    per_view = {}
    for view, rows in sorted(rows_by_view.items()):
        weights = shares([photos[row] for row in rows])
        per_view[view or "(empty)"] = {"photos": len(rows), "score": float(weights @ points[rows])}
    return per_view


def item_rows(
    queries: Sequence[Photo],
    ranks: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    by_image: bool,
    photos: Sequence[Photo] = (),
) -> list[dict[str, Any]]:
    """Return `Scores.items`, from what each query earned (`points`) and what it weighs.

    The other arguments are those of `score`.
    """
    photos = photos or queries
    rows_by_observation = observations(photos)
    joined_views = {}  # Such as "Flower+Leaf".
    for observation, rows in rows_by_observation.items():
        views = {photos[row].view for row in rows if photos[row].view}
        joined_views[observation] = "+".join(sorted(views))

    items = []
    for query, rank, earned, weight in zip(queries, ranks, points, weights, strict=True):
        items.append(
            {
                "query": query.name if by_image else query.observation,
                "observation": query.observation,
                "author": query.author,
                "species": query.species,
                "species_name": query.species_name,
                "rank": int(rank) or None,
                "score": float(earned),
                "lost": float(weight * (1 - earned)),
                "weight": float(weight),
                "view": query.view if by_image else joined_views[query.observation],
                "type": query.type,
                "photos": len(rows_by_observation.get(query.observation, [query])),
            }
        )
    return items


def split(
    scores: Scores, by: str, rescore: Callable[..., Scores] | None = None
) -> dict[str, Scores]:
    """Score each group of queries by itself, with the official measure.

    Args:
        by: the key of `scores.items` that groups them, such as "view" or "author".
        rescore: another edition's `score`.
    """
    rescore = rescore or score
    groups = grouped((_group_name(item, by), item) for item in scores.items)
    parts = {}
    for name, items in groups.items():
        queries = [_query_of(item) for item in items]
        ranks = np.array([item["rank"] or 0 for item in items])
        parts[name] = rescore(queries, ranks, by_image=True)
    return parts


def _group_name(item: Mapping[str, Any], by: str) -> str:
    if by == "species" and item["species_name"]:
        return str(item["species_name"])
    return str(item[by] or "(none)")


def _query_of(item: Mapping[str, Any]) -> Photo:
    """Return a photo without files, which has what weighing the item needs."""
    return Photo(
        xml=Path(),
        path=Path(),
        name=item["query"],
        observation=item["observation"],
        author=item["author"],
        type=item["type"],
    )


def _truth_rows(path: Path, ranking: Ranking, names: list[str]) -> np.ndarray:
    """Return the position in `names` of each of the run's queries, which must be there, once."""
    row_of_name = {folded(name): row for row, name in enumerate(names)}
    rows = []
    seen = set()
    for code, query in enumerate(ranking.query_names):
        row = row_of_name.get(folded(query))
        if row is None or row in seen:
            cause = "is spelled in two ways"
            if row is None:
                cause = "is not in the truth; is it the right truth?"
            first_line = int(ranking.line[np.argmax(ranking.query == code)])
            raise FileError(path, f"query {quoted(query)} {cause}", first_line)
        rows.append(row)
        seen.add(row)
    return np.array(rows)


def true_ranks(path: Path, ranking: Ranking, names: list[str], species: list[str]) -> np.ndarray:
    """Return the rank that the run gives each query's true species, or 0.

    Args:
        path: the run's file, for messages.
        names: the truth's queries.
        species: the true species of each of them.
    """
    truth_rows = _truth_rows(path, ranking, names)
    absent_count = len(names) - len(truth_rows)
    if absent_count:
        warn(f"{path}: {absent_count} of {len(names)} queries have no line; they score 0")

    # Number the species, so that the run's millions of lines are compared as arrays.
    class_of: dict[str, int] = {}
    for name in ranking.species_names:
        class_of.setdefault(folded(name), len(class_of))
    run_classes = np.array([class_of[folded(name)] for name in ranking.species_names], np.int32)
    true_classes = np.array([class_of.get(folded(name), -1) for name in species], np.int32)
    if (true_classes < 0).all():
        example = ranking.species_names[0]
        warn(f"{path}: none of its classes, such as {example}, is a species of the truth")

    is_hit = run_classes[ranking.species] == true_classes[truth_rows][ranking.query]  # (lines,)
    ranks = np.zeros(len(names), int)
    ranks[truth_rows[ranking.query[is_hit]]] = ranking.rank[is_hit]
    return ranks


def score_files(run: Path | Mapping[str, Sequence[str]], truth: Path) -> Scores:
    """Score a run of either kind, which its queries tell apart.

    Args:
        run: its file; or each query's species, best first.
        truth: the folder of labelled test photos, or of their XML alone.
    """
    ranking = read_ranking(run) if isinstance(run, Path) else Ranking.of(run)
    photos = read_truth(truth)

    by_image = is_image_run(ranking.query_names)
    if by_image:
        queries = photos
        names = [query.name for query in queries]
    else:
        queries = [photos[rows[0]] for rows in observations(photos).values()]
        names = [query.observation for query in queries]

    species = [query.species for query in queries]
    ranks = true_ranks(source_of(run), ranking, names, species)
    return score(queries, ranks, by_image, photos)
