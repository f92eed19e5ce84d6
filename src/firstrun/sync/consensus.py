"""Positions on a line from noisy, and partly wrong, differences between them. Used for starts, clocks and rates."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from firstrun.sync.method import MAX_SHIFTS, MIN_MERIT, RIVALRY


class Edge(NamedTuple):
    """Says that position `second` minus position `first` is `value`, with log-odds `weight` of being right.

    It still counts as right up to about `reach` away, and is then good to `error`. Beyond `knee` it pulls no harder.
    Edges of one `family` repeat the same evidence, so together they count for little more than the best of them.
    An edge with no family, such as a time stamp, can lose a vote but never stops one.
    """

    first: int
    second: int
    value: float
    weight: float
    reach: float
    error: float
    knee: float
    family: int = -1


EDGE = np.dtype([(name, kind) for name, kind in Edge.__annotations__.items()])


def table(edges: Iterable[Edge]) -> np.ndarray:
    rows = np.array([edge for edge in edges if edge.first != edge.second], EDGE)
    rows["family"] = np.where(rows["family"] < 0, -1 - np.arange(len(rows)), rows["family"])
    return rows


def residuals(edges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return edges["value"] - (positions[edges["second"]] - positions[edges["first"]])


def agreeing(edges: np.ndarray, positions: np.ndarray, parts: np.ndarray) -> np.ndarray:
    return (parts[edges["first"]] == parts[edges["second"]]) & (
        abs(residuals(edges, positions)) < 1.5 * edges["reach"]
    )


def _support(edges: np.ndarray, implied: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return, for each shift, the summed weight of the edges that imply one near it. Edges are sorted by family."""
    misses = ((shifts[:, None] - implied) / edges["reach"]).clip(-7, 7).astype(np.float32)
    votes = edges["weight"].astype(np.float32) * np.exp(-np.square(misses))
    starts = np.flatnonzero(np.append(True, edges["family"][1:] != edges["family"][:-1]))
    best = np.maximum.reduceat(votes, starts, 1)
    return (best + np.log1p((np.add.reduceat(votes, starts, 1) - best).clip(min=0)) / 2).sum(1)


def _shifts(edges: np.ndarray, implied: np.ndarray) -> np.ndarray:
    """Return the residuals of the heaviest edges, without near duplicates.

    With many edges, the best on a sample of them.
    """
    best = np.lexsort((edges["reach"], -edges["weight"]))[:MAX_SHIFTS]
    cells = np.round(2 * implied[best] / edges["reach"][best]) + 1j * np.round(
        np.log2(edges["reach"][best])
    )
    shifts = implied[best[np.sort(np.unique(cells, return_index=True)[1])]]
    if len(edges) > 2 * MAX_SHIFTS:
        sample = slice(None, None, len(edges) // MAX_SHIFTS)
        leading = np.argsort(-_support(edges[sample], implied[sample], shifts), kind="stable")[
            : MAX_SHIFTS // 8
        ]
        shifts = shifts[np.union1d(leading, np.arange(min(4, len(shifts))))]
    return shifts


def _vote(
    edges: np.ndarray, positions: np.ndarray, moving: np.ndarray
) -> tuple[float, float, float, float]:
    """Return the best shift of the `moving` side, its support, a rival's, and that of no shift."""
    order = np.argsort(edges["family"], kind="stable")
    edges, implied = edges[order], (residuals(edges, positions) * np.where(moving, 1, -1))[order]
    shifts = np.append(_shifts(edges, implied), 0)
    support = _support(edges, implied, shifts)
    shift = shifts[support.argmax()]
    against = abs(implied - shift) >= 1.5 * edges["reach"]
    rivals = against & (edges["family"] >= 0)
    rival = _support(edges[rivals], implied[rivals], shifts).max() if rivals.any() else 0.0
    if not against.all():
        shift = np.average(
            implied[~against], weights=(edges["weight"] / edges["error"] ** 2)[~against]
        )
    return float(shift), float(support.max()), float(rival), float(support[-1])


def agree(count: int, edges: np.ndarray, least: float = MIN_MERIT) -> tuple[np.ndarray, np.ndarray]:
    """Return rough positions, and a number for each part that evidence of more than `least` holds together.

    Merging is greedy, so where edges conflict it is tried again with the stamps first, and the better result is kept.
    """

    def attempt(boost: float) -> tuple[np.ndarray, np.ndarray]:
        boosted = edges.copy()
        boosted["weight"][edges["family"] < 0] *= boost
        positions, parts, history = _merge(count, boosted, least)
        _outvote(edges[parts[edges["first"]] == parts[edges["second"]]], positions, history)
        return positions, parts

    def support(result: tuple[np.ndarray, np.ndarray]) -> float:
        kept = edges[agreeing(edges, *result)]
        kept = kept[np.argsort(kept["family"], kind="stable")]
        return (
            float(_support(kept, residuals(kept, result[0]), np.zeros(1))[0]) if len(kept) else 0.0
        )

    plain = attempt(1)
    return (
        plain
        if agreeing(edges, *plain)[edges["family"] < 0].all()
        else max(plain, attempt(10), key=support)
    )


def _merge(
    count: int, edges: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Merge the parts, those with the clearest evidence first, and pool their evidence about the others."""
    positions, parts = np.zeros(count), np.arange(count)
    between: dict[int, dict[int, list[int]]] = defaultdict(dict)
    for row, (a, b) in enumerate(
        zip(edges["first"].tolist(), edges["second"].tolist(), strict=True)
    ):
        between[b][a] = between[a].setdefault(b, [])
        between[a][b].append(row)
    queue: list[tuple[float, int, int, int]] = []

    def ballot(a: int, b: int) -> tuple[float, float]:
        some = edges[between[a][b]]
        shift, support, rival, _ = _vote(some, positions, parts[some["second"]] == b)
        return shift, support - RIVALRY * rival

    def offer(a: int, b: int) -> None:
        merit = ballot(a, b)[1]
        if merit > least:
            heapq.heappush(queue, (-merit, a, b, len(between[a][b])))

    for pair in [(a, b) for a in between for b in between[a] if a < b]:
        offer(*pair)
    history = [np.array([node]) for node in between]
    while queue:
        _, a, b, size = heapq.heappop(queue)
        if len(between[a].get(b, ())) != size:
            continue
        a, b = (a, b) if len(between[a]) >= len(between[b]) else (b, a)
        positions[parts == b] += ballot(a, b)[0]
        parts[parts == b] = a
        history.append(np.flatnonzero(parts == a))
        for other, rows in between.pop(b).items():
            del between[other][b]
            if other != a:
                between[other][a] = between[a][other] = between[a].get(other, []) + rows
                offer(a, other)
    return positions, parts, history


def _outvote(edges: np.ndarray, positions: np.ndarray, history: list[np.ndarray]) -> None:
    """Move any part that ever existed, if the evidence as a whole outvotes the link that placed it."""
    firsts, seconds = edges["first"].copy(), edges["second"].copy()
    for _ in range(4):
        moved = False
        for members in history:
            inside = np.zeros(len(positions), bool)
            inside[members] = True
            some = edges[inside[firsts] != inside[seconds]]
            if (abs(residuals(some, positions)) > some["reach"]).any():
                shift, support, _, staying = _vote(some, positions, inside[some["second"]])
                if support > staying + 1:
                    positions[members] += shift
                    moved = True
        if not moved:
            return


def adjust(edges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the best fit to the edges under Huber's loss, by IRLS. Each connected part keeps one position as it is."""
    from scipy.sparse import coo_array, diags_array
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import spsolve

    if not len(edges):
        return positions
    count = len(positions)
    graph = coo_array((np.ones(len(edges)), (edges["first"], edges["second"])), (count, count))
    free = np.ones(count, bool)
    free[np.unique(connected_components(graph, directed=False)[1], return_index=True)[1]] = False
    rows, ends = (
        np.tile(np.arange(len(edges)), 2),
        np.concatenate([edges["second"], edges["first"]]),
    )
    signs = coo_array(
        (np.repeat([1.0, -1.0], len(edges)), (rows, ends)), (len(edges), count)
    ).tocsc()[:, free]
    wanted, weights, change = (
        residuals(edges, positions),
        1 / edges["error"] ** 2,
        np.zeros(free.sum()),
    )
    for _ in range(60):
        before, change = (
            change,
            spsolve((signs.T @ diags_array(weights) @ signs).tocsc(), signs.T @ (weights * wanted)),
        )
        weights = 1 / (edges["error"] * np.maximum(abs(wanted - signs @ change), edges["knee"]))
        if abs(change - before).max() < 1e-6:
            break
    adjusted = positions.copy()
    adjusted[free] += change
    return adjusted
