"""Labelled frames for training, and their split. `train` and the DataModule both read them here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources, decoded, hash_and_check, refuse_bad
from firstrun.config import ImageSettings, Settings
from firstrun.datasets.rooms.frame import Frame, Labels
from firstrun.datasets.rooms.records import read_training, read_validation
from firstrun.datasets.splits import Split, scene_split, write_held_out
from firstrun.errors import InputError
from firstrun.media.clouds import DepthDecoder
from firstrun.media.decoder import NO_DEPTH
from firstrun.media.photos import PhotoDecoder

_THUMBNAIL, _COLOUR_LEVELS = 16, 4


def checked_sources(
    frames: Sequence[Frame], inputs: Sequence[str], settings: Settings
) -> dict[str, Sources]:
    """Check the files of `photo` and `depth`, if they are among the inputs. A frame without depth is no fault."""
    sources = {}
    if "photo" in inputs:
        sources["photo"] = hash_and_check(
            [frame.photo for frame in frames], PhotoDecoder, settings.workers
        )
    if "depth" in inputs:
        sources["depth"] = hash_and_check(
            [frame.cloud for frame in frames], DepthDecoder, settings.workers
        )
    refuse_bad(
        [fault for own in sources.values() for fault in own.faults if fault.path != NO_DEPTH],
        settings,
    )
    return sources


@dataclass(frozen=True)
class LabelledFrames:
    """The training frames, and after them `validation` frames of a validation set that the user named."""

    frames: list[Frame]
    vocabulary: Labels
    rooms: np.ndarray
    objects: np.ndarray
    validation: int

    @property
    def numbers(self) -> list[int]:
        return [frame.number for frame in self.frames]

    def write_held_out(
        self, path: Path, rows: np.ndarray, folds: np.ndarray, probabilities: np.ndarray
    ) -> None:
        """Write some frames' probabilities, with what scoring them needs."""
        rooms, frames = list(self.vocabulary.rooms), [self.frames[row] for row in rows]
        columns = {
            "labels": self.rooms[rows],
            "objects": self.objects[rows],
            "names": rooms,
            "fold": folds,
        }
        items, photos = [frame.number for frame in frames], [frame.photo for frame in frames]
        classes = [*rooms, *self.vocabulary.objects]
        write_held_out(path, items, photos, classes=classes, probabilities=probabilities, **columns)

    def calibrated_on(self, sources: Mapping[str, Sources]) -> list[str]:
        """Return the digests of the validation set's frames."""
        return list(
            filter(None, next(iter(sources.values())).digests[len(self.frames) - self.validation :])
        )

    def inputs(self, requested: str) -> list[str]:
        """Choose the inputs to train on: "photo", "depth" or "both". Frames without depth learn from their photos."""
        if all(frame.cloud == NO_DEPTH for frame in self.frames):
            if requested == "depth":
                raise InputError("inputs=depth, but no frame has a depth file")
            return ["photo"]
        return ["photo", "depth"] if requested == "both" else [requested]

    def split(self, settings: ImageSettings) -> Split:
        """Split by scenes, which the photos' layout and colours tell, so that it is the same for every backbone."""
        if self.validation:
            return Split.named(len(self.frames) - self.validation, self.validation, settings)
        photos = hash_and_check(
            [frame.photo for frame in self.frames], PhotoDecoder, settings.workers
        )
        pixels = decoded(photos, PhotoDecoder(_THUMBNAIL), settings).all()
        cells = pixels.reshape(len(pixels), 4, _THUMBNAIL // 4, 4, _THUMBNAIL // 4, 3).mean((2, 4))
        layout = (cells - cells.mean((1, 2), keepdims=True)).reshape(len(pixels), -1)
        bins = (
            pixels.astype(int) * _COLOUR_LEVELS // 256 @ _COLOUR_LEVELS ** np.arange(3)
        ).reshape(len(pixels), -1)
        colours = np.sqrt([np.bincount(own, minlength=_COLOUR_LEVELS**3) for own in bins])
        return scene_split(
            np.hstack([layout, colours]), [layout.shape[1], colours.shape[1]], self.rooms, settings
        )


def read_labelled(
    data: Path, labels: Path | None, validation: Path | None, limit: int | None = None
) -> LabelledFrames:
    vocabulary, frames = read_training(data, labels)
    named = read_validation(validation, vocabulary)[:limit] if validation else []
    frames = frames[:limit] + named
    truths = [frame.truth for frame in frames if frame.truth]
    rooms = np.array([vocabulary.rooms.index(str(truth.room)) for truth in truths])
    objects = np.array(
        [[name in truth.objects for name in vocabulary.objects] for truth in truths], np.float32
    )
    return LabelledFrames(frames, vocabulary, rooms, objects, len(named))


def read_checked(
    data: Path, settings: Any, labels: Path | None = None, validation: Path | None = None
) -> tuple[tuple[LabelledFrames, dict[str, Sources]], list[str]]:
    """Return the frames, the checked files of the inputs that the settings name, and the fingerprint of both."""
    labelled = read_labelled(data, labels, validation, settings.limit)
    sources = checked_sources(labelled.frames, labelled.inputs(settings.inputs), settings)
    files = [source.fingerprint for source in sources.values()]
    frames = files, labelled.rooms.tolist(), labelled.objects.tolist(), labelled.validation
    return (labelled, sources), [
        digest_of(frames, labelled.vocabulary.rooms, labelled.vocabulary.objects)
    ]
