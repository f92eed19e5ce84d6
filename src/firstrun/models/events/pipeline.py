"""From a data folder to a module's inputs, and from its outputs to the run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.events.datamodule import EventDataModule
from firstrun.datasets.events.editions import SEM2015
from firstrun.datasets.events.records import picture_rows
from firstrun.datasets.loading import DataModule, Transform, photo_transform
from firstrun.datasets.writing import Prediction
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.io.arrays import refuse_values
from firstrun.media.video import KeyFrameDecoder
from firstrun.models.common.branches import Branch
from firstrun.models.common.pipeline import Items, Pipeline
from firstrun.models.common.prediction import BaselinePipeline, Columns
from firstrun.models.events import decision
from firstrun.models.events.matches import MatchModel
from firstrun.models.events.media import Media, dated_event
from firstrun.models.events.settings import EventSettings


def _items(data: Path, media: Media) -> Items[Media]:
    return Items(
        SEM2015, data, media, {"photo": media.photo_sources, "recordings": media.recording_sources}
    )


def picture_features(runtime: Runtime, branch: Branch, media: Media) -> np.ndarray:
    """Return cached features for each photo, and then for each video's key frames. No bad file stops it."""
    runtime = replace(runtime, settings=replace(runtime.settings, skip_bad=True))
    kinds = (
        (media.photo_sources, branch.decoder),
        (media.video_sources, KeyFrameDecoder(branch.backbone.size)),
    )
    parts = [
        Branch(branch.encoder, decoder).features(runtime, sources).all()
        for sources, decoder in kinds
    ]
    return np.concatenate([part.reshape(-1, branch.encoder.width) for part in parts])


class EventPipeline(Pipeline[Media]):
    def read(self, data: Path, reference: str | None = None) -> Items[Media]:
        media = Media(dated_event(data, self.model.settings.limit), self.model.settings.workers)
        media.reference = media.event.reference(reference)
        return _items(data, media)

    def make_datamodule(self, items: Items[Media], size: int, transform: Transform) -> DataModule:
        module = EventDataModule(items.records.event, transform=transform)
        [event] = module.test_set
        event.media = items.records
        if isinstance(self.model.network, Branch):
            event.decoding_size = self.model.network.backbone.size
            event.transform = photo_transform(event.decoding_size)
        return module

    def items_of(self, data: DataModule) -> Items[Media]:
        [event] = data.test_set
        return data.items or _items(event.event.folder, event.media or Media(event.event))

    def item_files(self, items: Items[Media]) -> Sequence[Path]:
        return [items.records.event.folder / name for name in items.records.event.galleries]

    def check_outputs(self, values: np.ndarray, items: Items[Media]) -> None:
        refuse_values(values, items.records.event.galleries, offsets=True)

    def run(self, items: Items[Media], *arrays: np.ndarray) -> Prediction:
        """Return the run. Offsets that are not this module's own solution get sub-events from their times alone."""
        media = items.records
        if media.solved and np.array_equal(arrays[0], media.solved.offsets, equal_nan=True):
            return decision.run(media, media.solved, self.model.settings)
        return decision.write_run(arrays[0][:, None], items.folder, None, media.reference)

    def describe(self, items: Items[Media]) -> str:
        name = (
            self.model.network.backbone.spec["name"]
            if isinstance(self.model.network, Branch)
            else "the user's own network"
        )
        trained = not isinstance(self.model.scorer, MatchModel) or self.model.scorer.change.any()
        has_pictures = bool(picture_rows(items.records.event)[0])
        voting = f" Photos and key frames, described by {name}, vote for offsets." * has_pictures
        return (
            f"Recordings are matched by cross-correlation of sound, with drift, or of motion.{voting} A "
            f"{'trained' if trained else 'fixed'} logistic model weighs each match, and one "
            "robust solution over all matches and time stamps gives the offsets."
        )


class EventBaselinePipeline(BaselinePipeline[Media], EventPipeline):
    make_datamodule = EventPipeline.make_datamodule  # A batch is a whole event.

    def predict_cached(self, runtime: Runtime, items: Items[Media]) -> np.ndarray:
        features = self.model.cached_pictures(runtime, items.records)
        exit_unless_rank_zero()
        return self.model.solve(items.records, features, runtime.device).offsets

    def is_benchmark(self, items: Items[Media]) -> bool:
        return False  # The layout is the same for anyone's photos, so nothing tells.

    @classmethod
    def feature_table(
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: EventSettings,
    ) -> Columns:
        """Return a row for each photo and key frame. `time` is in seconds since 1970, by the gallery's own clock."""
        media = Media(dated_event(data, settings.limit), settings.workers)
        with devices.running(settings) as runtime:
            features = picture_features(runtime, branches["photo"], media)
            exit_unless_rank_zero()
        files, within = picture_rows(media.event)
        names = [media.items[row].name for row in files]
        return {"item": names, "photo": features, "time": media.readings[files] + within}
