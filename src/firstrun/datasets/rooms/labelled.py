"""Labelled frames for training, and their split. `train` and the DataModule both read them here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, decoded, hash_and_check, refuse_bad
from firstrun.config import ImageSettings, Settings
from firstrun.datasets.copies import with_copies_upright
from firstrun.datasets.placement import Placement, placed_split
from firstrun.datasets.room_labels import NO_ROOM, Frame, Labels
from firstrun.datasets.rooms.records import read_marked_validation, read_training, read_validation
from firstrun.datasets.splits import Split, scene_split, write_held_out
from firstrun.errors import InputError
from firstrun.media.clouds import DepthDecoder
from firstrun.media.decoder import NO_DEPTH
from firstrun.media.photos import PhotoDecoder

# For the thumbnails by which frames are clustered into scenes.
_THUMBNAIL = 16  # The side, in pixels.
_LAYOUT_CELLS = 4  # Along each side.
_COLOUR_LEVELS = 4  # For each of red, green and blue.


def checked_sources(
    frames: Sequence[Frame], inputs: Sequence[str], settings: Settings
) -> dict[str, Sources]:
    """Check the frames' files, for those of "photo" and "depth" that are among the inputs.

    A frame without depth is no fault.
    """
    sources = {}
    if "photo" in inputs:
        photos = [frame.photo for frame in frames]
        sources["photo"] = hash_and_check(photos, PhotoDecoder, settings.workers)
    if "depth" in inputs:
        clouds = [frame.cloud for frame in frames]
        sources["depth"] = hash_and_check(clouds, DepthDecoder, settings.workers)

    faults = []
    for source in sources.values():
        faults += [fault for fault in source.faults if fault.path != NO_DEPTH]
    refuse_bad(faults, settings)
    return sources


@dataclass(frozen=True)
class LabelledFrames:
    """The training frames, and after them those of a validation set that the user named."""

    frames: list[Frame]
    vocabulary: Labels
    rooms: np.ndarray  # (frames,) positions in `vocabulary.rooms`.
    objects: np.ndarray  # (frames, objects) float32: 1 if the object is in view, and otherwise 0.
    validation: int  # How many of the last frames are the validation set's.

    @property
    def numbers(self) -> list[int]:
        return [frame.number for frame in self.frames]

    @property
    def placements(self) -> list[Placement]:
        """Each frame's placement; or none, if no table gives groups or folds."""
        placements = [frame.placement for frame in self.frames]
        is_given = any(placement.group or placement.fold is not None for placement in placements)
        return placements if is_given else []

    def write_held_out(
        self, path: Path, rows: np.ndarray, folds: np.ndarray, probabilities: np.ndarray
    ) -> None:
        """Write the probabilities of held-out frames, with what scoring them needs.

        Args:
            path: the npz file.
            rows: (N,) positions in `frames`.
            folds: (N,) the fold that held each out.
            probabilities: (N, rooms + objects).
        """
        frames = [self.frames[row] for row in rows]
        room_names = list(self.vocabulary.rooms)
        write_held_out(
            path,
            items=[frame.number for frame in frames],
            photos=[frame.photo for frame in frames],
            classes=[*room_names, *self.vocabulary.objects],
            probabilities=probabilities,
            labels=self.rooms[rows],
            objects=self.objects[rows],
            names=room_names,
            fold=folds,
        )

    def calibrated_on(self, sources: Mapping[str, Sources]) -> list[str]:
        """Return the digests of the validation set's files, for the first of the inputs."""
        first_input = next(iter(sources.values()))
        digests = first_input.digests[len(self.frames) - self.validation :]
        return [digest for digest in digests if digest]

    def inputs(self, requested: str) -> list[str]:
        """Return the inputs to train on, for the setting "photo", "depth" or "both".

        If no frame has depth, the photos alone are used.
        """
        if all(frame.cloud == NO_DEPTH for frame in self.frames):
            if requested == "depth":
                raise InputError("inputs=depth, but no frame has a depth file")
            return ["photo"]
        if requested == "both":
            return ["photo", "depth"]
        return [requested]

    def split(self, settings: ImageSettings) -> Split:
        """Hold out the validation set; or else a table's folds or groups; or else whole scenes.

        Scenes are told by the photos' layout and colours, and not by a backbone's features, so
        that the split is the same for every backbone.
        """
        if self.validation:
            return Split.named(len(self.frames) - self.validation, self.validation, settings)
        if self.placements:
            # Given folds have kept their groups whole. Frames without a group's name are one group.
            has_folds = any(placement.fold is not None for placement in self.placements)
            groups = [placement.group for placement in self.placements]
            keys = range(len(groups)) if has_folds else groups
            return placed_split(self.placements, keys, self.rooms, settings)
        paths = [frame.photo for frame in self.frames]
        photos = hash_and_check(paths, PhotoDecoder, settings.workers)
        thumbnails = decoded(photos, PhotoDecoder(_THUMBNAIL), settings).all()
        thumbnails = with_copies_upright(thumbnails, self.rooms)
        layout = _colour_layout(thumbnails)
        histograms = _colour_histograms(thumbnails)
        features = np.hstack([layout, histograms])
        blocks = [layout.shape[1], histograms.shape[1]]
        return scene_split(features, blocks, self.rooms, settings)


def _colour_layout(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N, cells * 3): the mean colour of each cell of a grid, less that of the photo."""
    count = len(thumbnails)
    side = _THUMBNAIL // _LAYOUT_CELLS
    by_cell = thumbnails.reshape(count, _LAYOUT_CELLS, side, _LAYOUT_CELLS, side, 3)
    cells = by_cell.mean(axis=(2, 4))
    centred = cells - cells.mean(axis=(1, 2), keepdims=True)
    return centred.reshape(count, -1)


def _colour_histograms(thumbnails: np.ndarray) -> np.ndarray:
    """Return (N, bins): the square roots of each thumbnail's joint RGB histogram."""
    levels = thumbnails.astype(int) * _COLOUR_LEVELS // 256
    # A pixel's three levels are the digits of its bin's number.
    bins = levels @ _COLOUR_LEVELS ** np.arange(3)
    bins = bins.reshape(len(thumbnails), -1)
    counts = [np.bincount(photo_bins, minlength=_COLOUR_LEVELS**3) for photo_bins in bins]
    return np.sqrt(counts)


def read_labelled(
    data: Path, labels: Path | None, validation: Path | None, limit: int | None = None
) -> LabelledFrames:
    """Read the labelled frames, without opening their files.

    Args:
        data: the folder with the training frames.
        labels: its .mat or CSV, if it has several.
        validation: a folder, or its .mat, whose labelled test frames are the validation set.
            Without it, that is the rows which the table marks for validation, if it marks any.
        limit: take only so many frames from each of the two.
    """
    vocabulary, training_frames = read_training(data, labels)
    if validation:
        validation_frames = read_validation(validation, vocabulary)[:limit]
    else:
        validation_frames = read_marked_validation(data, labels, vocabulary)[:limit]
    frames = training_frames[:limit] + validation_frames

    truths = [frame.truth for frame in frames if frame.truth]
    rooms = []
    objects = []
    for truth in truths:
        rooms.append(vocabulary.rooms.index(truth.room or NO_ROOM))
        objects.append([name in truth.objects for name in vocabulary.objects])
    return LabelledFrames(
        frames,
        vocabulary,
        rooms=np.array(rooms),
        objects=np.array(objects, np.float32),
        validation=len(validation_frames),
    )


def read_checked(
    data: Path, settings: Any, labels: Path | None = None, validation: Path | None = None
) -> tuple[tuple[LabelledFrames, dict[str, Sources]], list[str]]:
    """Read the frames for `train`, and check the files of the inputs that the settings name.

    Returns:
        The frames with their checked files; and a list with one fingerprint of both.
    """
    labelled = read_labelled(data, labels, validation, settings.limit)
    sources = checked_sources(labelled.frames, labelled.inputs(settings.inputs), settings)
    files = [source.fingerprint for source in sources.values()]
    contents = (files, labelled.rooms.tolist(), labelled.objects.tolist(), labelled.validation)
    vocabulary = labelled.vocabulary
    placements = [tuple(placement) for placement in labelled.placements]
    fingerprint = digest_of(contents, vocabulary.rooms, vocabulary.objects, *placements)
    return (labelled, sources), [fingerprint]
