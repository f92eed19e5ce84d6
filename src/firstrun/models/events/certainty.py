"""How sure each gallery's offset is, from the edges that agree with the solution.

A chain of evidence is as sure as its weakest step. So the confidence is the probability of the
weakest edge on the surest path to the reference's clock, which lies in the minimum spanning tree of
the edges' doubts. The error bar adds the edges' errors in quadrature, along the path that makes it
smallest; Dijkstra's algorithm finds that.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, dijkstra, minimum_spanning_tree
from scipy.special import expit

from firstrun.models.events.graph import FIRST_PICTURE_FAMILY, ClockGraph

_MIN_DOUBT = 1e-12  # In a sparse matrix, a cost of 0 would be no edge at all.


def certainty_of(graph: ClockGraph, edges: np.ndarray) -> dict[str, tuple[float, float]]:
    """Return a confidence and an error in seconds, for each gallery with a path to the reference.

    Args:
        graph: the event's nodes.
        edges: a `consensus.table` of the edges that agree with the solution, weighted by log-odds.
    """
    certainty = {graph.reference: (1.0, 0.0)}
    if graph.reference_clock is None:
        return certainty

    # The pictures' votes sharpen an offset, but on real photos they overrate themselves.
    edges = edges[edges["family"] < FIRST_PICTURE_FAMILY]
    doubts = _path_doubts(edges, graph.count, graph.reference_clock)
    squared_errors = _cost_matrix(edges, edges["error"] ** 2, graph.count)
    variances = dijkstra(squared_errors, directed=False, indices=graph.reference_clock)

    for gallery, node in graph.main_clocks.items():
        if gallery != graph.reference and np.isfinite(variances[node]):
            confidence = float(1 - doubts[node])
            error = float(np.sqrt(variances[node]))
            certainty[gallery] = (confidence, error)
    return certainty


def _path_doubts(edges: np.ndarray, count: int, root: int) -> np.ndarray:
    """Return (nodes,) the probability that the weakest edge on the best path to `root` is wrong."""
    edge_doubts = expit(-edges["weight"]) + _MIN_DOUBT
    tree = minimum_spanning_tree(_cost_matrix(edges, edge_doubts, count))
    tree = (tree + tree.T).tocsr()

    doubts = np.zeros(count)
    order, parents = breadth_first_order(tree, root)
    for node in order[1:]:
        parent = parents[node]
        doubts[node] = max(doubts[parent], tree[parent, node])
    return doubts


def _cost_matrix(edges: np.ndarray, costs: np.ndarray, count: int) -> coo_array:
    """Return the graph's (nodes, nodes) matrix of costs, with the cheapest of parallel edges."""
    cheapest_first = np.argsort(costs, kind="stable")
    ends = np.stack([edges["first"], edges["second"]], axis=1)
    ends = np.sort(ends, axis=1)[cheapest_first]
    ends, first_rows = np.unique(ends, axis=0, return_index=True)
    cheapest = costs[cheapest_first][first_rows]
    return coo_array((cheapest, ends.T.astype(np.int32)), shape=(count, count))
