"""Linear discriminant analysis (Fisher 1936) with shrinkage (Friedman 1989), as a projection in front of a head.

It whitens the variation within classes, such as pose and background, which few examples cannot teach a head to ignore.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from firstrun.models.common.heads import Projection, is_present, project, unit_blocks

SHRINKAGE = 0.5  # Added to every direction, in units of the mean variance. On `leaves`, 0.3 to 1 score alike.
MOST_DIRECTIONS = 1024
WIDEST = 16_384  # Of the features. Time grows with the cube of their width, and memory with its square.
_AT_ONCE = 4096


class Scatter:
    """The sums that LDA needs, over some of the items: of each class's features, and of all outer products."""

    def __init__(self, features: np.ndarray, blocks: Sequence[int], labels: np.ndarray, device: torch.device) -> None:
        self.features, self.blocks, self.labels, self.device = features, list(blocks), labels, device
        self.usable = features.any(1)
        rows = np.flatnonzero(self.usable)
        # Sums about a point near the mean keep their precision in float32.
        self.origin = self._points(rows[:: len(rows) // _AT_ONCE + 1]).mean(0)
        self.total = self._sums(rows)

    def _points(self, rows: np.ndarray) -> Tensor:
        return unit_blocks(torch.from_numpy(self.features[rows]).to(self.device), self.blocks)

    def _sums(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        width = len(self.origin)
        by_class, products = self.origin.new_zeros(self.labels.max() + 1, width), self.origin.new_zeros(width, width)
        for some in _parts(rows):
            points = self._points(some) - self.origin
            by_class.index_add_(0, torch.from_numpy(self.labels[some]).to(self.device), points)
            products.addmm_(points.T, points)
        return by_class, products

    def fit_lda(self, train_mask: np.ndarray) -> Projection:
        """Onto the directions in which the whitened class means differ. A fold's sums are the total less the rest."""
        rest = self._sums(np.flatnonzero(self.usable & ~train_mask))
        sums, products = (total - part for total, part in zip(self.total, rest, strict=True))
        counts = torch.from_numpy(np.bincount(self.labels[self.usable & train_mask], minlength=len(sums))).to(sums)
        sums, counts = sums[counts > 0], counts[counts > 0]
        means, mean = sums / counts[:, None], sums.sum(0) / counts.sum()
        # Blocks of early layers vary less, so each is scaled to the same total variance.
        variances = (products.diagonal() - counts.sum() * mean.square()).split(self.blocks)
        scale = torch.cat([block.sum().clamp(min=1e-12).rsqrt().expand(len(block)) for block in variances])
        within = (products - sums.T @ means) * scale * scale[:, None]
        within.diagonal().add_(SHRINKAGE * within.trace().clamp(min=0.01) / len(within))
        lower = torch.linalg.cholesky(within)
        whitened_means = torch.linalg.solve_triangular(lower, ((means - means.mean(0)) * scale).T, upper=False)
        directions = torch.linalg.svd(whitened_means, full_matrices=False)[0][:, :MOST_DIRECTIONS]
        matrix = scale[:, None] * torch.linalg.solve_triangular(lower.T, directions, upper=True)
        return {"blocks": self.blocks, "centre": (self.origin + mean).cpu().numpy(), "matrix": matrix.cpu().numpy()}

    def projected(self, projection: Projection) -> np.ndarray:
        """All the features. A row of zeros stays one."""
        centre, matrix = (torch.from_numpy(a).to(self.device) for a in (projection["centre"], projection["matrix"]))
        parts = []
        for some in _parts(np.arange(len(self.features))):
            features = torch.from_numpy(self.features[some]).to(self.device)
            parts.append((project(features, self.blocks, centre, matrix) * is_present(features)).cpu())
        return torch.cat(parts).numpy()


def _parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE))
