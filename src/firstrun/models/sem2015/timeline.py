"""From links between recordings to each one's rate and start."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from firstrun.models.sem2015.consensus import LEAST_MERIT, Edge, adjust, agree, agreeing, table
from firstrun.models.sem2015.matching import SOUND, Link

_USUAL_DRIFT, _WITHIN_A_DEVICE = 300.0, 2.0  # In ppm.


@dataclass(frozen=True)
class Timeline:
    """For each file. Starts are comparable within a part. A file holds `1 + drift` seconds for each true one."""

    starts: np.ndarray
    drifts: np.ndarray
    parts: np.ndarray
    links: list[Link]


def edge_of(link: Link, weight: float, drifts: np.ndarray | None = None) -> Edge:
    """Until the rates are known, a lag is vague by the drift that can build up over it."""
    if drifts is None:
        reach = (0.05 if link.kind == SOUND else 0.3) + 3e-4 * abs(link.lag)
        pair = link.first << 20 | link.second
        return Edge(link.first, link.second, link.lag, weight, reach, link.lag_error, link.lag_error, pair)
    # Both files' times are best known in the middle of the overlap.
    inside = (link.middle - link.lag) * (1 + link.drift)
    value = link.middle / (1 + drifts[link.first]) - inside / (1 + drifts[link.second])
    return Edge(
        link.first, link.second, value, weight, 0.05 if link.kind == SOUND else 0.3, link.lag_error, link.lag_error
    )


def _drifts(links: Sequence[Link], devices: Sequence[int], reference: int) -> np.ndarray:
    """Relative to the device `reference`. Where links do not reach it, the devices are taken to be right on average."""
    count, own = len(devices), max(devices) + 1
    edges = [
        (link.first, link.second, link.drift * 1e6, link.drift_error * 1e6 + 0.05)
        for link in links
        if link.drift_error < 1
    ]
    edges += [(count + device, file, 0.0, _WITHIN_A_DEVICE) for file, device in enumerate(devices)]
    edges += [
        (count + own, count + device, 0.0, _USUAL_DRIFT if device != reference else 0.1) for device in set(devices)
    ]
    ppm = adjust(
        table(Edge(a, b, value, 1, 1, error, error) for a, b, value, error in edges), np.zeros(count + own + 1)
    )
    return (ppm[:count] - ppm[-1]) * 1e-6


def timeline(
    links: Sequence[Link], weights: np.ndarray, devices: Sequence[int], reference: int, least: float = LEAST_MERIT
) -> Timeline:
    """`devices` numbers the device of each file. Only the links that agree with the result are kept."""
    links = [link for link in links if link.odds(weights) > 0]
    edges = table(edge_of(link, link.odds(weights)) for link in links)
    starts, parts = agree(len(devices), edges, least)
    kept = [link for link, agrees in zip(links, agreeing(edges, starts, parts), strict=True) if agrees]
    drifts = _drifts(kept, devices, reference)
    return Timeline(adjust(table(edge_of(link, 1, drifts) for link in kept), starts), drifts, parts, kept)


def confidences(found: Timeline, links: Sequence[Link], weights: np.ndarray, origin: int) -> np.ndarray:
    """For each file, the probability of the weakest step on its best way to `origin`, against that step's rivals."""
    rivals: dict[tuple[int, int], float] = defaultdict(float)
    for link in set(links) - set(found.links):
        rivals[link.first, link.second] = max(rivals[link.first, link.second], link.odds(weights))
    steps = [(link.first, link.second, link.odds(weights) - rivals[link.first, link.second]) for link in found.links]
    steps += [(b, a, odds) for a, b, odds in steps]
    best = np.where(np.arange(len(found.starts)) == origin, np.inf, -np.inf)
    while better := [(b, min(best[a], odds)) for a, b, odds in steps if min(best[a], odds) > best[b]]:
        for file, odds in better:
            best[file] = max(best[file], odds)
    return expit(best)
