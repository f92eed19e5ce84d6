"""What a baseline adds to its family's module: settings, a checkpoint that rebuilds it, and a way through the cache.

All that a baseline has learned is in its `state_dict`, and its constructor's arguments are its hyperparameters. A
Trainer runs `encode` and `classify` on a DataModule. The command line asks the cache for the first half, and passes it
to the same `predict_step`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, NotRequired, Self, TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from firstrun.cache.sources import Sources
from firstrun.cluster import exit_unless_rank_zero
from firstrun.config import OWN_CLASSES, Settings, lasting, names_own_class
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, DecodedDataset, PathLike, Transform
from firstrun.datasets.writing import Destination, Prediction
from firstrun.engine import devices, fitting
from firstrun.engine.checkpoints import Checkpoint
from firstrun.engine.devices import Runtime
from firstrun.engine.folder import known_settings
from firstrun.errors import InputError
from firstrun.io.files import replacing, require_writable
from firstrun.media.decoder import Decoder
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import backbone_of
from firstrun.models.common.module import BATCH_KEYS, Items, Records, TaskModule
from firstrun.version import FORMAT, __version__

BACKBONE_KEYS = {"photo": "backbone", "depth": "depth_backbone"}  # Each input's setting, and hyperparameter.
Columns = dict[str, ArrayLike]  # Of `firstrun.features`, with a row for each item.
GivenSettings = Settings | Mapping[str, Any]  # As `train` has them, or as a checkpoint keeps them.


class Answer(TypedDict):
    """One line of `identify`. `kind` is species, room or object. An object that is claimed also says where it is."""

    name: str
    probability: float
    kind: str
    pixel: NotRequired[list[int]]
    position: NotRequired[list[float] | None]
    heat_map: NotRequired[list[list[float]]]


class Baseline(TaskModule[Records]):
    """The first base of each baseline, whose constructor calls `settings_of` first, and `keep_arguments` last."""

    schema: ClassVar[type[Settings]]
    not_exportable: ClassVar[str] = ""  # Why the method is no network that ONNX can hold.
    validation: dict[str, object]  # The figures that `train` printed.

    @classmethod
    def settings_of(cls, given: GivenSettings) -> Any:
        """Return typed settings. Those from a file may not name code to import."""
        if isinstance(given, Settings):
            return given
        for key in BACKBONE_KEYS.values():
            if names_own_class(name := given.get(key, "")) and name not in OWN_CLASSES:
                raise InputError(f"this model has a network of your own; open it by firstrun.load(MODEL, {key}=CLASS)")
        return cls.schema(**known_settings(given, cls.schema))

    def keep_arguments(self, settings: Settings, **arguments: object) -> None:
        """Make the constructor's arguments, as plain values, the hyperparameters."""
        self.settings, self.validation = settings, {}
        specs = {BACKBONE_KEYS[name]: branch.backbone.spec for name, branch in self.branches.items()}
        self.hparams.clear()
        self.hparams.update(arguments | specs | {"settings": lasting(settings)})
        self.eval()

    @property
    def branches(self) -> dict[str, Branch]:
        """Each input's way from a file to features."""
        return {"photo": self.network}

    @property
    def decoders(self) -> dict[str, Decoder]:
        """How each input's files are read for `predict_step`."""
        return {name: branch.decoder for name, branch in self.branches.items()}

    @property
    def class_names(self) -> Sequence[str]:
        """The classes as people call them."""
        return self.classes

    # What a family defines.

    @classmethod
    def branch_of(cls, backbone: Backbone, settings: Any) -> Branch:
        """Return the photos' branch around a backbone."""
        raise NotImplementedError

    @classmethod
    def new_branches(cls, settings: Any) -> dict[str, Branch]:
        """Return the branches before any training."""
        return {"photo": cls.branch_of(backbone_of(settings), settings)}

    @classmethod
    def untrained(cls, benchmark: Benchmark, settings: Any) -> Self:
        """Return the baseline of a task that needs no training."""
        raise NotImplementedError

    @classmethod
    def feature_table(
        cls, benchmark: Benchmark, data: Path, branches: Mapping[str, Branch], settings: Any, *args: Any, **options: Any
    ) -> Columns:
        """Return the columns of `firstrun.features`."""
        raise NotImplementedError

    def identify(self, files: Sequence[Path]) -> list[Answer]:
        """Return the answers for some loose files, best first."""
        raise InputError(f"this is a model of {self.benchmark.name}; `identify` takes a plant or a robot2014 model")

    def identify_each(self, files: Sequence[Path]) -> list[dict[str, object]]:
        """Return a row of answers for each photo in these files and folders."""
        raise InputError(f"this is a model of {self.benchmark.name}; --each takes a plant model")

    def is_benchmark(self, items: Items[Records]) -> bool:
        """Return whether the data is in the benchmark's layout, so that the run may be meant for its organisers."""
        return True

    # The checkpoint.

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Mark the checkpoint, and leave out the published weights that are unchanged."""
        kind = next(own for own in type(self).__mro__ if own.__module__.startswith("firstrun."))
        checkpoint |= {"format": FORMAT, "task": self.benchmark.name, "firstrun": __version__}
        checkpoint |= {"baseline": kind.__name__, "validation": dict(self.validation)}
        prefixes = {module: f"{name}." for name, module in self.named_modules()}
        for name, branch in self.branches.items():
            backbone, state = branch.backbone, checkpoint["state_dict"]
            spec = checkpoint["hyper_parameters"][BACKBONE_KEYS[name]] = backbone.spec | {"tuned": backbone.tuned}
            if backbone.named and not spec["tuned"]:
                checkpoint["state_dict"] = {k: v for k, v in state.items() if not k.startswith(prefixes[backbone])}

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.validation = checkpoint.get("validation", {})
        self.load_weights()

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, settings: Settings) -> Self:
        """Rebuild the baseline with these settings. Unlike `load_from_checkpoint`, it defers published weights."""
        model = cls(**checkpoint["hyper_parameters"] | {"settings": settings})
        model.load_state_dict(checkpoint["state_dict"])
        model.validation = checkpoint["validation"]
        return model

    def load_weights(self) -> Self:
        """Load the published weights that were deferred."""
        for branch in self.branches.values():
            branch.backbone.load()
        return self

    # The two ways to predict.

    def predict_cached(self, runtime: Runtime, items: Items[Records]) -> np.ndarray:
        """Return the outputs of `predict_step` for all items, with `encode` done once for each file and kept."""
        features = {name: branch.features(runtime, items.sources[name]) for name, branch in self.branches.items()}
        return fitting.predict(runtime, self, {f"{name}_features": rows for name, rows in features.items()})

    def datamodule(self, data: PathLike, **options: Any) -> DataModule:
        if options.get("image_size") or options.get("transform"):
            raise InputError("a stored model decodes as it was trained, so it takes neither image_size nor transform")
        return super().datamodule(data, **options)

    def items_datamodule(self, items: Items[Records], size: int, transform: Transform) -> DataModule:
        """Return a DataModule that decodes as `predict` does."""
        files = {BATCH_KEYS[name]: (items.sources[name].paths, own) for name, own in self.decoders.items()}
        dataset = DecodedDataset(self.item_files(items), files, self.settings.skip_bad)
        return DataModule.of_test(dataset, self.settings.batch_size)

    def write_prediction(self, destination: Destination, prediction: Prediction, items: Items[Records]) -> list[Path]:
        return destination.write(prediction, record_of([self], items, prediction))

    def example_inputs(self, count: int) -> tuple[Tensor, ...]:
        """Return a batch for each argument of `forward`."""
        return (torch.ones(count, 3, *self.branches["photo"].decoder.shape[-3:-1]),)

    def to_onnx(self, file_path: Any = None, input_sample: Any = None, **options: Any) -> Any:
        """Export for any batch size. The file's metadata has the classes and the preprocessing, as JSON."""
        if self.not_exportable:
            raise InputError(f"this model does not export to ONNX: {self.not_exportable}")
        self.load_weights()
        options.setdefault("dynamo", True)
        if input_sample is None:
            input_sample = self.example_inputs(2)  # torch.export would fix a size of 1.
            if options["dynamo"]:
                options.setdefault("dynamic_shapes", [{0: "batch"}] * len(input_sample))
            else:
                names = options.setdefault("input_names", ["image", "depth"][: len(input_sample)])
                names = [*names, *options.setdefault("output_names", ["logits"])]
                options.setdefault("dynamic_axes", {name: {0: "batch"} for name in names})
        if not isinstance(file_path, str | Path):
            return super().to_onnx(file_path, input_sample, **options)
        import onnx

        require_writable(Path(file_path).parent)
        Path(file_path).parent.mkdir(parents=True, exist_ok=True)
        program = super().to_onnx(file_path, input_sample, **options)
        preprocessing = {name: branch.preprocessing for name, branch in self.branches.items()}
        metadata = {"classes": [*self.classes], "class_names": [*self.class_names], "preprocessing": preprocessing}
        exported = onnx.load(file_path, load_external_data=False)
        onnx.helper.set_model_props(exported, {key: json.dumps(value) for key, value in metadata.items()})
        with replacing(Path(file_path)) as file:
            file.write(exported.SerializeToString())
        return program


def estimate(models: Sequence[Baseline[Records]], items: Items[Records]) -> list[np.ndarray]:
    """Return what each model's `aggregate` gives, through the cache, and averaged over the models."""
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
    models: Sequence[Baseline[Records]], items: Items[Records], prediction: Prediction, places: Sequence[Path] = ()
) -> dict[str, object]:
    """Return what the run's JSON says of how it was made. `places` are the models' folders."""
    methods = dict.fromkeys(model.describe(items) for model in models)
    ensemble = f"The mean of the probabilities of {len(models)} models." if len(models) > 1 else ""
    specs, settings = [branch.backbone.spec for own in models for branch in own.branches.values()], models[0].settings
    pretrained = any(spec["pretrained"] for spec in specs)
    return {
        "method": " ".join(filter(None, [ensemble, *methods, prediction.method])),
        "pretrained": pretrained,
        "external_data": pretrained,
        "own_prompts": prediction.own_prompts,
        "backbones": [{"name": spec["name"], "revision": spec.get("revision")} for spec in specs],
        "seed": settings.seed,
        "settings": asdict(settings),
        "without_effect": sorted(settings.unused_keys()),
        "checkpoints": [
            {"path": str(place), "settings": asdict(model.settings), "validation": model.validation}
            for place, model in zip(places, models, strict=False)
        ],
        **items.record,
    }


def cached_features(
    branches: Mapping[str, Branch], sources: Mapping[str, Sources], settings: Settings
) -> dict[str, np.ndarray]:
    """Return each branch's features, with a row for each file."""
    with devices.running(settings) as runtime:
        features = {name: branches[name].features(runtime, own) for name, own in sources.items()}
        exit_unless_rank_zero()
    return {name: rows.all() for name, rows in features.items()}
