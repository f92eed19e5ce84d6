"""An event as a graph, whose nodes have positions in time and whose edges say how far apart.

The nodes are the files, and then the clocks. A file's position is the true time of its start, and a
clock's is the true time at which it reads 0. So a time stamp is an edge from a clock to a file, as
a link is an edge between two files. `clocks.py` finds the positions.

A gallery has two clocks if some stamps have a zone and some have none, as when a phone stamps video
in UTC and photos in local time. Its time zone is then an edge between the two.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firstrun.datasets.events.records import Item
from firstrun.models.events.pictures import Pictures, scenes
from firstrun.models.events.stamps import Zone, clock_rank, zone_of
from firstrun.sync.consensus import Edge, agree, agreeing, table
from firstrun.sync.matching import Link
from firstrun.sync.method import LINGERING, SAME_VIEW, STAMP_ODDS, STAMP_REACH, ZONE_ODDS

# The families of pictures' votes are numbered from here, above those of links between recordings.
FIRST_PICTURE_FAMILY = 1 << 41
_STAMP_ERROR = 0.5  # Seconds.
# So small a knee makes the fit a median: one stamp that is a second off moves nothing.
_STAMP_KNEE = 1e-4
_REFERENCE_BONUS = 1  # Log-odds. Where stamps conflict, the reference's win.
_MAX_STAY_ODDS = 2.0  # However sure a match is, its vote for one stay counts no more.
# A video has 8 key frames, so a match with one may be off by half their spacing: its length / 16.
_VIDEO_ERROR_DIVISOR = 16


class Clock(NamedTuple):
    """A gallery's stamps that have a zone, or those that have none."""

    gallery: str
    zoned: bool


class Anchor(NamedTuple):
    """The node that places a file, and the seconds from its position to the file's start."""

    node: int
    delay: float


class Vote(NamedTuple):
    """An edge that a match of pictures gives; and that match, as a link between their files."""

    link: Link
    edge: Edge


class ZoneEdge(NamedTuple):
    """A gallery's time zone, and the edge that it makes from the local clock to the zoned one."""

    zone: Zone
    edge: Edge


class _Scale(NamedTuple):
    """One reading of a match: that its pictures lie about `seconds` apart."""

    seconds: float
    weight: float
    family: int


class ClockGraph:
    """The nodes of an event, and the edges that its stamps, zones and pictures give.

    Attributes:
        clock_files: the rows of the files that each clock has stamped.
        clock_nodes: each clock's node. File n is node n.
        count: the number of nodes.
        galleries: their names, in the order of their first files.
        main_clocks: for each gallery with a stamp, the node of the clock that its offset is of.
        reference_clock: that of the reference, or None if the reference has no stamp.
        anchors: each file's `Anchor`. `anchor_nodes` and `anchor_delays` hold them as arrays.
    """

    def __init__(self, items: Sequence[Item], reference: str) -> None:
        self.items = items
        self.reference = reference

        clock_files = defaultdict(list)
        for row, item in enumerate(items):
            if item.capture.time:
                clock_files[Clock(item.gallery, item.capture.zoned)].append(row)
        self.clock_files = dict(clock_files)
        self.clock_nodes = {clock: node for node, clock in enumerate(clock_files, len(items))}
        self.count = len(items) + len(clock_files)

        self.galleries = list(dict.fromkeys(item.gallery for item in items))
        self.main_clocks = self._main_clocks()
        self.reference_clock = self.main_clocks.get(reference)

        self.anchors = [self._anchor(row) for row in range(len(items))]
        self.anchor_nodes = np.array([anchor.node for anchor in self.anchors])
        self.anchor_delays = np.array([anchor.delay for anchor in self.anchors])

    def _items_of(self, clock: Clock) -> list[Item]:
        return [self.items[row] for row in self.clock_files[clock]]

    def _main_clocks(self) -> dict[str, int]:
        def rank(clock: Clock) -> tuple[int, int]:
            return clock_rank([item.capture for item in self._items_of(clock)])

        main_clocks = {}
        for gallery in self.galleries:
            both = (Clock(gallery, zoned=False), Clock(gallery, zoned=True))
            clocks = [clock for clock in both if clock in self.clock_files]
            if clocks:
                main_clocks[gallery] = self.clock_nodes[max(clocks, key=rank)]
        return main_clocks

    def _anchor(self, row: int) -> Anchor:
        """Hang a dated photo on its clock, since no match dates it better. Other files are free."""
        item = self.items[row]
        capture = item.capture
        is_recording = capture.sound or capture.video
        if capture.time and not is_recording:
            return Anchor(self.clock_nodes[Clock(item.gallery, capture.zoned)], capture.reading)
        return Anchor(row, 0.0)

    # Stamps.

    def stamp_edges(self, flipped: frozenset[int]) -> list[Edge]:
        """Return an edge from its clock to each dated recording.

        Args:
            flipped: the nodes of the clocks whose stamps are taken to mark the other end of each
                recording than the files say.
        """
        edges = []
        for clock, rows in self.clock_files.items():
            node = self.clock_nodes[clock]
            weight = STAMP_ODDS
            if clock.gallery == self.reference:
                weight += _REFERENCE_BONUS
            for row in rows:
                if self.anchors[row].node != row:  # A photo, which hangs on its clock.
                    continue
                capture = self.items[row].capture
                marks_end = not capture.marks_end if node in flipped else capture.marks_end
                start = capture.reading
                if marks_end:
                    start -= capture.seconds
                edges.append(_clock_edge(node, row, start, weight))
        return edges

    def flipped_clocks(self, link_edges: list[Edge]) -> frozenset[int]:
        """Return the clocks whose stamps agree with more links if they mark the other end.

        The search is greedy: it tries each clock once, and keeps a flip if fewer edges conflict.
        """

        def count_conflicts(flipped: frozenset[int]) -> int:
            edges = table(self.stamp_edges(flipped) + link_edges)
            positions, parts = agree(self.count, edges)
            return int(np.sum(~agreeing(edges, positions, parts)))

        linked_files: set[int] = set()
        for edge in link_edges:
            linked_files.update((edge.first, edge.second))

        flipped: frozenset[int] = frozenset()
        fewest_conflicts = count_conflicts(flipped)
        for clock, rows in self.clock_files.items():
            if fewest_conflicts == 0:
                break
            # One linked file fits either way, since the clock can move with it.
            if len(linked_files.intersection(rows)) < 2:
                continue
            trial = flipped | {self.clock_nodes[clock]}
            conflicts = count_conflicts(trial)
            if conflicts < fewest_conflicts:
                flipped = trial
                fewest_conflicts = conflicts
        return flipped

    # Zones.

    def zone_edges(self) -> dict[str, ZoneEdge]:
        """Return the zone of each gallery that has two clocks, with the edge between them."""
        zones = {}
        for clock, node in self.clock_nodes.items():
            local_clock = Clock(clock.gallery, zoned=False)
            if clock.zoned and local_clock in self.clock_nodes:
                zone = zone_of(self._items_of(clock), self._items_of(local_clock))
                edge = _clock_edge(self.clock_nodes[local_clock], node, zone.seconds, ZONE_ODDS)
                zones[clock.gallery] = ZoneEdge(zone, edge)
        return zones

    # Pictures.

    def picture_votes(
        self, pictures: Pictures, links: list[Link], weights: np.ndarray, window: float
    ) -> Iterator[Vote]:
        """Yield the votes of each match that is likelier real than not.

        A match votes loosely that its pictures are of one stay at a place. It also votes tightly
        that they are of one moment, with a weight that is large only if the match is very sure.
        All votes from one place form a family and count about once, so a second visit cannot
        outvote the rest.

        Args:
            pictures: the event's photos and key frames.
            links: the matches between rows of `pictures`.
            weights: the (kinds, 1 + cues) logistic weights.
            window: the seconds that two photos of one view typically lie apart.
        """
        all_odds = np.array([link.odds(weights) for link in links])
        picture_count = len(pictures.files)
        places = scenes(links, all_odds >= 0, picture_count)
        views = scenes(links, all_odds >= SAME_VIEW, picture_count)
        view_sizes = Counter(views)
        # Two pictures of one stay fall into one moment by chance about once in LINGERING times.
        moment_weights = np.log1p(LINGERING / (1 + np.exp(SAME_VIEW - all_odds)))
        file_of = pictures.files.tolist()

        rows = zip(links, all_odds.tolist(), moment_weights.tolist(), strict=True)
        for link, odds, moment_weight in rows:
            first = file_of[link.first]
            second = file_of[link.second]
            if odds <= 0 or not self._can_vote(first, second):
                continue

            # Places take the even families, and views the odd ones.
            stay_weight = min(odds, _MAX_STAY_ODDS)
            scales = [_Scale(window * LINGERING, stay_weight, family=2 * places[link.first])]
            # A view that two videos both hold marks no moment; their motion does that.
            if self.items[first].capture.photo or self.items[second].capture.photo:
                view = views[link.first]
                if view_sizes[views[link.second]] > view_sizes[view]:
                    view = views[link.second]
                scales.append(_Scale(window, moment_weight, family=2 * view + 1))

            file_link = replace(link, first=first, second=second)
            for scale in scales:
                yield Vote(file_link, self._vote_edge(file_link, scale))

    def _can_vote(self, first: int, second: int) -> bool:
        """Return False for two files that hang on one node, and where one is an undated photo."""
        if self.anchors[first].node == self.anchors[second].node:
            return False
        for file in (first, second):
            capture = self.items[file].capture
            if capture.photo and not capture.time:
                return False
        return True

    def _vote_edge(self, file_link: Link, scale: _Scale) -> Edge:
        """Return the edge between the anchors of the link's two files."""
        first = self.anchors[file_link.first]
        second = self.anchors[file_link.second]
        longer_seconds = max(
            self.items[file_link.first].capture.seconds,
            self.items[file_link.second].capture.seconds,
        )
        error = scale.seconds + longer_seconds / _VIDEO_ERROR_DIVISOR
        return Edge(
            first.node,
            second.node,
            value=file_link.lag + first.delay - second.delay,
            weight=scale.weight,
            reach=2 * error,
            error=error,
            knee=error,
            family=FIRST_PICTURE_FAMILY + scale.family,
        )


def _clock_edge(clock: int, node: int, seconds: float, weight: float) -> Edge:
    """Return an edge that is as exact as a stamp: `node` lies so many seconds after the clock."""
    return Edge(
        clock,
        node,
        value=seconds,
        weight=weight,
        reach=STAMP_REACH,
        error=_STAMP_ERROR,
        knee=_STAMP_KNEE,
    )
