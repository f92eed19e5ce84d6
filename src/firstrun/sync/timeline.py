"""From links between recordings to each one's start, drift and confidence.

Each link gives the difference between two starts, but some links are wrong, and every recorder's
clock runs at a rate of its own. `timeline` solves for both with `consensus`:

1. Vote on rough starts, with a tolerance wide enough for the unknown drifts. Keep the links that
   agree with the result.
2. Fit each file's drift to the drifts that those links measured. Files of one device are held close
   together, and each device is held loosely near the true rate.
3. Convert the links to true seconds with those drifts, and fit the exact starts.

`confidences` then judges each start by the weakest step on its way to the file that it counts from.

Starts are in seconds. A file with drift d holds 1 + d seconds for each true one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import expit

from firstrun.sync.consensus import Edge, adjust, agree, agreeing, table
from firstrun.sync.matching import SOUND, Link
from firstrun.sync.method import DRIFT_WITHIN_A_DEVICE, MIN_MERIT, USUAL_DRIFT

_SOUND_REACH = 0.05  # Seconds by which a link of sound may be missed, and still agree.
_OTHER_REACH = 0.3  # The same for any other link.
_UNKNOWN_DRIFT = 3e-4  # Until the rates are known, a link's reach grows by this share of its lag.
_MIN_DRIFT_ERROR = 0.05  # In ppm. It is added to the error of each measured drift.
_REFERENCE_DRIFT = 0.1  # In ppm. The reference device defines the true rate, to within this.


@dataclass(frozen=True)
class Timeline:
    """Where each file lies.

    Attributes:
        starts: (files,) in seconds. They can be compared only within a part.
        drifts: (files,) a file holds `1 + drift` seconds for each true one.
        parts: (files,) a number for each set of files that links hold together.
        links: those that agree with the solution.
    """

    starts: np.ndarray
    drifts: np.ndarray
    parts: np.ndarray
    links: list[Link]


def timeline(
    links: Sequence[Link],
    weights: np.ndarray,
    devices: Sequence[int],
    reference: int,
    min_merit: float = MIN_MERIT,
) -> Timeline:
    """Solve for each file's start and drift, and keep the links that agree.

    Args:
        links: all candidates, with their gaps taken out (`without_gaps`).
        weights: of the logistic model, shaped like MATCH_WEIGHTS.
        devices: (files,) the number of each file's device.
        reference: the device whose clock counts as true.
        min_merit: the merit that links must exceed in order to join two parts.
    """
    voting = [link for link in links if link.solver_weight(weights) > 0]
    rough_edges = table(edge_of(link, link.solver_weight(weights)) for link in voting)
    rough_starts, parts = agree(len(devices), rough_edges, min_merit)
    agrees = agreeing(rough_edges, rough_starts, parts)
    accepted = [voting[row] for row in np.flatnonzero(agrees)]

    drifts = _fit_drifts(accepted, devices, reference)
    exact_edges = table(edge_of(link, 1, drifts) for link in accepted)
    starts = adjust(exact_edges, rough_starts)
    return Timeline(starts, drifts, parts, accepted)


def edge_of(link: Link, weight: float, drifts: np.ndarray | None = None) -> Edge:
    """Turn a link into the solver's edge between the two files' starts.

    Args:
        weight: the edge's log-odds.
        drifts: (files,), which give an edge in true seconds. Without them, the edge's reach
            includes the drift that can build up.
    """
    reach = _SOUND_REACH if link.kind == SOUND else _OTHER_REACH
    if drifts is None:
        value = link.lag
        reach += _UNKNOWN_DRIFT * abs(link.lag)
        family = link.first << 20 | link.second  # The links of one pair are one family.
    else:
        # Both files' times are best known in the middle of the overlap.
        after_first_start = link.middle / (1 + drifts[link.first])
        after_second_start = link.middle_in_second / (1 + drifts[link.second])
        value = after_first_start - after_second_start
        family = -1
    return Edge(
        first=link.first,
        second=link.second,
        value=value,
        weight=weight,
        reach=reach,
        error=link.lag_error,
        knee=link.lag_error,
        family=family,
    )


def _fit_drifts(links: Sequence[Link], devices: Sequence[int], reference: int) -> np.ndarray:
    """Return each file's drift against `reference`; or against the mean, if no link reaches it.

    The positions of this graph are rates in ppm. Its nodes are the files, then the devices, and
    last the true clock.
    """
    file_count = len(devices)
    true_clock = file_count + max(devices) + 1

    def edge(first: int, second: int, ppm: float, error: float) -> Edge:
        return Edge(first, second, value=ppm, weight=1, reach=1, error=error, knee=error)

    edges = []
    for link in links:
        if link.drift_error < 1:  # It is infinite if no drift was measured.
            error = link.drift_error * 1e6 + _MIN_DRIFT_ERROR
            edges.append(edge(link.first, link.second, link.drift * 1e6, error))
    for file, device in enumerate(devices):
        edges.append(edge(file_count + device, file, 0.0, DRIFT_WITHIN_A_DEVICE))
    for device in set(devices):
        error = _REFERENCE_DRIFT if device == reference else USUAL_DRIFT
        edges.append(edge(true_clock, file_count + device, 0.0, error))

    rates = adjust(table(edges), np.zeros(true_clock + 1))
    return (rates[:file_count] - rates[true_clock]) * 1e-6


def confidences(
    placed: Timeline, links: Sequence[Link], weights: np.ndarray, origin: int
) -> np.ndarray:
    """Return, for each file, the probability of the weakest step on its way to `origin`.

    The steps are the links of the maximum spanning tree. Cutting one parts the files in two. The
    other links across that cut add a little to the step's odds if they agree with it, and the
    surest one that disagrees is taken off.

    Args:
        placed: the solution.
        links: all candidates, those that it contradicts too.
        weights: of the logistic model, shaped like MATCH_WEIGHTS.
        origin: the file that the starts count from.

    Returns:
        (files,) probabilities: 1 for the origin, and 0 for a file that has no way to it.
    """
    file_count = len(placed.starts)
    accepted = sorted(placed.links, key=lambda link: -link.odds(weights))
    rejected = list(set(links) - set(placed.links))
    steps = _spanning_tree(accepted, file_count)
    ways, reached = _ways_to(origin, steps, file_count)

    support = _weights_across_cuts(accepted, weights, placed.parts, ways)
    dissent = _weights_across_cuts(rejected, weights, placed.parts, ways)
    other_support = np.sort(support, axis=0)[:-1].sum(axis=0)  # The highest stands for the step.
    penalties = (dissent.max(axis=0) - MIN_MERIT / 2).clip(min=0)
    step_odds = np.array([step.odds(weights) for step in steps])
    margins = step_odds + np.log1p(other_support) - penalties

    weakest = np.where(ways, margins, np.inf).min(axis=1, initial=np.inf)
    return np.where(np.isin(np.arange(file_count), reached), expit(weakest), 0.0)


def _spanning_tree(links: Sequence[Link], file_count: int) -> list[Link]:
    """Return the maximum spanning tree, by Kruskal's algorithm. Give the surest links first."""
    groups = DisjointSet(range(file_count))
    tree = []
    for link in links:
        if not groups.connected(link.first, link.second):
            groups.merge(link.first, link.second)
            tree.append(link)
    return tree


def _ways_to(origin: int, steps: Sequence[Link], file_count: int) -> tuple[np.ndarray, list[int]]:
    """Search the tree breadth first.

    Returns:
        A (files, steps) mask of the steps between each file and the origin; and the files that the
        tree connects to the origin.
    """
    ways = np.zeros((file_count, len(steps)), bool)
    reached = [origin]
    for file in reached:  # The list grows.
        for index, step in enumerate(steps):
            if file in (step.first, step.second) and not ways[file, index]:
                neighbour = step.second if file == step.first else step.first
                ways[neighbour] = ways[file]
                ways[neighbour, index] = True
                reached.append(neighbour)
    return ways, reached


def _weights_across_cuts(
    links: Sequence[Link], weights: np.ndarray, parts: np.ndarray, ways: np.ndarray
) -> np.ndarray:
    """Return (links, steps): each link's weight where it crosses a step's cut, and 0 elsewhere.

    Links between two parts are left out. A row of zeros comes first, so that it is never empty.
    """
    rows = [np.zeros(ways.shape[1])]
    for link in links:
        if parts[link.first] == parts[link.second]:
            crosses = ways[link.first] != ways[link.second]
            rows.append(np.where(crosses, max(link.solver_weight(weights), 0.0), 0.0))
    return np.array(rows)
