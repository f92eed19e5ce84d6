"""From an event's folder to a module's inputs, and from its offsets to the run.

Unlike in the other families, an item is a gallery, and its one output is its offset in seconds.
"""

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
from firstrun.models.events.media import Media, read_media
from firstrun.models.events.settings import EventSettings


def picture_features(runtime: Runtime, branch: Branch, media: Media) -> np.ndarray:
    """Return (pictures, D) cached features: the photos, and then each video's key frames.

    A file that cannot be read gets zeros, whatever the setting `skip_bad` says.
    """
    runtime = replace(runtime, settings=replace(runtime.settings, skip_bad=True))
    photo_branch = Branch(branch.encoder, branch.decoder)
    photos = photo_branch.features(runtime, media.photo_sources).all()
    video_branch = Branch(branch.encoder, KeyFrameDecoder(branch.backbone.size))
    videos = video_branch.features(runtime, media.video_sources).all()

    # A video's row holds all its key frames, and each becomes a row of its own.
    width = branch.encoder.width
    return np.concatenate([photos.reshape(-1, width), videos.reshape(-1, width)])


def _as_items(folder: Path, media: Media) -> Items[Media]:
    sources = {"photo": media.photo_sources, "recordings": media.recording_sources}
    return Items(SEM2015, folder, media, sources)


class EventPipeline(Pipeline[Media]):
    """For a `GallerySynchronizer`, which takes a whole event as one batch."""

    def read(self, data: Path, reference: str | None = None) -> Items[Media]:
        """Read an event. Offsets are told against the gallery `reference`, or else the first."""
        media = read_media(data, self.model.settings)
        media.reference = media.event.reference(reference)
        return _as_items(data, media)

    def make_datamodule(self, items: Items[Media], size: int, transform: Transform) -> DataModule:
        """Return a DataModule whose one batch is the event."""
        media = items.records
        datamodule = EventDataModule(media.event, transform=transform)
        [dataset] = datamodule.test_set
        dataset.media = media  # The module leaves its solution there, for `run`.
        if isinstance(self.model.network, Branch):
            # Decode as `predict` does, so that both give the same offsets.
            dataset.decoding_size = self.model.network.backbone.size
            dataset.transform = photo_transform(dataset.decoding_size)
        return datamodule

    def items_of(self, data: DataModule) -> Items[Media]:
        """Return a DataModule's test event, with the solution if the module has left one."""
        [dataset] = data.test_set
        if data.items:
            return data.items
        media = dataset.media or Media(dataset.event)
        return _as_items(dataset.event.folder, media)

    def item_files(self, items: Items[Media]) -> Sequence[Path]:
        """Return each gallery's folder."""
        event = items.records.event
        return [event.folder / gallery for gallery in event.galleries]

    def check_outputs(self, values: np.ndarray, items: Items[Media]) -> None:
        """Refuse values that cannot be offsets. NaN is allowed, and stands for NA."""
        refuse_values(values, items.records.event.galleries, offsets=True)

    def run(self, items: Items[Media], *arrays: np.ndarray) -> Prediction:
        """Return the run for (galleries,) offsets.

        If they are those of the module's solution, the run tells all that it found. Any others get
        their sub-events from the corrected times alone.
        """
        media = items.records
        offsets = arrays[0]
        if media.solved and np.array_equal(offsets, media.solved.offsets, equal_nan=True):
            return decision.run(media, media.solved, self.model.settings)
        return decision.write_run(
            offsets[:, None], items.folder, classes=None, reference=media.reference
        )

    def describe(self, items: Items[Media]) -> str:
        sentences = [
            "Recordings are matched by cross-correlation of sound, with drift, or of motion."
        ]
        picture_files, _ = picture_rows(items.records.event)
        if picture_files:
            network = self._network_name()
            sentences.append(f"Photos and key frames, described by {network}, vote for offsets.")
        state = "trained" if self._scorer_is_trained() else "fixed"
        sentences.append(
            f"A {state} logistic model weighs each match, and one robust solution over all "
            "matches and time stamps gives the offsets."
        )
        return " ".join(sentences)

    def _network_name(self) -> str:
        if isinstance(self.model.network, Branch):
            return self.model.network.backbone.spec["name"]
        return "the user's own network"

    def _scorer_is_trained(self) -> bool:
        scorer = self.model.scorer
        if isinstance(scorer, MatchModel):
            return bool(scorer.change.any())
        return True  # The user's own scorer is taken to be.


class EventBaselinePipeline(BaselinePipeline[Media], EventPipeline):
    """For the baseline, which takes its pictures' features from the cache."""

    # The first base would make batches of photos, but a batch is a whole event.
    make_datamodule = EventPipeline.make_datamodule

    def predict_cached(self, runtime: Runtime, items: Items[Media]) -> np.ndarray:
        """Return the (galleries,) offsets. All processes extract features, and the first solves."""
        media = items.records
        features = self.model.cached_pictures(runtime, media)
        exit_unless_rank_zero()
        return self.model.solve(media, features, runtime.device).offsets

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
        """Return the columns of `firstrun.features`, with a row for each photo and key frame.

        `time` is in seconds since 1970, by the gallery's own clock.
        """
        media = read_media(data, settings)
        with devices.running(settings) as runtime:
            features = picture_features(runtime, branches["photo"], media)
            exit_unless_rank_zero()
        files, seconds_into_file = picture_rows(media.event)
        return {
            "item": [media.items[file].name for file in files],
            "photo": features,
            "time": media.readings[files] + seconds_into_file,
        }
