"""An approximation of the organisers' baseline: histograms, and support vector machines.

A frame is described by the histograms of its grey levels and of its depths. Each room and each
object has an SVM with an exponential chi-square kernel. The organisers used an online SVM and
rescaled its margins over the test set; this is scikit-learn's SVC, unscaled.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import torch
from sklearn.metrics.pairwise import chi2_kernel
from sklearn.svm import SVC
from torch import Tensor, nn

from firstrun.cache.sources import Sources, decoded
from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.splits import Split
from firstrun.engine.devices import Runtime
from firstrun.engine.folder import ModelFolder
from firstrun.errors import InputError
from firstrun.media.clouds import DepthDecoder, DepthSource, camera_depth
from firstrun.media.decoder import Decoder
from firstrun.media.photos import PhotoDecoder, PhotoSource, read_photo
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Fitted
from firstrun.models.rooms.custom import RoomObjectClassifier
from firstrun.models.rooms.features import warn_missing_depth
from firstrun.models.rooms.model import Features, RoomBaseline
from firstrun.models.rooms.pipeline import RoomBaselinePipeline, RoomItems
from firstrun.models.rooms.settings import RoomSettings
from firstrun.models.rooms.train import RoomTraining, refuse_degrade

GAMMA = 1.0  # Of the kernel.
C = 1.0  # The SVM's cost of a point on the wrong side of its margin.
CERTAIN_LOGIT = 100.0


def _histogram(bins: np.ndarray, bin_count: int) -> np.ndarray:
    """Return each bin's share of some values, whose whole parts are the bins' numbers."""
    counts = np.bincount(bins.astype(int).ravel(), minlength=bin_count)
    return counts / max(1, bins.size)


@dataclass(frozen=True)
class GreyHistogram(PhotoDecoder):
    """Decodes a photo into a histogram of `size` grey levels, from its darkest to its brightest."""

    size: int = 256
    dtype = np.float32

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def decode(self, path: PhotoSource) -> np.ndarray:
        grey = np.asarray(read_photo(path).convert("L"), float)
        stretched = (grey - grey.min()) * (self.size - 1) / max(1, np.ptp(grey))
        return _histogram(np.round(stretched), self.size)


@dataclass(frozen=True)
class DepthHistogram(DepthDecoder):
    """Decodes depth into a histogram with a bin for each metre. The last takes all beyond it."""

    size: int = 8
    dtype = np.float32  # type: ignore[assignment]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def decode(self, path: DepthSource) -> np.ndarray:
        metres = camera_depth(path, self.unit)
        measured = metres[np.isfinite(metres)]
        return _histogram(np.minimum(measured, self.size - 1), self.size)


class OrganisersPipeline(RoomBaselinePipeline):
    """For the SVMs. They have no backbone: the decoders give the features."""

    @property
    def decoders(self) -> dict[str, Decoder]:
        decoders = {
            "photo": GreyHistogram(),
            "depth": DepthHistogram(unit=self.model.settings.depth_unit),
        }
        return {name: decoders[name] for name in self.model.inputs}

    def histograms(self, sources: Mapping[str, Sources]) -> dict[str, np.ndarray]:
        """Return each input's (frames, bins) histograms, from the cache."""
        cached = {}
        for name, decoder in self.decoders.items():
            cached[name] = decoded(sources[name], decoder, self.model.settings, "features")
        histograms = {name: rows.all() for name, rows in cached.items()}
        warn_missing_depth(histograms)
        return histograms

    def absent_depth(self) -> Tensor | None:
        return torch.zeros(1, *DepthHistogram().shape)

    def predict_cached(self, runtime: Runtime, items: RoomItems) -> np.ndarray:
        return self.predict_features(runtime, self.histograms(items.sources))

    def describe(self, items: RoomItems) -> str:
        inputs = " and ".join(self.model.inputs)
        return (
            f"An approximation of the organisers' baseline: histograms of the {inputs}, and "
            "scikit-learn SVMs with an exponential chi-square kernel, "
            "one for each room and each object."
        )


class OrganisersBaseline(Baseline, RoomObjectClassifier):
    """One SVM for each room against the rest, and one for each object.

    Args:
        inputs: "photo", "depth" or both. Their histograms are joined in this order.
        calibrated_on: the digests of the --validation frames.
    """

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
        typed = self.typed_settings(settings)
        super().__init__(nn.Identity(), rooms, objects)
        self.inputs = list(inputs)
        self.calibrated_on = list(calibrated_on)
        # All SVMs share one list of (V, bins) support vectors. Each has a row of the (R + O, V)
        # dual coefficients, and an intercept.
        self.machines = Fitted("vectors", "duals", "intercepts")
        self.save_arguments(
            typed,
            rooms=self.rooms,
            objects=self.objects,
            inputs=self.inputs,
            calibrated_on=self.calibrated_on,
        )

    @property
    def branches(self) -> dict[str, Branch]:
        return {}

    @classmethod
    def new_branches(cls, settings: RoomSettings) -> dict[str, Branch]:
        """Return the backbones that the settings name, for `firstrun.features`."""
        return RoomBaseline.new_branches(settings)

    def fit(self, histograms: np.ndarray, rooms: np.ndarray, objects: np.ndarray) -> None:
        """Fit the SVMs.

        Args:
            histograms: (frames, bins).
            rooms: (frames,) numbers of rooms.
            objects: (frames, O), 0 or 1.
        """
        kernel = chi2_kernel(histograms, gamma=GAMMA)
        one_hot_rooms = np.eye(len(self.rooms))[rooms]
        targets = np.hstack([one_hot_rooms, objects]).T > 0  # (R + O, frames)

        # A label that every frame has, or none, gets no SVM but a constant margin.
        duals = np.zeros(targets.shape)
        intercepts = np.where(targets.all(axis=1), 1.0, -1.0)
        for label, target in enumerate(targets):
            if target.any() and not target.all():
                machine = SVC(C=C, kernel="precomputed").fit(kernel, target)
                duals[label, machine.support_] = machine.dual_coef_[0]
                intercepts[label] = machine.intercept_[0]

        is_support = duals.any(axis=0)
        if not is_support.any():  # The kernel cannot be computed against no vectors at all.
            is_support = np.ones(len(histograms), bool)
        self.machines.fill(
            vectors=histograms[is_support], duals=duals[:, is_support], intercepts=intercepts
        )

    def encode(  # type: ignore[override]
        self, photo: Tensor | None, depth: Tensor | None = None, points: Tensor | None = None
    ) -> Features:
        """Return the inputs as they are, since their decoders have made (B, bins) histograms."""
        given = {"photo": photo, "depth": depth}
        return {name: values for name, values in given.items() if values is not None}

    def classify(self, features: Features) -> Tensor:
        """Return (B, R + O) logits that are as good as certain: that baseline never abstains."""
        histograms = torch.cat([features[name] for name in self.inputs], dim=1)
        vectors = self.machines["vectors"].cpu().numpy()
        duals = self.machines["duals"].cpu().numpy()
        intercepts = self.machines["intercepts"].cpu().numpy()
        kernel = chi2_kernel(histograms.float().cpu().numpy(), vectors, gamma=GAMMA)  # (B, V)
        margins = kernel @ duals.T + intercepts  # (B, R + O)

        room_count = len(self.rooms)
        is_best_room = np.eye(room_count, dtype=bool)[margins[:, :room_count].argmax(axis=1)]
        is_claimed = margins[:, room_count:] > 0
        logits = np.where(np.hstack([is_best_room, is_claimed]), CERTAIN_LOGIT, -CERTAIN_LOGIT)
        return torch.from_numpy(logits).to(histograms)

    def configure_optimizers(self) -> NoReturn:
        raise InputError(
            "the organisers' SVMs have nothing to tune by gradient; train them again on more frames"
        )


def train(data: RoomTraining, folder: ModelFolder, settings: RoomSettings) -> OrganisersBaseline:
    """Fit the SVMs on the frames' histograms. There are no folds, and so no held-out score."""
    labelled, sources = data
    refuse_degrade(settings)
    model = OrganisersBaseline(
        settings,
        labelled.vocabulary.rooms,
        labelled.vocabulary.objects,
        inputs=list(sources),
        calibrated_on=labelled.calibrated_on(sources),
    )
    by_input = OrganisersPipeline(model).histograms(sources)
    histograms = np.hstack(list(by_input.values()))
    exit_unless_rank_zero()

    training_count = len(labelled.frames) - labelled.validation
    rows = Split.named(training_count, labelled.validation, settings).final
    model.fit(histograms[rows], labelled.rooms[rows], labelled.objects[rows])
    return model
