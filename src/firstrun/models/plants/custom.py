"""The Lightning modules around your own network: on single photos, and on whole observations."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from firstrun.datasets.loading import PathLike
from firstrun.datasets.plants.datamodule import PER_PHOTO, PlantDataModule
from firstrun.datasets.plants.editions import PLANT2014
from firstrun.datasets.plants.photo import NO_VIEW, TYPES, Photo, photos_of
from firstrun.engine.feed import Batch
from firstrun.errors import InputError
from firstrun.io.arrays import name_of
from firstrun.models.common.module import MakeOptimizer
from firstrun.models.common.nets import tensor_of
from firstrun.models.common.outputs import Outputs, Predictions
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.plants import fusion
from firstrun.models.plants.held_out import official_scores
from firstrun.models.plants.pipeline import ObservationPipeline, PlantPipeline


def _photos_in(gathered: Gathered) -> list[Photo]:
    """Return the validation items as the scorer takes them. Without observations, each is one."""
    photo_numbers = np.arange(len(gathered["label"]))
    columns = {"observation": gathered.get("observation", photo_numbers).astype(str).tolist()}
    if "author" in gathered:
        columns["author"] = gathered["author"].astype(str).tolist()
    if "type" in gathered:
        columns["type"] = np.take(TYPES, gathered["type"]).tolist()
    return photos_of(columns)


def _single_photos(batch: Batch) -> Batch:
    """Return a batch of observations with a row for each photo, and without the padding."""
    mask = batch["mask"]
    observation_rows = mask.nonzero()[:, 0]  # (photos,)
    photos = {}
    for key, values in batch.items():
        photos[key] = values[mask] if key in PER_PHOTO else values[observation_rows]
    return photos


class PlantClassifier(Supervised):
    """Trains your network on single photos. `val/score` is the edition's official score.

    Args:
        network: any module from (B, 3, H, W) photos to (B, C) logits.
        classes: the C species, as in `PlantDataModule.classes`.
        lr: the peak learning rate.
        loss: `loss(logits, labels)` replaces the cross-entropy.
        optimizer: `optimizer(parameters)` replaces AdamW.
        weight_decay: of AdamW.
        label_smoothing: of the cross-entropy.
        class_prior: each class's log share of the training photos. It is added to the logits,
            which makes the softmax a balanced one.
    """

    benchmark = PLANT2014
    pipeline_class: ClassVar[type[Any]] = PlantPipeline
    crops = True
    scored_keys = ("label", "observation", "author", "view", "type")
    class_prior: Tensor

    def __init__(
        self,
        network: nn.Module,
        classes: Sequence[str],
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        weight_decay: float = 0.01,
        label_smoothing: float = 0.0,
        class_prior: Sequence[float] | None = None,
    ) -> None:
        super().__init__(network, lr, weight_decay, loss, optimizer)
        self.classes = [name_of(name) for name in classes]
        self.label_smoothing = label_smoothing
        if class_prior is not None:
            class_prior = [float(share) for share in class_prior]
        self.save_plain_hyperparameters(
            classes=self.classes, label_smoothing=label_smoothing, class_prior=class_prior
        )
        prior = torch.tensor(class_prior or [0.0] * len(classes))
        self.register_buffer("class_prior", prior, persistent=False)

    @property
    def log_prior(self) -> np.ndarray:
        """The (C,) `class_prior`, as an array."""
        return self.class_prior.float().cpu().numpy()

    def by_item(self, batch: Batch) -> Batch:
        """Take apart the observations of a DataModule with `observations=True`."""
        return _single_photos(batch) if "mask" in batch else batch

    def classify(self, features: Tensor) -> Tensor:
        """Return the network's (B, C) logits, with the prior added."""
        if features.ndim != 2 or features.shape[1] != len(self.classes):
            raise ValueError(
                f"the network must give (B, {len(self.classes)}) logits, "
                f"not {tuple(features.shape)}"
            )
        return features + self.class_prior

    def fuse(
        self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fuse the photos of each observation by their product, with the prior counted once.

        Args:
            probabilities: (photos, C), from `predict_step`.
            views: (photos,) view tags, which this rule does not use.
            members: (observations, most photos) rows of `probabilities`, padded with -1.

        Returns:
            The (photos, C) and the (observations, C) probabilities.
        """
        log_likelihoods = fusion.floored_log(probabilities) - self.log_prior
        return probabilities, fusion.fuse("product", log_likelihoods, self.log_prior, members)

    def score(self, gathered: Gathered) -> float:
        """Return the observation score; or for 2011, the mean over the types of picture."""
        photos = _photos_in(gathered)
        labels = gathered["label"]
        views = gathered.get("view", np.full(len(labels), NO_VIEW))
        members = fusion.members_of(photos)
        by_photo, by_observation = self.fuse(gathered["probabilities"], views, members)
        if "type" in gathered:  # 2011 judges each picture alone.
            return official_scores(photos, labels, by_photo, None).score
        return official_scores(photos, labels, by_photo, by_observation).score

    def write_held_out(self, outputs: Predictions, data: PlantDataModule, path: PathLike) -> None:
        """Write the validation fold's answers, for `firstrun compare`.

        Args:
            outputs: what `Trainer.predict(self, data.val_dataloader())` returned.
            data: the DataModule that was fitted on.
            path: an .npz file.
        """
        self.pipeline_class(self).write_held_out(outputs, data, Path(path))


class ObservationClassifier(PlantClassifier):
    """Trains your network on whole observations, from a PlantDataModule with `observations=True`.

    The arguments are PlantClassifier's, but `network(images, mask, views)` takes what `forward`
    does. Where each photo needs an answer of its own, as in the image run, the network gets it as
    an observation of one.
    """

    pipeline_class = ObservationPipeline

    def forward(self, images: Tensor, mask: Tensor, views: Tensor) -> Tensor:  # type: ignore[override]
        """Return (B, C) logits, for observations that are padded to K photos.

        Args:
            images: (B, K, 3, H, W).
            mask: (B, K), true where there is a photo.
            views: (B, K) positions in `PlantDataset.views`.
        """
        logits = tensor_of(self.network(images, mask, views), "logits")
        return super().forward(features=logits)

    def by_item(self, batch: Batch) -> Batch:
        return batch

    def example_inputs(self, count: int) -> dict[str, Tensor]:
        shape = (count, count + 1)  # Two axes of one length would be taken for the same.
        return {
            "images": torch.ones(*shape, *self.image_shape),
            "mask": torch.ones(shape, dtype=torch.bool),
            "views": torch.zeros(shape, dtype=torch.long),
        }

    def outputs(self, batch: Batch) -> Tensor:
        if "mask" not in batch:
            raise InputError(
                "an ObservationClassifier needs a PlantDataModule with observations=True"
            )
        return self(batch["image"], batch["mask"], batch["view"])

    def _by_photo(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Classify a batch of observations, and also each of their photos alone.

        Returns:
            The batch with a row for each photo, and with their (photos, 2 C) `probabilities`; and
            the (photos, C) logits of each one's observation.
        """
        logits = self.outputs(batch)  # (B, C)
        observation_rows = batch["mask"].nonzero()[:, 0]  # (photos,)
        photos = _single_photos(batch)
        logits_alone = self(
            photos["image"][:, None], photos["mask"][:, None], photos["view"][:, None]
        )

        by_photo = self.probabilities(logits_alone)
        by_observation = self.probabilities(logits)[observation_rows]
        photos["probabilities"] = torch.cat([by_photo, by_observation], dim=1)
        return photos, logits[observation_rows]

    def validation_step(self, batch: Batch) -> None:
        photos, logits = self._by_photo(batch)
        self.collect(photos, photos["probabilities"], logits)

    def predict_step(self, batch: Batch) -> Tensor:
        """Return (photos, 2 C): each photo's own probabilities, and then its observation's."""
        photos, _ = self._by_photo(batch)
        return Outputs.of(photos["probabilities"], photos)

    def fuse(
        self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take the two halves of the rows of `predict_step` apart. The network did the fusing."""
        by_photo, by_observation = np.split(probabilities, 2, axis=1)
        return by_photo, by_observation[members[:, 0]]
