"""PlantCLEF 2025 and 2026, from single plants to a model, and from photos of plots to a run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firstrun.baseline import Answer, Prediction, ensemble_method, refuse_mixed, relative
from firstrun.cache import digest_of
from firstrun.cache.sources import check_or_raise
from firstrun.datasets.plants import plot_runs
from firstrun.datasets.plants.labelled import read_labelled
from firstrun.datasets.plants.plots import SPECIES_LIST, Quadrat, read_quadrats, read_species
from firstrun.datasets.plants.single_plants import read_single_plants
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError, InputError, quoted, some
from firstrun.io.tables import as_whole
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models import plants
from firstrun.models.plants.plot_decision import best_list, with_visits
from firstrun.models.plants.settings import PlotSettings

if TYPE_CHECKING:
    from firstrun.models.plants.module import PlantClassifier
    from firstrun.models.plants.species import SpeciesModel

_SHOWN = 10


def train(data: Path, folder: ModelFolder, settings: PlotSettings, table: Path | None = None) -> "SpeciesModel":
    labelled = read_labelled(data, None, settings, partial(read_single_plants, table=table))
    observations = [photo.observation for photo in labelled.photos]
    folder.begin(digest_of(labelled.sources.fingerprint, labelled.species, labelled.labels.tolist(), observations))
    return plants.plot_training.train(labelled, folder, settings)


def _allowed(species: Sequence[str], listed: Sequence[str] | None) -> np.ndarray:
    """The positions of the species that a run may name."""
    allowed = np.flatnonzero(np.isin(species, listed or species))
    if not len(allowed):
        raise InputError(f"none of the species {some(species, 3)} is in {SPECIES_LIST}; is it the right model?")
    if len(allowed) < len(species):
        warn(f"{len(species) - len(allowed)} of the model's species are not in {SPECIES_LIST}, and are never named")
    return allowed


def _files(
    data: Path, quadrats: Sequence[Quadrat], species: Sequence[str], presence: np.ndarray, allowed: np.ndarray
) -> Prediction:
    names, presence = [quadrat.name for quadrat in quadrats], presence[:, allowed]
    lists = [[species[n] for n in allowed[best_list(row)]] for row in presence]
    best = np.stack([np.argsort(-row, kind="stable")[:_SHOWN].copy() for row in presence])
    return Prediction(
        files={".csv": plot_runs.text(dict(zip(names, lists, strict=True)))},
        details={
            "quadrats": names,
            "photos": relative((quadrat.path for quadrat in quadrats), data),
            "species": species,
            "species_names": species,
            "best": allowed[best],
            "probabilities": np.take_along_axis(presence, best, 1).astype(np.float32),
        },
    )


def _name_outputs(model: "SpeciesModel", listed: list[str] | None, data: Path) -> None:
    """A published checkpoint names no species: its outputs are in the order of the list."""
    outputs = len(model["logistic"]["bias"])
    if listed is None:
        raise FileError(data, f"holds no {SPECIES_LIST}, which names the checkpoint's outputs; add --species FILE")
    if len(listed) != outputs:
        raise InputError(f"the checkpoint has {outputs} outputs, but {SPECIES_LIST} lists {len(listed)} species")
    model["species"] = model["species_names"] = listed


def predict(
    data: Path,
    models: Sequence[tuple["SpeciesModel", PlotSettings]],
    settings: PlotSettings,
    species: Path | None = None,
) -> Prediction:
    quadrats, listed = read_quadrats(data)[: settings.limit], read_species(data, species)
    for model, _ in models:
        if not model["species"]:
            _name_outputs(model, listed, data)
    refuse_mixed([model["species"] for model, _ in models], "species")
    known = models[0][0]["species"]
    allowed = _allowed(known, listed)
    sources = check_or_raise([quadrat.path for quadrat in quadrats], PhotoDecoder, settings)

    by_model = plants.plot_prediction.tiles(models, sources, settings)
    readable = by_model[0].chances.sum((1, 2)) > 0
    if not readable.any():
        raise FileError(data, "holds no photo that can be read; name the folder that Kaggle's archive unpacks to")
    pooled = [tiles.presence(len(known), own.pool) for tiles, (_, own) in zip(by_model, models, strict=True)]
    presence = with_visits(np.mean(pooled, 0), [quadrat.plot for quadrat in quadrats], readable, settings.visits)

    prediction = _files(data, quadrats, known, presence, allowed)
    tiles = by_model[0].of(prediction.details["best"]).astype(np.float16)
    prediction.details |= {"species_names": models[0][0]["species_names"], "grids": by_model[0].grids, "tiles": tiles}
    prediction.method = ensemble_method([plants.plot_prediction.method(model, own) for model, own in models])
    prediction.fingerprint = sources.fingerprint
    prediction.pretrained = any(model["backbone"]["blueprint"]["pretrained"] for model, _ in models)
    return prediction


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None) -> Prediction:
    """A row for each quadrat, with each species' chance to be in it. Without `classes`, as in species_ids.csv."""
    listed = read_species(data)
    columns = classes or listed
    if columns is None or len(columns) != values.shape[1]:
        raise InputError(f"name the species of each of the {values.shape[1]} columns, with classes")
    if strays := [name for name in columns if not as_whole(name)]:
        raise InputError(f"the class {quoted(strays[0])} is no species_id, which is a whole number above 0")
    species = [str(as_whole(name)) for name in columns]
    if len(set(species)) < len(species):
        raise InputError("classes names a column twice")
    prediction = _files(data, read_quadrats(data), species, values, _allowed(species, listed))
    prediction.method = "Each photo's list is chosen for expected F1."
    return prediction


def load(model: "SpeciesModel", settings: PlotSettings) -> "PlantClassifier":
    return plants.plot_prediction.classifier(model, settings)


def identify(model: "SpeciesModel", settings: PlotSettings, files: Sequence[Path]) -> list[Answer]:
    """The files are photos of one plant."""
    chances = plants.plot_prediction.one_plant(model, settings, check_or_raise(files, PhotoDecoder, settings))
    return plants.pipeline.answers(model, chances)
