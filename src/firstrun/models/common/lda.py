"""Linear discriminant analysis (Fisher 1936) with shrinkage (Friedman 1989), in closed form.

It whitens the variation within classes, such as pose and background, which few examples cannot
teach a head to ignore. A class's score is then the length of a photo's whitened features along the
direction of that class's mean.

Items have weights, which scikit-learn's LDA does not take. And a fold's sums are those of all items
less those of its held-out ones, so cross-validation costs about two passes over the features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from firstrun.errors import InputError
from firstrun.models.common.heads import Head, unit_blocks

# Added to every direction, in units of its block's mean variance. In cross-validation on `leaves`
# and on the training set of 2011, 0.03 to 0.3 score alike.
SHRINKAGE = 0.15
USUAL_LOGIT = 10.0  # That of a class's own mean, before any calibration.
MAX_WIDTH = 16_384  # Time grows with the cube of the features' width, and memory with its square.
_ROWS_AT_ONCE = 4096


class _Sums(NamedTuple):
    """Weighted sums of some items' features, taken about `Scatter.origin`."""

    by_class: Tensor  # (C, D)
    outer_products: Tensor  # (D, D)


class Scatter:
    """The sums that LDA needs, from which it can be fitted on any part of the items.

    Args:
        features: (items, D). A row of zeros is passed over.
        blocks: the widths of their blocks, each of which is brought to length 1.
        labels: (items,) classes, from 0.
        weights: (items,).
        device: where to compute.
    """

    def __init__(
        self,
        features: np.ndarray,
        blocks: Sequence[int],
        labels: np.ndarray,
        weights: np.ndarray,
        device: torch.device,
    ) -> None:
        self.features = features
        self.blocks = list(blocks)
        self.labels = labels
        self.weights = (weights * features.any(axis=1)).astype(np.float32)
        self.device = device

        rows = np.flatnonzero(self.weights)
        # Sums about a point near the mean keep their precision in float32.
        self.origin = self._points(rows[:: len(rows) // _ROWS_AT_ONCE + 1]).mean(dim=0)
        self.total = self._sums(rows)

    def _points(self, rows: np.ndarray) -> Tensor:
        return unit_blocks(torch.from_numpy(self.features[rows]).to(self.device), self.blocks)

    def _sums(self, rows: np.ndarray) -> _Sums:
        width = len(self.origin)
        by_class = self.origin.new_zeros(self.labels.max() + 1, width)
        outer_products = self.origin.new_zeros(width, width)
        for batch_rows in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
            labels = torch.from_numpy(self.labels[batch_rows]).to(self.device)
            weights = torch.from_numpy(self.weights[batch_rows, None]).to(self.device)
            points = self._points(batch_rows) - self.origin  # (B, D)
            weighted = points * weights
            by_class.index_add_(0, labels, weighted)
            outer_products.addmm_(weighted.T, points)
        return _Sums(by_class, outer_products)

    def heads(
        self, train_mask: np.ndarray, widths: Sequence[int], shrinkage: float = SHRINKAGE
    ) -> list[Head]:
        """Fit LDA on the items of an (items,) mask.

        Args:
            widths: one head is fitted for each, on so many leading features.

        Returns:
            Heads that all take the whole features, with zeros for those that they do not use.
        """
        left_out = self._sums(np.flatnonzero(self.weights * ~train_mask))
        sums = self.total.by_class - left_out.by_class  # (C, D)
        outer_products = self.total.outer_products - left_out.outer_products  # (D, D)
        counts = np.bincount(self.labels, self.weights * train_mask, minlength=len(sums))
        class_weights = torch.from_numpy(counts).to(sums)  # (C,)
        is_seen = class_weights > 0

        mean = sums.sum(dim=0) / class_weights.sum()  # (D,)
        class_means = sums / class_weights.clamp(min=1e-9)[:, None] * is_seen[:, None]  # (C, D)
        offsets = (class_means - mean) * is_seen[:, None]  # (C, D)
        covariance = (
            outer_products - sums.T @ class_means
        ) / class_weights.sum()  # Within classes.
        variances = self._block_variances(covariance, offsets)  # (D,)

        heads = []
        for width in widths:
            shrunk = covariance[:width, :width] + shrinkage * variances[:width].diag()
            weight = torch.zeros_like(class_means)
            weight[:, :width] = _directions(shrunk, offsets[:, :width], is_seen)
            bias = -weight @ (self.origin + mean)
            bias[~is_seen] -= USUAL_LOGIT
            heads.append(Head.with_weights(weight.cpu(), bias.cpu(), self.blocks))
        return heads

    def _block_variances(self, covariance: Tensor, offsets: Tensor) -> Tensor:
        """Return, for each feature, the mean variance of its block. Earlier layers vary less."""
        by_block = covariance.diagonal().split(self.blocks)
        variances = torch.cat([block.mean().expand(len(block)) for block in by_block])
        # With one photo of each class nothing varies within them, so their spread is a floor.
        return variances.clamp(min=1e-3 * float(offsets.square().mean()) + 1e-12)


def _directions(covariance: Tensor, offsets: Tensor, is_seen: Tensor) -> Tensor:
    """Return (C, D) weights that project whitened features onto each class's whitened mean.

    Args:
        covariance: (D, D), within the classes.
        offsets: (C, D), each class's mean less the mean of all.
        is_seen: (C,), false for a class without items.
    """
    cholesky, failed = torch.linalg.cholesky_ex(covariance)
    if failed:
        raise InputError(
            "the backbone's features hardly vary from photo to photo; choose another backbone"
        )
    directions = torch.cholesky_solve(offsets.T, cholesky).T  # (C, D)
    # Each class's Mahalanobis distance from the mean of all.
    distances = (directions * offsets).sum(dim=1).clamp(min=1e-12).sqrt()
    return directions / distances[:, None] * USUAL_LOGIT / distances[is_seen].mean()
