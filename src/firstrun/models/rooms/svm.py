"""An approximation of the organisers' baseline: histograms, and SVMs with an exponential chi-square kernel.

They used an online SVM and rescaled its margins over the test set; this is scikit-learn's SVC, unscaled.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from sklearn.metrics.pairwise import chi2_kernel
from sklearn.svm import SVC
from torch import Tensor, nn

from firstrun.cache.sources import Sources, decoded
from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.rooms.frame import Frame, Labels
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.splits import Split
from firstrun.engine import fitting
from firstrun.engine.devices import Runtime
from firstrun.errors import InputError
from firstrun.media.clouds import DepthDecoder, camera_depth
from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder, read_photo
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Fitted
from firstrun.models.common.prediction import Answer, BaselinePipeline
from firstrun.models.rooms.custom import RoomObjectClassifier
from firstrun.models.rooms.pipeline import (
    Features,
    Frames,
    RoomPipeline,
    identify_frame,
    warn_missing_depth,
)
from firstrun.models.rooms.settings import RoomSettings

GAMMA, C = 1.0, 1.0


def _shares(bins: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(bins.astype(int).ravel(), minlength=count) / max(1, bins.size)


@dataclass(frozen=True)
class GreyHistogram(PhotoDecoder):
    size: int = 256
    dtype = np.float32

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def decode(self, path: Path) -> np.ndarray:
        grey = np.asarray(read_photo(path).convert("L"), float)
        return _shares(
            np.round((grey - grey.min()) * (self.size - 1) / max(1, np.ptp(grey))), self.size
        )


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


class OrganisersPipeline(BaselinePipeline[tuple[Labels | None, list[Frame]]], RoomPipeline):
    @property
    def decoders(self) -> dict[str, Decoder]:
        both = {
            "photo": GreyHistogram(),
            "depth": DepthHistogram(unit=self.model.settings.depth_unit),
        }
        return {name: both[name] for name in self.model.inputs}

    def histograms(self, sources: Mapping[str, Sources]) -> dict[str, np.ndarray]:
        cached = {
            name: decoded(sources[name], own, self.model.settings, "features")
            for name, own in self.decoders.items()
        }
        warn_missing_depth(features := {name: rows.all() for name, rows in cached.items()})
        return features

    def predict_cached(self, runtime: Runtime, items: Frames) -> np.ndarray:
        histograms = self.histograms(items.sources)
        return fitting.predict(
            runtime, self.model, {f"{name}_features": rows for name, rows in histograms.items()}
        )

    def identify(self, files: Sequence[Path]) -> list[Answer]:
        return identify_frame(self, files)[0]

    def describe(self, items: Frames) -> str:
        return (
            f"An approximation of the organisers' baseline: histograms of the {' and '.join(self.model.inputs)}, and "
            "scikit-learn SVMs with an exponential chi-square kernel, one for each room and each object."
        )


class OrganisersBaseline(Baseline, RoomObjectClassifier):
    """One SVM for each room against the rest, and one for each object. Its decoders give the histograms."""

    settings_class = RoomSettings
    pipeline_class = OrganisersPipeline
    implements = "svm"
    not_exportable = "the organisers' SVMs are no network"

    def __init__(
        self,
        settings: GivenSettings,
        rooms: Sequence[str],
        objects: Sequence[str],
        inputs: Sequence[str],
        calibrated_on: Sequence[str] = (),
    ) -> None:
        own = self.typed_settings(settings)
        super().__init__(nn.Identity(), rooms, objects)
        self.inputs, self.calibrated_on = list(inputs), list(calibrated_on)
        self.machines = Fitted("vectors", "duals", "intercepts")
        labels = {"rooms": self.rooms, "objects": self.objects}
        self.save_arguments(own, **labels, inputs=self.inputs, calibrated_on=self.calibrated_on)

    @property
    def branches(self) -> dict[str, Branch]:
        return {}

    def fit(self, histograms: np.ndarray, rooms: np.ndarray, objects: np.ndarray) -> None:
        kernel = chi2_kernel(histograms, gamma=GAMMA)
        targets = np.hstack([np.eye(len(self.rooms))[rooms], objects]).T > 0
        duals, intercepts = np.zeros(targets.shape), np.where(targets.all(1), 1.0, -1.0)
        for n, target in enumerate(targets):
            if target.any() and not target.all():
                machine = SVC(C=C, kernel="precomputed").fit(kernel, target)
                duals[n, machine.support_], intercepts[n] = (
                    machine.dual_coef_[0],
                    machine.intercept_[0],
                )
        used = duals.any(0) | ~duals.any()
        self.machines.fill(vectors=histograms[used], duals=duals[:, used], intercepts=intercepts)

    def encode(  # type: ignore[override]
        self, photo: Tensor | None, depth: Tensor | None = None, points: Tensor | None = None
    ) -> Features:
        return {name: own for name, own in (("photo", photo), ("depth", depth)) if own is not None}

    def classify(self, features: Features) -> Tensor:
        """Return logits that are as good as certain, since that baseline never abstains."""
        histograms, cut = torch.cat([features[name] for name in self.inputs], 1), len(self.rooms)
        vectors, duals, intercepts = (own.cpu().numpy() for own in self.machines.buffers())
        margins = chi2_kernel(histograms.cpu().numpy(), vectors, gamma=GAMMA) @ duals.T + intercepts
        answers = np.hstack([np.eye(cut)[margins[:, :cut].argmax(1)], margins[:, cut:] > 0])
        return torch.from_numpy(200 * answers - 100).to(histograms)

    def configure_optimizers(self) -> NoReturn:
        raise InputError(
            "the organisers' SVMs have nothing to tune by gradient; train them again on more frames"
        )


def train(
    labelled: LabelledFrames, sources: Mapping[str, Sources], settings: RoomSettings
) -> OrganisersBaseline:
    rooms, objects = labelled.vocabulary.rooms, labelled.vocabulary.objects
    model = OrganisersBaseline(
        settings, rooms, objects, list(sources), labelled.calibrated_on(sources)
    )
    histograms = np.hstack(list(OrganisersPipeline(model).histograms(sources).values()))
    exit_unless_rank_zero()
    rows = Split.named(
        len(labelled.frames) - labelled.validation, labelled.validation, settings
    ).final
    model.fit(histograms[rows], labelled.rooms[rows], labelled.objects[rows])
    return model
