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
Predictions = Tensor | Sequence[Tensor]

# The names of torch's functions that join batches, and of those that leave each row in its place.
# Any other may move the rows, so it gives a plain tensor.
_JOINING = {"cat", "concat", "concatenate", "vstack", "row_stack"}
_ROW_BY_ROW = {
    *("to", "cpu", "cuda", "float", "double", "half", "bfloat16", "clone", "detach", "contiguous"),
    *("add", "sub", "rsub", "mul", "div", "rdiv", "pow", "sqrt", "log", "exp", "clamp", "clip"),
    *("maximum", "minimum", "lerp", "softmax", "normalize"),
}


class Outputs(Tensor):
    """A batch's predictions, which keep their items when they are joined, averaged or saved."""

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
        name = getattr(function, "__name__", "").strip("_")
        arguments = [*args, *(kwargs or {}).values()]
        identity = None
        if name in _JOINING:
            identity = _joined_identity(arguments[0])
        elif name in _ROW_BY_ROW:
            identity = _shared_identity(arguments)
        # Batches may also be joined side by side, which gives fewer rows.
        if identity is None or result.shape[:1] != identity.shape[:1]:
            return result
        return cls._marked(result, identity)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        # `torch.load` takes no unknown class, but a plain tensor may have attributes.
        plain = self.as_subclass(Tensor)
        plain.identity = self.identity  # type: ignore[attr-defined]
        return plain.__reduce_ex__(protocol)


def _joined_identity(batches: Sequence[Any]) -> Tensor | None:
    if not all(hasattr(batch, "identity") for batch in batches):
        return None
    return torch.cat([batch.identity for batch in batches])


def _shared_identity(arguments: Sequence[Any]) -> Tensor | None:
    """Return the items of the arguments that have any, if they are the same in the same order."""
    first, *others = [argument.identity for argument in arguments if hasattr(argument, "identity")]
    if all(torch.equal(first, other) for other in others):
        return first
    return None


def in_item_order(
    outputs: Predictions, files: Sequence[Path], folder: Path, rows: np.ndarray | None = None
) -> np.ndarray:
    """Sort the outputs into the order of their items.

    Args:
        outputs: what `Trainer.predict` returned.
        files: the file of each item.
        folder: where they came from, for error messages.
        rows: the files' indexes in their Dataset, if they are only a part of it.

    Returns:
        (files, outputs), in float32 or better.
    """
    batches = list(outputs) if isinstance(outputs, Sequence) else [outputs]
    identity = _joined_identity(batches) if batches else None
    if identity is None:
        raise InputError(
            "these outputs no longer know their items, so their order cannot be checked; "
            "give what `Trainer.predict` returned. For rows that you know to be in the order of "
            "`firstrun.items`, use `firstrun.write_run`"
        )

    if rows is None:
        rows = np.arange(len(files))
    expected = set(zip(rows.tolist(), map(file_key, files), strict=True))
    if not set(map(tuple, identity.tolist())) <= expected:
        raise InputError(
            f"these outputs are for other data than {folder}; "
            "predict on the DataModule that you name"
        )

    joined = torch.cat(batches).detach()
    values = joined.to("cpu", torch.promote_types(joined.dtype, torch.float32)).numpy()
    # This also drops the repeats with which DDP pads the processes' shares.
    _, first_rows = np.unique(identity[:, 0].cpu().numpy(), return_index=True)
    if len(first_rows) != len(files):
        raise InputError(
            f"got {len(first_rows)} outputs, but {folder} has {len(files)} items; "
            "predict on one device"
        )
    return values[first_rows]
