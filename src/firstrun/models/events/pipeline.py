"""SEM 2015: links by sound, motion and pictures; one solution for all clocks; and sub-events."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.cache import digest_of, file_digest
from firstrun.cache.memo import memoize_per_file
from firstrun.cache.sources import Sources, hash_and_check
from firstrun.datasets.events import runs
from firstrun.datasets.events.records import doubts_of, faults_of, read_event
from firstrun.datasets.events.scoring import truth_file
from firstrun.engine import devices, training
from firstrun.engine.extraction import extract
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError, some
from firstrun.io.terminal import note, warn
from firstrun.media.capture import Capture, read_capture
from firstrun.media.photos import PhotoDecoder
from firstrun.media.sound import RATE
from firstrun.media.video import KEY_FRAMES, KeyFrameDecoder, key_times
from firstrun.models.backbones import load_backbone
from firstrun.models.baseline import Model, Prediction, at_most_one
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.events import examples
from firstrun.models.events.clocks import Solution, solve
from firstrun.models.events.module import Synchroniser
from firstrun.models.events.pictures import Pictures, picture_links
from firstrun.models.events.settings import EventSettings
from firstrun.models.events.stamps import sharing_a_stamp
from firstrun.models.events.subevents import subevents
from firstrun.models.learner import Schedule
from firstrun.sync import verification
from firstrun.sync.gaps import described
from firstrun.sync.matching import KINDS, MOTION, PICTURE, Link
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.sync.recordings import Recordings, curves, recording_links, without_gaps
from firstrun.vectors import unit, unit_parts


def _captures(paths: Sequence[Path]) -> list[Capture]:
    return [
        Capture(**facts)
        for facts in memoize_per_file("capture 2", paths, lambda p: asdict(read_capture(p)), "Reading capture times")
    ]


class _Evidence:
    """An event's media, made ready for matching. No bad file stops it."""

    def __init__(self, data: Path, settings: EventSettings) -> None:
        self.settings, self.event = settings, read_event(data, settings.limit, _captures)
        self.items, self.captures = self.event.items, [item.capture for item in self.event.items]
        for fault in (*faults_of(self.event), *doubts_of(self.event)):
            warn(fault)
        self.recordings = Recordings.of([item.path for item in self.items], self.captures, settings.workers)
        self.photos = [row for row, capture in enumerate(self.captures) if capture.photo]
        self.videos = [row for row, capture in enumerate(self.captures) if capture.video]
        self.photo_sources = hash_and_check(
            [self.items[row].path for row in self.photos], PhotoDecoder, settings.workers
        )
        self.fingerprint = digest_of(
            self.recordings.digests, self.photo_sources.digests, [c.time for c in self.captures]
        )
        self.galleries = np.array([self.event.galleries.index(item.gallery) for item in self.items])
        self.positions = np.array([(c.lat, c.lon) for c in self.captures], float)

    def start(self) -> None:
        settings, self.runtime = self.settings, devices.start(replace(self.settings, skip_bad=True))
        encoder = None
        if self.photos or self.videos:
            encoder = PhotoEncoder(
                load_backbone(settings.backbone, settings.image_size, settings.pretrained, settings.seed)
            )
        self.module = Synchroniser(self.runtime.device, encoder)
        files = np.array([*self.photos, *np.repeat(self.videos, KEY_FRAMES)], int)
        times = np.concatenate(
            [np.zeros(len(self.photos)), *(key_times(self.captures[row].seconds) for row in self.videos)]
        )
        features = self.features("whole")
        self.readable = features.any(1)
        self.pictures = Pictures(*(part[self.readable] for part in (files, times, features, self.positions[files])))
        self.sounds = self.recordings.sounds()
        devices.dismiss_followers()

    def features(self, view: str) -> np.ndarray:
        if not self.module.encoders:
            return np.empty((0, 1), np.float32)
        encoder, parts = self.module.encoders[0], []
        videos = Sources(
            [self.items[row].path for row in self.videos], [self.recordings.digests[row] for row in self.videos]
        )
        for sources, decoder in ((self.photo_sources, PhotoDecoder), (videos, KeyFrameDecoder)):
            parts.append(
                extract(self.runtime, encoder, sources, decoder(encoder.backbone.size), [view])
                .all()
                .reshape(-1, encoder.width)
            )
        return unit(unit_parts(np.concatenate(parts), encoder.backbone.blocks))

    def links(self, weights: np.ndarray) -> tuple[list[Link], list[Link]]:
        """Between recordings, and between pictures."""

        takes = {row: rows[0] for rows in sharing_a_stamp(self.items) for row in rows}

        def wanted(a: int, b: int) -> bool:  # One device does not record twice at once, unless on parallel tracks.
            dated = self.captures[a].time and self.captures[b].time
            return self.galleries[a] != self.galleries[b] or not dated or takes.get(a, a) == takes.get(b, b)

        # A gallery's own pictures are compared where that can tell something: across its clocks, or for the undated.
        owners = [
            2 * g + c.zoned if c.time else -1 - n
            for n, (g, c) in enumerate(zip(self.galleries, self.captures, strict=True))
        ]
        between_pictures = picture_links(self.pictures, np.array(owners)[self.pictures.files])
        return recording_links(self.module.arrays, self.recordings, self.sounds, wanted, weights), between_pictures


def _examples(evidence: _Evidence, truth: dict[str, float | None] | None) -> list[examples.Example]:
    files, xp = evidence.pictures.files, evidence.module.arrays
    readings = np.array([c.reading - c.seconds * c.marks_end if c.time else np.nan for c in evidence.captures])
    if truth is not None:
        starts = readings - np.array([truth.get(item.gallery) for item in evidence.items], float)
        recordings, pictures = evidence.links(MATCH_WEIGHTS)
        return [*examples.from_truth(recordings, starts), *examples.from_truth(pictures, starts[files])]
    generator = np.random.default_rng(evidence.settings.seed)
    cropped = evidence.features("close mirrored")[evidence.readable]
    return [
        *examples.sound_copies(xp, evidence.sounds, generator),
        *examples.motion_copies(xp, evidence.recordings.motions(evidence.videos), generator),
        *examples.picture_copies(evidence.pictures, cropped, evidence.galleries[files], readings[files]),
    ]


def train(data: Path, folder: ModelFolder, settings: EventSettings, truth: Path | None = None) -> Model:
    evidence = _Evidence(data, settings)
    offsets = (
        runs.read_offsets(truth_file(truth), None if settings.limit else evidence.event.galleries) if truth else None
    )
    folder.begin(digest_of(evidence.fingerprint, truth and file_digest(truth_file(truth))))
    evidence.start()
    found = _examples(evidence, offsets)
    counts = Counter((link.kind, real) for link, real in found)
    # A kind with only real matches, or only false ones, would just be pushed towards always or never.
    found = [(link, real) for link, real in found if counts[link.kind, not real]]
    if not found and not counts:
        raise FileError(data, "yields no match to learn from; `predict` works without training")
    module, figures = evidence.module, {}
    if found:
        links, real = [link for link, _ in found], np.array([real for _, real in found], np.float32)
        kinds = np.array([KINDS.index(link.kind) for link in links])
        weight = np.array([len(found) / 2 / counts[link.kind, said] for link, said in found], np.float32)
        arrays = {
            "kind": kinds,
            "cues": np.array([link.cues for link in links], np.float32),
            "real": real,
            "weight": weight,
        }
        module.plan(Schedule.plain(module.network, settings.epochs, settings.lr, settings.seed))
        feed = Feed(
            DeviceArrays(arrays, evidence.runtime), np.arange(len(found)), max(8, len(found) // 8), settings.seed
        )
        training.fit(
            evidence.runtime, folder, "matches", module, feed, None, digest_of(arrays["cues"].round(3).tolist())
        )
    weights = module.network.weights.detach().cpu().numpy()
    for kind in dict.fromkeys(kind for kind, _ in counts):
        wrong = [
            sum((link.odds(w) > 0) != real for link, real in found if link.kind == kind)
            for w in (MATCH_WEIGHTS, weights)
        ]
        figures[kind] = {
            "real": counts[kind, True],
            "false": counts[kind, False],
            "wrong_before": wrong[0],
            "wrong_after": wrong[1],
        }
    return {"weights": weights, "validation": {"matches_trained_on": figures}}


def _details(evidence: _Evidence, solution: Solution, weights: np.ndarray, clusters: list[int]) -> dict[str, Any]:
    links, items = solution.links, evidence.items
    shown = sorted((link for link in links if link.kind != PICTURE), key=lambda link: link.odds(weights))[:12]
    motions = evidence.recordings.motions(
        [end for link in shown if link.kind == MOTION for end in (link.first, link.second)]
    )
    lags, heights = curves(shown, evidence.sounds, motions)
    return {
        "galleries": list(solution.offsets),
        "offsets": np.array(list(solution.offsets.values()), float),
        "files": [item.name for item in items],
        "gallery_of": evidence.galleries,
        "readings": [c.reading if c.time else np.nan for c in evidence.captures],
        "seconds": [c.seconds for c in evidence.captures],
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
    data: Path, models: Sequence[tuple[Model, Any]], settings: EventSettings, reference: str | None = None
) -> Prediction:
    model = at_most_one([model for model, _ in models])
    weights, evidence = model["weights"] if model else MATCH_WEIGHTS, _Evidence(data, settings)
    reference, items = evidence.event.reference(reference), evidence.items
    evidence.start()
    recordings, matches = evidence.links(weights)
    recordings, gaps = without_gaps(recordings, weights, len(items))
    for row, own in gaps.items():
        warn(f"{items[row].path} has gaps, from a pause or dropped samples: {some(described(own))}")
    fallback = settings.fallback == "clock"
    solution = solve(items, reference, recordings, evidence.pictures, matches, weights, settings.photo_window, fallback)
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
        return verification.describe(samples) if len(samples := evidence.sounds[row].samples()) > RATE else None

    seconds = np.array([capture.seconds for capture in evidence.captures])
    clusters = subevents(
        solution.starts, seconds, solution.parts, evidence.positions, evidence.pictures, describe, settings.gap
    )
    measured = {end for link in solution.links if link.drift_error < 50e-6 for end in (link.first, link.second)}
    blueprint = evidence.module.encoders[0].backbone.blueprint if evidence.module.encoders else {}
    pictures = f" Photos and key frames, described by {blueprint['name']}, vote for offsets." if blueprint else ""
    return Prediction(
        files={
            "_offsets.txt": runs.offsets_text(solution.offsets),
            "_times.csv": runs.times_text(dict(zip((item.name for item in items), solution.times, strict=True))),
            "_clusters.txt": runs.clusters_text(
                {item.name: cluster for item, cluster in zip(items, clusters, strict=True)}
            ),
        },
        details=_details(evidence, solution, weights, clusters),
        method=(
            f"Recordings are matched by cross-correlation of sound, with drift, or of motion.{pictures} A "
            f"{'trained' if model else 'fixed'} logistic model weighs each match, and one robust solution over "
            "all matches and time stamps gives the offsets. Sub-events are cut at gaps in corrected time, helped by "
            "content and GPS."
        ),
        fingerprint=evidence.fingerprint,
        pretrained=bool(blueprint.get("pretrained")),
        notes={
            "reference": reference,
            "guessed_zones": {gallery: str(zone) for gallery, zone in solution.guessed_zones.items()},
            "gaps": {items[row].name: described(own) for row, own in gaps.items()},
            "drift_ppm": {items[n].name: round(solution.drifts[n] * 1e6, 2) for n in sorted(measured)},
        },
    )
