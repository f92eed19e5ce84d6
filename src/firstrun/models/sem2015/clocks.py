"""One solution for an event: every file's start and every clock's offset, from links, votes and time stamps.

The nodes are the files, then the clocks. A clock's position is the true time at which it reads 0. A gallery has two
clocks if some stamps have a zone and some have none, as when a phone stamps video in UTC and photos in local time.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from scipy.special import expit

from firstrun.datasets.sem2015 import Item
from firstrun.media.capture import parse_stamp
from firstrun.models.sem2015.consensus import Edge, adjust, agree, agreeing, residuals, table
from firstrun.models.sem2015.matching import Link
from firstrun.models.sem2015.pictures import Pictures, scenes
from firstrun.models.sem2015.timeline import Timeline, edge_of, timeline

STAMP_ODDS, STAMP_REACH = 6.0, 2.0
_ZONE_ODDS = 4.0
_LINGERING = 30  # People stay at a place about this many times longer than at one view of it.
_SAME_VIEW = 2.5  # Log-odds by which a match must be surer to show the same view, and not only the same place.


@dataclass(frozen=True)
class Solution:
    """Files' starts are comparable within a part, and NaN for a file that nothing places."""

    offsets: dict[str, float | None]
    starts: np.ndarray
    parts: np.ndarray
    drifts: np.ndarray
    links: list[Link]  # Those that agree with the result. Picture links are given by file here.
    overruled: list[int]  # Files whose stamps disagree with it.


def _zone(zoned: Sequence[Item], local: Sequence[Item]) -> float:
    """Local time minus UTC: as a stamp or a file's name gives it, or whatever puts the two kinds closest together."""
    for item in zoned:
        if shift := datetime.fromisoformat(item.capture.time).utcoffset():
            return shift.total_seconds()
    for item in zoned:
        digits = re.search(r"(\d{4})(\d\d)(\d\d)[_-](\d\d)(\d\d)(\d\d)", item.path.stem)
        # Pixel phones name their files in UTC.
        if (
            digits
            and not item.path.name.startswith("PXL")
            and (named := parse_stamp("{}-{}-{} {}:{}:{}".format(*digits.groups())))
        ):
            for length in (0, item.capture.seconds):
                gap = named.replace(tzinfo=UTC).timestamp() + length - item.capture.reading
                if abs(gap) <= 14 * 3600 and abs(gap - 900 * round(gap / 900)) < 30:
                    return 900.0 * round(gap / 900)
    gaps = np.subtract.outer([i.capture.reading for i in local[:500]], [i.capture.reading for i in zoned[:200]])

    def cost(shift: int) -> float:
        return float(np.log(abs(gaps - shift).min(0) + 120).mean() + 0.7 * bool(shift % 3600) + 0.1 * bool(shift))

    return float(min(range(-12 * 3600, 14 * 3600 + 1, 900), key=cost))


class _Graph:
    def __init__(self, items: Sequence[Item], reference: str) -> None:
        self.items, self.reference = items, reference
        self.clocks: dict[tuple[str, bool], list[int]] = {}
        for row, item in enumerate(items):
            if item.capture.time:
                self.clocks.setdefault((item.gallery, item.capture.zoned), []).append(row)
        self.nodes = {clock: len(items) + n for n, clock in enumerate(self.clocks)}
        self.count = len(items) + len(self.clocks)

    def main_clock(self, gallery: str) -> int | None:
        """The one that stamps the photos, or else the most files."""

        def claim(clock: tuple[str, bool]) -> tuple[int, int]:
            return sum(self.items[row].capture.photo for row in self.clocks[clock]), len(self.clocks[clock])

        own = [clock for clock in ((gallery, False), (gallery, True)) if clock in self.clocks]
        return self.nodes[max(own, key=claim)] if own else None

    def anchor(self, row: int) -> tuple[int, float]:
        """A node, and the file's start from it. A dated photo hangs on its clock: no match can date it better."""
        item = self.items[row]
        if item.capture.time and not (item.capture.sound or item.capture.video):
            return self.nodes[item.gallery, item.capture.zoned], item.capture.reading
        return row, 0.0

    def stamps(self, flipped: frozenset[int]) -> list[Edge]:
        edges = []
        for clock, rows in self.clocks.items():
            for row in (row for row in rows if self.anchor(row)[0] == row):
                capture, node = self.items[row].capture, self.nodes[clock]
                start = capture.reading - capture.seconds * (capture.marks_end != (node in flipped))
                # The small knee makes this a median: one stamp that is a second off moves nothing.
                edges.append(Edge(node, row, start, STAMP_ODDS + (clock[0] == self.reference), STAMP_REACH, 0.5, 1e-4))
        return edges

    def zones(self) -> list[Edge]:
        edges = []
        for gallery in [gallery for gallery, zoned in self.clocks if zoned and (gallery, False) in self.clocks]:
            zone = _zone(*([self.items[row] for row in self.clocks[gallery, zoned]] for zoned in (True, False)))
            edges.append(
                Edge(self.nodes[gallery, False], self.nodes[gallery, True], zone, _ZONE_ODDS, STAMP_REACH, 0.5, 1e-4)
            )
        return edges

    def marking_ends(self, links: list[Edge]) -> frozenset[int]:
        """The clocks whose stamps agree with more links if they mark the other end of each recording."""

        def conflicts(flipped: frozenset[int]) -> int:
            edges = table(self.stamps(flipped) + links)
            return int(np.sum(~agreeing(edges, *agree(self.count, edges))))

        flipped, linked = frozenset[int](), {end for edge in links for end in edge[:2]}
        least = conflicts(flipped)
        for clock, rows in self.clocks.items():
            if (
                least
                and len(linked & {*rows}) > 1
                and (fewer := conflicts(trial := flipped | {self.nodes[clock]})) < least
            ):
                flipped, least = trial, fewer
        return flipped

    def votes(
        self, pictures: Pictures, links: list[Link], weights: np.ndarray, window: float
    ) -> list[tuple[Link, Edge]]:
        """Each match votes that its pictures were taken during one stay and, if it is very sure, in one moment.

        All votes from one place form a family, so a place that was visited twice has only one place's say.
        """
        places, views = (scenes(links, len(pictures.files), weights, least) for least in (0, _SAME_VIEW))
        votes, sizes = [], Counter(views)
        for link in links:
            files = int(pictures.files[link.first]), int(pictures.files[link.second])
            if (odds := link.odds(weights)) <= 0 or any(
                self.items[n].capture.photo and not self.items[n].capture.time for n in files
            ):
                continue
            (a, from_a), (b, from_b) = map(self.anchor, files)
            between_frames = max(self.items[n].capture.seconds for n in files) / 16
            # Two pictures of one stay fall into one moment by chance about once in _LINGERING times.
            coincidence = float(np.log1p(_LINGERING * expit(odds - _SAME_VIEW)))
            view = max(views[link.first], views[link.second], key=sizes.__getitem__)
            scales = [
                (window * _LINGERING, min(odds, 2.0), 2 * places[link.first]),
                (window, coincidence, 2 * view + 1),
            ]
            if not any(self.items[n].capture.photo for n in files):
                del scales[1]  # A view that two videos both hold marks no moment; their motion does that.
            for spread, weight, family in scales:
                error = spread + between_frames
                edge = Edge(a, b, link.lag + from_a - from_b, weight, 2 * error, error, error, (1 << 41) + family)
                votes += [(replace(link, first=files[0], second=files[1]), edge)] if a != b else []
        return votes


def _place_undated(
    graph: _Graph, pictures: Pictures, links: list[Link], weights: np.ndarray, starts: np.ndarray, parts: np.ndarray
) -> None:
    """An undated photo takes the time of the picture that it is most like."""
    dated = ~np.isnan(starts)
    for link in sorted((link for link in links if link.odds(weights) > -2), key=lambda link: link.odds(weights)):
        for own, other in ((link.first, link.second), (link.second, link.first)):
            file, guide = pictures.files[own], pictures.files[other]
            if graph.items[file].capture.photo and not dated[file] and dated[guide]:
                starts[file], parts[file] = starts[guide] + pictures.times[other], parts[guide]


def _shared_drift(found: Timeline, stamps: np.ndarray, positions: np.ndarray) -> float:
    """How fast the reference's own samples run. Only stamps that are exact, such as time codes, can tell; else 0."""
    stamps, step, misfits = stamps.copy(), 1e-4, []
    stamps["knee"] = stamps["error"]
    for drifts in (found.drifts, found.drifts + step):
        links = table(edge_of(link, 1, drifts) for link in found.links)
        misfits.append(residuals(stamps, adjust(np.concatenate([links, stamps]), positions)))
    effect = (misfits[1] - misfits[0]) / step
    drift = -float(misfits[0] @ effect / (effect @ effect + 1))
    # Shrunk towards 0 by what it leaves unexplained, which is nearly everything when stamps are whole seconds.
    noise = np.sum(np.square(misfits[0] + drift * effect))
    return drift * (effect @ effect) / (effect @ effect + noise / step**2 + 1e-9) if abs(drift) < 3e-4 else 0.0


def solve(
    items: Sequence[Item],
    reference: str,
    recordings: list[Link],
    pictures: Pictures,
    matches: list[Link],
    weights: np.ndarray,
    window: float,
    fallback: bool = False,
) -> Solution:
    graph, recordings = _Graph(items, reference), [link for link in recordings if link.odds(weights) > 0]
    # First everything votes together, at the stamps' coarseness, so that the clocks can outvote a wrong link.
    loose = [edge_of(link, link.odds(weights)) for link in recordings]
    loose = [edge._replace(reach=edge.reach + STAMP_REACH) for edge in loose]
    votes = graph.votes(pictures, matches, weights, window)
    stamps = graph.stamps(graph.marking_ends(loose))
    edges = table([*loose, *(edge for _, edge in votes), *stamps, *graph.zones()])
    positions, parts = agree(graph.count, edges)
    for_links, for_votes, for_stamps = np.split(agreeing(edges, positions, parts), np.cumsum([len(loose), len(votes)]))
    # Then the links that are left fix the files' starts exactly, and the stamps and votes fix the clocks around them.
    galleries = {name: n for n, name in enumerate(dict.fromkeys(item.gallery for item in items))}
    kept = [link for link, agrees in zip(recordings, for_links, strict=True) if agrees]
    exact = timeline(kept, weights, [galleries[item.gallery] for item in items], galleries[reference], least=0)
    drifts = exact.drifts + _shared_drift(exact, table(stamps)[for_stamps[: len(stamps)]], positions)
    tight, rest = table(edge_of(link, 1, drifts) for link in exact.links), edges[len(loose) :]
    for _ in range(3):
        positions = adjust(np.concatenate([tight, rest[agreeing(rest, positions, parts)]]), positions)

    nodes, times = map(np.array, zip(*map(graph.anchor, range(len(items))), strict=True))
    starts, file_parts = positions[nodes] + times, parts[nodes]
    starts[np.bincount(parts)[file_parts] + (nodes >= len(items)) == 1] = np.nan
    _place_undated(graph, pictures, matches, weights, starts, file_parts)
    clocks = {gallery: node for gallery in galleries if (node := graph.main_clock(gallery)) is not None}
    offsets: dict[str, float | None] = dict.fromkeys(galleries, 0.0 if fallback else None)
    for gallery, node in clocks.items():
        if reference in clocks and parts[node] == parts[clocks[reference]]:
            offsets[gallery] = float(positions[clocks[reference]] - positions[node])
        elif fallback:  # Galleries that are linked to each other keep their differences, around the middle one's clock.
            fellows = sorted(positions[other] for other in clocks.values() if parts[other] == parts[node])
            offsets[gallery] = float(fellows[len(fellows) // 2] - positions[node])
    used = dict.fromkeys(link for (link, _), agrees in zip(votes, for_votes, strict=True) if agrees)
    overruled = [stamp.second for stamp, agrees in zip(stamps, for_stamps, strict=False) if not agrees]
    return Solution(offsets | {reference: 0.0}, starts, file_parts, drifts, [*exact.links, *used], overruled)
