"""An approximation of the organisers' baseline: histograms, and SVMs with an exponential chi-square kernel.

They used an online SVM and rescaled its margins over the test set; this is scikit-learn's SVC, unscaled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.media.clouds import DepthDecoder, camera_depth
from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder, read_photo

GAMMA, C = 1.0, 1.0


def _shares(bins: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(bins.astype(int).ravel(), minlength=count) / max(1, bins.size)


@dataclass(frozen=True)
class GreyHistogram(PhotoDecoder):
    size: int = 256
    dtype = np.float32  # type: ignore[assignment]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def decode(self, path: Path) -> np.ndarray:
        grey = np.asarray(read_photo(path).convert("L"), float)
        return _shares(np.round((grey - grey.min()) * (self.size - 1) / max(1, np.ptp(grey))), self.size)


@dataclass(frozen=True)
class DepthHistogram(DepthDecoder):
    size: int = 8
    dtype = np.float32  # type: ignore[assignment]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def decode(self, path: Path) -> np.ndarray:
        metres = camera_depth(path, self.unit)
        return _shares(np.minimum(metres[np.isfinite(metres)], self.size - 1), self.size)


def decoders(inputs: Sequence[str], depth_unit: str) -> dict[str, Decoder]:
    return {name: GreyHistogram() if name == "photo" else DepthHistogram(unit=depth_unit) for name in inputs}


def fit(histograms: np.ndarray, rooms: np.ndarray, objects: np.ndarray, room_count: int) -> dict[str, Any]:
    """One SVM for each room against the rest, and one for each object."""
    from sklearn.metrics.pairwise import chi2_kernel
    from sklearn.svm import SVC

    kernel = chi2_kernel(histograms, gamma=GAMMA)
    targets = np.hstack([np.eye(room_count)[rooms], objects]).T > 0
    duals, intercepts = np.zeros(targets.shape), np.where(targets.all(1), 1.0, -1.0)
    for n, target in enumerate(targets):
        if target.any() and not target.all():
            machine = SVC(C=C, kernel="precomputed").fit(kernel, target)
            duals[n, machine.support_], intercepts[n] = machine.dual_coef_[0], machine.intercept_[0]
    used = duals.any(0) | ~duals.any()
    return {"vectors": histograms[used], "duals": duals[:, used], "intercepts": intercepts, "rooms": room_count}


def classify(machines: dict[str, Any], histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rooms and objects as probabilities of 0 or 1: the baseline never abstains."""
    from sklearn.metrics.pairwise import chi2_kernel

    margins = chi2_kernel(histograms, machines["vectors"], gamma=GAMMA) @ machines["duals"].T + machines["intercepts"]
    cut = machines["rooms"]
    return np.eye(cut)[margins[:, :cut].argmax(1)], (margins[:, cut:] > 0).astype(float)
