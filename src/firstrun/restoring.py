"""Opening a model: one from `train` in any format, or another program's checkpoint."""

import os
from collections.abc import Mapping
from pathlib import Path

from firstrun.config import Settings
from firstrun.configuring import Request
from firstrun.engine.checkpoints import load_model
from firstrun.errors import FileError
from firstrun.io.terminal import warn
from firstrun.migrations.folders import upgrade_settings
from firstrun.migrations.stale_tuning import FAULT, has_stale_tuning
from firstrun.models.common.baseline import BACKBONE_KEYS, Baseline
from firstrun.models.common.weights import checkpoint_in
from firstrun.tasks import Task, all_tasks, find

ONLY_TRAINING = frozenset({"epochs", "lr", "logger"})


def _class_of(task: Task, name: str, settings: Settings) -> type[Baseline]:
    """Return the baseline that a checkpoint names."""
    if name == task.model().__name__:
        return task.method_for(settings).model()
    from firstrun.migrations.methods import AdaptingPlaces, AttentionPlants, LearnedBoundary
    from firstrun.models.rooms.svm import OrganisersBaseline

    others: list[type[Baseline]] = [
        OrganisersBaseline,
        AdaptingPlaces,
        AttentionPlants,
        LearnedBoundary,
    ]
    return {kind.__name__: kind for kind in others}[name]


def restore(
    place: Path,
    task: str | None,
    config: str | os.PathLike[str] | None,
    overrides: Mapping[str, object],
) -> Baseline:
    """Return the model in a folder or a checkpoint file. Without `task`, it may be of any."""
    for named in [find(task)] if task else all_tasks().values() if checkpoint_in(place) else []:
        if named.foreign_model:
            request = Request.of(named, config, overrides)
            if model := named.foreign_model()(place, request.for_training(), request.own):
                request.warn_of_unused(model.settings, ONLY_TRAINING)
                return model
    checkpoint = load_model(place, task)
    if checkpoint.get("firstrun") == "0.4.0" and has_stale_tuning(
        place if place.is_dir() else place.parent
    ):
        warn(f"{place} {FAULT}")
    request, version = Request.of(find(checkpoint["task"]), config, overrides), checkpoint["format"]
    stored = checkpoint["settings"] if version < 4 else checkpoint["hyper_parameters"]["settings"]
    settings = request.for_checkpoint(place, upgrade_settings(stored, version))
    request.warn_of_unused(settings)
    try:
        if version < 4:
            from firstrun.migrations.models import upgrade_model

            return upgrade_model(place, checkpoint, settings)
        for key in BACKBONE_KEYS.values():
            if (spec := checkpoint["hyper_parameters"].get(key) or {}).get(
                "paired"
            ):  # An old model, saved again.
                from firstrun.migrations.methods import restore_paired

                checkpoint["hyper_parameters"][key] = restore_paired(
                    spec, getattr(settings, key), key
                )
        return _class_of(request.task, checkpoint["baseline"], settings).from_checkpoint(
            checkpoint, settings
        )
    except (RuntimeError, KeyError) as error:
        cause = " ".join(str(error).split())[:200]
        raise FileError(
            place, f"its tensors do not fit the network ({cause}); is it the same backbone?"
        ) from None
