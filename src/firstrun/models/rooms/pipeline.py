"""Robot Vision 2014, from folders to a model and to a run. Lightning loads only once the data has been checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firstrun.baseline import Answer, Prediction, ensemble_method, refuse_mixed, relative
from firstrun.cache import digest_of
from firstrun.datasets.rooms import runs
from firstrun.datasets.rooms.frame import NO_DEPTH, OBJECTS, ROOMS, VISIO_SPELLINGS, Frame, Labels, official
from firstrun.datasets.rooms.labelled import checked_sources, read_labelled
from firstrun.datasets.rooms.records import read_test
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError, some, suggestion
from firstrun.io.terminal import warn
from firstrun.media.clouds import is_depth
from firstrun.models import rooms as family
from firstrun.models.rooms import decision
from firstrun.models.rooms.settings import RoomSettings

if TYPE_CHECKING:
    from firstrun.models.rooms.module import RoomObjectClassifier
    from firstrun.models.rooms.prediction import RoomModel


def train(
    data: Path, folder: ModelFolder, settings: RoomSettings, labels: Path | None = None, validation: Path | None = None
) -> "RoomModel":
    labelled = read_labelled(data, labels, validation, settings.limit)
    sources = checked_sources(labelled.frames, labelled.inputs(settings.inputs), settings)
    files = [source.fingerprint for source in sources.values()]
    frames = files, labelled.rooms.tolist(), labelled.objects.tolist(), labelled.validation
    folder.begin(digest_of(frames, labelled.vocabulary.rooms, labelled.vocabulary.objects))
    return family.training.train(labelled, sources, folder, settings)


def _files(data: Path, frames: Sequence[Frame], vocabulary: Labels, chances: np.ndarray, visio_name: str) -> Prediction:
    rooms, objects = np.split(chances, [len(vocabulary.rooms)], 1)
    answers = dict(zip((frame.number for frame in frames), decision.decide(rooms, objects, vocabulary), strict=True))
    return Prediction(
        files={".results": runs.text(answers, vocabulary.objects, visio_name)},
        details={
            "frames": list(answers),
            "photos": relative((frame.photo for frame in frames), data),
            "clouds": relative((frame.cloud for frame in frames), data),
            "rooms": vocabulary.rooms,
            "objects": vocabulary.objects,
            "room_probabilities": rooms.astype(np.float32),
            "object_probabilities": objects.astype(np.float32),
        },
        method=decision.RULE,
        notes={"rooms": list(vocabulary.rooms), "objects": list(vocabulary.objects)},
    )


def predict(
    data: Path, models: Sequence[tuple["RoomModel", RoomSettings]], settings: RoomSettings, labels: Path | None = None
) -> Prediction:
    if settings.visio_name not in VISIO_SPELLINGS:
        raise InputError(f"visio_name is not a known spelling; {suggestion(settings.visio_name, VISIO_SPELLINGS)}")
    members = [model for model, _ in models]
    refuse_mixed([(model["rooms"], model["objects"]) for model in members], "rooms or objects")
    vocabulary = Labels(members[0]["rooms"], members[0]["objects"])
    listed, frames = read_test(data, labels)
    if listed and ({*listed.rooms} != {*vocabulary.rooms} or {*listed.objects} != {*vocabulary.objects}):
        warn(f"{data} lists other rooms or objects than the model knows; the run uses the model's")
    frames = frames[: settings.limit]
    sources = checked_sources(frames, [name for model in members for name in model["inputs"]], settings)
    if any({*model["calibrated_on"]} & {*source.digests} for model in members for source in sources.values()):
        warn("the model was calibrated on some of these frames (--validation), so their score will be too high")
    chances, methods = family.prediction.probabilities(models, sources, settings)
    prediction = _files(data, frames, vocabulary, chances, settings.visio_name)
    prediction.method = ensemble_method(methods)
    prediction.fingerprint = digest_of([source.fingerprint for source in sources.values()])
    prediction.pretrained = any(b["blueprint"]["pretrained"] for m in members for b in m.get("backbones", {}).values())
    return prediction


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None, labels: Path | None = None) -> Prediction:
    """A row for each frame. The columns are the rooms and then the objects, unless `classes` gives another order."""
    listed, frames = read_test(data, labels)
    vocabulary = listed or Labels(ROOMS, OBJECTS)
    names = [*vocabulary.rooms, *vocabulary.objects] if classes is None else list(map(official, classes))
    if values.shape[1] != len(names):
        raise InputError(f"expected a column for each of {some(names, 40)}, not {values.shape[1]} columns")
    if absent := [name for name in vocabulary.objects if name not in names]:
        raise InputError(f"a run needs every object, but no column is for {some(absent)}")
    vocabulary = Labels([name for name in names if name not in vocabulary.objects], vocabulary.objects)
    order = [names.index(name) for name in (*vocabulary.rooms, *vocabulary.objects)]
    return _files(data, frames, vocabulary, values[:, order], VISIO_SPELLINGS[0])


def load(model: "RoomModel", settings: RoomSettings) -> "RoomObjectClassifier":
    return family.trained.classifier(model, settings)


def identify(model: "RoomModel", settings: RoomSettings, files: Sequence[Path]) -> list[Answer]:
    """The files are one frame's photo and, if there is one, its depth."""
    depths = [path for path in files if is_depth(path)]
    photos = [path for path in files if path not in depths]
    if len(photos) != 1 or len(depths) > 1 or (model["inputs"] == ["depth"] and not depths):
        raise InputError("name one frame: its photo, and its depth (a PCD or a 16-bit PNG) if the model uses that")
    sources = checked_sources([Frame(1, photos[0], next(iter(depths), NO_DEPTH))], model["inputs"], settings)
    chances = family.prediction.probabilities([(model, settings)], sources, settings)[0][0].tolist()
    kinds = [(name, "room") for name in model["rooms"]] + [(name, "object") for name in model["objects"]]
    answers = [Answer(name=name, probability=p, kind=kind) for (name, kind), p in zip(kinds, chances, strict=True)]
    return sorted(answers, key=lambda answer: -answer["probability"])
