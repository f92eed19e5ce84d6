"""One experiment tracker's run for a whole training, through Lightning's loggers."""

import os
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from firstrun.cluster import is_rank_zero
from firstrun.errors import InputError


def _numbers(figures: Mapping[str, object], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        key = prefix + "".join(
            letter if letter.isalnum() or letter in "_-./" else "_" for letter in str(name)
        )
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{key}/")
        elif isinstance(value, int | float):
            yield key, float(value)


class Tracker:
    """Logs to one tracker's run. `state` is kept in the model folder, so that a resumed training goes on in it."""

    def __init__(
        self, kind: str, folder: Path, settings: Mapping[str, object], state: Mapping[str, object]
    ) -> None:
        if kind == "auto":
            kind = "tensorboard" if find_spec("tensorboard") else "none"
        if kind != "none" and not find_spec(kind):
            raise InputError(f"logger={kind} needs its package: pip install {kind}")
        self.kind, self.folder, self.settings = kind if is_rank_zero() else "none", folder, settings
        self.state: dict[str, Any] = {"kind": kind, "run": None, "step": 0}
        if state.get("kind") == kind:
            self.state |= state
        self._logger: Any = None

    def _started(self) -> Any:
        from lightning.pytorch import loggers

        name, run = self.folder.resolve().name, self.state["run"]
        if self.kind == "tensorboard":
            logger: Any = loggers.TensorBoardLogger(
                self.folder, "tensorboard", "", default_hp_metric=False
            )
        elif self.kind == "wandb":
            logger = loggers.WandbLogger(name, self.folder, id=run, project="firstrun")
            self.state["run"] = logger.experiment.id
        else:
            store = (
                os.environ.get("MLFLOW_TRACKING_URI")
                or f"sqlite:///{self.folder.resolve() / 'mlflow.db'}"
            )
            logger = loggers.MLFlowLogger("firstrun", name, store, run_id=run)
            self.state["run"] = logger.run_id
        if run is None:  # MLflow refuses to change a run's settings, as more epochs would.
            logger.log_hyperparams(dict(self.settings))
        return logger

    def log(self, stage: str, figures: Mapping[str, object]) -> None:
        """Log every number among the figures, as STAGE/NAME."""
        if self.kind != "none":
            self._logger = self._logger or self._started()
            self.state["step"] += 1
            self._logger.log_metrics(dict(_numbers(figures, f"{stage}/")), self.state["step"])

    def close(self, status: str) -> None:
        """End the tracker's run, with the `status` "success" or "failed"."""
        if self._logger is not None:
            self._logger.finalize(status)
            if self.kind == "wandb":
                self._logger.experiment.finish(int(status != "success"))
