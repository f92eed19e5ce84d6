"""Positions on a line, from noisy and partly wrong differences between them.

The nodes of a graph have unknown positions: the starts of files, the offsets of clocks, or their
rates. Each edge says what the difference between two positions is. Most edges are nearly right, but
some are wholly wrong, and one such edge would ruin a least-squares fit. So there are two stages.

`agree` finds rough positions by voting, much as agglomerative clustering does:

1. Every node starts as a part of its own.
2. The edges between two parts vote on the shift of one against the other. A shift's support is the
   summed weight of the edges that imply a shift near it. Its merit is its support, less a share of
   that of the best rival.
3. The two parts with the highest merit are merged, and their edges to other parts are pooled. This
   is repeated while any merit is high enough.
4. An early merge saw only some of the evidence. So every part that ever existed votes again, on all
   of its edges, and moves if it is outvoted.

`adjust` then makes the positions exact, by a robust fit to the edges that are `agreeing`.

Positions have the unit of the edges' values, and can be compared only within a part.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from firstrun.sync.method import MAX_SHIFTS, MIN_MERIT, RIVALRY

_AGREEING_REACHES = 1.5  # An edge agrees with positions that it misses by fewer of its reaches.
_STAMP_BOOST = 10  # The factor on the stamps' weights, when they are tried first.
_MAX_REVOTES = 4  # Rounds of step 4.
_MARGIN_TO_MOVE = 1  # The support by which a new place must beat a part's present one.
_MAX_ITERATIONS = 60  # Of the robust fit.


class Edge(NamedTuple):
    """Says that position `second` minus position `first` is `value`.

    Attributes:
        weight: the log-odds that the edge is right.
        reach: it still counts as right up to about this far away.
        error: its standard error, if it is right.
        knee: of Huber's loss. An edge that is missed by more than this pulls no harder.
        family: edges of one family repeat the same evidence, so together they count for little more
            than the best of them. An edge with none (-1), such as a time stamp, can lose a vote but
            never stops one.
    """

    first: int
    second: int
    value: float
    weight: float
    reach: float
    error: float
    knee: float
    family: int = -1


EDGE = np.dtype(list(Edge.__annotations__.items()))


def table(edges: Iterable[Edge]) -> np.ndarray:
    """Return the edges as the structured array that the other functions take.

    Edges from a node to itself are dropped. Each edge without a family gets a negative number that
    no other has.
    """
    rows = np.array([edge for edge in edges if edge.first != edge.second], EDGE)
    unique_negatives = -1 - np.arange(len(rows))
    rows["family"] = np.where(rows["family"] < 0, unique_negatives, rows["family"])
    return rows


def residuals(edges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return how far each edge's second node would have to move, for the edge to hold exactly."""
    return edges["value"] - (positions[edges["second"]] - positions[edges["first"]])


def agreeing(edges: np.ndarray, positions: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Return a mask of the edges that lie within one part, and that the positions nearly meet."""
    is_near = abs(residuals(edges, positions)) < _AGREEING_REACHES * edges["reach"]
    return _within_a_part(edges, parts) & is_near


def _within_a_part(edges: np.ndarray, parts: np.ndarray) -> np.ndarray:
    return parts[edges["first"]] == parts[edges["second"]]


def agree(
    count: int, edges: np.ndarray, min_merit: float = MIN_MERIT
) -> tuple[np.ndarray, np.ndarray]:
    """Find rough positions that most of the evidence agrees on.

    Args:
        count: the number of nodes.
        edges: from `table`.
        min_merit: the merit that the evidence must exceed in order to join two parts.

    Returns:
        The (nodes,) positions, and the (nodes,) number of each node's part.
    """
    is_stamp = edges["family"] < 0

    def solve(stamp_factor: float) -> tuple[np.ndarray, np.ndarray]:
        boosted = edges.copy()
        boosted["weight"][is_stamp] *= stamp_factor
        positions, parts, past_parts = _merge(count, boosted, min_merit)
        _move_outvoted(edges[_within_a_part(edges, parts)], positions, past_parts)
        return positions, parts

    plain = solve(stamp_factor=1)
    if agreeing(edges, *plain)[is_stamp].all():
        return plain

    # Merging is greedy, so where it contradicts a stamp it is tried again with the stamps first.
    stamps_first = solve(stamp_factor=_STAMP_BOOST)
    if _total_support(edges, *stamps_first) > _total_support(edges, *plain):
        return stamps_first
    return plain


def _total_support(edges: np.ndarray, positions: np.ndarray, parts: np.ndarray) -> float:
    """Return the support that a whole solution has from the edges that agree with it."""
    supporters = edges[agreeing(edges, positions, parts)]
    if not len(supporters):
        return 0.0
    supporters = supporters[np.argsort(supporters["family"], kind="stable")]
    [support] = _support(supporters, residuals(supporters, positions), shifts=np.zeros(1))
    return float(support)


class _Vote(NamedTuple):
    """The best shift of one side; and the support of that shift, of its best rival, and of none."""

    shift: float
    support: float
    rival_support: float
    support_for_staying: float

    @property
    def merit(self) -> float:
        return self.support - RIVALRY * self.rival_support


def _vote(edges: np.ndarray, positions: np.ndarray, second_moves: np.ndarray) -> _Vote:
    """Let the edges between two sides vote on how far to shift one of them.

    Args:
        second_moves: (edges,) whether the moving side holds the edge's second node, or its first.
    """
    implied = residuals(edges, positions) * np.where(second_moves, 1, -1)
    by_family = np.argsort(edges["family"], kind="stable")
    edges = edges[by_family]
    implied = implied[by_family]

    shifts = np.append(_candidate_shifts(edges, implied), 0)  # The last one is to stay.
    support = _support(edges, implied, shifts)
    shift = shifts[support.argmax()]

    is_against = abs(implied - shift) >= _AGREEING_REACHES * edges["reach"]
    is_rival = is_against & (edges["family"] >= 0)
    rival_support = 0.0
    if is_rival.any():
        rival_support = _support(edges[is_rival], implied[is_rival], shifts).max()

    if not is_against.all():
        # The winner was one edge's value. The mean of all that agree with it is more exact.
        precisions = edges["weight"] / edges["error"] ** 2
        shift = np.average(implied[~is_against], weights=precisions[~is_against])
    return _Vote(float(shift), float(support.max()), float(rival_support), float(support[-1]))


def _candidate_shifts(edges: np.ndarray, implied: np.ndarray) -> np.ndarray:
    """Return the shifts that the heaviest edges imply, without near duplicates."""
    heaviest = np.lexsort((edges["reach"], -edges["weight"]))[:MAX_SHIFTS]
    reaches = edges["reach"][heaviest]
    # Two edges are duplicates if their shifts round to the same half reach, and their reaches to
    # the same power of two. A complex number holds both, so that `unique` compares them at once.
    cells = np.round(2 * implied[heaviest] / reaches) + 1j * np.round(np.log2(reaches))
    _, first_of_cell = np.unique(cells, return_index=True)
    shifts = implied[heaviest[np.sort(first_of_cell)]]
    if len(edges) <= 2 * MAX_SHIFTS:
        return shifts

    # With many edges, a sample of them makes a short list. The four heaviest shifts stay on it.
    step = len(edges) // MAX_SHIFTS
    sample_support = _support(edges[::step], implied[::step], shifts)
    leading = np.argsort(-sample_support, kind="stable")[: MAX_SHIFTS // 8]
    return shifts[np.union1d(leading, np.arange(min(4, len(shifts))))]


def _support(edges: np.ndarray, implied: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return, for each shift, the summed weight of the edges that imply one near it.

    Args:
        edges: sorted by family.
        implied: (edges,) the shift at which each would hold exactly.
        shifts: (shifts,) the candidates.
    """
    # An edge's vote falls off as a Gaussian of its miss, in reaches. It is nothing beyond 7.
    misses = ((shifts[:, None] - implied) / edges["reach"]).clip(-7, 7).astype(np.float32)
    votes = edges["weight"].astype(np.float32) * np.exp(-np.square(misses))  # (shifts, edges)

    # A family's best vote counts in full, and the rest of it only logarithmically.
    starts_family = np.append(True, edges["family"][1:] != edges["family"][:-1])
    family_starts = np.flatnonzero(starts_family)
    best = np.maximum.reduceat(votes, family_starts, axis=1)  # (shifts, families)
    rest = (np.add.reduceat(votes, family_starts, axis=1) - best).clip(min=0)
    return (best + np.log1p(rest) / 2).sum(axis=1)


def _merge(
    count: int, edges: np.ndarray, min_merit: float
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Merge the parts, those with the clearest evidence first.

    Returns:
        The nodes' positions, their parts, and the members of every part that existed on the way.
    """
    positions = np.zeros(count)
    parts = np.arange(count)
    between = _rows_between_nodes(edges)
    past_parts = [np.array([node]) for node in between]
    # A heap of possible merges: minus the merit, the two parts, and their number of edges.
    queue: list[tuple[float, int, int, int]] = []

    def vote(staying: int, moving: int) -> _Vote:
        joining = edges[between[staying][moving]]
        return _vote(joining, positions, second_moves=parts[joining["second"]] == moving)

    def offer(part: int, other: int) -> None:
        merit = vote(part, other).merit
        if merit > min_merit:
            heapq.heappush(queue, (-merit, part, other, len(between[part][other])))

    for part, neighbours in between.items():
        for other in neighbours:
            if part < other:
                offer(part, other)

    while queue:
        _, staying, moving, edge_count = heapq.heappop(queue)
        if len(between[staying].get(moving, ())) != edge_count:
            continue  # The offer is stale: a part has gone since, or the two have more edges.
        if len(between[staying]) < len(between[moving]):
            staying, moving = moving, staying  # The one with fewer neighbours is less work to move.

        positions[parts == moving] += vote(staying, moving).shift
        parts[parts == moving] = staying
        past_parts.append(np.flatnonzero(parts == staying))

        # The merged part takes over the edges of the one that has gone.
        for other, rows in between.pop(moving).items():
            del between[other][moving]
            if other != staying:
                pooled = between[staying].get(other, []) + rows
                between[other][staying] = pooled
                between[staying][other] = pooled
                offer(staying, other)
    return positions, parts, past_parts


def _rows_between_nodes(edges: np.ndarray) -> dict[int, dict[int, list[int]]]:
    """Return the graph: `[a][b]` and `[b][a]` both list the rows of the edges between a and b."""
    between: dict[int, dict[int, list[int]]] = defaultdict(dict)
    ends = zip(edges["first"].tolist(), edges["second"].tolist(), strict=True)
    for row, (first, second) in enumerate(ends):
        rows = between[first].setdefault(second, [])
        rows.append(row)
        between[second][first] = rows
    return between


def _move_outvoted(edges: np.ndarray, positions: np.ndarray, past_parts: list[np.ndarray]) -> None:
    """Move any part that ever existed, if all its edges outvote those that placed it.

    `positions` is changed in place.
    """
    firsts = edges["first"].copy()  # Contiguous, and so faster as indices.
    seconds = edges["second"].copy()
    for _ in range(_MAX_REVOTES):
        has_moved = False
        for members in past_parts:
            is_member = np.zeros(len(positions), bool)
            is_member[members] = True
            crossing = edges[is_member[firsts] != is_member[seconds]]
            is_missed = abs(residuals(crossing, positions)) > crossing["reach"]
            if not is_missed.any():
                continue

            vote = _vote(crossing, positions, second_moves=is_member[crossing["second"]])
            if vote.support > vote.support_for_staying + _MARGIN_TO_MOVE:
                positions[members] += vote.shift
                has_moved = True
        if not has_moved:
            return


def adjust(edges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Fit the positions to the edges under Huber's loss, by iteratively reweighted least squares.

    Args:
        edges: from `table`. Their `value`, `error` and `knee` are used.
        positions: (nodes,) where to start. The edges fix only differences, so the first node of
            each connected part stays where it is.

    Returns:
        The (nodes,) fitted positions.
    """
    from scipy.sparse import coo_array, diags_array
    from scipy.sparse.linalg import spsolve

    if not len(edges):
        return positions
    is_free = _free_nodes(edges, len(positions))

    # The incidence matrix has a row for each edge: +1 at its second node, and -1 at its first.
    signs = np.repeat([1.0, -1.0], len(edges))
    rows = np.tile(np.arange(len(edges)), 2)
    columns = np.concatenate([edges["second"], edges["first"]])
    shape = (len(edges), len(positions))
    incidence = coo_array((signs, (rows, columns)), shape).tocsc()[:, is_free]

    targets = residuals(edges, positions)
    weights = 1 / edges["error"] ** 2
    moves = np.zeros(is_free.sum())
    for _ in range(_MAX_ITERATIONS):
        previous_moves = moves
        normal_matrix = (incidence.T @ diags_array(weights) @ incidence).tocsc()
        moves = spsolve(normal_matrix, incidence.T @ (weights * targets))
        # Beyond its knee, an edge's weight falls as its miss grows.
        misses = abs(targets - incidence @ moves)
        weights = 1 / (edges["error"] * np.maximum(misses, edges["knee"]))
        if abs(moves - previous_moves).max() < 1e-6:
            break

    adjusted = positions.copy()
    adjusted[is_free] += moves
    return adjusted


def _free_nodes(edges: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of all nodes but the first of each connected part."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(edges)), (edges["first"], edges["second"])), (count, count))
    _, components = connected_components(graph, directed=False)
    _, first_nodes = np.unique(components, return_index=True)
    is_free = np.ones(count, bool)
    is_free[first_nodes] = False
    return is_free
