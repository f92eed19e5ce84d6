"""One solution for an event: every file's start and every clock's offset, from links, votes and time stamps.

The nodes are the files, then the clocks. A clock's position is the true time at which it reads 0. A gallery has two
clocks if some stamps have a zone and some have none, as when a phone stamps video in UTC and photos in local time.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, dijkstra, minimum_spanning_tree
from scipy.special import expit, logit

from firstrun.datasets.events.records import Item
from firstrun.grouping import grouped
from firstrun.models.events.outings import APART, MIN_CONFIDENCE, Match, Outing, Recipe
from firstrun.models.events.pictures import Pictures, scenes
from firstrun.models.events.stamps import Zone, claim_of, with_chapters, zone_of
from firstrun.sync.consensus import Edge, adjust, agree, agreeing, residuals, table
from firstrun.sync.matching import Link
from firstrun.sync.method import LINGERING, SAME_VIEW, STAMP_ODDS, STAMP_REACH, ZONE_ODDS
from firstrun.sync.timeline import Timeline, edge_of, timeline

_PICTURE_FAMILIES = 1 << 41  # Above the families of links between recordings.


@dataclass(frozen=True)
class Solution:
    """Files' starts are comparable within a part, and NaN for a file that nothing places."""

    offsets: dict[str, float | None]
    certainty: dict[
        str, tuple[float, float]
    ]  # Of each gallery that is placed: confidence, and error in seconds.
    joins: list[Match]  # The parts that only their photos put together.
    starts: np.ndarray
    parts: np.ndarray
    drifts: np.ndarray
    times: (
        np.ndarray
    )  # What the reference's clock read at each file's start, in seconds since 1970; or NaN.
    links: list[Link]  # Those that agree with the result. Picture links are given by file here.
    overruled: list[int]  # Files whose stamps disagree with it.
    guessed_zones: dict[
        str, Zone
    ]  # Those that the result rests on, or that were too unclear to use.

    @property
    def galleries(self) -> dict[str, dict[str, float | None]]:
        """Each gallery's offset, its error bar in seconds, and the probability that it is within Emax."""
        known = {
            name: (offset, *self.certainty.get(name, (0.0, None)))
            for name, offset in self.offsets.items()
        }
        return {
            name: {"offset": at, "error": error, "confidence": sure}
            for name, (at, sure, error) in known.items()
        }


class _Graph:
    def __init__(self, items: Sequence[Item], reference: str) -> None:
        self.items, self.reference = items, reference
        self.clocks = grouped(
            ((i.gallery, i.capture.zoned), row) for row, i in enumerate(items) if i.capture.time
        )
        self.nodes = {clock: len(items) + n for n, clock in enumerate(self.clocks)}
        self.count = len(items) + len(self.clocks)
        self.anchors = [self._anchor(row) for row in range(len(items))]

    def main_clock(self, gallery: str) -> int | None:
        own = [clock for clock in ((gallery, False), (gallery, True)) if clock in self.clocks]
        claims = {
            clock: claim_of([self.items[row].capture for row in self.clocks[clock]])
            for clock in own
        }
        main = max(claims, key=claims.__getitem__, default=None)
        return self.nodes[main] if main else None

    def _anchor(self, row: int) -> tuple[int, float]:
        """Return a file's node, and its start from it. A dated photo hangs on its clock: no match dates it better."""
        item = self.items[row]
        if item.capture.time and not (item.capture.sound or item.capture.video):
            return self.nodes[item.gallery, item.capture.zoned], item.capture.reading
        return row, 0.0

    def stamps(self, flipped: frozenset[int]) -> list[Edge]:
        edges = []
        for clock, rows in self.clocks.items():
            for row in (row for row in rows if self.anchors[row][0] == row):
                capture, node = self.items[row].capture, self.nodes[clock]
                start = capture.reading - capture.seconds * (capture.marks_end != (node in flipped))
                # The small knee makes this a median: one stamp that is a second off moves nothing.
                edges.append(
                    Edge(
                        node,
                        row,
                        start,
                        STAMP_ODDS + (clock[0] == self.reference),
                        STAMP_REACH,
                        0.5,
                        1e-4,
                    )
                )
        return edges

    def zones(self) -> dict[str, tuple[Zone, Edge]]:
        """Return the constraints between the two clocks of each gallery that has two."""
        zones = {}
        for gallery in [
            gallery for gallery, zoned in self.clocks if zoned and (gallery, False) in self.clocks
        ]:
            zoned, local = (
                [self.items[row] for row in self.clocks[gallery, kind]] for kind in (True, False)
            )
            zone = zone_of(zoned, local)
            ends = self.nodes[gallery, False], self.nodes[gallery, True]
            zones[gallery] = zone, Edge(*ends, zone.seconds, ZONE_ODDS, STAMP_REACH, 0.5, 1e-4)
        return zones

    def marking_ends(self, links: list[Edge]) -> frozenset[int]:
        """Return the clocks whose stamps agree with more links if they mark the other end of each recording."""

        def conflicts(flipped: frozenset[int]) -> int:
            edges = table(self.stamps(flipped) + links)
            return int(np.sum(~agreeing(edges, *agree(self.count, edges))))

        flipped, linked = frozenset[int](), {end for edge in links for end in edge[:2]}
        least = conflicts(flipped)
        for clock, rows in self.clocks.items():
            if least and len(linked & {*rows}) > 1:
                trial = flipped | {self.nodes[clock]}
                remaining = conflicts(trial)
                if remaining < least:
                    flipped, least = trial, remaining
        return flipped

    def votes(
        self, pictures: Pictures, links: list[Link], weights: np.ndarray, window: float
    ) -> Iterator[tuple[Link, Edge]]:
        """Return each match's votes: that its pictures are of one stay and, if it is very sure, of one moment.

        All votes from one place form a family and count about once, so a second visit cannot outvote the rest.
        """
        odds = np.array([link.odds(weights) for link in links])
        places, views = (
            scenes(links, odds >= least, len(pictures.files)) for least in (0, SAME_VIEW)
        )
        sizes, file_of = Counter(views), pictures.files.tolist()
        # Two pictures of one stay fall into one moment by chance about once in LINGERING times.
        coincidences = np.log1p(LINGERING / (1 + np.exp(SAME_VIEW - odds)))
        for link, sureness, coincidence in zip(
            links, odds.tolist(), coincidences.tolist(), strict=True
        ):
            first, second = file_of[link.first], file_of[link.second]
            captures = self.items[first].capture, self.items[second].capture
            (a, from_a), (b, from_b) = self.anchors[first], self.anchors[second]
            if (
                sureness <= 0
                or a == b
                or any(capture.photo and not capture.time for capture in captures)
            ):
                continue
            scales = [(window * LINGERING, min(sureness, 2.0), 2 * places[link.first])]
            # A view that two videos both hold marks no moment; their motion does that.
            if captures[0].photo or captures[1].photo:
                view = max(views[link.first], views[link.second], key=sizes.__getitem__)
                scales.append((window, coincidence, 2 * view + 1))
            between_frames = max(captures[0].seconds, captures[1].seconds) / 16
            by_file, lag = replace(link, first=first, second=second), link.lag + from_a - from_b
            for spread, weight, family in scales:
                error = spread + between_frames
                yield (
                    by_file,
                    Edge(a, b, lag, weight, 2 * error, error, error, _PICTURE_FAMILIES + family),
                )


def _place_undated(
    graph: _Graph,
    pictures: Pictures,
    links: list[Link],
    weights: np.ndarray,
    starts: np.ndarray,
    parts: np.ndarray,
) -> None:
    """Give each undated photo the time of the picture that it is most like."""
    dated = ~np.isnan(starts)
    links = [
        link
        for link in links
        if not dated[pictures.files[link.first]] & dated[pictures.files[link.second]]
    ]
    for link in sorted(
        (link for link in links if link.odds(weights) > -2), key=lambda link: link.odds(weights)
    ):
        for own, other in ((link.first, link.second), (link.second, link.first)):
            file, guide = pictures.files[own], pictures.files[other]
            if graph.items[file].capture.photo and not dated[file] and dated[guide]:
                starts[file], parts[file] = starts[guide] + pictures.times[other], parts[guide]


def _shared_drift(placed: Timeline, stamps: np.ndarray, positions: np.ndarray) -> float:
    """Return how fast the reference's own samples run, or 0. Only exact stamps, such as time codes, can tell."""
    stamps, step, misfits = stamps.copy(), 1e-4, []
    stamps["knee"] = stamps["error"]
    for drifts in (placed.drifts, placed.drifts + step):
        links = table(edge_of(link, 1, drifts) for link in placed.links)
        misfits.append(residuals(stamps, adjust(np.concatenate([links, stamps]), positions)))
    effect = (misfits[1] - misfits[0]) / step
    drift = -float(misfits[0] @ effect / (effect @ effect + 1))
    # Shrunk towards 0 by what it leaves unexplained, which is nearly everything when stamps are whole seconds.
    noise = np.sum(np.square(misfits[0] + drift * effect))
    return (
        drift * (effect @ effect) / (effect @ effect + noise / step**2 + 1e-9)
        if abs(drift) < 3e-4
        else 0.0
    )


def _offsets(
    graph: _Graph, positions: np.ndarray, parts: np.ndarray, fallback: bool
) -> dict[str, float | None]:
    galleries = dict.fromkeys(item.gallery for item in graph.items)
    clocks = {
        gallery: node for gallery in galleries if (node := graph.main_clock(gallery)) is not None
    }
    reference = clocks.get(graph.reference)
    offsets: dict[str, float | None] = dict.fromkeys(galleries, 0.0 if fallback else None)
    for gallery, node in clocks.items():
        if reference is not None and parts[node] == parts[reference]:
            offsets[gallery] = float(positions[reference] - positions[node])
        elif fallback:  # Galleries that are linked to each other keep their differences, around the middle one's clock.
            fellows = sorted(
                positions[other] for other in clocks.values() if parts[other] == parts[node]
            )
            offsets[gallery] = float(fellows[len(fellows) // 2] - positions[node])
    return offsets | {graph.reference: 0.0}


def _join_by_photos(
    graph: _Graph,
    pictures: Pictures,
    positions: np.ndarray,
    parts: np.ndarray,
    recipe: Recipe,
    least: float,
) -> list[tuple[Match, Edge]]:
    """Move and merge, in place, the parts that many weak matches of pictures tie together."""
    nodes, after_node = (
        np.array(column)[pictures.files] for column in zip(*graph.anchors, strict=True)
    )
    has_clock = np.isin(parts[nodes], parts[len(graph.items) :])
    times = np.where(has_clock, positions[nodes] + after_node + pictures.times, np.nan)
    clock, joins = graph.main_clock(graph.reference), []
    readings = np.array([item.capture.reading for item in graph.items])
    outing = Outing(
        pictures, times, parts[nodes], recipe, readings[pictures.files] + pictures.times
    )
    for match in outing.joins(None if clock is None else int(parts[clock]), least):
        positions[parts == match.second] -= match.lag
        parts[parts == match.second] = match.first
        a, b = nodes[match.pairs[0]].tolist()
        odds = float(logit(np.clip(match.confidence, 1e-6, 1 - 1e-6)))
        joins.append(
            (match, Edge(a, b, positions[b] - positions[a], odds, APART, match.error, match.error))
        )
    return joins


def _certainty(graph: _Graph, edges: np.ndarray) -> dict[str, tuple[float, float]]:
    """Return the probability of the weakest step on the best way to the reference's clock, and its summed errors."""
    reference, certainty = graph.main_clock(graph.reference), {graph.reference: (1.0, 0.0)}
    if reference is None:
        return certainty

    edges = edges[
        edges["family"] < _PICTURE_FAMILIES
    ]  # Votes sharpen an offset, but real ones overrate themselves.

    def matrix(costs: np.ndarray) -> coo_array:
        """Return the graph's matrix of costs, with the cheapest of parallel edges."""
        order = np.argsort(costs, kind="stable")
        ends = np.sort(np.stack([edges["first"], edges["second"]], 1), 1)[order]
        ends, firsts = np.unique(ends, axis=0, return_index=True)
        return coo_array(
            (costs[order][firsts], ends.T.astype(np.int32)), (graph.count, graph.count)
        )

    tree = minimum_spanning_tree(matrix(expit(-edges["weight"]) + 1e-12))
    tree, doubt = (tree + tree.T).tocsr(), np.zeros(graph.count)
    order, parents = breadth_first_order(tree, reference)
    for node in order[1:]:
        doubt[node] = max(doubt[parents[node]], tree[parents[node], node])
    variances = dijkstra(matrix(edges["error"] ** 2), directed=False, indices=reference)
    for gallery in dict.fromkeys(
        gallery for gallery, _ in graph.clocks if gallery != graph.reference
    ):
        if np.isfinite(variances[node := graph.main_clock(gallery)]):
            certainty[gallery] = float(1 - doubt[node]), float(np.sqrt(variances[node]))
    return certainty


def solve(
    items: Sequence[Item],
    reference: str,
    recordings: list[Link],
    pictures: Pictures,
    matches: list[Link],
    weights: np.ndarray,
    window: float,
    fallback: str = "none",
    recipe: Recipe = Recipe(),  # noqa: B008
) -> Solution:
    """Find each file's start and each clock's offset, from links between `recordings` and `matches` of `pictures`."""
    recordings = [link for link in recordings if link.solver_weight(weights) > 0]
    graph = _Graph(with_chapters(items, recordings), reference)

    # First links and stamps vote, at the stamps' coarseness, so that the clocks can outvote a wrong link. Photos then
    # join what is still apart.
    loose = [edge_of(link, link.solver_weight(weights)) for link in recordings]
    loose = [edge._replace(reach=edge.reach + STAMP_REACH) for edge in loose]
    votes = list(graph.votes(pictures, matches, weights, window)) if recipe.together else []
    stamps = graph.stamps(graph.marking_ends(loose))
    zones = graph.zones()
    usable_zones = [edge for zone, edge in zones.values() if zone.clear or fallback != "none"]
    edges = table([*loose, *(edge for _, edge in votes), *stamps, *usable_zones])
    positions, parts = agree(graph.count, table([*loose, *stamps, *usable_zones]))
    joins = _join_by_photos(
        graph, pictures, positions, parts, recipe, 0 if fallback == "best" else MIN_CONFIDENCE
    )
    ends = np.cumsum([len(loose), len(votes), len(stamps)])
    links_agree, votes_agree, stamps_agree, _ = np.split(agreeing(edges, positions, parts), ends)

    # Then the links that are left fix the files' starts exactly, and the stamps and votes fix the clocks around them.
    devices = {name: n for n, name in enumerate(dict.fromkeys(item.gallery for item in items))}
    kept = [link for link, agrees in zip(recordings, links_agree, strict=True) if agrees]
    exact = timeline(
        kept, weights, [devices[item.gallery] for item in items], devices[reference], least=0
    )
    drifts = exact.drifts + _shared_drift(exact, table(stamps)[stamps_agree], positions)
    tight = table(edge_of(link, 1, drifts) for link in exact.links)
    rest = np.concatenate([edges[len(loose) :], table(edge for _, edge in joins)])
    for _ in range(3):
        positions = adjust(
            np.concatenate([tight, rest[agreeing(rest, positions, parts)]]), positions
        )

    nodes, after_node = map(np.array, zip(*graph.anchors, strict=True))
    starts, file_parts = positions[nodes] + after_node, parts[nodes]
    alone = (np.bincount(parts)[file_parts] == 1) & (nodes < len(items))
    starts[alone] = np.nan
    _place_undated(graph, pictures, matches, weights, starts, file_parts)
    times, clock = np.full(len(items), np.nan), graph.main_clock(reference)
    if clock is not None:
        times = np.where(file_parts == parts[clock], starts - positions[clock], np.nan)

    def matters(edge: Edge) -> bool:
        """Return False if content has tied the two clocks together at another difference."""
        return parts[edge.first] != parts[edge.second] or bool(
            agreeing(table([edge]), positions, parts)[0]
        )

    used_votes = dict.fromkeys(
        link for (link, _), agrees in zip(votes, votes_agree, strict=True) if agrees
    )
    sure = table(edge_of(link, link.odds(weights), drifts) for link in exact.links)
    return Solution(
        offsets=_offsets(graph, positions, parts, fallback != "none"),
        certainty=_certainty(graph, np.concatenate([sure, rest[agreeing(rest, positions, parts)]])),
        joins=[match for match, _ in joins],
        starts=starts,
        parts=file_parts,
        drifts=drifts,
        times=times,
        links=[*exact.links, *used_votes],
        overruled=[
            stamp.second for stamp, agrees in zip(stamps, stamps_agree, strict=True) if not agrees
        ],
        guessed_zones={
            gallery: zone
            for gallery, (zone, edge) in zones.items()
            if zone.guessed and matters(edge)
        },
    )
