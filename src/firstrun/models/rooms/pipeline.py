"""From a data folder to a module's inputs, and from its outputs to the run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.arrays import CachedArray
from firstrun.cache.sources import Sources
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, PathLike, Transform
from firstrun.datasets.rooms.datamodule import RoomDataModule, RoomDataset
from firstrun.datasets.rooms.editions import ROBOT2014
from firstrun.datasets.rooms.frame import VISIO_SPELLINGS, Frame, Labels
from firstrun.datasets.rooms.labelled import checked_sources, read_labelled
from firstrun.datasets.rooms.records import read_test
from firstrun.datasets.rooms.scoring import WORTH_CLAIMING
from firstrun.datasets.writing import Prediction
from firstrun.engine import fitting
from firstrun.engine.devices import Runtime
from firstrun.errors import InputError, suggestion
from firstrun.io.terminal import note, warn
from firstrun.media.clouds import is_depth, read_points
from firstrun.media.decoder import NO_DEPTH
from firstrun.media.photos import read_photo
from firstrun.models.common.baseline import BACKBONE_KEYS
from firstrun.models.common.branches import Branch, present
from firstrun.models.common.outputs import Predictions, in_item_order
from firstrun.models.common.pipeline import Items, Pipeline
from firstrun.models.common.prediction import (
    Answer,
    BaselinePipeline,
    Columns,
    cached_features,
    estimate,
)
from firstrun.models.rooms import decision
from firstrun.models.rooms.settings import RoomSettings

Features = dict[str, Tensor]  # By input: photo, depth.
Frames = Items[tuple[Labels | None, list[Frame]]]


def warn_missing_depth(features: Mapping[str, np.ndarray | CachedArray]) -> None:
    if "depth" in features:
        missing = int(np.sum(~present(features["depth"])))
        (warn if missing else note)(
            f"{missing} of {len(features['depth'])} frame(s) have no usable depth"
        )


def cached_inputs(
    runtime: Runtime,
    branches: Mapping[str, Branch],
    sources: Mapping[str, Sources],
    patches: Sequence[str],
    from_pixels: bool = False,
) -> dict[str, CachedArray]:
    """Return each input's features, and the patch tokens of those in `patches`, as `encode` names them."""
    patches = [name for name in patches if name in branches]
    tokens = {
        f"{name}_patches": branches[name].patches(runtime, sources[name], from_pixels)
        for name in patches
    }
    return {
        name: branch.features(runtime, sources[name], from_pixels)
        for name, branch in branches.items()
    } | tokens


def identify_frame(
    pipeline: BaselinePipeline[Any], files: Sequence[Path]
) -> tuple[list[Answer], Frame]:
    """Return a model's answers for one frame's files, best first; and the frame."""
    model = pipeline.model
    depths = [path for path in files if is_depth(path)]
    photos = [path for path in files if path not in depths]
    if len(photos) != 1 or len(depths) > 1 or ("photo" not in model.inputs and not depths):
        raise InputError(
            "name one frame: its photo, and its depth (a PCD or a 16-bit PNG) if the model uses that"
        )
    frame = Frame(1, photos[0], next(iter(depths), NO_DEPTH))
    probabilities = estimate([pipeline], Items(ROBOT2014, Path(), (None, [frame]), {}))[0][
        0
    ].tolist()
    kinds = ["room"] * len(model.rooms) + ["object"] * len(model.objects)
    answers = [
        Answer(name=name, probability=probabilities[n], kind=kinds[n])
        for n, name in enumerate(model.classes)
    ]
    return sorted(answers, key=lambda answer: -answer["probability"]), frame


class RoomPipeline(Pipeline[tuple[Labels | None, list[Frame]]]):
    def write_held_out(self, outputs: Predictions, data: RoomDataModule, path: PathLike) -> None:
        """Write what `Trainer.predict(self, data.val_dataloader())` returned, for `firstrun compare`."""
        rows, frames = data.held_rows, [data.labelled.frames[row] for row in data.held_rows]
        items: Frames = Items(ROBOT2014, Path("the validation set"), (None, frames), {})
        self.check_outputs(
            values := in_item_order(outputs, self.item_files(items), items.folder, rows), items
        )
        data.labelled.write_held_out(Path(path), rows, np.full(len(rows), data.fold), values)

    def read(self, data: Path, labels: Path | None = None) -> Frames:
        """Read the frames. Their files are checked later, since each model of an ensemble may read other inputs."""
        listed, frames = read_test(data, labels)
        return Items(
            ROBOT2014,
            data,
            (listed, frames[: self.model.settings.limit]),
            {},
            {"labels": labels} if labels else {},
        )

    def check_items(self, items: Frames) -> None:
        listed, frames = items.records
        if self.visio_name not in VISIO_SPELLINGS:
            raise InputError(
                f"visio_name is not a known spelling; {suggestion(self.visio_name, VISIO_SPELLINGS)}"
            )
        if listed and (
            {*listed.rooms} != {*self.model.rooms} or {*listed.objects} != {*self.model.objects}
        ):
            warn(
                f"{items.folder} lists other rooms or objects than the model knows; the run uses the model's"
            )
        unchecked = [name for name in self.model.inputs if name not in items.sources]
        items.sources |= checked_sources(frames, unchecked, self.model.settings)
        if any({*self.model.calibrated_on} & {*own.digests} for own in items.sources.values()):
            warn(
                "the model was calibrated on some of these frames (--validation), so their score will be too high"
            )

    @property
    def visio_name(self) -> str:
        return getattr(self.model.settings, "visio_name", VISIO_SPELLINGS[0])

    def item_files(self, items: Frames) -> Sequence[Path]:
        return [frame.photo for frame in items.records[1]]

    def make_datamodule(self, items: Frames, size: int, transform: Transform) -> DataModule:
        frames = [replace(own, truth=None) for own in items.records[1]]
        dataset = RoomDataset(
            (self.model.vocabulary, frames), transform, depth_size=size, points=self.model.points
        )
        return DataModule.of_test(dataset, self.model.settings.batch_size)

    def run(self, items: Frames, *arrays: np.ndarray) -> Prediction:
        return decision.run(
            items.folder, items.records[1], self.model.vocabulary, arrays[0], self.visio_name
        )


class RoomBaselinePipeline(BaselinePipeline[tuple[Labels | None, list[Frame]]], RoomPipeline):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.seen = model.inputs  # The inputs that the prediction had.
        self.maps: np.ndarray | None = None  # Where its objects were.

    def example_inputs(self, count: int) -> tuple[Tensor, ...]:
        sizes = {name: branch.decoder.shape[-2] for name, branch in self.model.branches.items()}
        photo, depth = (sizes.get(name, sizes[self.model.inputs[0]]) for name in BACKBONE_KEYS)
        return torch.ones(count, 3, photo, photo), torch.ones(count, 1, depth, depth)

    @torch.no_grad()
    def predict_cached(self, runtime: Runtime, items: Frames) -> np.ndarray:
        features = cached_inputs(
            runtime, self.model.branches, items.sources, list(self.model.patch_heads)
        )
        pooled = {name: features[name].all() for name in self.model.inputs}
        warn_missing_depth(pooled)
        self.seen = [name for name, rows in pooled.items() if rows.any()]
        if "photo" in self.model.patch_heads:
            patches, head = features["photo_patches"], self.model.patch_heads["photo"]
            parts = np.array_split(np.arange(len(patches)), len(patches) // 64 + 1)
            self.maps = (
                torch.cat([head.maps(torch.from_numpy(patches[rows])) for rows in parts])
                .half()
                .cpu()
                .numpy()
            )
        return fitting.predict(
            runtime, self.model, {f"{name}_features": rows for name, rows in features.items()}
        )

    def run(self, items: Frames, *arrays: np.ndarray) -> Prediction:
        prediction = super().run(items, *arrays)
        if self.maps is not None and len(self.maps) == len(arrays[0]):
            prediction.details["object_maps"], self.maps = self.maps, None
        return prediction

    def describe(self, items: Frames) -> str:
        inputs = " and ".join(
            f"{name} by {self.model.network[name].describe()}" for name in self.seen
        )
        changed = (
            f" The photos were changed on purpose ({self.model.settings.degrade})."
            if self.model.settings.degrade
            else ""
        )
        if self.model.plain:
            return f"Logistic regressions on the class token of the {inputs}.{changed}"
        patches = ", linear heads on its patch tokens with log-mean-exp pooling" * bool(
            self.model.patch_heads
        )
        names = ", and zero-shot matches between the photo and the labels' names," * bool(
            len(self.model.names["vectors"])
        )
        trust = " The photo counts as far as a head trained on degraded copies trusts it." * (
            "trust" in self.model.heads
        )
        return (
            f"Features of the {inputs}. Linear room and object heads for each input{patches}{names} are stacked into "
            f"calibrated probabilities on held-out frames.{trust}{changed}"
        )

    def identify(self, files: Sequence[Path]) -> list[Answer]:
        """Return the room and the objects of one frame, from its photo and, if there is one, its depth."""
        answers, frame = identify_frame(self, files)
        for answer in answers if self.maps is not None else ():
            if answer["kind"] == "object" and answer["probability"] > WORTH_CLAIMING:
                heat = self.maps[0, self.model.objects.index(answer["name"])].astype(float)  # type: ignore[index]
                points = (
                    None
                    if frame.cloud == NO_DEPTH
                    else read_points(frame.cloud, self.model.settings.depth_unit)
                )
                answer["pixel"], answer["position"] = decision.locate(
                    heat, read_photo(frame.photo).size, points
                )
                answer["heat_map"] = heat.round(4).tolist()
        return answers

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
        """Return each input's features. For training frames, `objects` has a 0 or 1 for each of `object_names`."""
        if part not in ("test", "training"):
            raise InputError(f"part must be test or training, not {part}")
        labelled = read_labelled(data, labels, None, settings.limit) if part == "training" else None
        frames = labelled.frames if labelled else read_test(data, labels)[1][: settings.limit]
        columns: Columns = {"item": [each.number for each in frames]}
        columns |= cached_features(
            branches, checked_sources(frames, list(branches), settings), settings
        )
        if labelled:
            columns["label"] = np.take(labelled.vocabulary.rooms, labelled.rooms)
            columns["fold"] = labelled.split(settings).held
            columns |= {"objects": labelled.objects, "object_names": labelled.vocabulary.objects}
        return columns
