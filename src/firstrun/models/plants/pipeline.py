"""From folders of plant photos to a module's inputs, and from its outputs to the run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from firstrun.cache.sources import Sources, check_or_raise
from firstrun.config import ImageSettings, Settings
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, Transform
from firstrun.datasets.placement import TEST, TRAINING, VALIDATION
from firstrun.datasets.plants import runs
from firstrun.datasets.plants.datamodule import (
    ObservationDataset,
    PlantDataModule,
    PlantDataset,
    pad_observations,
)
from firstrun.datasets.plants.editions import PLANT2011, PLANT2014, PLANT2025, YEARS
from firstrun.datasets.plants.labelled import LabelledPhotos, columns_of, read_checked
from firstrun.datasets.plants.photo import Photo, are_of_2011
from firstrun.datasets.plants.plots import is_test_folder
from firstrun.datasets.plants.records import observations, read_folder
from firstrun.datasets.writing import Prediction
from firstrun.errors import InputError
from firstrun.media.given import Picture
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.branches import Branch
from firstrun.models.common.labels import held_out_columns
from firstrun.models.common.live import Query
from firstrun.models.common.outputs import Predictions, in_item_order
from firstrun.models.common.pipeline import Items, Pipeline
from firstrun.models.common.prediction import (
    Answer,
    BaselinePipeline,
    Columns,
    Row,
    cached_features,
)
from firstrun.models.plants import decision, fusion, identify, plot_decision
from firstrun.models.plants.plot_decision import Plots
from firstrun.models.plants.reading import view_codes
from firstrun.models.plants.settings import PlotSettings

if TYPE_CHECKING:
    from firstrun.models.plants.model import PlantBaseline

PlantItems = Items[Any]  # The records are a list of Photo, or Plots.


def read_photos(
    data: Path, settings: Settings, year: int | None, part: str | None = None
) -> Items[list[Photo]]:
    """Read and check the photos of single plants, of one edition or, without `year`, of either."""
    reader = partial(read_folder, year=year, part=part)
    photos, sources = read_checked(data, settings, labelled=False, read=reader)
    benchmark = PLANT2011 if are_of_2011(photos) else PLANT2014
    return Items(benchmark, data, photos, {"photo": sources})


def read_plots(data: Path, settings: Settings, **files: Path) -> Items[Plots]:
    """Read and check the photos of plots. `files` are those of --species, --only and --prior."""
    plots = Plots.read(data, **files)
    plots = replace(plots, quadrats=plots.quadrats[: settings.limit])
    sources = check_or_raise([quadrat.path for quadrat in plots.quadrats], PhotoDecoder, settings)
    return Items(PLANT2025, data, plots, {"photo": sources}, files)


def _held_out_folds(
    photos: Sequence[Photo], sources: Sources, settings: ImageSettings
) -> np.ndarray:
    """Return (photos,): the fold that holds each out. A table's validation set is fold 0."""
    is_validation = np.array([photo.placement.part == VALIDATION for photo in photos])
    if is_validation.any():
        return np.where(is_validation, 0, -1)
    return LabelledPhotos(list(photos), sources).split(settings).held


def photo_table(
    photos: Sequence[Photo],
    sources: Sources,
    branches: Mapping[str, Branch],
    settings: ImageSettings,
) -> Columns:
    """Return the columns of `firstrun.features` for photos of single plants."""
    columns: Columns = {"item": [photo.name for photo in photos]}
    columns |= cached_features(branches, {"photo": sources}, settings)
    if all(photo.species for photo in photos):
        columns["label"] = [photo.species for photo in photos]
        columns["fold"] = _held_out_folds(photos, sources, settings)
    columns |= columns_of(
        photos, "observation", "genus", "family", "day_of_year", "latitude", "longitude"
    )
    for name, tags in columns_of(photos, "view", "type", "author").items():
        if any(tags):
            columns[name] = tags
    return columns


class PlantPipeline(Pipeline[Any]):
    """For a classifier of single photos. It takes the data of any edition."""

    def read(self, data: Path) -> PlantItems:
        """Read the photos of single plants; or Kaggle's plots, which are then classified whole."""
        if is_test_folder(data):
            return read_plots(data, self.model.settings)
        return read_photos(data, self.model.settings, year=None)

    def aggregate(self, outputs: np.ndarray, items: PlantItems) -> tuple[np.ndarray, ...]:
        """Return the probabilities of each photo, and of each observation."""
        if items.benchmark is PLANT2025:
            return (outputs,)
        digests = items.sources["photo"].digests
        groups = []
        for group in observations(items.records).values():
            # In order of content, so that not even a sum's rounding depends on the files' names.
            groups.append(sorted(group, key=lambda row: digests[row] or ""))
        return self.model.fuse(outputs, view_codes(items.records), fusion.padded(groups))

    def run(self, items: PlantItems, *arrays: np.ndarray) -> Prediction:
        species = self.model.classes
        if items.benchmark is PLANT2025:
            return plot_decision.write_run(arrays[0], items.folder, species, PlotSettings())
        by_photo, by_observation = arrays
        # A module around a user's network has no such setting.
        top = getattr(self.model.settings, "top", runs.MAX_LINES)
        return decision.run(items.folder, items.records, species, by_photo, by_observation, top)

    def write_held_out(self, outputs: Predictions, data: PlantDataModule, path: Path) -> None:
        """Check the outputs for a DataModule's validation photos, and write them for `compare`."""
        rows = data.held_rows
        photos = [data.labelled.photos[row] for row in rows]
        sources = data.labelled.sources.take(rows)
        items = Items(self.model.benchmark, Path("the validation set"), photos, {"photo": sources})

        values = in_item_order(outputs, sources.paths, items.folder, rows)
        self.check_outputs(values, items)
        by_photo, by_observation = self.aggregate(values, items)
        folds = np.full(len(rows), data.fold)
        fused = by_observation[fusion.observation_rows(photos)]
        columns = held_out_columns(self.model.classes, data.classes, "classes")
        data.labelled.write_held_out(path, rows, folds, by_photo[:, columns], fused[:, columns])


class ObservationPipeline(PlantPipeline):
    """For a network that takes all the photos of an observation at once."""

    @property
    def columns(self) -> int:
        return 2 * len(self.model.classes)  # A photo's probabilities, and then its observation's.

    def read(self, data: Path) -> PlantItems:
        return read_photos(data, self.model.settings, year=None)

    def make_datamodule(self, items: PlantItems, size: int, transform: Transform) -> DataModule:
        photos = PlantDataset(items.records, transform)
        dataset = ObservationDataset(photos, range(len(photos)))
        datamodule = DataModule.of_test(dataset, batch_size=1)
        datamodule.collate = pad_observations
        return datamodule


class PlantBaselinePipeline(BaselinePipeline[Any], PlantPipeline):
    """For the baseline, which takes only the data of its own edition."""

    model: "PlantBaseline"

    def read(self, data: Path) -> PlantItems:
        return read_photos(data, self.model.settings, YEARS[self.model.benchmark.name])

    def is_benchmark(self, items: PlantItems) -> bool:
        # In a user's folders of species, a photo has no XML file of its own.
        return any(photo.xml != photo.path for photo in items.records)

    def run(self, items: PlantItems, *arrays: np.ndarray) -> Prediction:
        prediction = super().run(items, *arrays)
        prediction.details["species_names"] = self.model.species_names
        return prediction

    def describe(self, items: PlantItems) -> str:
        model = self.model
        head = "shrinkage LDA" if model.settings.lda else "a linear head with a balanced softmax"
        sentences = self.describe_steps(head)
        has_tags = any(photo.view for photo in items.records)
        if model.settings.views and has_tags and self.heeds_views():
            sentences.append(
                "Each photo's view tag (Content, or in 2011 Type) is used too, beside its pixels."
            )
        if model.validation.get("held_out_photos"):
            sentences.append("Temperature and prior were set on held-out observations.")
        return " ".join(sentences)

    def describe_steps(self, head: str) -> list[str]:
        """Return the sentences on the backbone, on this `head`, and on the fusion."""
        backbone = self.model.network.describe()
        sentences = [f"Each photo is described by {backbone}, and classified by {head}."]
        if self.model.benchmark is PLANT2014:
            sentences.append(f"An observation's photos are fused by the {self.model.rule} rule.")
        return sentences

    def heeds_views(self) -> bool:
        """Return whether any view speaks for one species more than for another."""
        return bool(self.model.view_logs.std(dim=1).max() > 1e-4)

    def identify(self, pictures: Sequence[Picture], query: Query) -> list[Answer]:
        return identify.one_plant(self.model, pictures, query)

    def identify_each(self, groups: Sequence[Sequence[Picture]], query: Query) -> list[Row]:
        if any(len(group) > 1 for group in groups):
            raise InputError("with each=True, give a plant model one photo or folder at a time")
        return identify.each_plant(self.model, [picture for [picture] in groups], query)

    @classmethod
    def feature_table(
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: ImageSettings,
        *,
        part: str = TEST,
    ) -> Columns:
        if part not in (TEST, TRAINING):
            raise InputError(f"part must be test or training, not {part}")
        items = read_photos(data, settings, YEARS[benchmark.name], part)
        return photo_table(items.records, items.sources["photo"], branches, settings)


class PlainPipeline(PlantBaselinePipeline):
    """For the plain recipe."""

    def describe(self, items: PlantItems) -> str:
        return " ".join(self.describe_steps("logistic regression on its class token"))
