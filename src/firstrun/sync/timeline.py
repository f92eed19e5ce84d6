"""From links between recordings to each one's rate and start."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import expit

from firstrun.sync.consensus import Edge, adjust, agree, agreeing, table
from firstrun.sync.matching import SOUND, Link
from firstrun.sync.method import DRIFT_WITHIN_A_DEVICE, MIN_MERIT, USUAL_DRIFT


@dataclass(frozen=True)
class Timeline:
    """Each file's start, comparable within a part; and drift: it holds `1 + drift` seconds for each true one."""

    starts: np.ndarray
    drifts: np.ndarray
    parts: np.ndarray
    links: list[Link]


def edge_of(link: Link, weight: float, drifts: np.ndarray | None = None) -> Edge:
    """Turn a link into the solver's edge. Until the rates are known, its error includes the drift that can build up."""
    if drifts is None:
        reach = (0.05 if link.kind == SOUND else 0.3) + 3e-4 * abs(link.lag)
        pair = link.first << 20 | link.second
        return Edge(
            link.first, link.second, link.lag, weight, reach, link.lag_error, link.lag_error, pair
        )
    # Both files' times are best known in the middle of the overlap.
    inside = (link.middle - link.lag) * (1 + link.drift)
    value = link.middle / (1 + drifts[link.first]) - inside / (1 + drifts[link.second])
    return Edge(
        link.first,
        link.second,
        value,
        weight,
        0.05 if link.kind == SOUND else 0.3,
        link.lag_error,
        link.lag_error,
    )


def _drifts(links: Sequence[Link], devices: Sequence[int], reference: int) -> np.ndarray:
    """Return each device's drift against `reference`; or, where links do not reach it, against their mean."""
    count, own = len(devices), max(devices) + 1
    edges = [
        (link.first, link.second, link.drift * 1e6, link.drift_error * 1e6 + 0.05)
        for link in links
        if link.drift_error < 1
    ]
    edges += [
        (count + device, file, 0.0, DRIFT_WITHIN_A_DEVICE) for file, device in enumerate(devices)
    ]
    edges += [
        (count + own, count + device, 0.0, USUAL_DRIFT if device != reference else 0.1)
        for device in set(devices)
    ]
    ppm = adjust(
        table(Edge(a, b, value, 1, 1, error, error) for a, b, value, error in edges),
        np.zeros(count + own + 1),
    )
    return (ppm[:count] - ppm[-1]) * 1e-6


def timeline(
    links: Sequence[Link],
    weights: np.ndarray,
    devices: Sequence[int],
    reference: int,
    least: float = MIN_MERIT,
) -> Timeline:
    """Solve for each file's start, and keep the links that agree. `devices` numbers each file's device."""
    links = [link for link in links if link.solver_weight(weights) > 0]
    edges = table(edge_of(link, link.solver_weight(weights)) for link in links)
    starts, parts = agree(len(devices), edges, least)
    kept = [
        link for link, agrees in zip(links, agreeing(edges, starts, parts), strict=True) if agrees
    ]
    drifts = _drifts(kept, devices, reference)
    return Timeline(
        adjust(table(edge_of(link, 1, drifts) for link in kept), starts), drifts, parts, kept
    )


def confidences(
    placed: Timeline, links: Sequence[Link], weights: np.ndarray, origin: int
) -> np.ndarray:
    """Return, for each file, the probability of the weakest step on its way to `origin`; 0 if there is no way.

    The steps are those of the maximum spanning tree. Each parts the files in two. The other links across that cut add a
    little to the step's odds if they agree with it, and the surest one that disagrees is taken off.
    """
    count, groups = len(placed.starts), DisjointSet(range(len(placed.starts)))
    agreeing_links = sorted(placed.links, key=lambda link: -link.odds(weights))
    tree = [link for link in agreeing_links if groups.merge(link.first, link.second)]
    # way[file, n] tells whether step n lies between the file and the origin.
    way, reached = np.zeros((count, len(tree)), bool), [origin]
    for file in reached:
        for n, link in enumerate(tree):
            if file in (link.first, link.second) and not way[file, n]:
                other = link.first + link.second - file
                way[other] = way[file] | (np.arange(len(tree)) == n)
                reached.append(other)

    def across(some: Sequence[Link]) -> np.ndarray:
        """Return (links, steps): each link's merit where it crosses the step's cut, and 0 elsewhere."""
        inner = [link for link in some if placed.parts[link.first] == placed.parts[link.second]]
        rows = [
            (way[link.first] ^ way[link.second]) * max(link.solver_weight(weights), 0)
            for link in inner
        ]
        return np.array([np.zeros(len(tree)), *rows])

    support, dissent = across(agreeing_links), across(list(set(links) - set(placed.links)))
    own = np.array([link.odds(weights) for link in tree])
    others = np.sort(support, 0)[:-1].sum(0)
    margins = own + np.log1p(others) - (dissent.max(0) - MIN_MERIT / 2).clip(min=0)
    weakest = np.where(way, margins, np.inf).min(1, initial=np.inf)
    return expit(weakest) * np.isin(np.arange(count), reached)
