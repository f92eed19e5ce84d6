"""The baseline of PlantCLEF 2025: a classifier of single plants, run on the tiles of each plot.

A plot's photo shows many species, each of them small. So it is cut into grids of tiles (4 x 4,
5 x 5 and 6 x 6 by default), and each tile is classified as if it showed one plant, by `encode` and
`classify` of `model.py`. `pool_grid` sums up a grid's tiles, and `plot_decision.py` lists species.
"""

from collections.abc import Sequence
from typing import TypedDict

import torch
from torch import Tensor

from firstrun.datasets.plants.editions import PLANT2025
from firstrun.engine.feed import Batch
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import GivenSettings
from firstrun.models.common.heads import Head, HeadSpec
from firstrun.models.common.outputs import Outputs
from firstrun.models.plants import fusion
from firstrun.models.plants.model import PlantBaseline
from firstrun.models.plants.plot_decision import SPECIES_PER_TILE
from firstrun.models.plants.plot_pipeline import PlotPipeline
from firstrun.models.plants.settings import PlotSettings


class Published(TypedDict):
    """What is known of the species of another program's checkpoint."""

    numbered: bool  # Whether nothing has named its outputs yet.
    names: dict[str, str]  # The species' names, by id.


class PlotBaseline(PlantBaseline):
    """The baseline for plots. `forward` gives the logits of one plant's photo, or of one tile.

    The arguments are PlantBaseline's. `published` is given for another program's checkpoint.
    """

    benchmark = PLANT2025
    settings_class = PlotSettings
    pipeline_class = PlotPipeline
    implements = None
    min_probability = fusion.MIN_PROBABILITY  # For `identify`, since this head is not calibrated.

    def __init__(
        self,
        backbone: Backbone | BackboneSpec,
        settings: GivenSettings,
        species: Sequence[str],
        species_names: Sequence[str],
        head: Head | HeadSpec,
        published: Published | None = None,
    ) -> None:
        super().__init__(backbone, settings, species, species_names, head)
        self.published = published
        # The hyperparameters must be this constructor's arguments.
        self.hparams["published"] = published
        del self.hparams["task"]
        del self.hparams["rule"]

    def pool_grid(self, features: Tensor) -> Tensor:
        """Classify the tiles of one grid, and sum them up for each plot.

        Args:
            features: (B, tiles, D).

        Returns:
            (B, 2 C + 2 tiles K), side by side: each species' highest probability in any tile; its
            mean; each tile's K likeliest species; and their probabilities. `Tiles.of` unpacks it.
        """
        logits = self(features=features.flatten(0, 1))
        logits = logits.unflatten(0, features.shape[:2])  # (B, tiles, C)
        probabilities = (logits.float() / self.settings.temperature).softmax(dim=2)

        highest = probabilities.amax(dim=1)  # (B, C)
        mean = probabilities.mean(dim=1)  # (B, C)
        likeliest = probabilities.topk(min(SPECIES_PER_TILE, logits.shape[2]))  # (B, tiles, K)
        parts = [highest, mean, likeliest.indices.flatten(1), likeliest.values.flatten(1)]
        return torch.cat(parts, dim=1)

    def predict_step(self, batch: Batch) -> Tensor:
        """Return the rows of `pool_grid` for every grid, side by side.

        The batch's `image` is (B, tiles, 3, H, W). Photos of single plants, as (B, 3, H, W), get
        their probabilities.
        """
        images = batch["image"]
        if images.ndim == 4:
            return super().predict_step(batch)

        tile_batches = images.flatten(0, 1).split(self.settings.batch_size)
        features = torch.cat([self.encode(tiles) for tiles in tile_batches])
        features = features.unflatten(0, images.shape[:2])  # (B, tiles, D)

        tile_counts = [side**2 for side in self.settings.grid_sides]
        rows = torch.cat([self.pool_grid(grid) for grid in features.split(tile_counts, dim=1)], 1)
        is_readable = features.flatten(1).any(dim=1, keepdim=True)  # (B, 1)
        return Outputs.of(rows * is_readable, batch)
