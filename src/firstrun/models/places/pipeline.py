"""From a sequence of frames to a module's inputs, and from its outputs to the two runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.places.editions import ROBOT2009
from firstrun.datasets.places.records import UNKNOWN, listed_rooms, read_sequence
from firstrun.datasets.writing import Prediction
from firstrun.errors import InputError
from firstrun.media.decoder import NO_DEPTH
from firstrun.media.given import Picture
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.branches import Branch
from firstrun.models.common.frames import Shot, each_frame, room_cells, shot_of
from firstrun.models.common.live import Query, pixels_of
from firstrun.models.common.pipeline import Items, Pipeline
from firstrun.models.common.prediction import (
    Answer,
    BaselinePipeline,
    Columns,
    Row,
    cached_features,
)
from firstrun.models.places import decision
from firstrun.models.places.settings import PlaceSettings

PlaceItems = Items[None]  # A frame is only its photo, so there are no records.


class PlacePipeline(Pipeline[None]):
    """For any module that gives the probabilities of a frame's rooms, and of UK."""

    @property
    def columns(self) -> int:
        return len(self.model.classes) + 1

    def read(self, data: Path) -> PlaceItems:
        """Read and check the frames, in the order of time."""
        settings = self.model.settings
        photos = read_sequence(data).photos[: settings.limit]
        sources = check_or_raise(photos, PhotoDecoder, settings)
        return Items(ROBOT2009, data, records=None, sources={"photo": sources})

    def aggregate(self, outputs: np.ndarray, items: PlaceItems) -> tuple[np.ndarray, ...]:
        """Return the probabilities of the obligatory run, and of the optional one."""
        return outputs, self.model.filter_over_time(outputs)

    def run(self, items: PlaceItems, *arrays: np.ndarray) -> Prediction:
        obligatory, optional = arrays
        photos = items.sources["photo"].paths
        return decision.run(items.folder, photos, self.model.classes, obligatory, optional)


class PlaceBaselinePipeline(BaselinePipeline[None], PlacePipeline):
    """For the baseline."""

    has_rooms = True

    def describe(self, items: PlaceItems) -> str:
        backbone = self.model.network.describe()
        return (
            f"Each frame's regions, described by {backbone}, are matched with those of each "
            "training room. The boundary of unknown rooms was set by leaving out one room at a "
            "time. The optional run filters forward in time."
        )

    def identify(self, pictures: Sequence[Picture], query: Query) -> list[Answer]:
        """Return the probability of each room, and of UK, for one frame. Any depth is not used."""
        return self._answer(shot_of(pictures), query)

    def identify_each(self, groups: Sequence[Sequence[Picture]], query: Query) -> list[Row]:
        def list_frames(folder: Path) -> list[tuple[Path, Path]]:
            return [(photo, NO_DEPTH) for photo in read_sequence(folder).photos]

        def cells(shot: Shot) -> Row:
            return room_cells(self._answer(shot, query))

        return each_frame(groups, query, list_frames, cells, ("room", "probability"))

    def _answer(self, shot: Shot, query: Query) -> list[Answer]:
        model = self.model
        if shot.photo is None:
            raise InputError("this model needs a frame's photo")
        pixels = pixels_of([shot.photo], self.decoders["photo"], model.device)
        [probabilities] = model.probabilities(model(pixels)).cpu().numpy()
        answers = []
        for name, probability in zip(
            [*model.classes, UNKNOWN], query.tracked(probabilities), strict=True
        ):
            answers.append(Answer(name=name, probability=float(probability), kind="room"))
        return sorted(answers, key=lambda answer: -answer["probability"])

    @classmethod
    def feature_table(
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: PlaceSettings,
    ) -> Columns:
        """Return the frames' features: with the memory, those of the 16 regions, side by side."""
        sequence = read_sequence(data)
        sources = check_or_raise(sequence.photos[: settings.limit], PhotoDecoder, settings)
        rooms = listed_rooms(sequence)[: settings.limit]

        columns: Columns = {"item": range(1, len(rooms) + 1)}
        columns |= cached_features(branches, {"photo": sources}, settings)
        columns["time"] = sequence.times[: settings.limit]
        if all(rooms):
            columns["label"] = np.array(rooms)
        return columns


class PlainPipeline(PlaceBaselinePipeline):
    """For the plain recipe."""

    def describe(self, items: PlaceItems) -> str:
        backbone = self.model.network.describe()
        return (
            f"Logistic regression on the class token of {backbone}; "
            "UK below a probability of 0.5, in both runs."
        )
