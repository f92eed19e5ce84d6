"""From the solution for an event's clocks to its sub-events, and to the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from firstrun.datasets.events import runs
from firstrun.datasets.events.records import Event
from firstrun.datasets.writing import Prediction
from firstrun.errors import InputError, abbreviated
from firstrun.io.terminal import note, table, warn
from firstrun.models.events.clocks import Solution
from firstrun.models.events.media import Media, dated_event
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.settings import EventSettings
from firstrun.models.events.stamps import by_reference
from firstrun.models.events.subevents import describe_sound, subevents
from firstrun.sync.matching import MOTION, PICTURE, Gap, described
from firstrun.sync.recordings import curves


@dataclass(frozen=True)
class Solved:
    """A solution, with the pictures, the match weights and the recordings' gaps that it was found from."""

    solution: Solution
    pictures: Pictures
    weights: np.ndarray
    gaps: Mapping[int, list[Gap]]

    @property
    def offsets(self) -> np.ndarray:
        """In the order of the galleries, with NaN for those that are not placed."""
        return np.array(list(self.solution.offsets.values()), float)


def _files(
    event: Event,
    reference: str,
    offsets: Mapping[str, float | None],
    times: np.ndarray,
    clusters: list[int],
) -> dict[str, str]:
    names = [item.name for item in event.items]
    return {
        "_offsets.txt": runs.offsets_text(offsets),
        "_times.csv": runs.times_text(
            dict(zip(names, by_reference(event.items, reference, times), strict=True))
        ),
        "_clusters.txt": runs.clusters_text(dict(zip(names, clusters, strict=True))),
    }


def _photo_evidence(solution: Solution, pictures: Pictures) -> dict[str, ArrayLike]:
    """Return each join's pairs of files and its support over the lags, in rows that start with the join's number."""
    pairs = [
        (n, *pair) for n, join in enumerate(solution.joins) for pair in pictures.files[join.pairs]
    ]
    support = [(n, *point) for n, join in enumerate(solution.joins) for point in join.curve.T]
    return {
        "join_confidences": np.array([join.confidence for join in solution.joins], float),
        "join_pairs": np.array(pairs, int).reshape(-1, 3),
        "join_support": np.array(support, np.float32).reshape(-1, 3),
    }


def _details(
    media: Media, solution: Solution, weights: np.ndarray, clusters: list[int]
) -> dict[str, ArrayLike]:
    links, items = solution.links, media.items
    shown = sorted(
        (link for link in links if link.kind != PICTURE), key=lambda link: link.odds(weights)
    )[:12]
    moving = [end for link in shown if link.kind == MOTION for end in (link.first, link.second)]
    lags, heights = curves(shown, media.sounds, media.recordings.motions(moving))
    return {
        "galleries": list(solution.offsets),
        "offsets": np.array(list(solution.offsets.values()), float),
        "files": [item.name for item in items],
        "gallery_of": media.galleries,
        "readings": [c.reading for c in media.captures],
        "seconds": [c.seconds for c in media.captures],
        "starts": solution.starts,
        "parts": solution.parts,
        "drift_ppm": solution.drifts * 1e6,
        "clusters": clusters,
        "links": np.array([(link.first, link.second) for link in links], int).reshape(-1, 2),
        "link_kinds": np.array([link.kind for link in links], str),
        "link_odds": [link.odds(weights) for link in links],
        "curve_links": np.array([links.index(link) for link in shown], int),
        "curve_lags": lags,
        "curves": heights,
        "curve_peaks": [link.lag for link in shown],
    }


def run(media: Media, solved: Solved, settings: EventSettings) -> Prediction:
    solution, pictures, weights, gaps = (
        solved.solution,
        solved.pictures,
        solved.weights,
        solved.gaps,
    )
    items, reference, fallback = media.items, media.reference, settings.fallback != "none"
    for row, own in gaps.items():
        warn(
            f"{items[row].path} has gaps, from a pause or dropped samples: {abbreviated(described(own))}"
        )
    for row in solution.overruled:
        warn(
            f"{items[row].path}: its content places it elsewhere than its stamp does, and the stamp was passed over"
        )
    for gallery, zone in solution.guessed_zones.items():
        use = "was used" if zone.clear or fallback else "is too unsure to use"
        warn(
            f"gallery {gallery}: only some stamps have a time zone. The zone was guessed as {zone}, which "
            f"{use}, and may be hours off. To settle it, give one file's local time with its zone in timestamps.csv"
        )
    galleries = solution.galleries
    rows = [(name, *own.values()) for name, own in galleries.items()]
    note(table(["gallery", "offset", "error", "confidence"], rows))
    if lost := [gallery for gallery, offset in solution.offsets.items() if offset is None]:
        note(
            f"No reliable evidence ties {abbreviated(lost)} to {reference}: NA. fallback=best would write the likeliest lag."
        )
    describe = cache(lambda row: describe_sound(media.sounds[row].samples()))

    clusters = subevents(
        solution.starts, solution.parts, media.captures, pictures, describe, settings.gap
    )
    measured = {
        end
        for link in solution.links
        if link.drift_error < 50e-6
        for end in (link.first, link.second)
    }
    return Prediction(
        files=_files(media.event, reference, solution.offsets, solution.times, clusters),
        details=_details(media, solution, weights, clusters) | _photo_evidence(solution, pictures),
        method="Sub-events are cut at gaps in corrected time, helped by content and GPS.",
        notes={
            "reference": reference,
            "galleries": galleries,
            "guessed_zones": {
                gallery: str(zone) for gallery, zone in solution.guessed_zones.items()
            },
            "gaps": {items[row].name: described(own) for row, own in gaps.items()},
            "drift_ppm": {
                items[n].name: round(solution.drifts[n] * 1e6, 2) for n in sorted(measured)
            },
        },
    )


def write_run(
    values: np.ndarray, data: Path, classes: Sequence[str] | None, reference: str | None = None
) -> Prediction:
    """Make the run for an offset for each gallery, or NaN. They are shifted so that the reference is at 0."""
    event = dated_event(data)
    reference = event.reference(reference)
    seconds = values[:, 0] - values[event.galleries.index(reference), 0]
    if (
        values.shape[1] != 1
        or np.isnan(seconds).all()
        or np.nanmax(abs(seconds)) > runs.MAX_SECONDS
    ):
        raise InputError(
            f"expected one offset in seconds for each gallery, and a number for the reference {reference}"
        )
    galleries = np.array([event.galleries.index(item.gallery) for item in event.items])
    captures = [item.capture for item in event.items]
    readings = np.array([capture.start for capture in captures])
    times = readings - seconds[galleries]
    # A gallery without an offset keeps its own clock, and a file without a time is alone.
    parts = np.where(
        np.isnan(readings), -1 - np.arange(len(times)), np.isnan(times) * (1 + galleries)
    )
    clusters = subevents(np.where(np.isnan(times), readings, times), parts, captures)
    offsets = {
        name: None if np.isnan(s) else float(s)
        for name, s in zip(event.galleries, seconds, strict=True)
    }
    method = "Sub-events are cut at gaps in corrected time."
    return Prediction(
        _files(event, reference, offsets, times, clusters),
        {},
        method,
        notes={"reference": reference},
    )
