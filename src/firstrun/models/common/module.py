"""What every family's Lightning module has, around any network: the steps from a data folder to a run.

read -> encode -> classify -> aggregate -> run

`encode` takes pixels to features, and `forward` is `classify(encode(pixels))`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources
from firstrun.config import Settings
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import (
    USUAL_SIZE,
    DataModule,
    PathLike,
    PhotoDataset,
    Transform,
    file_key,
    photo_transform,
)
from firstrun.datasets.writing import Destination, Prediction, refuse_inside
from firstrun.engine import fitting
from firstrun.engine.checkpoints import Checkpoint, unwrapped
from firstrun.engine.feed import Batch
from firstrun.errors import InputError
from firstrun.io.arrays import refuse_values

Records = TypeVar("Records")
MakeOptimizer = Callable[[list[nn.Parameter]], torch.optim.Optimizer]
Predictions = Tensor | np.ndarray | Sequence[Tensor | np.ndarray]  # What `Trainer.predict` returns.
BATCH_KEYS = {"photo": "image", "depth": "depth"}


class Outputs(Tensor):
    """A batch's predictions, with each row's `index` and `key` as `identity`. It follows them through `torch.cat`."""

    identity: Tensor

    @classmethod
    def of(cls, values: Tensor, batch: Batch) -> Tensor:
        """Return the values on the CPU, marked with the batch's items if it names them."""
        if "index" not in batch or "key" not in batch:
            return values.cpu()
        return cls._marked(values.cpu(), torch.stack([batch["index"], batch["key"]], 1).cpu())

    @classmethod
    def _marked(cls, values: Tensor, identity: Tensor) -> "Outputs":
        marked = values.as_subclass(cls)
        marked.identity = identity
        return marked

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Every other operation gives a plain tensor, since it may move the rows.
        result = Tensor.__torch_function__(function, (Tensor,), args, kwargs)
        if function is torch.cat and all(hasattr(part, "identity") for part in args[0]):
            identity = torch.cat([part.identity for part in args[0]])
            return cls._marked(result, identity) if len(identity) == len(result) else result
        return result


def in_item_order(
    outputs: Predictions, files: Sequence[Path], folder: Path, rows: np.ndarray | None = None
) -> np.ndarray:
    """Return a row of outputs for each of the files, which may be only some `rows` of their Dataset.

    Outputs that carry no identity go by their position.
    """
    batches = outputs if isinstance(outputs, Sequence) else [outputs]
    joined = torch.cat([batch if torch.is_tensor(batch) else torch.as_tensor(batch) for batch in batches])
    values = joined.detach().to("cpu", torch.promote_types(joined.dtype, torch.float32)).numpy()
    if hasattr(joined, "identity"):
        indexes = joined.identity[:, 0].numpy()
        wanted = zip(range(len(files)) if rows is None else rows.tolist(), map(file_key, files), strict=True)
        if not {*map(tuple, joined.identity.tolist())} <= {*wanted}:
            raise InputError(f"these outputs are for other data than {folder}; predict on the DataModule that you name")
        values = values[np.unique(indexes, return_index=True)[1]]
    if len(values) != len(files):
        raise InputError(f"got {len(values)} outputs, but {folder} has {len(files)} items; predict on one device")
    return values


@dataclass
class Items(Generic[Records]):
    """A data folder that has been read: the family's records, and the checked files of each branch."""

    benchmark: Benchmark
    folder: Path
    records: Records
    sources: dict[str, Sources]
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        digests = [own.fingerprint for own in self.sources.values()]
        return digests[0] if len(digests) == 1 else digest_of(digests)

    @property
    def record(self) -> dict[str, object]:
        """What a run's JSON says of its data."""
        options = {name: str(value) for name, value in self.options.items()}
        return {"options": options, "data": {"path": str(self.folder.resolve()), "fingerprint": self.fingerprint}}


class TaskModule(LightningModule, Generic[Records]):
    """A network, with what it takes to predict a benchmark's data and write its run."""

    benchmark: Benchmark
    classes: Sequence[str] = ()
    settings: Any = Settings(batch_size=32)
    image_size: int = USUAL_SIZE  # These two are for a user's network, and follow its training's DataModule.
    eval_transform: Transform | None = None
    remembered: ClassVar[tuple[str, ...]] = ("image_size",)  # What a checkpoint keeps of that DataModule.
    crops: ClassVar[bool] = False  # Whether the usual transform takes a photo's centre, or squeezes all of it.

    def __init__(self, network: nn.Module, lr: float, weight_decay: float, optimizer: MakeOptimizer | None) -> None:
        super().__init__()
        self.network: Any = network
        self.lr, self.weight_decay, self.make_optimizer = lr, weight_decay, optimizer

    def keep_hyperparameters(self, **values: object) -> None:
        """Save plain values as hyperparameters. The network, loss and optimiser are code, and are given again."""
        self.save_hyperparameters(*values.keys() & inspect.signature(type(self)).parameters.keys() or [values])
        self.hparams.update(values)  # Lightning took the arguments as given, and an array would not load safely.

    # What a family defines.

    def read(self, data: Path, *args: Any, **options: Any) -> Items[Records]:
        """Read the items to predict. Further arguments are the task's options."""
        raise NotImplementedError

    def check_items(self, items: Items[Records]) -> None:
        """Warn of, or refuse, items that do not suit this model, before the long work."""

    def aggregate(self, outputs: np.ndarray, items: Items[Records]) -> tuple[np.ndarray, ...]:
        """Turn the outputs of `predict_step` into the arrays that an ensemble averages, and `run` takes."""
        return (outputs,)

    def run(self, items: Items[Records], *arrays: np.ndarray) -> Prediction:
        """Make the decisions, and return the text of the run's files."""
        raise NotImplementedError

    def describe(self, items: Items[Records]) -> str:
        """Return the run's paragraph on the method."""
        return "The answers of the user's own network, written by firstrun."

    def item_files(self, items: Items[Records]) -> Sequence[Path]:
        """Return the file that each row of outputs stands for."""
        return items.sources["photo"].paths

    def check_outputs(self, values: np.ndarray, items: Items[Records], columns: int | None = None) -> None:
        """Refuse rows that `predict_step` cannot have given."""
        if values.shape[1:] != (columns := columns or len(self.classes),):
            raise InputError(f"expected {columns} probabilities for each item, not outputs of shape {values.shape}")
        refuse_values(values, [path.name for path in self.item_files(items)])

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
        """Return a DataModule for `Trainer.predict` on a data folder. It takes the options of `firstrun.predict`.

        A baseline decodes as `predict` does. Your own network gets `transform`, or the usual one at `image_size`; by
        default, those of the DataModule that it was fitted on.
        """

        folder = self.benchmark.data_folder(Path(data))
        items = self.read(folder, **self.benchmark.only_options("predict", options))
        self.check_items(items)
        size = image_size or self.image_size
        transform = transform or (None if image_size else self.eval_transform) or photo_transform(size, self.crops)
        module = self.items_datamodule(items, size, transform)
        module.batch_size, module.num_workers = batch_size or module.batch_size, num_workers
        module.classes, module.test_folder, module.items = self.classes, folder, items
        return module

    def items_datamodule(self, items: Items[Records], size: int, transform: Transform) -> DataModule:
        """Return a DataModule whose batches have `image`, `index` and `key`."""
        return DataModule.of_test(PhotoDataset(self.item_files(items), transform), self.settings.batch_size)

    def write_run(
        self, outputs: Predictions, data: DataModule, out: PathLike, team: str = "firstrun", run: int = 1
    ) -> list[Path]:
        """Write the run for what `Trainer.predict(self, data)` returned, and return its files, headline first."""
        items = self.items_of(data)
        refuse_inside(Path(out), [items.folder])
        destination = Destination(items.benchmark, Path(out), team, run, items.options.values())
        values = in_item_order(outputs, self.item_files(items), items.folder)
        self.check_outputs(values, items)
        return self.write_prediction(destination, self.run(items, *self.aggregate(values, items)), items)

    def write_prediction(self, destination: Destination, prediction: Prediction, items: Items[Records]) -> list[Path]:
        record = {"method": f"{self.describe(items)} {prediction.method}".strip(), **items.record}
        return destination.write_checked(prediction, record, items.folder, **items.options)

    def items_of(self, data: DataModule) -> Items[Records]:
        """Return the test items of one of the family's DataModules."""
        if data.test_folder is None:
            raise InputError(f"this {type(data).__name__} has nothing to predict; add test=FOLDER")
        return data.items or self.read(data.test_folder, **data.options)

    def on_fit_start(self) -> None:
        """Remember how the network is shown its validation items, for `datamodule`."""
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, DataModule):
            for name in ("eval_transform", *self.remembered):
                setattr(self, name, getattr(data, name, getattr(self, name)))

    def on_save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint |= {name: int(getattr(self, name)) for name in self.remembered}

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Match the checkpoint's tensor names to a network that was wrapped or compiled then, or is now."""
        for name in checkpoint.keys() & self.remembered:
            setattr(self, name, checkpoint[name])
        own = {unwrapped(key): key for key in self.state_dict()}
        if len(own) == len(self.state_dict()):
            state = checkpoint["state_dict"]
            checkpoint["state_dict"] = {own.get(unwrapped(key), key): value for key, value in state.items()}

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Return AdamW, or `optimizer(parameters)`, with a warm-up and a cosine decay."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if self.make_optimizer:
            return fitting.with_schedule(self.make_optimizer(parameters), self)
        return fitting.with_schedule(torch.optim.AdamW(parameters, self.lr, weight_decay=self.weight_decay), self)
