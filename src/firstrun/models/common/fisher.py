"""Fisher vectors (Perronnin et al. 2010): features that need no pretrained weights.

1. A photo is covered with small descriptors of three kinds: gradients, outlines and colours.
2. Each kind is projected by PCA, and compared with a Gaussian mixture, its vocabulary.
3. The photo's vector says how its descriptors pull at each Gaussian's mean and spread.

PCA and mixture are fitted to the training photos by `adapt`. Nothing is trained by gradient.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.precision import true_float32

ORIENTATIONS = 8
CELL = 4  # Pixels along a side.
SIFT_CELLS = 4  # Cells along a side of a descriptor of gradients.
COLOUR_CELLS = 2
SCALES = (1.0, 0.5, 0.25)
# From cross-validation on the training set of 2011, as is the outline itself.
OUTLINE_SCALES = (0.5, 0.25, 0.125)
CENTRE_SPREAD = 0.35  # Photographers put the plant in the middle; 1 is half the photo's width.
EM_STEPS = 25
_SAMPLES = 60_000  # Descriptors of each kind, that a vocabulary is fitted on.


def _patches(planes: Tensor, cells_across: int) -> Tensor:
    """Average (B, channels, H, W) planes over cells, and gather a square of cells at every cell.

    Returns:
        (B, channels * cells_across ** 2, rows, columns).
    """
    cells = F.avg_pool2d(planes, CELL)
    rows = cells.shape[2] - cells_across + 1
    columns = cells.shape[3] - cells_across + 1
    return F.unfold(cells, cells_across).unflatten(2, (rows, columns))


def _gradients(images: Tensor) -> Tensor:
    """Compute dense RootSIFT (Arandjelović and Zisserman 2012)."""
    grey = F.pad(images.mean(dim=1, keepdim=True), (1, 1, 1, 1), "replicate")
    dx = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2]  # (B, 1, H, W)
    dy = grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    magnitude = (dx.square() + dy.square()).sqrt()

    # A gradient votes for each orientation by the fourth power of its cosine with it.
    steps = torch.arange(ORIENTATIONS, device=images.device).view(1, -1, 1, 1)
    angles = steps * (2 * math.pi / ORIENTATIONS)
    cosines = (dx * angles.cos() + dy * angles.sin()).relu() / (magnitude + 1e-6)
    histograms = _patches(magnitude * cosines.square().square(), SIFT_CELLS)
    # The constant keeps a flat patch near zero.
    return (histograms / (histograms.sum(dim=1, keepdim=True) + 0.5)).sqrt()


def _outlines(images: Tensor) -> Tensor:
    """Compute RootSIFT of green less blue, in which a plant stands out from paper, sky or rock."""
    return _gradients(1.5 * (images[:, 1:2] - images[:, 2:3]))


def _colours(images: Tensor) -> Tensor:
    """Compute the mean and the spread of opponent colours in each cell."""
    red, green, blue = images.unbind(dim=1)
    lightness = (red + green + blue) / 6
    opponents = torch.stack([lightness, red - green, (red + green) / 2 - blue], dim=1)
    mean = _patches(opponents, COLOUR_CELLS)
    variance = _patches(opponents.square(), COLOUR_CELLS) - mean.square()
    return torch.cat([mean, 2 * variance.clamp(min=1e-6).sqrt()], dim=1)


class _Vocabulary(nn.Module):
    """PCA, and a mixture of Gaussians ("words") with diagonal covariances.

    Args:
        values: in a descriptor.
        components: that PCA keeps.
    """

    centre: Tensor
    axes: Tensor
    weights: Tensor
    means: Tensor
    variances: Tensor

    def __init__(self, values: int, components: int, words: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(values))
        self.register_buffer("axes", torch.zeros(values, components))
        self.register_buffer("weights", torch.full((words,), 1 / words))
        self.register_buffer("means", torch.zeros(words, components))
        self.register_buffer("variances", torch.ones(words, components))

    def _moments(self, points: Tensor, importance: Tensor | float) -> tuple[Tensor, Tensor, Tensor]:
        """Share (..., places, components) points out among the words, and sum up each word's.

        Returns:
            Each word's (..., words, 1) mass, and its (..., words, components) sums of the points
            and of their squares.
        """
        normalisers = (self.variances.log() + self.means.square() / self.variances).sum(dim=1) / 2
        linear = points @ (self.means / self.variances).T
        quadratic = points.square() @ (0.5 / self.variances).T
        log_joint = linear - quadratic + (self.weights.log() - normalisers)  # (..., places, words)

        # The floor keeps denormal numbers, which are very slow on a CPU, out of the products.
        log_joint = (log_joint - log_joint.amax(dim=-1, keepdim=True)).clamp(min=-30)
        shares = (log_joint.softmax(dim=-1) * importance).transpose(-1, -2)  # (..., words, places)
        return shares.sum(dim=-1, keepdim=True), shares @ points, shares @ points.square()

    def fit(self, descriptors: Tensor, rng: torch.Generator) -> None:
        """Fit PCA and then the mixture, by expectation maximisation, to (samples, values)."""
        self.centre.copy_(descriptors.mean(dim=0))
        _, eigenvectors = torch.linalg.eigh(descriptors.T.cov())  # The largest come last.
        self.axes.copy_(eigenvectors[:, -self.axes.shape[1] :])
        points = (descriptors - self.centre) @ self.axes

        starts = torch.randint(len(points), (len(self.means),), generator=rng)
        self.means.copy_(points[starts])
        overall_variances = points.var(dim=0)
        self.variances.copy_(overall_variances + 1e-6)
        for _ in range(EM_STEPS):
            mass, sums, square_sums = self._moments(points, 1.0)
            mass = mass + 1  # So that no word is empty.
            self.weights.copy_(mass[:, 0] / mass.sum())
            self.means.copy_(sums / mass)
            variances = (square_sums / mass - self.means.square()).clamp(min=0)
            self.variances.copy_(variances + 0.01 * overall_variances + 1e-6)  # None may collapse.

    def forward(self, descriptors: Tensor, importance: Tensor) -> Tensor:
        """Map (B, places, values) to (B, 2 * words * components) vectors of length 1."""
        points = (descriptors - self.centre) @ self.axes
        mass, sums, square_sums = self._moments(points, importance)

        by_mean = (sums - mass * self.means) / self.variances.sqrt()
        deviations = square_sums - 2 * self.means * sums + mass * self.means.square()
        by_spread = deviations / self.variances - mass
        gradients = torch.cat([by_mean, by_spread / math.sqrt(2)], dim=2)
        vector = (gradients / self.weights.sqrt()[:, None]).flatten(1)
        return F.normalize(vector.sign() * vector.abs().sqrt())  # Power normalisation.


class _Kind(NamedTuple):
    """One kind of descriptor."""

    describe: Callable[[Tensor], Tensor]  # From images to (B, values, rows, columns).
    scales: tuple[float, ...]

    def descriptors(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, places, values) from all scales; and how much each counts, as (places, 1)."""
        smallest_scale = SIFT_CELLS * CELL / images.shape[-1]  # One descriptor must fit.
        scales = [scale for scale in self.scales if scale >= smallest_scale] or [1.0]

        descriptors = []
        importance = []
        for scale in scales:
            grid = self.describe(F.interpolate(images, scale_factor=scale, mode="area"))
            descriptors.append(grid.flatten(2).transpose(1, 2))
            # A Gaussian about the photo's centre. Each scale weighs the same in all.
            positions = torch.linspace(-1, 1, grid.shape[-1], device=grid.device)
            profile = torch.exp(-positions.square() / CENTRE_SPREAD**2 / 2)
            weights = torch.outer(profile, profile).flatten()
            importance.append(weights / profile.sum().square() / len(scales))
        return torch.cat(descriptors, dim=1), torch.cat(importance)[:, None]


class FisherVectors(nn.Module):
    """A backbone with two blocks: shape, from gradients and perhaps outlines; and colour."""

    def __init__(self, outline: bool = False) -> None:
        super().__init__()
        sift_values = SIFT_CELLS**2 * ORIENTATIONS
        colour_values = COLOUR_CELLS**2 * 3 * 2  # The mean and the spread of three channels.
        self.kinds = [_Kind(_gradients, SCALES), _Kind(_colours, SCALES)]
        self.vocabularies = nn.ModuleList()
        self.vocabularies.append(_Vocabulary(sift_values, components=48, words=48))
        self.vocabularies.append(_Vocabulary(colour_values, components=16, words=64))
        if outline:
            self.kinds.append(_Kind(_outlines, OUTLINE_SCALES))
            self.vocabularies.append(_Vocabulary(sift_values, components=32, words=40))

    @property
    def constants(self) -> dict[str, object]:
        """They shape the features without showing in the weights, so the cache's key has them."""
        outline_scales = [kind.scales for kind in self.kinds[2:]]
        return {"fisher": [ORIENTATIONS, CELL, SCALES, CENTRE_SPREAD, *outline_scales]}

    def adapt(self, batches: Iterable[Tensor], photos: int, seed: int) -> None:
        """Fit the vocabularies to descriptors drawn from batches that hold so many `photos`."""
        rng = torch.Generator().manual_seed(seed)
        samples: list[list[Tensor]] = [[] for _ in self.kinds]
        for images in batches:
            for kind, kind_samples in zip(self.kinds, samples, strict=True):
                descriptors, importance = kind.descriptors(images)
                odds = importance.T.expand(len(images), -1)  # (B, places)
                count = min(_SAMPLES // photos, len(importance))
                places = torch.multinomial(odds, count, replacement=True, generator=rng)
                drawn = descriptors.take_along_dim(places[..., None], dim=1)
                kind_samples.append(drawn.flatten(0, 1))

        for vocabulary, kind_samples in zip(self.vocabularies, samples, strict=True):
            assert isinstance(vocabulary, _Vocabulary)
            vocabulary.fit(torch.cat(kind_samples), rng)

    def forward(self, images: Tensor) -> tuple[list[Tensor], None]:
        vectors = []
        with true_float32():  # Differences of moments survive neither bf16 nor TF32.
            for kind, vocabulary in zip(self.kinds, self.vocabularies, strict=True):
                vectors.append(vocabulary(*kind.descriptors(images)))
        gradients, colours, *outlines = vectors
        return [torch.cat([gradients, *outlines], dim=1), colours], None
