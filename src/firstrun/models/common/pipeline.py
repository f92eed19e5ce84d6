"""The way from a data folder to a module's inputs, and from its outputs to a run.

    read -> check_items -> [the module's predict_step] -> aggregate -> run -> write_prediction

None of this is the method, which is in the module. Each family has its subclass in `pipeline.py`.
A pipeline lasts for one prediction, so it may remember what that prediction saw; a module may not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from firstrun.cache import digest_of
from firstrun.cache.sources import Sources
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, PhotoDataset, Transform
from firstrun.datasets.writing import Destination, Prediction
from firstrun.errors import InputError
from firstrun.io.arrays import refuse_values
from firstrun.io.columns import naming

Records = TypeVar("Records")


@dataclass
class Items(Generic[Records]):
    """A data folder that has been read."""

    benchmark: Benchmark
    folder: Path
    records: Records  # As the family's dataset code gives them.
    sources: dict[str, Sources]  # The checked files of each input: photo, depth.
    options: Mapping[str, Any] = field(default_factory=dict)  # The task's, such as `topics`.

    @property
    def fingerprint(self) -> str:
        """A digest of the content of all the files."""
        digests = [source.fingerprint for source in self.sources.values()]
        if len(digests) == 1:
            return digests[0]
        return digest_of(digests)

    @property
    def record(self) -> dict[str, object]:
        """What a run's JSON says of its data."""
        return {
            "options": {name: str(value) for name, value in self.options.items()},
            "data": {"path": str(self.folder.resolve()), "fingerprint": self.fingerprint},
        }


class Pipeline(Generic[Records]):
    """Reads the items that a module predicts, and makes the run of its outputs.

    A family defines `read` and `run`. The other steps have defaults for one photo to an item.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def read(self, data: Path, *args: Any, **options: Any) -> Items[Records]:
        """Read the items to predict. Further arguments are the task's options."""
        raise NotImplementedError

    def check_items(self, items: Items[Records]) -> None:
        """Warn of, or refuse, items that do not suit the model, before the long work."""

    def item_files(self, items: Items[Records]) -> Sequence[Path]:
        """Return the file that each row of outputs stands for."""
        return items.sources["photo"].paths

    def make_datamodule(self, items: Items[Records], size: int, transform: Transform) -> DataModule:
        """Return a DataModule whose batches have `image`, `index` and `key`."""
        dataset = PhotoDataset(self.item_files(items), transform)
        return DataModule.of_test(dataset, self.model.settings.batch_size)

    def items_of(self, data: DataModule) -> Items[Records]:
        """Return the test items of one of the family's DataModules."""
        if data.test_folder is None:
            raise InputError(f"this {type(data).__name__} has nothing to predict; add test=FOLDER")
        with naming(data.columns, strict=False):  # Some titles may be the training table's.
            return data.items or self.read(data.test_folder, **data.options)

    @property
    def columns(self) -> int:
        """The number of outputs that `predict_step` gives for an item."""
        return len(self.model.classes)

    def check_outputs(self, values: np.ndarray, items: Items[Records]) -> None:
        """Refuse rows that `predict_step` cannot have given, such as logits or NaN."""
        if values.shape[1:] != (self.columns,):
            raise InputError(
                f"expected {self.columns} probabilities for each item, "
                f"not outputs of shape {values.shape}"
            )
        refuse_values(values, [path.name for path in self.item_files(items)])

    def aggregate(self, outputs: np.ndarray, items: Items[Records]) -> tuple[np.ndarray, ...]:
        """Turn the outputs of `predict_step` into the arrays that `run` takes.

        An ensemble averages these arrays, so whatever is not linear belongs here.
        """
        return (outputs,)

    def run(self, items: Items[Records], *arrays: np.ndarray) -> Prediction:
        """Make the decisions, and return the text of the run's files."""
        raise NotImplementedError

    def describe(self, items: Items[Records]) -> str:
        """Return the run's paragraph on the method."""
        return "The answers of the user's own network, written by firstrun."

    def write_prediction(
        self, destination: Destination, prediction: Prediction, items: Items[Records]
    ) -> list[Path]:
        """Write the run, if it passes `check`, and return its files."""
        method = f"{self.describe(items)} {prediction.method}".strip()
        record = {"method": method, **items.record}
        return destination.write_checked(prediction, record, items.folder, **items.options)
