"""How the commands run a baseline: its features come from the cache, and only `classify` is run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from firstrun.cache.sources import Sources
from firstrun.cluster import exit_unless_rank_zero
from firstrun.config import Settings
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, DecodedDataset, Transform
from firstrun.datasets.writing import Destination, Prediction
from firstrun.engine import devices, fitting
from firstrun.engine.devices import Runtime
from firstrun.errors import InputError
from firstrun.media.decoder import Decoder
from firstrun.media.given import Picture
from firstrun.models.common.branches import Branch
from firstrun.models.common.live import Query
from firstrun.models.common.module import BATCH_KEYS
from firstrun.models.common.pipeline import Items, Pipeline, Records
from firstrun.models.common.provenance import record_of

Columns = dict[str, ArrayLike]  # Of `firstrun.features`, with a row for each item.
Row = dict[str, object]  # Of `identify --each`.


class Answer(TypedDict):
    """One line of `identify`. An object that is claimed also says where it is."""

    name: str
    probability: float
    kind: str  # species, room or object.
    pixel: NotRequired[list[int]]
    distance: NotRequired[float | None]
    position: NotRequired[list[float] | None]
    heat_map: NotRequired[list[list[float]]]


class BaselinePipeline(Pipeline[Records]):
    """The first base of each baseline's pipeline. It serves `predict`, `features`, `identify`."""

    has_rooms = False  # Whether its answers can be tracked over time.

    @property
    def decoders(self) -> dict[str, Decoder]:
        """How each input's files are read for `predict_step`."""
        return {name: branch.decoder for name, branch in self.model.branches.items()}

    def example_inputs(self, count: int) -> dict[str, Tensor]:
        """Return a batch of `count` items for each argument of `forward`, to trace it with."""
        height, width = self.model.branches["photo"].decoder.shape[-3:-1]
        return {"images": torch.ones(count, 3, height, width)}

    def make_datamodule(self, items: Items[Records], size: int, transform: Transform) -> DataModule:
        """Return a DataModule that decodes as `predict` does."""
        settings = self.model.settings
        inputs = {}
        for name, decoder in self.decoders.items():
            inputs[BATCH_KEYS[name]] = (items.sources[name].paths, decoder)
        dataset = DecodedDataset(self.item_files(items), inputs, settings.skip_bad)
        return DataModule.of_test(dataset, settings.batch_size)

    def predict_cached(self, runtime: Runtime, items: Items[Records]) -> np.ndarray:
        """Return the outputs of `predict_step` for all items. Each file is encoded only once."""
        arrays = {}
        for name, branch in self.model.branches.items():
            arrays[f"{name}_features"] = branch.features(runtime, items.sources[name])
        return fitting.predict(runtime, self.model, arrays)

    def is_benchmark(self, items: Items[Records]) -> bool:
        """Return whether the data has the benchmark's layout, so that the run may be submitted."""
        return True

    def write_prediction(
        self, destination: Destination, prediction: Prediction, items: Items[Records]
    ) -> list[Path]:
        return destination.write(prediction, record_of([self], items, prediction))

    @classmethod
    def feature_table(
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: Any,
        *args: Any,
        **options: Any,
    ) -> Columns:
        """Return the columns of `firstrun.features`. Further arguments are the task's options."""
        raise NotImplementedError

    def identify(self, pictures: Sequence[Picture], query: Query) -> list[Answer]:
        """Return the answers for the photos of one plant, or for one frame, best first."""
        raise self._cannot_identify()

    def identify_each(self, groups: Sequence[Sequence[Picture]], query: Query) -> list[Row]:
        """Return a row of answers for each photo or frame. The groups are from `as_groups`."""
        raise self._cannot_identify()

    def _cannot_identify(self) -> InputError:
        task = self.model.benchmark.name
        return InputError(f"this is a model of {task}; `identify` takes a plant's or a robot's")


def estimate(
    pipelines: Sequence[BaselinePipeline[Records]], items: Items[Records]
) -> list[np.ndarray]:
    """Predict the items with one model, or with an ensemble.

    Returns:
        The arrays of `aggregate`, each averaged over the models. `run` takes them.
    """
    for pipeline in pipelines:
        pipeline.check_items(items)
    class_lists = {tuple(pipeline.model.classes) for pipeline in pipelines}
    if len(class_lists) > 1:
        raise InputError(
            "the checkpoints know different classes; "
            "an ensemble needs models of the same training data"
        )

    with devices.running(pipelines[0].model.settings) as runtime:
        outputs = [pipeline.predict_cached(runtime, items) for pipeline in pipelines]
        exit_unless_rank_zero()

    by_model = []
    for pipeline, model_outputs in zip(pipelines, outputs, strict=True):
        by_model.append(pipeline.aggregate(model_outputs, items))
    if len(by_model) == 1:
        return list(by_model[0])
    return [np.mean(arrays, axis=0) for arrays in zip(*by_model, strict=True)]


def cached_features(
    branches: Mapping[str, Branch], sources: Mapping[str, Sources], settings: Settings
) -> dict[str, np.ndarray]:
    """Return each input's (files, width) features, with zeros for a file that cannot be read."""
    features = {}
    with devices.running(settings) as runtime:
        for name, files in sources.items():
            features[name] = branches[name].features(runtime, files)
        exit_unless_rank_zero()
    return {name: rows.all() for name, rows in features.items()}
