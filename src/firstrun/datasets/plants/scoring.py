"""PlantCLEF 2014: a query scores 1/rank of its true species, or 0 when that is not listed or the query is missing.

The observation score is the mean over authors of the mean over their observations. The image score has an inner
mean over each observation's photos. Top-1 and top-5 are plain shares of the queries.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.datasets.plants.records import Photo, observations, read_truth
from firstrun.datasets.plants.runs import Ranking, is_image_run, read_ranking
from firstrun.datasets.scores import Scores, source_of
from firstrun.errors import FileError, quoted
from firstrun.grouping import grouped, positions
from firstrun.io.files import folded
from firstrun.io.terminal import warn


def shares(queries: Sequence[Photo]) -> np.ndarray:
    """Return what each query weighs in the official mean, from its author and observation. The weights sum to 1."""
    pairs = [(query.author, query.observation) for query in queries]
    sizes = Counter(pairs)
    plants = Counter(author for author, _ in sizes)
    return np.array([1 / (len(plants) * plants[pair[0]] * sizes[pair]) for pair in pairs])


def reciprocal(ranks: np.ndarray) -> np.ndarray:
    """Return 1 over each rank; and 0 for a rank of 0, which stands for a true species that is not listed."""
    return np.where(ranks > 0, 1 / np.maximum(ranks, 1), 0.0)


def item_rows(
    queries: Sequence[Photo],
    ranks: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    by_image: bool,
    photos: Sequence[Photo] = (),
) -> list[dict[str, Any]]:
    """Return `Scores.items`. `photos` are all those of the queries' observations, if the queries are only some."""
    photos = photos or queries
    groups = observations(photos)
    views = {
        name: "+".join(sorted({photos[row].view for row in rows} - {""}))
        for name, rows in groups.items()
    }
    return [
        {
            "query": query.name if by_image else query.observation,
            "observation": query.observation,
            "author": query.author,
            "species": query.species,
            "species_name": query.species_name,
            "rank": int(rank) or None,
            "score": float(earned),
            "lost": float(share * (1 - earned)),
            "weight": float(share),
            "view": query.view if by_image else views[query.observation],
            "type": query.type,
            "photos": len(groups.get(query.observation, [query])),
        }
        for query, rank, earned, share in zip(queries, ranks, points, weights, strict=True)
    ]


def split(
    scores: Scores, by: str, rescore: Callable[..., Scores] | None = None
) -> dict[str, Scores]:
    """Score each group of queries by itself, with the official measure."""
    names, parts = (
        (str((by == "species" and i["species_name"]) or i[by] or "(none)") for i in scores.items),
        {},
    )
    for name, own in grouped(zip(names, scores.items, strict=True)).items():
        queries = [
            Photo(Path(), Path(), i["query"], i["observation"], author=i["author"], type=i["type"])
            for i in own
        ]
        parts[name] = (rescore or score)(
            queries, np.array([item["rank"] or 0 for item in own]), True
        )
    return parts


def score(
    queries: Sequence[Photo], ranks: np.ndarray, by_image: bool, photos: Sequence[Photo] = ()
) -> Scores:
    """Score the ranks of the true species. `queries` has every photo, or else one of each observation of `photos`."""
    points = reciprocal(ranks)
    weighted = shares(queries) * points
    per_author: dict[str, float] = defaultdict(float)
    authors = len({query.author for query in queries})
    for query, earned in zip(queries, weighted.tolist(), strict=True):
        per_author[query.author] += earned * authors
    total = sum(per_author.values()) / authors
    metrics: dict = {
        "image_score" if by_image else "observation_score": total,
        "top1": float(np.mean(ranks == 1)),
        "top5": float(np.mean((ranks >= 1) & (ranks <= 5))),
        "queries": len(queries),
        "authors": authors,
    }
    if by_image:
        metrics["per_view"] = {}
        for view, rows in sorted(positions(query.view for query in queries).items()):
            earned = float(shares([queries[row] for row in rows]) @ points[rows])
            metrics["per_view"][view or "(empty)"] = {"photos": len(rows), "score": earned}
    items = item_rows(queries, ranks, points, shares(queries), by_image, photos)
    if authors > 1:
        return Scores("plant2014", total, metrics, items, dict(per_author))
    units = {name: float(points[rows].mean()) for name, rows in observations(queries).items()}
    return Scores(
        "plant2014", total, metrics, items, units, unit="observation"
    )  # One author would allow no test.


def true_ranks(path: Path, ranking: Ranking, names: list[str], species: list[str]) -> np.ndarray:
    """Return the rank that the run gives each query's true species, or 0."""
    position = {folded(name): row for row, name in enumerate(names)}
    rows = np.array([position.get(folded(name), -1) for name in ranking.query_names])
    if (rows < 0).any() or len(set(rows.tolist())) < len(rows):
        query = next(n for n, row in enumerate(rows) if row < 0 or row in rows[:n])
        line = int(ranking.line[np.argmax(ranking.query == query)])
        cause = (
            "is not in the truth; is it the right truth?"
            if rows[query] < 0
            else "is spelled in two ways"
        )
        raise FileError(path, f"query {quoted(ranking.query_names[query])} {cause}", line)
    if absent := len(names) - len(rows):
        warn(f"{path}: {absent} of {len(names)} queries have no line; they score 0")
    classes: dict[str, int] = {}
    said = np.array(
        [classes.setdefault(folded(name), len(classes)) for name in ranking.species_names], np.int32
    )
    true = np.array([classes.get(folded(name), -1) for name in species], np.int32)
    if (true < 0).all():
        warn(
            f"{path}: none of its classes, such as {ranking.species_names[0]}, is a species of the truth"
        )
    hits = said[ranking.species] == true[rows][ranking.query]
    ranks = np.zeros(len(names), int)
    ranks[rows[ranking.query[hits]]] = ranking.rank[hits]
    return ranks


def score_files(run: Path | Mapping[str, Sequence[str]], truth: Path) -> Scores:
    ranking, photos = (
        read_ranking(run) if isinstance(run, Path) else Ranking.of(run),
        read_truth(truth),
    )
    by_image = is_image_run(ranking.query_names)
    queries = photos if by_image else [photos[group[0]] for group in observations(photos).values()]
    names = [query.name if by_image else query.observation for query in queries]
    return score(
        queries,
        true_ranks(source_of(run), ranking, names, [query.species for query in queries]),
        by_image,
        photos,
    )
