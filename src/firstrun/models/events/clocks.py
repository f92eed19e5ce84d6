"""One solution for an event: each file's start and each clock's offset, from all the evidence.

This is translation synchronisation on a line, with outliers. The files and the clocks are nodes
with unknown positions in time, and each piece of evidence is an edge that gives the difference of
two positions, with log-odds of being right; see `graph.py`. A gallery's offset is then the
difference between two clocks' positions. Some edges are wrong by hours, and would ruin a plain
least-squares fit. So `solve` first decides which edges to believe, and only then fits:

1. Links between recordings, stamps and zones vote, as coarsely as the stamps are, so that the
   clocks can outvote a wrong link. That gives rough positions, and the parts: the sets of nodes
   that evidence holds together. Positions are comparable only within a part.
2. Parts that are still apart are joined by many weak matches of photos; see `outings.py`.
3. The links that won fix the recordings' starts exactly, and their drift: how fast each one's
   samples run.
4. All the edges that agree are fitted together, under Huber's loss. The single matches of pictures
   take part only here, where they sharpen an offset to seconds.

`sync/consensus.py` does the voting and the fitting, and `certainty.py` says how sure the result is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from firstrun.datasets.events.records import Item
from firstrun.models.events.certainty import certainty_of
from firstrun.models.events.graph import ClockGraph, Vote, ZoneEdge
from firstrun.models.events.joining import join_parts
from firstrun.models.events.outings import APART, MIN_CONFIDENCE, Match, Outing, Recipe
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.stamps import Zone, with_chapters
from firstrun.sync.consensus import Edge, adjust, agree, agreeing, residuals, table
from firstrun.sync.matching import Link
from firstrun.sync.method import STAMP_REACH
from firstrun.sync.timeline import Timeline, edge_of, timeline

_FITS = 3  # Each fit moves the nodes, which changes the edges that agree for the next.
_MIN_GUIDE_ODDS = -2  # The log-odds that a match needs in order to place an undated photo.
_MIN_JOIN_DOUBT = 1e-6  # Keeps the log-odds of a join finite.
_DRIFT_STEP = 1e-4  # Of the finite difference.
_MAX_SHARED_DRIFT = 3e-4  # A larger estimate is not believed.


@dataclass(frozen=True)
class Solution:
    """What `solve` found. Times are in seconds.

    Attributes:
        offsets: how far each gallery's clock is ahead of the reference's; None if it is not placed.
        certainty: the confidence and the error of each gallery that is tied to the reference.
        joins: the matches of parts that only their photos put together.
        starts: (files,) comparable within a part, and NaN for a file that nothing places.
        parts: (files,) a number that the files of one part share.
        drifts: (files,) each file holds `1 + drift` seconds for each true one.
        times: (files,) what the reference's clock read at each start, since 1970; or NaN.
        links: those that agree with the result. Here the ends of picture links are files too.
        overruled: the files whose stamps disagree with it.
        guessed_zones: the guesses that the result rests on, or that were too unclear to use.
    """

    offsets: dict[str, float | None]
    certainty: dict[str, tuple[float, float]]
    joins: list[Match]
    starts: np.ndarray
    parts: np.ndarray
    drifts: np.ndarray
    times: np.ndarray
    links: list[Link]
    overruled: list[int]
    guessed_zones: dict[str, Zone]

    @property
    def galleries(self) -> dict[str, dict[str, float | None]]:
        """Each gallery's offset, its error bar, and the probability that it is within Emax."""
        galleries = {}
        for name, offset in self.offsets.items():
            confidence, error = self.certainty.get(name, (0.0, None))
            galleries[name] = {"offset": offset, "error": error, "confidence": confidence}
        return galleries


@dataclass
class _Layout:
    """Where the nodes lie. The steps of `solve` change it in place."""

    positions: np.ndarray  # (nodes,) seconds, comparable within a part.
    parts: np.ndarray  # (nodes,)

    def agrees_with(self, edges: np.ndarray) -> np.ndarray:
        """Return (edges,) whether each lies within one part, and fits the positions."""
        return agreeing(edges, self.positions, self.parts)

    def agreeing_edges(self, edges: np.ndarray) -> np.ndarray:
        return edges[self.agrees_with(edges)]


@dataclass(frozen=True)
class _Evidence:
    """The edges that decide the parts, by their source."""

    links: list[Link]  # Between recordings.
    link_edges: list[Edge]  # One for each of `links`, no more exact than a stamp.
    stamps: list[Edge]
    zones: dict[str, ZoneEdge]
    usable_zones: list[Edge]


class _Join(NamedTuple):
    """A match of two parts by their photos, and the edge that holds them together in the fit."""

    match: Match
    edge: Edge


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
    """Find each file's start and each clock's offset.

    Args:
        items: the event's files, with their time stamps.
        reference: the gallery whose offset is 0.
        recordings: the links between rows of `items`, by sound or motion.
        pictures: the event's photos and key frames.
        matches: the links between rows of `pictures`.
        weights: the (kinds, 1 + cues) logistic weights, which give each link its log-odds.
        window: the seconds that two photos of one view typically lie apart.
        fallback: for a gallery that nothing reliable ties to the reference. "none" gives it no
            offset, "clock" trusts its own clock, and "best" takes its likeliest lag however weak.
        recipe: the constants for joining parts by alike photos.
    """
    recordings = [link for link in recordings if link.solver_weight(weights) > 0]
    graph = ClockGraph(with_chapters(items, recordings), reference)
    evidence = _gather_evidence(graph, recordings, weights, fallback)
    stamp_edges = table(evidence.stamps)
    votes = []
    if recipe.together:  # The plain recipe does without them.
        votes = list(graph.picture_votes(pictures, matches, weights, window))
    vote_edges = table(vote.edge for vote in votes)

    # Decide which edges to believe.
    layout = _rough_layout(graph, evidence)
    min_confidence = 0 if fallback == "best" else MIN_CONFIDENCE
    joins = _join_by_photos(graph, layout, pictures, recipe, min_confidence)
    vote_agrees = layout.agrees_with(vote_edges)
    stamp_agrees = layout.agrees_with(stamp_edges)

    # The links fix the recordings' starts exactly, and the rest fix the clocks around them.
    exact = _exact_timeline(graph, layout, evidence, weights)
    drifts = exact.drifts + _shared_drift(exact, stamp_edges[stamp_agrees], layout.positions)
    join_edges = table(join.edge for join in joins)
    other_edges = np.concatenate(
        [vote_edges, stamp_edges, table(evidence.usable_zones), join_edges]
    )
    _fit(layout, _exact_edges(exact.links, drifts), other_edges)

    # Read the answers off the positions.
    starts, file_parts = _file_starts(graph, layout)
    _place_undated(graph, pictures, matches, weights, starts, file_parts)
    weighted_links = table(edge_of(link, link.odds(weights), drifts) for link in exact.links)
    believed_edges = np.concatenate([weighted_links, layout.agreeing_edges(other_edges)])
    return Solution(
        offsets=_offsets(graph, layout, fallback),
        certainty=certainty_of(graph, believed_edges),
        joins=[join.match for join in joins],
        starts=starts,
        parts=file_parts,
        drifts=drifts,
        times=_reference_times(graph, layout, starts, file_parts),
        links=[*exact.links, *_links_of(votes, vote_agrees)],
        overruled=stamp_edges["second"][~stamp_agrees].tolist(),
        guessed_zones=_guessed_zones(evidence.zones, layout),
    )


# Deciding which edges to believe.


def _gather_evidence(
    graph: ClockGraph, links: list[Link], weights: np.ndarray, fallback: str
) -> _Evidence:
    """Turn the links between recordings, the stamps and the zones into edges."""
    link_edges = []
    for link in links:
        edge = edge_of(link, link.solver_weight(weights))
        link_edges.append(edge._replace(reach=edge.reach + STAMP_REACH))
    stamps = graph.stamp_edges(graph.flipped_clocks(link_edges))
    zones = graph.zone_edges()
    usable_zones = [edge for zone, edge in zones.values() if zone.clear or fallback != "none"]
    return _Evidence(links, link_edges, stamps, zones, usable_zones)


def _rough_layout(graph: ClockGraph, evidence: _Evidence) -> _Layout:
    """Return the rough positions and the parts that links, stamps and zones agree on."""
    edges = table([*evidence.link_edges, *evidence.stamps, *evidence.usable_zones])
    positions, parts = agree(graph.count, edges)
    return _Layout(positions, parts)


def _join_by_photos(
    graph: ClockGraph, layout: _Layout, pictures: Pictures, recipe: Recipe, min_confidence: float
) -> list[_Join]:
    """Move and merge, in `layout`, the parts that many weak matches of pictures tie together."""
    positions = layout.positions
    parts = layout.parts
    nodes = graph.anchor_nodes[pictures.files]  # (pictures,)
    times = positions[nodes] + graph.anchor_delays[pictures.files] + pictures.times
    clock_parts = parts[len(graph.items) :]
    times[~np.isin(parts[nodes], clock_parts)] = np.nan  # A part needs a clock to be joined.
    file_readings = np.array([item.capture.reading for item in graph.items])
    readings = file_readings[pictures.files] + pictures.times
    outing = Outing(pictures, times, parts[nodes], recipe, readings)

    reference_part = None
    if graph.reference_clock is not None:
        reference_part = int(parts[graph.reference_clock])

    joins = []
    for match in join_parts(outing, reference_part, min_confidence):
        is_moved = parts == match.second
        positions[is_moved] -= match.lag
        parts[is_moved] = match.first

        first, second = nodes[match.pairs[0]].tolist()  # The nodes of its best pair of pictures.
        confidence = np.clip(match.confidence, _MIN_JOIN_DOUBT, 1 - _MIN_JOIN_DOUBT)
        edge = Edge(
            first,
            second,
            value=positions[second] - positions[first],
            weight=float(logit(confidence)),
            reach=APART,
            error=match.error,
            knee=match.error,
        )
        joins.append(_Join(match, edge))
    return joins


# Fitting.


def _exact_timeline(
    graph: ClockGraph, layout: _Layout, evidence: _Evidence, weights: np.ndarray
) -> Timeline:
    """Solve the links that won the vote on their own, at their full precision and with drift."""
    link_agrees = layout.agrees_with(table(evidence.link_edges))
    links = [link for link, agrees in zip(evidence.links, link_agrees, strict=True) if agrees]
    # Each gallery is taken for one device, whose files drift alike.
    device_of = {gallery: number for number, gallery in enumerate(graph.galleries)}
    devices = [device_of[item.gallery] for item in graph.items]
    return timeline(links, weights, devices, device_of[graph.reference], min_merit=0)


def _exact_edges(links: list[Link], drifts: np.ndarray) -> np.ndarray:
    """Return the table of these links, given each file's drift. A fit does not use their weight."""
    return table(edge_of(link, 1, drifts) for link in links)


def _shared_drift(exact: Timeline, stamps: np.ndarray, positions: np.ndarray) -> float:
    """Return the drift of the reference's own samples, which all files share; or 0.

    Links measure drift only against the reference, so only exact stamps, such as time codes, can
    tell this. It is one Gauss-Newton step on the stamps' residuals, by a finite difference.
    """
    stamps = stamps.copy()
    stamps["knee"] = stamps["error"]  # Least squares, since a median has no useful slope.

    def stamp_residuals(drifts: np.ndarray) -> np.ndarray:
        edges = np.concatenate([_exact_edges(exact.links, drifts), stamps])
        return residuals(stamps, adjust(edges, positions))

    misfit = stamp_residuals(exact.drifts)  # (stamps,)
    slope = (stamp_residuals(exact.drifts + _DRIFT_STEP) - misfit) / _DRIFT_STEP
    information = slope @ slope
    drift = -float(misfit @ slope / (information + 1))

    # The estimate is shrunk towards 0 by what it leaves unexplained, which is nearly everything
    # when stamps are whole seconds.
    unexplained = np.sum(np.square(misfit + drift * slope))
    if abs(drift) < _MAX_SHARED_DRIFT:
        return drift * information / (information + unexplained / _DRIFT_STEP**2 + 1e-9)
    return 0.0


def _fit(layout: _Layout, exact_edges: np.ndarray, other_edges: np.ndarray) -> None:
    """Fit the positions to all the exact edges, and to those of the others that agree."""
    for _ in range(_FITS):
        edges = np.concatenate([exact_edges, layout.agreeing_edges(other_edges)])
        layout.positions = adjust(edges, layout.positions)


# Reading the answers off the positions.


def _file_starts(graph: ClockGraph, layout: _Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return each file's start, which is NaN if no stamp or link places it, and its part."""
    nodes = graph.anchor_nodes
    starts = layout.positions[nodes] + graph.anchor_delays
    file_parts = layout.parts[nodes]
    is_alone = np.bincount(layout.parts)[file_parts] == 1
    is_own_node = nodes < len(graph.items)  # A photo on a clock is placed, even on a lone one.
    starts[is_alone & is_own_node] = np.nan
    return starts, file_parts


def _place_undated(
    graph: ClockGraph,
    pictures: Pictures,
    links: list[Link],
    weights: np.ndarray,
    starts: np.ndarray,
    file_parts: np.ndarray,
) -> None:
    """Give each undated photo, in place, the time and part of the picture that it is most like."""
    is_placed = ~np.isnan(starts[pictures.files])  # (pictures,)
    guides = []
    for link in links:
        if is_placed[link.first] != is_placed[link.second] and link.odds(weights) > _MIN_GUIDE_ODDS:
            guides.append(link)

    # The surest comes last, and so overwrites the others.
    for link in sorted(guides, key=lambda link: link.odds(weights)):
        guide = link.first if is_placed[link.first] else link.second
        undated = link.second if is_placed[link.first] else link.first
        file = pictures.files[undated]
        guide_file = pictures.files[guide]
        if graph.items[file].capture.photo:
            starts[file] = starts[guide_file] + pictures.times[guide]
            file_parts[file] = file_parts[guide_file]


def _offsets(graph: ClockGraph, layout: _Layout, fallback: str) -> dict[str, float | None]:
    """Return each gallery's offset. A clock that is ahead read 0 earlier, so it lies lower."""
    positions = layout.positions
    parts = layout.parts
    reference = graph.reference_clock
    unknown = None if fallback == "none" else 0.0
    offsets: dict[str, float | None] = dict.fromkeys(graph.galleries, unknown)

    for gallery, node in graph.main_clocks.items():
        if reference is not None and parts[node] == parts[reference]:
            offsets[gallery] = float(positions[reference] - positions[node])
        elif fallback != "none":
            # Galleries that are linked to each other keep their differences, and the middle one's
            # clock is trusted.
            linked = [other for other in graph.main_clocks.values() if parts[other] == parts[node]]
            middle = sorted(positions[linked])[len(linked) // 2]
            offsets[gallery] = float(middle - positions[node])
    offsets[graph.reference] = 0.0
    return offsets


def _reference_times(
    graph: ClockGraph, layout: _Layout, starts: np.ndarray, file_parts: np.ndarray
) -> np.ndarray:
    """Return (files,) what the reference's clock read at each start; NaN outside its part."""
    clock = graph.reference_clock
    if clock is None:
        return np.full(len(starts), np.nan)
    return np.where(file_parts == layout.parts[clock], starts - layout.positions[clock], np.nan)


def _links_of(votes: list[Vote], vote_agrees: np.ndarray) -> list[Link]:
    """Return the links that have a vote that agrees, each once."""
    links = [vote.link for vote, agrees in zip(votes, vote_agrees, strict=True) if agrees]
    return list(dict.fromkeys(links))


def _guessed_zones(zones: dict[str, ZoneEdge], layout: _Layout) -> dict[str, Zone]:
    """Return the guessed zones, except where content has tied the two clocks at another."""
    guessed = {}
    for gallery, (zone, edge) in zones.items():
        if not zone.guessed:
            continue
        are_apart = layout.parts[edge.first] != layout.parts[edge.second]
        if are_apart or layout.agrees_with(table([edge]))[0]:
            guessed[gallery] = zone
    return guessed
