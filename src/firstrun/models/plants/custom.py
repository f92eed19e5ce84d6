"""The Lightning modules around your own network, for plants: on single photos, and on whole observations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstrun.cache.sources import check_or_raise
from firstrun.config import Settings
from firstrun.datasets.loading import DataModule, PathLike, Transform
from firstrun.datasets.plants import datamodule, runs
from firstrun.datasets.plants.datamodule import PER_PHOTO, ObservationDataset, PlantDataModule, PlantDataset
from firstrun.datasets.plants.editions import PLANT2011, PLANT2014, PLANT2025
from firstrun.datasets.plants.labelled import read_checked
from firstrun.datasets.plants.photo import NO_VIEW, TYPES, Photo, are_of_2011, photos_of
from firstrun.datasets.plants.plots import is_test_folder
from firstrun.datasets.plants.records import observations, read_folder
from firstrun.datasets.writing import Prediction
from firstrun.engine.feed import Batch
from firstrun.errors import InputError
from firstrun.io.arrays import name_of
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.module import Items, MakeOptimizer, Outputs, Predictions, in_item_order
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.plants import decision, plot_decision
from firstrun.models.plants.plot_decision import Plots
from firstrun.models.plants.settings import PlotSettings

PlantItems = Items[Any]  # The records are a list of Photo, or Plots.


class PlantClassifier(Supervised[Any]):
    """Trains `network`, any module from photos to (B, C) logits. `val/score` is the edition's official score.

    `loss(logits, labels)` replaces the cross-entropy, and `optimizer(parameters)` AdamW. With `class_prior`, each
    class's log share of the training photos, the softmax is balanced: the prior is added to the logits.
    """

    benchmark, crops = PLANT2014, True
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
        self.classes, self.label_smoothing = list(map(name_of, classes)), label_smoothing
        prior = None if class_prior is None else [float(share) for share in class_prior]
        self.keep_hyperparameters(classes=self.classes, label_smoothing=label_smoothing, class_prior=prior)
        self.register_buffer("class_prior", torch.tensor(prior or [0.0] * len(classes)), persistent=False)

    def classify(self, features: Tensor) -> Tensor:
        """Return the network's (B, C) logits, with the prior added."""
        if features.ndim != 2 or features.shape[1] != len(self.classes):
            raise ValueError(f"the network must give (B, {len(self.classes)}) logits, not {tuple(features.shape)}")
        return features + self.class_prior

    def fuse(self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each photo's probabilities, and each observation's: their product, with the prior counted once."""
        prior = self.class_prior.float().cpu().numpy()
        return probabilities, decision.fuse("product", decision.logs_of(probabilities) - prior, prior, members)

    def score(self, gathered: Gathered) -> float:
        """Return the observation score, or for 2011 the mean over types. Without observations, each photo is one."""
        labels = gathered["label"]
        columns = {key: gathered[key].astype(str).tolist() for key in gathered.keys() & {"observation", "author"}}
        columns.setdefault("observation", list(map(str, range(len(labels)))))
        if "type" in gathered:
            columns["type"] = np.take(TYPES, gathered["type"]).tolist()
        photos, views = photos_of(columns), gathered.get("view", 0 * labels + NO_VIEW)
        by_photo, fused = self.fuse(gathered["probabilities"], views, decision.members_of(photos))
        return decision.official_scores(photos, labels, by_photo, None if "type" in gathered else fused).score

    def read(self, data: Path) -> PlantItems:
        """Read the photos of either edition; or Kaggle's plots, each of which is then classified whole."""
        return read_plots(data, self.settings) if is_test_folder(data) else read_photos(data, self.settings, None)

    def write_held_out(self, outputs: Predictions, data: PlantDataModule, path: PathLike) -> None:
        """Write what `Trainer.predict(self, data.val_dataloader())` returned, for `firstrun compare`."""
        rows, labelled = data.held_rows, data.labelled
        photos = [labelled.photos[row] for row in rows]
        sources = labelled.sources.take(rows)
        items = Items(self.benchmark, Path("the validation set"), photos, {"photo": sources})
        values = in_item_order(outputs, sources.paths, items.folder, rows)
        self.check_outputs(values, items)
        by_photo, fused = self.aggregate(values, items)
        folds = np.full(len(rows), data.fold)
        labelled.write_held_out(Path(path), rows, folds, by_photo, fused[decision.owners(photos)])

    def aggregate(self, outputs: np.ndarray, items: PlantItems) -> tuple[np.ndarray, ...]:
        if items.benchmark is PLANT2025:
            return (outputs,)
        digests = items.sources["photo"].digests
        # In order of content, so that not even the rounding of a sum depends on the files' names.
        groups = [sorted(group, key=lambda row: digests[row] or "") for group in observations(items.records).values()]
        return self.fuse(outputs, decision.view_codes(items.records), decision.padded(groups))

    def run(self, items: PlantItems, *arrays: np.ndarray) -> Prediction:
        if items.benchmark is PLANT2025:
            return plot_decision.write_run(arrays[0], items.folder, self.classes, PlotSettings())
        (by_photo, fused), top = arrays, getattr(self.settings, "top", runs.MOST_LINES)
        return decision.run(items.folder, items.records, self.classes, by_photo, fused, top)


class ObservationClassifier(PlantClassifier):
    """Trains `network(images, mask, views)`, which fuses each observation's photos into (B, C) logits.

    Its data is a PlantDataModule with `observations=True`. `images` is (B, K, 3, H, W); `mask` (B, K) is true where
    there is a photo; and `views` (B, K) has positions in `PlantDataset.views`. Where each photo needs an answer of its
    own, as in the image run, the network gets it as an observation of one. The arguments are PlantClassifier's.
    """

    def forward(self, images: Tensor, mask: Tensor, views: Tensor) -> Tensor:  # type: ignore[override]
        """Return (B, C) logits."""
        return super().forward(features=self.network(images, mask, views))

    def outputs(self, batch: Batch) -> Tensor:
        if "mask" not in batch:
            raise InputError("an ObservationClassifier needs a PlantDataModule with observations=True")
        return self(batch["image"], batch["mask"], batch["view"])

    def _by_photo(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Return the batch with a row for each photo; and each photo's observation's logits."""
        logits, mask = self.outputs(batch), batch["mask"]
        owners = mask.nonzero()[:, 0]
        photos = {name: own[mask] if name in PER_PHOTO else own[owners] for name, own in batch.items()}
        alone = self(*(photos[name][:, None] for name in ("image", "mask", "view")))
        photos["probabilities"] = torch.cat([self.probabilities(alone), self.probabilities(logits)[owners]], 1)
        return photos, logits[owners]

    def validation_step(self, batch: Batch) -> None:
        photos, logits = self._by_photo(batch)
        self.collect(photos, photos["probabilities"], logits)

    def predict_step(self, batch: Batch) -> Tensor:
        """Return (photos, 2 C): each photo's own probabilities, and then its observation's."""
        photos = self._by_photo(batch)[0]
        return Outputs.of(photos["probabilities"], photos)

    def fuse(self, probabilities: np.ndarray, views: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_photo, fused = np.split(probabilities, 2, 1)
        return by_photo, fused[members[:, 0]]

    def check_outputs(self, values: np.ndarray, items: PlantItems, columns: int | None = None) -> None:
        super().check_outputs(values, items, 2 * len(self.classes))

    def read(self, data: Path) -> PlantItems:
        return read_photos(data, self.settings, None)

    def items_datamodule(self, items: PlantItems, size: int, transform: Transform) -> DataModule:
        photos = PlantDataset(items.records, transform)
        module = DataModule.of_test(ObservationDataset(photos, range(len(photos))), batch_size=1)
        module.collate = datamodule.pad_observations
        return module


def read_photos(data: Path, settings: Settings, year: int | None) -> Items[list[Photo]]:
    """Read and check the photos of single plants, of one edition or of either."""
    photos, sources = read_checked(data, settings, labelled=False, read=partial(read_folder, year=year))
    return Items(PLANT2011 if are_of_2011(photos) else PLANT2014, data, photos, {"photo": sources})


def read_plots(data: Path, settings: Settings, **files: Path) -> Items[Plots]:
    """Read and check the photos of plots. `files` are those of --species, --only and --prior."""
    plots = Plots.read(data, **files)
    plots = replace(plots, quadrats=plots.quadrats[: settings.limit])
    sources = check_or_raise([quadrat.path for quadrat in plots.quadrats], PhotoDecoder, settings)
    return Items(PLANT2025, data, plots, {"photo": sources}, files)
