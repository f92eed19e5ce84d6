"""What every family's Lightning module has, and the steps from a data folder to a run.

    read -> encode -> classify -> aggregate -> run

`encode` takes pixels to features, and `forward` is `classify(encode(pixels))`. A Trainer runs both halves on a
DataModule. The command line asks the cache for the first half, and passes it to the same `predict_step`.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, TypedDict, TypeVar

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from firstrun.cache import digest_of
from firstrun.cache.arrays import CachedArray
from firstrun.cache.sources import Sources
from firstrun.cluster import exit_unless_rank_zero
from firstrun.config import Settings
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import (
    USUAL_SIZE,
    DataModule,
    FileDataset,
    PathLike,
    Transform,
    photo_transform,
    read_decoded,
    read_transformed,
)
from firstrun.datasets.writing import Destination, Prediction, refuse_inside
from firstrun.engine import devices, fitting
from firstrun.engine.checkpoints import unwrapped
from firstrun.engine.devices import Runtime
from firstrun.errors import InputError
from firstrun.io.files import replacing
from firstrun.models.common.branches import Branch

Records = TypeVar("Records")
MakeOptimizer = Callable[[Any], torch.optim.Optimizer]
BATCH_KEYS = {"photo": "image", "depth": "depth"}


class Answer(TypedDict):
    """One line of `identify`. `kind` is species, room or object."""

    name: str
    probability: float
    kind: str


@dataclass
class Items(Generic[Records]):
    """A data folder that has been read: the family's records, and the checked files of each branch."""

    benchmark: Benchmark
    folder: Path
    records: Records
    sources: dict[str, Sources]
    options: Mapping[str, Any] = field(default_factory=dict)
    features: dict[Branch, CachedArray] = field(default_factory=dict)  # Those that the cache has been asked for.

    @property
    def fingerprint(self) -> str:
        digests = [own.fingerprint for own in self.sources.values()]
        return digests[0] if len(digests) == 1 else digest_of(digests)


class Model(LightningModule, Generic[Records]):
    """Around a user's network it has no `branches`. A baseline has, and is rebuilt from `stored` and `settings`."""

    benchmark: Benchmark
    classes: Sequence[str] = ()
    settings: Any = Settings(batch_size=32)
    stored: Mapping[str, Any] = {}  # Arrays and plain values, as model.ckpt holds them.
    branches: Mapping[str, Branch] = {}
    image_size: int = USUAL_SIZE  # These two are for a user's network, and follow the DataModule that it was fitted on.
    eval_transform: Transform | None = None
    crops: ClassVar[bool] = False  # Whether the usual transform takes a photo's centre, or squeezes all of it.

    def __init__(self, network: nn.Module, lr: float, weight_decay: float, optimizer: MakeOptimizer | None) -> None:
        super().__init__()
        self.network: Any = network
        self.lr, self.weight_decay, self.make_optimizer = lr, weight_decay, optimizer

    # What a family defines.

    @classmethod
    def restore(cls, stored: Mapping[str, Any], settings: Any) -> "Model[Records]":
        """The baseline that `train` stored. Empty `stored` asks for the untrained one, where a task has such."""
        raise NotImplementedError

    @classmethod
    def new_branches(cls, settings: Any) -> dict[str, Branch]:
        """The baseline's branches before any training."""
        raise NotImplementedError

    @classmethod
    def read(cls, data: Path, settings: Any, *args: Any, **options: Any) -> Items[Records]:
        """The items to predict. Further arguments are the task's options."""
        raise NotImplementedError

    @classmethod
    def feature_table(
        cls, data: Path, branches: Mapping[str, Branch], settings: Any, *args: Any, **options: Any
    ) -> dict[str, Any]:
        """What `firstrun.features` gives."""
        raise NotImplementedError

    def check_items(self, items: Items[Records]) -> None:
        """Warns of, or refuses, items that do not suit this model, before the long work."""

    def aggregate(self, outputs: np.ndarray, items: Items[Records]) -> tuple[np.ndarray, ...]:
        """From the outputs of `predict_step` to the arrays that an ensemble averages, and `run` takes."""
        return (outputs,)

    def run(self, items: Items[Records], *arrays: np.ndarray) -> Prediction:
        """The decisions, as the text of the run's files."""
        raise NotImplementedError

    def describe(self, items: Items[Records]) -> str:
        """The run's paragraph on the method."""
        return "The answers of the user's own network, written by firstrun."

    def identify(self, files: Sequence[Path]) -> list[Answer]:
        """The answers for some loose files, best first."""
        raise InputError(f"this is a model of {self.benchmark.name}; `identify` takes a plant or a robot2014 model")

    def identify_each(self, files: Sequence[Path]) -> list[dict[str, Any]]:
        """A row of answers for each photo in these files and folders."""
        raise InputError(f"this is a model of {self.benchmark.name}; --each takes a plant model")

    def is_benchmark(self, items: Items[Records]) -> bool:
        """Whether the data is in the benchmark's layout, so that the run may be meant for its organisers."""
        return True

    # The way through the cache.

    def predict_cached(self, runtime: Runtime, items: Items[Records]) -> np.ndarray:
        """The outputs of `predict_step` for all items, with `encode` done once for each file and kept."""
        for name, branch in self.branches.items():
            items.features[branch] = branch.features(runtime, items.sources[name])
        features = {f"{name}_features": items.features[branch] for name, branch in self.branches.items()}
        return fitting.predict(runtime, self, features)

    def photo_features(self, items: Items[Records]) -> np.ndarray:
        """For a rule that needs them besides the outputs. After a Trainer's prediction, the cache computes them."""
        known = items.features.get(self.branches["photo"])
        return known.all() if known else cached_features(self.branches, items.sources, self.settings)["photo"]

    def load_weights(self) -> "Model[Records]":
        """Loads the published weights that `restore` deferred."""
        for branch in self.branches.values():
            branch.backbone.load()
        return self.eval()

    # The way through a Trainer.

    def datamodule(
        self,
        data: PathLike,
        *,
        batch_size: int | None = None,
        num_workers: int = 0,
        image_size: int | None = None,
        transform: Transform | None = None,
        **options: Any,
    ) -> DataModule:
        """For `Trainer.predict` on a data folder. It takes the options of `firstrun.predict`.

        A baseline decodes as `predict` does. Your own network gets `transform`, or the usual one at `image_size`; by
        default, those of the DataModule that it was fitted on.
        """
        if self.branches and (image_size or transform):
            raise InputError("a stored model decodes as it was trained, so it takes neither image_size nor transform")
        folder = self.benchmark.data_folder(Path(data))
        items = self.read(folder, self.settings, **self.benchmark.only_options("predict", options))
        self.check_items(items)
        size = image_size or self.image_size
        transform = transform or (None if image_size else self.eval_transform) or photo_transform(size, self.crops)
        module = self.items_datamodule(items, size, transform)
        module.batch_size, module.num_workers = batch_size or module.batch_size, num_workers
        module.classes, module.test_folder, module.items = self.classes, folder, items
        return module

    def items_datamodule(self, items: Items[Records], size: int, transform: Transform) -> DataModule:
        """Its batches have `image`, `depth` if the model reads that, and `index`."""
        readers = {name: partial(read_decoded, branch.decoder) for name, branch in self.branches.items()}
        readers = readers or {"photo": partial(read_transformed, transform)}
        module = DataModule(self.settings.batch_size, 0)
        module.test_set = FileDataset(
            {BATCH_KEYS[name]: (items.sources[name].paths, readers[name]) for name in readers}
        )
        return module

    def write_run(
        self, outputs: Any, data: DataModule, out: PathLike, team: str = "firstrun", run: int = 1
    ) -> list[Path]:
        """Writes the run for what `Trainer.predict(self, data)` returned, and gives its files, headline first."""
        items = self.items_of(data)
        refuse_inside(Path(out), [items.folder])
        destination = Destination(items.benchmark, Path(out), team, run)
        batches = outputs if isinstance(outputs, list | tuple) else [outputs]
        values = torch.cat([torch.as_tensor(batch).detach().cpu() for batch in batches]).numpy()
        if len(values) != (count := self.count_of(items)):
            raise InputError(f"got {len(values)} outputs, but {items.folder} has {count} items; predict on one device")
        prediction = self.run(items, *self.aggregate(values, items))
        record = record_of([self], items, prediction)
        if self.stored:
            return destination.write(prediction, record)
        return destination.write_checked(prediction, record, items.folder, **items.options)

    def items_of(self, data: DataModule) -> Items[Records]:
        """The test items of one of the family's DataModules."""
        if data.test_folder is None:
            raise InputError(f"this {type(data).__name__} has nothing to predict; add test=FOLDER")
        return data.items or self.read(data.test_folder, self.settings, **data.options)

    def count_of(self, items: Items[Records]) -> int:
        return len(next(iter(items.sources.values())).paths)

    def to_onnx(self, file_path: Any = None, input_sample: Any = None, **options: Any) -> Any:
        """A baseline's file takes any batch size, and its metadata has the classes and the preprocessing, as JSON."""
        if not self.branches or not isinstance(file_path, str | Path):
            return super().to_onnx(file_path, input_sample, **options)
        import onnx

        if input_sample is None and options.setdefault("dynamo", True) and "dynamic_shapes" not in options:
            examples = self.example_input_array
            examples = examples if isinstance(examples, tuple) else (examples,)
            input_sample = tuple(torch.cat([example] * 2) for example in examples)  # torch.export fixes a size of 1.
            options["dynamic_shapes"] = [{0: "batch"}] * len(examples)
        program = super().to_onnx(file_path, input_sample, **options)
        names = self.stored.get("species_names", self.classes)
        metadata = {
            "classes": list(self.classes),
            "class_names": [name or code for name, code in zip(names, self.classes, strict=True)],
            "preprocessing": {name: branch.preprocessing for name, branch in self.branches.items()},
        }
        exported = onnx.load(file_path, load_external_data=False)
        onnx.helper.set_model_props(exported, {key: json.dumps(value) for key, value in metadata.items()})
        with replacing(Path(file_path)) as file:
            file.write(exported.SerializeToString())
        return program

    def on_fit_start(self) -> None:
        """Remembers how the network is shown its validation items, for `datamodule`."""
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, DataModule):
            self.image_size, self.eval_transform = data.image_size, data.eval_transform

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["image_size"] = int(self.image_size)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """The network may have been wrapped or compiled when it was saved, or may be so now."""
        self.image_size = checkpoint.get("image_size", self.image_size)
        own = {unwrapped(key): key for key in self.state_dict()}
        if len(own) == len(self.state_dict()):
            state = checkpoint["state_dict"]
            checkpoint["state_dict"] = {own.get(unwrapped(key), key): value for key, value in state.items()}

    def configure_optimizers(self) -> Any:
        """AdamW, or `optimizer(parameters)`, with a warm-up and a cosine decay."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if self.make_optimizer:
            return fitting.with_schedule(self.make_optimizer(parameters), self)
        return fitting.with_schedule(torch.optim.AdamW(parameters, self.lr, weight_decay=self.weight_decay), self)


def estimate(models: Sequence[Model[Records]], items: Items[Records]) -> list[np.ndarray]:
    """What each model's `aggregate` gives, through the cache, and averaged over the models."""
    for model in models:
        model.check_items(items)
    if len({tuple(model.classes) for model in models}) > 1:
        raise InputError("the checkpoints know different classes; an ensemble needs models of the same training data")
    with devices.running(models[0].settings) as runtime:
        outputs = [model.predict_cached(runtime, items) for model in models]
        exit_unless_rank_zero()
    each = [model.aggregate(own, items) for model, own in zip(models, outputs, strict=True)]
    return [arrays[0] if len(models) == 1 else np.mean(arrays, 0) for arrays in zip(*each, strict=True)]


def record_of(
    models: Sequence[Model[Records]], items: Items[Records], prediction: Prediction, places: Sequence[Path] = ()
) -> dict[str, Any]:
    """What the run's JSON says of how it was made. `places` are the models' folders."""
    methods = list(dict.fromkeys(model.describe(items) for model in models))
    ensemble = [f"The mean of the probabilities of {len(models)} models."] if len(models) > 1 else []
    record: dict[str, Any] = {"method": " ".join(filter(None, [*ensemble, *methods, prediction.method]))}
    if models[0].stored:  # Nothing is known of a user's own network.
        settings = models[0].settings
        backbones = [branch.backbone for model in models for branch in model.branches.values()]
        pretrained = any(backbone.blueprint["pretrained"] for backbone in backbones)
        record |= {"pretrained": pretrained, "external_data": pretrained, "own_prompts": prediction.own_prompts}
        record |= {
            "seed": settings.seed,
            "settings": asdict(settings),
            "without_effect": sorted(settings.unused_keys()),
        }
        record["checkpoints"] = [
            {"path": str(place), "settings": asdict(model.settings), "validation": model.stored.get("validation", {})}
            for place, model in zip(places, models, strict=False)
        ]
    record["options"] = {name: str(value) for name, value in items.options.items()}
    return record | {"data": {"path": str(items.folder.resolve()), "fingerprint": items.fingerprint}}


def cached_features(
    branches: Mapping[str, Branch], sources: Mapping[str, Sources], settings: Settings
) -> dict[str, Any]:
    """Each branch's features, as an array with a row for each file."""
    with devices.running(settings) as runtime:
        features = {name: branches[name].features(runtime, own) for name, own in sources.items()}
        exit_unless_rank_zero()
    return {name: rows.all() for name, rows in features.items()}


def example_image(branch: Branch) -> Tensor:
    """An input of the decoder's size, for ONNX."""
    return torch.zeros(1, 3, *branch.decoder.shape[-3:-1])
