"""Predictions that know which items they are for, so that their order does not matter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstrun.datasets.loading import file_key
from firstrun.engine.feed import Batch
from firstrun.errors import InputError

# What `Trainer.predict` returns, or the user's concatenation of it.
Predictions = Tensor | np.ndarray | Sequence[Tensor | np.ndarray]


class Outputs(Tensor):
    """A batch's predictions, which carry their items through `torch.cat`."""

    identity: Tensor  # (rows, 2): each row's `index` in its Dataset, and its file's `key`.

    @classmethod
    def of(cls, values: Tensor, batch: Batch) -> Tensor:
        """Return the values on the CPU, marked with the batch's items if it names them."""
        if "index" not in batch or "key" not in batch:
            return values.cpu()
        identity = torch.stack([batch["index"], batch["key"]], dim=1)
        return cls._marked(values.cpu(), identity.cpu())

    @classmethod
    def _marked(cls, values: Tensor, identity: Tensor) -> "Outputs":
        marked = values.as_subclass(cls)
        marked.identity = identity
        return marked

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = Tensor.__torch_function__(function, (Tensor,), args, kwargs)
        if function is not torch.cat:
            # Any other operation may move the rows, so it gives a plain tensor.
            return result

        parts = args[0]
        if not all(hasattr(part, "identity") for part in parts):
            return result
        identity = torch.cat([part.identity for part in parts])
        if len(identity) != len(result):  # They were joined along another axis.
            return result
        return cls._marked(result, identity)


def _concatenate(outputs: Predictions) -> Tensor:
    if not isinstance(outputs, Sequence):
        outputs = [outputs]
    batches = []
    for batch in outputs:
        if not isinstance(batch, Tensor):
            batch = torch.as_tensor(batch)
        batches.append(batch)
    return torch.cat(batches)


def in_item_order(
    outputs: Predictions, files: Sequence[Path], folder: Path, rows: np.ndarray | None = None
) -> np.ndarray:
    """Sort the outputs into the order of their items. Those without an identity go by position.

    Args:
        outputs: what `Trainer.predict` returned.
        files: the file of each item.
        folder: where they came from, for error messages.
        rows: the files' indexes in their Dataset, if they are only a part of it.

    Returns:
        (files, outputs), in float32 or better.
    """
    joined = _concatenate(outputs)
    dtype = torch.promote_types(joined.dtype, torch.float32)
    values = joined.detach().to("cpu", dtype).numpy()

    if hasattr(joined, "identity"):
        if rows is None:
            rows = np.arange(len(files))
        expected = set(zip(rows.tolist(), map(file_key, files), strict=True))
        found = set(map(tuple, joined.identity.tolist()))
        if not found <= expected:
            raise InputError(
                f"these outputs are for other data than {folder}; "
                "predict on the DataModule that you name"
            )
        # This also drops the repeats with which DDP pads the processes' shares.
        _, first_rows = np.unique(joined.identity[:, 0].numpy(), return_index=True)
        values = values[first_rows]

    if len(values) != len(files):
        raise InputError(
            f"got {len(values)} outputs, but {folder} has {len(files)} items; predict on one device"
        )
    return values
