"""What a baseline adds to its family's module: settings, and a checkpoint that rebuilds it.

All that a baseline has learned is in its `state_dict`, and its constructor's arguments are its
hyperparameters. A Trainer runs `encode` and `classify` on a DataModule. The command line takes the
first half from the cache, and passes it to the same `predict_step`; see `prediction.py`.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from firstrun.config import OwnBackbone, Settings, names_own_class, stored_settings
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, PathLike
from firstrun.engine.checkpoints import Checkpoint
from firstrun.engine.folder import known_settings
from firstrun.errors import InputError
from firstrun.models.common import own
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch
from firstrun.models.common.loading import backbone_of
from firstrun.models.common.module import TaskModule
from firstrun.models.common.prediction import BaselinePipeline
from firstrun.version import FORMAT, __version__

# The name of each input's backbone, as a setting and as a hyperparameter.
BACKBONE_KEYS = {"photo": "backbone", "depth": "depth_backbone"}
GivenSettings = Settings | Mapping[str, Any]  # As `train` has them, or as a checkpoint keeps them.


class Baseline(TaskModule):
    """The first base of each baseline.

    A baseline's constructor calls `typed_settings` first, and `save_arguments` last.
    """

    settings_class: ClassVar[type[Settings]]
    pipeline_class: ClassVar[type[BaselinePipeline[Any]]]
    # The value of the setting `method` that this class stands for; None if it has them all.
    implements: ClassVar[str | None] = None
    stored_as: ClassVar[str] = ""  # Its name in a checkpoint, if that is not the class's own.
    not_exportable: ClassVar[str] = ""  # Why the method is no network that ONNX can hold.
    validation: dict[str, object]  # The figures that `train` printed.

    @property
    def branches(self) -> dict[str, Branch]:
        """Each input's way from a file to features."""
        return {"photo": self.network}

    @property
    def backbone(self) -> nn.Module:
        """The part that Lightning's `BackboneFinetuning` freezes and thaws."""
        return self.network

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let `.to(dtype)` change only the backbones. All after them needs float32's bits."""
        changing = set()
        for branch in self.branches.values():
            net = branch.backbone.net
            # Fisher vectors have no parameters, and need float32 too.
            if net is not None and list(net.parameters()):
                gradients = [parameter.grad for parameter in net.parameters()]
                changing |= {
                    id(tensor) for tensor in (*net.parameters(), *net.buffers(), *gradients)
                }

        def moved(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            if id(tensor) in changing or result.dtype == tensor.dtype:
                return result
            return tensor.to(result.device)

        return super()._apply(moved, recurse)

    # Building it.

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: Any) -> Branch:
        """Return the photos' branch around a backbone."""
        raise NotImplementedError

    @classmethod
    def new_branches(cls, settings: Any) -> dict[str, Branch]:
        """Return the branches before any training."""
        return {"photo": cls.make_branch(backbone_of(settings), settings)}

    @classmethod
    def untrained(cls, benchmark: Benchmark, settings: Any) -> Self:
        """Return the baseline of a task that needs no training."""
        raise NotImplementedError

    @classmethod
    def typed_settings(cls, settings: GivenSettings) -> Any:
        """Return the settings as a `settings_class`. A file's may not name code to import."""
        if not isinstance(settings, Settings):
            settings = {**settings, **own.recall(settings)}
            for key in BACKBONE_KEYS.values():
                name = settings.get(key, "")
                if names_own_class(name) and not isinstance(name, OwnBackbone):
                    raise InputError(
                        "this model has a network of your own; "
                        f"open it by firstrun.load(MODEL, {key}=CLASS)"
                    )
            settings = cls.settings_class(**known_settings(settings, cls.settings_class))

        method = getattr(settings, "method", None)
        if cls.implements and method != cls.implements:
            raise InputError(
                f"a model of method={method} is no {cls.__name__}; open it by firstrun.load(MODEL)"
            )
        return settings

    def save_arguments(self, settings: Settings, **arguments: object) -> None:
        """Make the constructor's arguments, as plain values, the hyperparameters."""
        self.settings = settings
        self.validation = {}
        self.hparams.clear()
        self.hparams.update(arguments)
        self.hparams["settings"] = stored_settings(settings)
        for name, branch in self.branches.items():
            key = BACKBONE_KEYS[name]
            self.hparams[key] = branch.backbone.spec
            network = getattr(branch.backbone.net, "model", None)
            if network is not None and isinstance(getattr(settings, key), OwnBackbone):
                tokens = self.hparams["settings"].setdefault(own.TOKENS, {})
                tokens[key] = own.remember(network)
        self.eval()

    # The checkpoint.

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Mark the checkpoint, and leave out the published weights that are unchanged."""
        # A user's subclass is stored as the class of ours that it extends.
        bases = type(self).__mro__
        our_class = next(base for base in bases if base.__module__.startswith("firstrun."))
        checkpoint["format"] = FORMAT
        checkpoint["task"] = self.benchmark.name
        checkpoint["firstrun"] = __version__
        checkpoint["baseline"] = self.stored_as or our_class.__name__
        checkpoint["validation"] = dict(self.validation)

        prefixes = {module: f"{name}." for name, module in self.named_modules()}
        for name, branch in self.branches.items():
            backbone = branch.backbone
            spec = backbone.spec | {"tuned": backbone.tuned}
            checkpoint["hyper_parameters"][BACKBONE_KEYS[name]] = spec
            if backbone.named and not spec["tuned"]:
                checkpoint["state_dict"] = {
                    key: tensor
                    for key, tensor in checkpoint["state_dict"].items()
                    if not key.startswith(prefixes[backbone])
                }

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        self.validation = checkpoint.get("validation", {})
        self.load_weights()

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, settings: Settings) -> Self:
        """Rebuild the baseline with these settings.

        Unlike `load_from_checkpoint`, this defers published weights, which a prediction from
        cached features never needs.
        """
        arguments = checkpoint["hyper_parameters"] | {"settings": settings}
        model = cls(**arguments)
        model.load_state_dict(checkpoint["state_dict"])
        model.validation = checkpoint["validation"]
        return model

    def load_weights(self) -> Self:
        """Load the published weights that were deferred."""
        for branch in self.branches.values():
            branch.backbone.load()
        return self

    # Using it.

    def pipeline(self) -> BaselinePipeline[Any]:
        return self.pipeline_class(self)

    def example_inputs(self, count: int) -> dict[str, Tensor]:
        return self.pipeline().example_inputs(count)

    @property
    def preprocessing(self) -> dict[str, object]:
        return {name: branch.preprocessing for name, branch in self.branches.items()}

    def datamodule(self, data: PathLike, **options: Any) -> DataModule:
        if options.get("image_size") or options.get("transform"):
            raise InputError(
                "a stored model decodes as it was trained, "
                "so it takes neither image_size nor transform"
            )
        return super().datamodule(data, **options)

    def to_onnx(self, file_path: Any = None, input_sample: Any = None, **options: Any) -> Any:
        if self.not_exportable:
            raise InputError(f"this model does not export to ONNX: {self.not_exportable}")
        self.load_weights()
        return super().to_onnx(file_path, input_sample, **options)
