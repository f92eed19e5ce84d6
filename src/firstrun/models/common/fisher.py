"""Fisher vectors (Perronnin et al. 2010) of dense gradient, outline and colour descriptors, which need no weights.

Each kind of descriptor is projected by PCA and compared with a Gaussian mixture. Both are fitted to the training
photos by `adapt`; there is nothing to train by gradient.
"""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.precision import true_float32

ORIENTATIONS, CELL, SCALES = 8, 4, (1.0, 0.5, 0.25)
OUTLINE_SCALES = (
    0.5,
    0.25,
    0.125,
)  # From cross-validation on the training set of 2011, as is the outline itself.
CENTRE_SPREAD = 0.35  # Photographers put the plant in the middle; 1 is half the photo's width.
_SAMPLES = 60_000


def _cells(planes: Tensor, across: int) -> Tensor:
    """Return patches of across x across cells, one every cell, as (photos, values, rows, columns)."""
    cells = F.avg_pool2d(planes, CELL)
    return F.unfold(cells, across).unflatten(
        2, (cells.shape[2] - across + 1, cells.shape[3] - across + 1)
    )


def _gradients(images: Tensor) -> Tensor:
    """Compute dense RootSIFT (Arandjelović and Zisserman 2012)."""
    grey = F.pad(images.mean(1, keepdim=True), (1, 1, 1, 1), "replicate")
    dx, dy = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2], grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    angles = torch.arange(ORIENTATIONS, device=images.device).view(1, -1, 1, 1) * (
        2 * math.pi / ORIENTATIONS
    )
    length = (dx.square() + dy.square()).sqrt()
    along = (dx * angles.cos() + dy * angles.sin()).relu() / (length + 1e-6)
    patches = _cells(length * along.square().square(), 4)
    return (patches / (patches.sum(1, keepdim=True) + 0.5)).sqrt()


def _outlines(images: Tensor) -> Tensor:
    """Compute dense RootSIFT of green less blue, in which a plant stands out from paper, sky, stone and shadow."""
    return _gradients(1.5 * (images[:, 1:2] - images[:, 2:3]))


def _colours(images: Tensor) -> Tensor:
    """Return the mean and the spread of opponent colours in each cell."""
    red, green, blue = images.unbind(1)
    opponents = torch.stack([(red + green + blue) / 6, red - green, (red + green) / 2 - blue], 1)
    mean = _cells(opponents, 2)
    return torch.cat(
        [mean, 2 * (_cells(opponents.square(), 2) - mean.square()).clamp(min=1e-6).sqrt()], 1
    )


class _Vocabulary(nn.Module):
    centre: Tensor
    axes: Tensor
    weights: Tensor
    means: Tensor
    variances: Tensor

    def __init__(self, values: int, kept: int, words: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(values))
        self.register_buffer("axes", torch.zeros(values, kept))
        self.register_buffer("weights", torch.full((words,), 1 / words))
        self.register_buffer("means", torch.zeros(words, kept))
        self.register_buffer("variances", torch.ones(words, kept))

    def _moments(self, points: Tensor, importance: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
        constant = (
            self.weights.log()
            - (self.variances.log() + self.means.square() / self.variances).sum(1) / 2
        )
        fit = (
            points @ (self.means / self.variances).T
            - points.square() @ (0.5 / self.variances).T
            + constant
        )
        # The floor keeps denormal numbers, which are very slow on a CPU, out of the products.
        shares = ((fit - fit.amax(-1, keepdim=True)).clamp(min=-30).softmax(-1) * importance).mT
        return shares.sum(-1, keepdim=True), shares @ points, shares @ points.square()

    def fit(self, descriptors: Tensor, generator: torch.Generator) -> None:
        self.centre.copy_(descriptors.mean(0))
        self.axes.copy_(torch.linalg.eigh(descriptors.T.cov())[1][:, -self.axes.shape[1] :])
        points = (descriptors - self.centre) @ self.axes
        self.means.copy_(
            points[torch.randint(len(points), (len(self.means),), generator=generator)]
        )
        self.variances.copy_(points.var(0) + 1e-6)
        for _ in range(25):
            mass, first, second = self._moments(points, 1.0)
            mass = mass + 1
            self.weights.copy_(mass[:, 0] / mass.sum())
            self.means.copy_(first / mass)
            self.variances.copy_(
                (second / mass - self.means.square()).clamp(min=0) + 0.01 * points.var(0) + 1e-6
            )

    def forward(self, descriptors: Tensor, importance: Tensor) -> Tensor:
        mass, first, second = self._moments((descriptors - self.centre) @ self.axes, importance)
        by_mean = (first - mass * self.means) / self.variances.sqrt()
        by_spread = (
            second - 2 * self.means * first + mass * self.means.square()
        ) / self.variances - mass
        vector = (
            torch.cat([by_mean, by_spread / math.sqrt(2)], 2) / self.weights.sqrt()[:, None]
        ).flatten(1)
        return F.normalize(vector.sign() * vector.abs().sqrt())


class FisherVectors(nn.Module):
    """Gives two blocks: shape, from gradients and, with `outline`, outlines; and colour."""

    def __init__(self, outline: bool = False) -> None:
        super().__init__()
        self.vocabularies = nn.ModuleList(
            [_Vocabulary(16 * ORIENTATIONS, 48, 48), _Vocabulary(24, 16, 64)]
        )
        self.kinds = [(_gradients, SCALES), (_colours, SCALES)]
        if outline:
            self.vocabularies.append(_Vocabulary(16 * ORIENTATIONS, 32, 40))
            self.kinds.append((_outlines, OUTLINE_SCALES))

    @property
    def constants(self) -> dict[str, object]:
        """They shape the features without showing in the weights, so they go into the cache's key."""
        return {
            "fisher": [
                ORIENTATIONS,
                CELL,
                SCALES,
                CENTRE_SPREAD,
                *(scales for _, scales in self.kinds[2:]),
            ]
        }

    def _described(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return, for each kind, descriptors as (photos, places, values), and how much each place counts."""
        kinds, least = [], 4 * CELL / images.shape[-1]
        for describe, scales in self.kinds:
            usable = [scale for scale in scales if scale >= least] or [1.0]
            grids, importance = (
                [describe(F.interpolate(images, scale_factor=own, mode="area")) for own in usable],
                [],
            )
            for grid in grids:
                across = torch.linspace(-1, 1, grid.shape[-1], device=grid.device)
                line = torch.exp(-across.square() / CENTRE_SPREAD**2 / 2)
                importance.append(
                    torch.outer(line, line).flatten() / line.sum().square() / len(grids)
                )
            kinds.append(
                (
                    torch.cat([grid.flatten(2).mT for grid in grids], 1),
                    torch.cat(importance)[:, None],
                )
            )
        return kinds

    def adapt(self, batches: Iterable[Tensor], photos: int, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        samples: list[list[Tensor]] = [[] for _ in self.vocabularies]
        for images in batches:
            for kept, (descriptors, importance) in zip(
                samples, self._described(images), strict=True
            ):
                odds = importance.T.expand(len(images), -1)
                places = torch.multinomial(
                    odds, min(_SAMPLES // photos, len(importance)), True, generator=generator
                )
                kept.append(descriptors.take_along_dim(places[..., None], 1).flatten(0, 1))
        for vocabulary, kept in zip(self.vocabularies, samples, strict=True):
            assert isinstance(vocabulary, _Vocabulary)
            vocabulary.fit(torch.cat(kept), generator)

    def forward(self, images: Tensor) -> tuple[list[Tensor], None]:
        with true_float32():  # Differences of moments survive neither bf16 nor TF32.
            kinds = zip(self.vocabularies, self._described(images), strict=True)
            gradients, colours, *outlines = (words(*kind) for words, kind in kinds)
        return [torch.cat([gradients, *outlines], 1), colours], None
