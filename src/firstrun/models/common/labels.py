"""A dataset's labels, put into the order of a module's classes.

A label is a position in its dataset's list of classes, and a logit is one in the module's. The two
lists may have another order, and the data may hold only some of the module's classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from firstrun.errors import InputError, abbreviated
from firstrun.io.arrays import name_of
from firstrun.io.files import folded


def positions_in(
    known: Sequence[str], given: Sequence[object], aliases: Sequence[str] = ()
) -> list[int | None]:
    """Return where each given name stands among the known ones; or None.

    Args:
        aliases: another name for each of the known ones.
    """
    if list(given) == list(known):
        return list(range(len(known)))
    # Later entries win, so an exact name comes before one in another case, and before an alias.
    positions: dict[str, int] = {}
    for spell, names in ((folded, aliases), (folded, known), (str, known)):
        positions |= {spell(name): position for position, name in enumerate(names)}
    names = [name_of(name) for name in given]
    return [positions.get(name, positions.get(folded(name))) for name in names]


def required_positions(
    known: Sequence[str], given: Sequence[object], kind: str, aliases: Sequence[str] = ()
) -> list[int]:
    """Return where each of the data's names stands among the module's, and refuse any other.

    Args:
        kind: what the names are called in the constructor and the DataModule, such as `classes`.
    """
    positions = positions_in(known, given, aliases)
    lacking = [name for name, position in zip(given, positions, strict=True) if position is None]
    if lacking:
        raise InputError(
            f"the data has {abbreviated(lacking)}, which is not among the module's {kind} "
            f"({abbreviated(known, 3)}); make a module with {kind}=data.{kind}, or train anew"
        )
    return [position for position in positions if position is not None]


def held_out_columns(known: Sequence[str], given: Sequence[str], kind: str) -> list[int]:
    """Return the module's column for each of the data's names. The two must have the same ones."""
    columns = required_positions(known, given, kind)
    if len(columns) != len(known):
        raise InputError(
            f"the module has {len(known)} {kind}, but the data {len(given)}; "
            "held-out answers can be compared only over the same ones"
        )
    return columns


def relabelled(labels: Tensor, positions: Sequence[int], count: int) -> Tensor:
    """Move labels from the data's classes to the module's.

    Args:
        labels: (B,) positions, with -1 for none; or (B, the data's classes) targets.
        positions: the module's position for each of the data's classes.
        count: the number of the module's classes. Those that the data lacks get targets of 0.
    """
    if list(positions) == list(range(count)):
        return labels
    lookup = torch.tensor(positions, dtype=torch.long, device=labels.device)
    if labels.ndim == 1:
        return torch.where(labels < 0, labels, lookup[labels])
    targets = labels.new_zeros(len(labels), count)
    return targets.index_add(1, lookup[: labels.shape[1]], labels)


def _naming_datasets(source: Any) -> list[Any]:
    """Return the datasets that list their classes, from inside any loaders, subsets and chains."""
    if getattr(source, "classes", None) is not None:
        return [source]
    if hasattr(source, "dataset"):
        return _naming_datasets(source.dataset)
    return [found for part in getattr(source, "datasets", ()) for found in _naming_datasets(part)]


def _naming_source(trainer: Trainer, loaders: Any, position: int) -> Any:
    """Return the dataset or DataModule whose `classes` a loader's labels count in; or None."""
    if isinstance(loaders, Mapping):
        loaders = list(loaders.values())
    loader = loaders[position] if isinstance(loaders, list | tuple) else loaders
    # A dataset of the user's own may wrap ours where it cannot be found.
    sources = _naming_datasets(loader) or _naming_datasets(getattr(trainer, "datamodule", None))
    if len({tuple(source.classes) for source in sources}) > 1:
        raise InputError(
            "these datasets list different classes, so their labels mean different things; "
            "give each the same `classes`"
        )
    return sources[0] if sources else None


class MatchLabels(Callback):
    """Has the module rename each batch's labels, just before its step.

    As a callback, it also works for a subclass that has steps and hooks of its own.
    """

    def _match(
        self, trainer: Trainer, module: Any, batch: Any, loaders: Any, position: int = 0
    ) -> None:
        if not isinstance(batch, dict) or "label" not in batch:
            return
        source = _naming_source(trainer, loaders, position)
        if source is not None:
            batch.update(module.matched_labels(batch, source))

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._match(trainer, module, batch, trainer.train_dataloader)

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._match(trainer, module, batch, trainer.val_dataloaders, dataloader_idx)

    def on_test_batch_start(
        self,
        trainer: Trainer,
        module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._match(trainer, module, batch, trainer.test_dataloaders, dataloader_idx)
