"""A module's outputs on their way to a run: they carry their items' identity, and are put in order and checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstrun.datasets.loading import file_key
from firstrun.engine.feed import Batch
from firstrun.errors import InputError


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


def in_item_order(outputs: Any, files: Sequence[Path], folder: Path, rows: np.ndarray | None = None) -> np.ndarray:
    """Return a row of outputs for each of the files, which may be only some `rows` of their Dataset.

    Outputs that carry no identity go by their position.
    """
    batches = outputs if isinstance(outputs, list | tuple) else [outputs]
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
