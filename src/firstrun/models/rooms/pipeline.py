"""From a folder of frames to a module's inputs, and from its outputs to the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.arrays import CachedArray, Rows
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, PathLike, Transform
from firstrun.datasets.room_labels import VISIO_SPELLINGS, Frame, Labels
from firstrun.datasets.rooms.datamodule import RoomDataModule, RoomDataset
from firstrun.datasets.rooms.editions import ROBOT2014
from firstrun.datasets.rooms.labelled import checked_sources, read_labelled
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.writing import Prediction
from firstrun.engine import fitting
from firstrun.engine.devices import Runtime
from firstrun.errors import InputError, suggestion
from firstrun.io.terminal import warn
from firstrun.media.given import Picture
from firstrun.media.photos import read_photo
from firstrun.models.common.branches import Branch
from firstrun.models.common.frames import Shot, each_frame, room_cells, shot_of
from firstrun.models.common.labels import held_out_columns
from firstrun.models.common.live import Query, pixels_of
from firstrun.models.common.outputs import Predictions, in_item_order
from firstrun.models.common.pipeline import Items, Pipeline
from firstrun.models.common.prediction import (
    Answer,
    BaselinePipeline,
    Columns,
    Row,
    cached_features,
)
from firstrun.models.rooms import decision, identify
from firstrun.models.rooms.features import cached_inputs, warn_missing_depth
from firstrun.models.rooms.settings import RoomSettings

HEAT_MAP_BATCH = 64  # At most so many frames' patch tokens are in memory at once.


@dataclass(frozen=True)
class FrameRecords:
    """The frames to predict."""

    frames: list[Frame]
    listed: Labels | None = None  # The rooms and objects, if their folder lists any.


RoomItems = Items[FrameRecords]


class RoomPipeline(Pipeline[FrameRecords]):
    """For any module that gives a frame's rooms and objects."""

    @property
    def visio_name(self) -> str:
        """How the run spells that room. A module around a user's network has no such setting."""
        return getattr(self.model.settings, "visio_name", VISIO_SPELLINGS[0])

    def read(self, data: Path, labels: Path | None = None) -> RoomItems:
        """Read the frames.

        Their files are left to `check_items`, as each model of an ensemble may have other inputs.
        """
        listed, frames = read_test(data, labels)
        records = FrameRecords(frames[: self.model.settings.limit], listed)
        options = {"labels": labels} if labels else {}
        return Items(ROBOT2014, data, records, sources={}, options=options)

    def check_items(self, items: RoomItems) -> None:
        """Check the files of this model's inputs, and add them to `items.sources`."""
        model = self.model
        if self.visio_name not in VISIO_SPELLINGS:
            hint = suggestion(self.visio_name, VISIO_SPELLINGS)
            raise InputError(f"visio_name is not a known spelling; {hint}")

        listed = items.records.listed
        if listed and not _have_same_names(listed, model.vocabulary):
            warn(
                f"{items.folder} lists other rooms or objects than the model knows; "
                "the run uses the model's"
            )

        unchecked = [name for name in model.inputs if name not in items.sources]
        items.sources |= checked_sources(items.records.frames, unchecked, model.settings)

        calibrated_on = set(model.calibrated_on)
        if any(calibrated_on.intersection(files.digests) for files in items.sources.values()):
            warn(
                "the model was calibrated on some of these frames (--validation), "
                "so their score will be too high"
            )

    def item_files(self, items: RoomItems) -> Sequence[Path]:
        return [frame.photo for frame in items.records.frames]

    def make_datamodule(self, items: RoomItems, size: int, transform: Transform) -> DataModule:
        model = self.model
        frames = [replace(frame, truth=None) for frame in items.records.frames]
        dataset = RoomDataset(
            (model.vocabulary, frames), transform, depth_size=size, points=model.points
        )
        return DataModule.of_test(dataset, model.settings.batch_size)

    def run(self, items: RoomItems, *arrays: np.ndarray) -> Prediction:
        frames = items.records.frames
        probabilities = arrays[0]
        return decision.run(
            items.folder, frames, self.model.vocabulary, probabilities, self.visio_name
        )

    def write_held_out(self, outputs: Predictions, data: RoomDataModule, path: PathLike) -> None:
        """Check the outputs for a DataModule's validation frames, and write them for `compare`."""
        rows = data.held_rows
        frames = [data.labelled.frames[row] for row in rows]
        items = Items(ROBOT2014, Path("the validation set"), FrameRecords(frames), sources={})

        probabilities = in_item_order(outputs, self.item_files(items), items.folder, rows)
        self.check_outputs(probabilities, items)
        model = self.model
        room_columns = held_out_columns(model.rooms, data.rooms, "rooms")
        object_columns = held_out_columns(model.objects, data.objects, "objects")
        columns = room_columns + [len(model.rooms) + column for column in object_columns]
        folds = np.full(len(rows), data.fold)
        data.labelled.write_held_out(Path(path), rows, folds, probabilities[:, columns])


def _have_same_names(first: Labels, second: Labels) -> bool:
    """Return whether two vocabularies have the same rooms and objects, in whatever order."""
    return set(first.rooms) == set(second.rooms) and set(first.objects) == set(second.objects)


class RoomBaselinePipeline(BaselinePipeline[FrameRecords], RoomPipeline):
    """For the baseline. It also tells where in each frame the objects are."""

    has_rooms = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # `predict_cached` finds out both.
        self.seen_inputs: Sequence[str] = model.inputs  # Those that any frame had.
        self.heat_maps: np.ndarray | None = None  # (frames, objects, rows, columns)

    def example_inputs(self, count: int) -> dict[str, Tensor]:
        """Return a photo and a depth. One that the model ignores gets the size of the other."""
        sizes = {name: branch.decoder.shape[-2] for name, branch in self.model.branches.items()}
        first_size = sizes[self.model.inputs[0]]
        photo_size = sizes.get("photo", first_size)
        depth_size = sizes.get("depth", first_size)
        photo = torch.ones(count, 3, photo_size, photo_size)
        depth = torch.ones(count, 1, depth_size, depth_size)
        return {"photo": photo, "depth": depth}

    @torch.no_grad()
    def predict_cached(self, runtime: Runtime, items: RoomItems) -> np.ndarray:
        model = self.model
        features = cached_inputs(runtime, model.branches, items.sources, list(model.patch_heads))

        pooled = {name: features[name].all() for name in model.inputs}
        warn_missing_depth(pooled)
        self.seen_inputs = [name for name, rows in pooled.items() if rows.any()]
        if "photo" in model.patch_heads:
            self.heat_maps = self._heat_maps(features["photo_patches"])
        return self.predict_features(runtime, features)

    def predict_features(self, runtime: Runtime, features: Mapping[str, Rows]) -> np.ndarray:
        """Return (frames, R + O) probabilities, from features under the keys of `encode`."""
        arrays = {f"{key}_features": rows for key, rows in features.items()}
        return fitting.predict(runtime, self.model, arrays)

    def _heat_maps(self, patches: CachedArray) -> np.ndarray:
        """Return the photos' (frames, objects, rows, columns) heat maps, in float16."""
        head = self.model.patch_heads["photo"]
        batch_count = len(patches) // HEAT_MAP_BATCH + 1
        maps = []
        for rows in np.array_split(np.arange(len(patches)), batch_count):
            maps.append(head.maps(torch.from_numpy(patches[rows])))
        return torch.cat(maps).half().cpu().numpy()

    def run(self, items: RoomItems, *arrays: np.ndarray) -> Prediction:
        prediction = super().run(items, *arrays)
        if self.heat_maps is not None and len(self.heat_maps) == len(arrays[0]):
            prediction.details["object_maps"] = self.heat_maps
        return prediction

    def describe(self, items: RoomItems) -> str:
        model = self.model
        sources = "Linear room and object heads for each input"
        if model.patch_heads:
            sources += ", linear heads on its patch tokens with log-mean-exp pooling"
        if len(model.names["vectors"]):
            sources += ", and zero-shot matches between the photo and the labels' names,"

        sentences = [
            f"Features of the {self.describe_inputs()}.",
            f"{sources} are stacked into calibrated probabilities on held-out frames.",
        ]
        if "trust" in model.heads:
            sentences.append(
                "The photo counts as far as a head trained on degraded copies trusts it."
            )
        return " ".join(sentences + self.describe_degrading())

    def describe_inputs(self) -> str:
        """Return the words for each input that the frames had, with its backbone."""
        branches = self.model.branches
        return " and ".join(f"{name} by {branches[name].describe()}" for name in self.seen_inputs)

    def describe_degrading(self) -> list[str]:
        """Return the sentence on the setting `degrade`, if that is set."""
        degrade = self.model.settings.degrade
        return [f"The photos were changed on purpose ({degrade})."] if degrade else []

    def absent_depth(self) -> Tensor | None:
        """Return what `encode` takes for a frame without depth."""
        return None

    def identify(self, pictures: Sequence[Picture], query: Query) -> list[Answer]:
        """Return the room and the objects of one frame, and where the objects are."""
        model = self.model
        shot = shot_of(pictures)
        answers, features = self._answer(shot, query)
        claims = identify.claimed(answers)
        if claims and shot.photo is not None and "photo" in model.patch_heads:
            [maps] = model.patch_heads["photo"].maps(features["photo_patches"]).cpu().numpy()
            heat_maps = [maps[model.objects.index(claim["name"])] for claim in claims]
            size = read_photo(shot.photo).size
            unit = query.depth_unit or model.settings.depth_unit
            identify.locate_objects(claims, heat_maps, size, shot.depth, unit, query)
        return answers

    def identify_each(self, groups: Sequence[Sequence[Picture]], query: Query) -> list[Row]:
        def list_frames(folder: Path) -> list[tuple[Path, Path]]:
            _, frames = read_test(folder)
            return [(frame.photo, frame.cloud) for frame in frames]

        def cells(shot: Shot) -> Row:
            answers, _ = self._answer(shot, query)
            names = sorted(claim["name"] for claim in identify.claimed(answers))
            return room_cells(answers) | {"objects": " ".join(names)}

        return each_frame(groups, query, list_frames, cells, ("room", "probability", "objects"))

    def _answer(self, shot: Shot, query: Query) -> tuple[list[Answer], dict[str, Tensor]]:
        """Return one frame's ranked answers, and the features that they come from."""
        model = self.model
        needed = "photo" if "photo" in model.inputs else "depth"
        if getattr(shot, needed) is None:
            raise InputError(f"this model needs a frame's {needed}")

        decoders = self.decoders
        photo = None
        depth = self.absent_depth()
        if shot.photo is not None and "photo" in decoders:
            photo = pixels_of([shot.photo], decoders["photo"], model.device)
        if shot.depth is not None and "depth" in decoders:
            unit = query.depth_unit or model.settings.depth_unit
            decoder = replace(decoders["depth"], unit=unit)  # type: ignore[call-arg]
            depth = pixels_of([shot.depth], decoder, model.device)

        features = model.encode(photo, depth)
        [probabilities] = model.probabilities(model(features=features)).cpu().numpy()
        rooms, objects = np.split(probabilities, [len(model.rooms)])
        tracked = np.concatenate([query.tracked(rooms), objects])
        return identify.ranked_answers(tracked, model.vocabulary), features

    @classmethod
    def feature_table(
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: RoomSettings,
        labels: Path | None = None,
        part: str = "test",
    ) -> Columns:
        """Return each input's features, for the test frames or for the training frames.

        For training frames, `objects` has a 0 or 1 for each of `object_names`.
        """
        if part == "test":
            _, frames = read_test(data, labels)
            return _feature_columns(frames[: settings.limit], branches, settings)
        if part != "training":
            raise InputError(f"part must be test or training, not {part}")

        labelled = read_labelled(data, labels, None, settings.limit)
        columns = _feature_columns(labelled.frames, branches, settings)
        columns["label"] = np.take(labelled.vocabulary.rooms, labelled.rooms)
        columns["fold"] = labelled.split(settings).held
        columns["objects"] = labelled.objects
        columns["object_names"] = labelled.vocabulary.objects
        return columns


def _feature_columns(
    frames: Sequence[Frame], branches: Mapping[str, Branch], settings: RoomSettings
) -> Columns:
    """Return the frames' numbers, and the (frames, D) features of each input."""
    sources = checked_sources(frames, list(branches), settings)
    columns: Columns = {"item": [frame.number for frame in frames]}
    columns |= cached_features(branches, sources, settings)
    return columns


class PlainPipeline(RoomBaselinePipeline):
    """For the plain recipe."""

    def describe(self, items: RoomItems) -> str:
        method = f"Logistic regressions on the class token of the {self.describe_inputs()}."
        return " ".join([method, *self.describe_degrading()])
