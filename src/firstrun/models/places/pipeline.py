"""Robot Vision 2009, from sequences to a model and to a run. Lightning loads only once the data has been checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firstrun.baseline import Prediction, ensemble_method, refuse_mixed, relative
from firstrun.cache import digest_of
from firstrun.cache.sources import check_or_raise
from firstrun.datasets.places import runs
from firstrun.datasets.places.labelled import read_frames
from firstrun.datasets.places.records import IDOL2_ROOMS, UNKNOWN, read_sequence, room_code
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError, InputError, some
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models import places
from firstrun.models.places import decision
from firstrun.models.places.method import Method
from firstrun.models.places.settings import PlaceSettings

if TYPE_CHECKING:
    from firstrun.models.places.prediction import TrainedPlaces
    from firstrun.models.places.training import PlaceModel


def train(
    data: Sequence[Path], folder: ModelFolder, settings: PlaceSettings, validation: Path | None = None
) -> "PlaceModel":
    frames = read_frames(data, validation, settings.limit)
    if len(frames.rooms) == 1:
        warn(f"all training frames are in {frames.rooms[0]}, so the boundary of unknown rooms is a guess")
    sources = check_or_raise(frames.photos, PhotoDecoder, settings)
    if not any(sources.digests[: frames.trains.sum()]):
        raise FileError(data[0], "holds no frame that can be read; copy it again")
    folder.begin(digest_of(sources.fingerprint, frames.labels.tolist(), frames.sequence.tolist(), frames.rooms))
    if (folder.path / "boundary.ckpt").exists():
        warn(f"{folder.path}: its method has been replaced, so this training starts again with the present one")
    return places.training.train(frames, sources, folder, settings)


def _files(
    data: Path, photos: Sequence[Path], rooms: list[str], alone: np.ndarray, over_time: np.ndarray
) -> Prediction:
    return Prediction(
        files={
            ".results": runs.text(decision.decide(alone, rooms)),
            "_optional.results": runs.text(decision.decide(over_time, rooms)),
        },
        details={
            "photos": relative(photos, data),
            "rooms": rooms,
            "obligatory": alone.astype(np.float32),
            "optional": over_time.astype(np.float32),
        },
        notes={"known_rooms": rooms},
    )


def predict(data: Path, models: Sequence[tuple["PlaceModel", PlaceSettings]], settings: PlaceSettings) -> Prediction:
    refuse_mixed([model["rooms"] for model, _ in models], "rooms")
    sources = check_or_raise(read_sequence(data).photos[: settings.limit], PhotoDecoder, settings)
    alone, over_time = places.prediction.probabilities(models, sources, settings)
    prediction = _files(data, sources.paths, models[0][0]["rooms"], alone, over_time)
    prediction.method = ensemble_method([places.prediction.method(model) for model, _ in models])
    prediction.fingerprint = sources.fingerprint
    prediction.pretrained = any(model["backbone"]["blueprint"]["pretrained"] for model, _ in models)
    return prediction


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None) -> Prediction:
    """A row for each frame. UK is one of `classes`, or a further last column, or else what the rooms leave of 1."""
    names = list(map(room_code, classes or IDOL2_ROOMS))
    if UNKNOWN not in names:
        if values.shape[1] == len(names):
            values = np.column_stack([values, (1 - values.sum(1)).clip(min=0)])
        names.append(UNKNOWN)
    if values.shape[1] != len(names):
        raise InputError(f"expected a column for each of {some(names, 40)}, not {values.shape[1]} columns")
    rooms = [name for name in names if name != UNKNOWN]
    alone = values[:, [names.index(name) for name in (*rooms, UNKNOWN)]]
    alone /= alone.sum(1, keepdims=True).clip(min=1e-300)
    prediction = _files(data, read_sequence(data).photos, rooms, alone, decision.forward_filter(alone, Method().stay))
    prediction.method = "The optional run filters forward in time. An answer is given above a probability of 1/3."
    return prediction


def load(model: "PlaceModel", settings: PlaceSettings) -> "TrainedPlaces":
    return places.prediction.TrainedPlaces(model, settings).eval()
