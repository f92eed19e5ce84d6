"""One experiment tracker's run for a whole training, through Lightning's loggers."""

import os
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from firstrun.cluster import is_rank_zero
from firstrun.errors import InputError


def _numbers(figures: Mapping[str, object], prefix: str) -> Iterator[tuple[str, float]]:
    """Yield every number in nested figures, under a name such as PREFIX/outer/inner."""
    for name, value in figures.items():
        # MLflow refuses names with anything but letters, digits and these few signs.
        key = prefix + re.sub(r"[^\w./-]", "_", str(name))
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{key}/")
        elif isinstance(value, int | float):
            yield key, float(value)


class Tracker:
    """Logs all the stages of a training to one run, which starts with the first figures.

    Args:
        kind: the setting `logger`.
        folder: the model folder.
        settings: are logged as the run's hyperparameters.
        state: the `state` of an earlier Tracker of this folder, whose run then goes on.
    """

    def __init__(
        self, kind: str, folder: Path, settings: Mapping[str, object], state: Mapping[str, object]
    ) -> None:
        if kind == "auto":
            kind = "tensorboard" if find_spec("tensorboard") else "none"
        if kind != "none" and not find_spec(kind):
            raise InputError(f"logger={kind} needs its package: pip install {kind}")

        self.kind = kind if is_rank_zero() else "none"
        self.folder = folder
        self.settings = settings
        self.state: dict[str, Any] = {"kind": kind, "run": None, "step": 0}
        if state.get("kind") == kind:
            self.state.update(state)
        self._logger: Any = None

    def _start(self) -> Any:
        from lightning.pytorch import loggers  # Late, so that `train` checks its data first.

        name = self.folder.resolve().name
        earlier_run = self.state["run"]
        logger: Any
        if self.kind == "tensorboard":
            logger = loggers.TensorBoardLogger(
                self.folder, name="tensorboard", version="", default_hp_metric=False
            )
        elif self.kind == "wandb":
            logger = loggers.WandbLogger(name, self.folder, id=earlier_run, project="firstrun")
            self.state["run"] = logger.experiment.id
        else:
            local_store = f"sqlite:///{self.folder.resolve() / 'mlflow.db'}"
            store = os.environ.get("MLFLOW_TRACKING_URI") or local_store
            logger = loggers.MLFlowLogger("firstrun", name, store, run_id=earlier_run)
            self.state["run"] = logger.run_id

        if earlier_run is None:  # MLflow refuses to change a run's settings, as more epochs would.
            logger.log_hyperparams(dict(self.settings))
        return logger

    def log(self, stage: str, figures: Mapping[str, object]) -> None:
        """Log every number among the figures, as STAGE/NAME."""
        if self.kind == "none":
            return
        if self._logger is None:
            self._logger = self._start()
        self.state["step"] += 1
        self._logger.log_metrics(dict(_numbers(figures, f"{stage}/")), self.state["step"])

    def close(self, status: str) -> None:
        """End the tracker's run, with the `status` "success" or "failed"."""
        if self._logger is None:
            return
        self._logger.finalize(status)
        if self.kind == "wandb":
            exit_code = 0 if status == "success" else 1
            self._logger.experiment.finish(exit_code)
