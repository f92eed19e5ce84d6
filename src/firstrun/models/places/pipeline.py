"""From a data folder to a module's inputs, and from its outputs to the run."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.places.editions import ROBOT2009
from firstrun.datasets.places.records import listed_rooms, read_sequence
from firstrun.datasets.writing import Prediction
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.branches import Branch
from firstrun.models.common.pipeline import Items, Pipeline
from firstrun.models.common.prediction import BaselinePipeline, Columns, cached_features
from firstrun.models.places import decision
from firstrun.models.places.settings import PlaceSettings


class PlacePipeline(Pipeline[None]):
    def read(self, data: Path) -> Items[None]:
        photos = read_sequence(data).photos[: self.model.settings.limit]
        return Items(
            ROBOT2009,
            data,
            None,
            {"photo": check_or_raise(photos, PhotoDecoder, self.model.settings)},
        )

    @property
    def columns(self) -> int:
        return len(self.model.classes) + 1

    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        """Return the probabilities of the obligatory run, and of the optional one."""
        return outputs, decision.forward_filter(outputs)

    def run(self, items: Items[None], *arrays: np.ndarray) -> Prediction:
        alone, over_time = arrays
        return decision.run(
            items.folder, items.sources["photo"].paths, self.model.classes, alone, over_time
        )


class PlaceBaselinePipeline(BaselinePipeline[None], PlacePipeline):
    def aggregate(self, outputs: np.ndarray, items: Items[None]) -> tuple[np.ndarray, ...]:
        return (outputs, outputs) if self.model.plain else super().aggregate(outputs, items)

    def describe(self, items: Items[None]) -> str:
        backbone = self.model.network.describe()
        if self.model.plain:
            return f"Logistic regression on the class token of {backbone}; UK below a probability of 0.5, in both runs."
        return (
            f"Each frame's regions, described by {backbone}, are matched with those of each training room. The "
            "boundary of unknown rooms was set by leaving out one room at a time. The optional run filters forward in "
            "time."
        )

    @classmethod
    def feature_table(
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: PlaceSettings,
    ) -> Columns:
        """Return the frames' features: with the memory, those of a frame's 16 regions, side by side."""
        sequence = read_sequence(data)
        sources = check_or_raise(sequence.photos[: settings.limit], PhotoDecoder, settings)
        rooms, times = listed_rooms(sequence)[: settings.limit], sequence.times[: settings.limit]
        features = cached_features(branches, {"photo": sources}, settings)
        labels = {"label": np.array(rooms)} if all(rooms) else {}
        return {"item": range(1, len(rooms) + 1), **features, "time": times, **labels}
