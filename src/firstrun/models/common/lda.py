"""Linear discriminant analysis (Fisher 1936) with shrinkage (Friedman 1989), in closed form.

It whitens the variation within classes, such as pose and background, which few examples cannot teach a head to ignore.
A class's score is then the length of a photo's whitened features along the direction of the class's mean.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from firstrun.errors import InputError
from firstrun.models.common.heads import Head, unit_blocks

# Added to every direction, in units of its block's mean variance. In cross-validation on `leaves` and on the training
# set of 2011, 0.03 to 0.3 score alike.
SHRINKAGE = 0.15
USUAL_LOGIT = 10.0  # That of a class's own mean, before any calibration.
MAX_WIDTH = (
    16_384  # Of the features. Time grows with the cube of their width, and memory with its square.
)
_AT_ONCE = 4096


class Scatter:
    """The weighted sums that LDA needs: of each class's features, and of all their outer products."""

    def __init__(
        self,
        features: np.ndarray,
        blocks: Sequence[int],
        labels: np.ndarray,
        weights: np.ndarray,
        device: torch.device,
    ) -> None:
        self.features, self.blocks, self.labels, self.device = (
            features,
            list(blocks),
            labels,
            device,
        )
        self.weights = (weights * features.any(1)).astype(np.float32)
        rows = np.flatnonzero(self.weights)
        # Sums about a point near the mean keep their precision in float32.
        self.origin = self._points(rows[:: len(rows) // _AT_ONCE + 1]).mean(0)
        self.total = self._sums(rows)

    def _points(self, rows: np.ndarray) -> Tensor:
        return unit_blocks(torch.from_numpy(self.features[rows]).to(self.device), self.blocks)

    def _sums(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        width = len(self.origin)
        by_class, products = (
            self.origin.new_zeros(self.labels.max() + 1, width),
            self.origin.new_zeros(width, width),
        )
        for some in np.array_split(rows, len(rows) // _AT_ONCE + 1):
            points = self._points(some) - self.origin
            weighted = points * torch.from_numpy(self.weights[some, None]).to(self.device)
            by_class.index_add_(0, torch.from_numpy(self.labels[some]).to(self.device), weighted)
            products.addmm_(weighted.T, points)
        return by_class, products

    def heads(
        self, train_mask: np.ndarray, widths: Sequence[int], shrinkage: float = SHRINKAGE
    ) -> list[Head]:
        """Fit a head on some items, for each number of leading features. Their sums are the total less the rest."""
        rest = self._sums(np.flatnonzero(self.weights * ~train_mask))
        sums, products = (total - part for total, part in zip(self.total, rest, strict=True))
        counts = torch.from_numpy(
            np.bincount(self.labels, self.weights * train_mask, len(sums))
        ).to(sums)
        seen, mean = counts > 0, sums.sum(0) / counts.sum()
        means = sums / counts.clamp(min=1e-9)[:, None] * seen[:, None]
        within, offsets = (products - sums.T @ means) / counts.sum(), (means - mean) * seen[:, None]
        # Earlier layers vary less. With one photo of each class nothing varies, so the classes' spread is a floor.
        variances = torch.cat(
            [own.mean().expand(len(own)) for own in within.diagonal().split(self.blocks)]
        )
        variances, heads = variances.clamp(min=1e-3 * float(offsets.square().mean()) + 1e-12), []
        for width in widths:
            own = within[:width, :width] + shrinkage * variances[:width].diag()
            lower, failed = torch.linalg.cholesky_ex(own)
            if failed:
                raise InputError(
                    "the backbone's features hardly vary from photo to photo; choose another backbone"
                )
            directions = torch.cholesky_solve(offsets[:, :width].T, lower).T
            lengths = (directions * offsets[:, :width]).sum(1).clamp(min=1e-12).sqrt()
            weight = torch.zeros_like(means)
            weight[:, :width] = directions / lengths[:, None] * USUAL_LOGIT / lengths[seen].mean()
            bias = -weight @ (self.origin + mean) - USUAL_LOGIT * ~seen
            heads.append(Head.with_weights(weight.cpu(), bias.cpu(), self.blocks))
        return heads
