"""SEM 2015: links by sound, motion and pictures; one solution for all clocks; and sub-events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from firstrun.baseline import Prediction, at_most_one
from firstrun.cache import digest_of, file_digest
from firstrun.datasets.events import runs
from firstrun.datasets.events.records import Event
from firstrun.datasets.events.scoring import truth_file
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError, some
from firstrun.io.terminal import note, warn
from firstrun.media.sound import RATE
from firstrun.models import events
from firstrun.models.events.clocks import Solution, solve
from firstrun.models.events.media import Media, dated_event
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.settings import EventSettings
from firstrun.models.events.subevents import subevents
from firstrun.sync import verification
from firstrun.sync.gaps import described
from firstrun.sync.matching import MOTION, PICTURE
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.sync.recordings import curves, without_gaps

if TYPE_CHECKING:
    from firstrun.models.events.module import GallerySynchronizer
    from firstrun.models.events.training import EventModel


def train(data: Path, folder: ModelFolder, settings: EventSettings, truth: Path | None = None) -> "EventModel":
    media = Media(dated_event(data, settings.limit), settings.workers)
    offsets = runs.read_offsets(truth_file(truth), None if settings.limit else media.event.galleries) if truth else None
    folder.begin(digest_of(media.fingerprint, truth and file_digest(truth_file(truth))))
    return events.training.train(media, offsets, folder, replace(settings, skip_bad=True))


def _files(event: Event, offsets: Mapping[str, float | None], times: np.ndarray, clusters: list[int]) -> dict[str, str]:
    names = [item.name for item in event.items]
    return {
        "_offsets.txt": runs.offsets_text(offsets),
        "_times.csv": runs.times_text(dict(zip(names, times, strict=True))),
        "_clusters.txt": runs.clusters_text(dict(zip(names, clusters, strict=True))),
    }


def _details(media: Media, solution: Solution, weights: np.ndarray, clusters: list[int]) -> dict[str, Any]:
    links, items = solution.links, media.items
    shown = sorted((link for link in links if link.kind != PICTURE), key=lambda link: link.odds(weights))[:12]
    motions = media.recordings.motions(
        [end for link in shown if link.kind == MOTION for end in (link.first, link.second)]
    )
    lags, heights = curves(shown, media.sounds, motions)
    return {
        "galleries": list(solution.offsets),
        "offsets": np.array(list(solution.offsets.values()), float),
        "files": [item.name for item in items],
        "gallery_of": media.galleries,
        "readings": [c.reading if c.time else np.nan for c in media.captures],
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


def predict(
    data: Path,
    models: Sequence[tuple["EventModel", EventSettings]],
    settings: EventSettings,
    reference: str | None = None,
) -> Prediction:
    model = at_most_one([model for model, _ in models])
    weights, media = (
        model["weights"] if model else MATCH_WEIGHTS,
        Media(dated_event(data, settings.limit), settings.workers),
    )
    reference, items = media.event.reference(reference), media.items
    pictures, recordings, blueprint = events.training.linked(media, weights, replace(settings, skip_bad=True))
    recordings, gaps = without_gaps(recordings, weights, len(items))
    for row, own in gaps.items():
        warn(f"{items[row].path} has gaps, from a pause or dropped samples: {some(described(own))}")
    fallback = settings.fallback == "clock"
    solution = solve(
        items, reference, recordings, pictures, media.picture_links(pictures), weights, settings.photo_window, fallback
    )
    for row in solution.overruled:
        warn(f"{items[row].path}: its content places it elsewhere than its stamp does, and the stamp was passed over")
    for gallery, zone in solution.guessed_zones.items():
        use = "was used" if zone.clear or fallback else "is too unsure to use"
        warn(
            f"gallery {gallery}: only some stamps have a time zone. The zone was guessed as {zone}, which "
            f"{use}, and may be hours off. To settle it, give one file's local time with its zone in timestamps.csv"
        )
    if lost := [gallery for gallery, offset in solution.offsets.items() if offset is None]:
        note(f"No reliable evidence ties {some(lost)} to {reference}: NA. fallback=clock would write a guess.")

    @cache
    def describe(row: int) -> np.ndarray | None:
        return verification.describe(samples) if len(samples := media.sounds[row].samples()) > RATE else None

    clusters = subevents(
        solution.starts, media.seconds, solution.parts, media.positions, pictures, describe, settings.gap
    )
    measured = {end for link in solution.links if link.drift_error < 50e-6 for end in (link.first, link.second)}
    voting = f" Photos and key frames, described by {blueprint['name']}, vote for offsets." if blueprint else ""
    return Prediction(
        files=_files(media.event, solution.offsets, solution.times, clusters),
        details=_details(media, solution, weights, clusters),
        method=(
            f"Recordings are matched by cross-correlation of sound, with drift, or of motion.{voting} A "
            f"{'trained' if model else 'fixed'} logistic model weighs each match, and one robust solution over "
            "all matches and time stamps gives the offsets. Sub-events are cut at gaps in corrected time, helped by "
            "content and GPS."
        ),
        fingerprint=media.fingerprint,
        pretrained=bool(blueprint.get("pretrained")),
        notes={
            "reference": reference,
            "guessed_zones": {gallery: str(zone) for gallery, zone in solution.guessed_zones.items()},
            "gaps": {items[row].name: described(own) for row, own in gaps.items()},
            "drift_ppm": {items[n].name: round(solution.drifts[n] * 1e6, 2) for n in sorted(measured)},
        },
    )


def write_run(
    values: np.ndarray, data: Path, classes: Sequence[str] | None, reference: str | None = None
) -> Prediction:
    """An offset for each gallery, or NaN. They are shifted so that the reference is at 0."""
    event = dated_event(data)
    reference = event.reference(reference)
    seconds = values[:, 0] - values[event.galleries.index(reference), 0]
    if values.shape[1] != 1 or np.isnan(seconds).all() or np.nanmax(abs(seconds)) > runs.MOST_SECONDS:
        raise InputError(f"expected one offset in seconds for each gallery, and a number for the reference {reference}")
    galleries = np.array([event.galleries.index(item.gallery) for item in event.items])
    captures = [item.capture for item in event.items]
    readings = np.array([c.reading - c.seconds * c.marks_end if c.time else np.nan for c in captures])
    times = readings - seconds[galleries]
    # A gallery without an offset keeps its own clock, and a file without a time is alone.
    parts = np.where(np.isnan(readings), -1 - np.arange(len(times)), np.isnan(times) * (1 + galleries))
    lengths, positions = np.array([c.seconds for c in captures]), np.array([(c.lat, c.lon) for c in captures], float)
    unseen = Pictures(np.empty(0, int), np.empty(0), np.empty((0, 1)), np.empty((0, 2)))
    clusters = subevents(
        np.where(np.isnan(times), readings, times), lengths, parts, positions, unseen, lambda row: None
    )
    offsets = {name: None if np.isnan(s) else float(s) for name, s in zip(event.galleries, seconds, strict=True)}
    method = "Sub-events are cut at gaps in corrected time."
    return Prediction(_files(event, offsets, times, clusters), {}, method, notes={"reference": reference})


def load(model: "EventModel", settings: EventSettings) -> "GallerySynchronizer":
    return events.module.trained(model["weights"], settings)
