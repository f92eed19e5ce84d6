"""PlantCLEF 2014, from folders to a model and to a run. Lightning loads only once the data has been checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firstrun.baseline import Answer, Prediction, ensemble_method, refuse_mixed, relative
from firstrun.cache import digest_of
from firstrun.cache.sources import check_or_raise
from firstrun.datasets.plants import runs
from firstrun.datasets.plants.labelled import read_checked, read_labelled
from firstrun.datasets.plants.records import Photo, observations, read_all, read_folder
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError
from firstrun.media.photos import PhotoDecoder
from firstrun.models import plants
from firstrun.models.plants import decision
from firstrun.models.plants.settings import PlantSettings
from firstrun.models.plants.validation import IN_FORMAT_1, TEST_2014, TestShape

if TYPE_CHECKING:
    from firstrun.models.plants.module import PlantClassifier
    from firstrun.models.plants.species import SpeciesModel
    from firstrun.models.plants.training import PlantModel

_SHOWN = 10


def train(
    data: Path, folder: ModelFolder, settings: PlantSettings, validation: Path | None = None, like: Path | None = None
) -> "PlantModel":
    labelled = read_labelled(data, validation, settings)
    shape = TestShape.of(read_folder(like)[0]) if like else TEST_2014
    tags = [(p.observation, p.species, p.view, p.author, p.vote) for p in labelled.photos]
    count = len(labelled.photos) - labelled.validation

    def fingerprint(own: TestShape) -> str:
        return digest_of(labelled.sources.fingerprint, tags, count, own.sizes.tolist(), dict(own.views))

    folder.begin(fingerprint(shape), in_format_1=None if like else fingerprint(IN_FORMAT_1))
    return plants.training.train(labelled, shape, folder, settings)


def _files(
    data: Path, photos: Sequence[Photo], species: Sequence[str], by_photo: np.ndarray, fused: np.ndarray, top: int
) -> Prediction:
    groups = observations(photos)
    best = np.argsort(-fused, axis=1, kind="stable")[:, :_SHOWN]
    return Prediction(
        files={
            ".run": runs.text(list(groups), species, fused, top),
            "_image.run": runs.text([photo.name for photo in photos], species, by_photo, top),
        },
        details={
            "observations": list(groups),
            "members": decision.padded(list(groups.values())).astype(np.int32),
            "photos": relative((photo.path for photo in photos), data),
            "views": [photo.view for photo in photos],
            "species": species,
            "species_names": species,
            "best": best,
            "probabilities": np.take_along_axis(fused, best, 1).astype(np.float32),
        },
    )


def predict(data: Path, models: Sequence[tuple["PlantModel", PlantSettings]], settings: PlantSettings) -> Prediction:
    refuse_mixed([model["species"] for model, _ in models], "species")
    photos, sources = read_checked(data, settings, labelled=False)
    by_photo, fused = plants.prediction.probabilities(models, photos, sources, settings)
    prediction = _files(data, photos, models[0][0]["species"], by_photo, fused, settings.top)
    prediction.details["species_names"] = models[0][0]["species_names"]
    tagged = any(photo.view for photo in photos)
    prediction.method = ensemble_method([plants.prediction.method(model, own, tagged) for model, own in models])
    prediction.fingerprint = sources.fingerprint
    prediction.pretrained = any(model["backbone"]["blueprint"]["pretrained"] for model, _ in models)
    return prediction


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None) -> Prediction:
    """A row for each photo, and a column for each of `classes`."""
    if classes is None or len(classes) != values.shape[1]:
        raise InputError(f"name the species of each of the {values.shape[1]} columns, with classes")
    photos = read_all(data)
    members = decision.padded(list(observations(photos).values()))
    fused = decision.fuse("product", decision.logs_of(values), np.zeros(len(classes)), members)
    prediction = _files(data, photos, classes, values, fused, runs.MOST_LINES)
    prediction.method = "An observation's photos are fused by the product of their probabilities."
    return prediction


def load(model: "PlantModel", settings: PlantSettings) -> "PlantClassifier":
    return plants.trained.classifier(model, settings)


def identify(model: "PlantModel", settings: PlantSettings, files: Sequence[Path]) -> list[Answer]:
    """The files are photos of one plant."""
    photos = [Photo(path, path, path.name, "plant", "", "", "", "", None) for path in files]
    sources = check_or_raise(files, PhotoDecoder, settings)
    return answers(model, plants.prediction.probabilities([(model, settings)], photos, sources, settings)[1][0])


def answers(model: "SpeciesModel", chances: np.ndarray) -> list[Answer]:
    """The likeliest species, by name."""
    names = [name or code for name, code in zip(model["species_names"], model["species"], strict=True)]
    return [Answer(name=names[n], probability=float(chances[n]), kind="species") for n in np.argsort(-chances)[:_SHOWN]]
