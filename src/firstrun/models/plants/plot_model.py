"""The baseline of PlantCLEF 2025: a classifier of single plants, run on the tiles of each plot's photo."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.arrays import ArrayCache, CachedArray, ChunkLock
from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, Transform
from firstrun.datasets.plants.editions import PLANT2025
from firstrun.datasets.plants.labelled import read_single_training
from firstrun.datasets.plants.plots import SPECIES_LIST, is_training_folder
from firstrun.datasets.writing import Prediction
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch
from firstrun.errors import FileError, InputError
from firstrun.media.decoder import Decoder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Columns, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Head, HeadSpec
from firstrun.models.common.module import Items, Outputs
from firstrun.models.plants import plot_decision
from firstrun.models.plants.custom import read_plots
from firstrun.models.plants.model import PlantBaseline, photo_table
from firstrun.models.plants.plot_decision import KEPT, Plots, Tiles, presence_key
from firstrun.models.plants.settings import POOLS, PlotSettings
from firstrun.models.plants.tiling import extract_tiles, tiled


class Published(TypedDict):
    """Of another program's checkpoint: whether nothing has named its outputs yet, and the names of species' ids."""

    numbered: bool
    names: dict[str, str]


class PlotBaseline(PlantBaseline):
    """The baseline for plots. `forward` gives the logits of one plant's photo, or of one tile."""

    benchmark, schema = PLANT2025, PlotSettings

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
        self.published = self.hparams["published"] = published
        del self.hparams["task"], self.hparams["rule"]

    def predict_step(self, batch: Batch) -> Tensor:
        """Return probabilities for (B, 3, H, W) photos; and for plots' (B, tiles, 3, H, W), the rows of `Tiles`."""
        if batch["image"].ndim == 4:
            return super().predict_step(batch)
        tiles = batch["image"].flatten(0, 1).split(self.settings.batch_size)
        features = torch.cat([self.encode(some) for some in tiles]).unflatten(0, batch["image"].shape[:2])
        by_grid = features.split([grid**2 for grid in self.settings.grid_sides], 1)
        rows = torch.cat([self.pool_grid(own) for own in by_grid], 1)
        return Outputs.of(rows * features.flatten(1).any(1, keepdim=True), batch)

    def check_outputs(self, values: np.ndarray, items: Items[Plots], columns: int | None = None) -> None:
        width = sum(Tiles.width(len(self.classes), grid) for grid in self.settings.grid_sides)
        if values.shape[1:] != (width,) or not (values >= 0).all():
            raise InputError("these are not the rows that this model's `predict_step` gives for plots")

    def pool_grid(self, features: Tensor) -> Tensor:
        """Return each species' maximum and mean probability over (B, tiles, D) features, and each tile's likeliest."""
        logits = self(features=features.flatten(0, 1)).unflatten(0, features.shape[:2])
        probabilities = (logits.float() / self.settings.temperature).softmax(2)
        values, species = probabilities.topk(min(KEPT, logits.shape[2]))
        return torch.cat([probabilities.amax(1), probabilities.mean(1), species.flatten(1), values.flatten(1)], 1)

    def grid_cache(self, runtime: Runtime, branch: Branch) -> ArrayCache:
        """Return the cache of `pool_grid`, which is slow with thousands of species. No decision rule is in its key."""
        head = hashlib.sha256()
        for tensor in self.head.state_dict().values():
            head.update(tensor.cpu().numpy().tobytes())
        recipe = {"features": branch.cache(runtime).folder.name, "head": head.hexdigest()[:32], "kept": KEPT}
        return ArrayCache("tiles", recipe | {"temperature": self.settings.temperature})

    def _pool_into(self, cache: ArrayCache, features: ArrayCache, keys: Sequence[str]) -> None:
        """Fill one grid's cache from its tiles' features."""

        @torch.no_grad()
        def work(claims: Iterator[ChunkLock]) -> None:
            for claim in claims:
                plots = (torch.tensor(features.get(key)[None], device=self.device) for key in claim.keys)
                cache.commit(claim, torch.cat([self.pool_grid(plot) for plot in plots]).cpu().numpy())

        cache.fill([key for key in keys if key in features], work)

    def predict_cached(self, runtime: Runtime, items: Items[Plots]) -> np.ndarray:
        """Return the plots' rows. Each grid has its own caches, so that adding one computes only that one."""
        sources = items.sources["photo"]
        grids = self.settings.grid_sides
        pooled = {grid: self.grid_cache(runtime, tiled(self.network, self.settings, [grid])) for grid in grids}
        missing = {grid: pooled[grid].missing(list(sources.by_digest)) for grid in grids}
        features = extract_tiles(runtime, self.network, self.settings, sources, missing)

        rows = []
        with runtime.hosting(self):
            for grid in grids:
                self._pool_into(pooled[grid], features[grid], missing[grid])
                width = Tiles.width(len(self.classes), grid)
                rows.append(CachedArray(pooled[grid], sources.digests, (width,), np.float32).all())
        return np.hstack(rows)

    @property
    def decoders(self) -> dict[str, Decoder]:
        return {"photo": tiled(self.network, self.settings, self.settings.grid_sides).decoder}

    def items_datamodule(self, items: Items[Plots], size: int, transform: Transform) -> DataModule:
        """Return a DataModule whose batch is one plot, with all its tiles."""
        return DataModule.of_test(super().items_datamodule(items, size, transform).test_set, batch_size=1)

    def is_benchmark(self, items: Items[Plots]) -> bool:
        return True

    def read(self, data: Path, **files: Path) -> Items[Plots]:
        return read_plots(data, self.settings, **files)

    def check_items(self, items: Items[Plots]) -> None:
        """Name the outputs of another program's checkpoint by --species, or else by the data's own list."""
        if self.published and (self.published["numbered"] or "species" in items.options):
            if (listed := items.records.listed) is None:
                cause = f"holds no {SPECIES_LIST}, which names the checkpoint's outputs; add --species FILE"
                raise FileError(items.folder, cause)
            if len(listed) != len(self.classes):
                lists = f"{items.options.get('species', SPECIES_LIST)} lists {len(listed)} species"
                raise InputError(f"the checkpoint has {len(self.classes)} outputs, but {lists}; --only keeps some")
            self.classes, self.species_names = listed, [self.published["names"].get(one) or one for one in listed]
        plot_decision.allowed(self.classes, items.records)

    def aggregate(self, outputs: np.ndarray, items: Items[Plots]) -> tuple[np.ndarray, ...]:
        """Return the presence that the settings read, and then each of the exact ones, which the run keeps."""
        self.tiles, exact = Tiles.of(outputs, len(self.classes), self.settings.grid_sides)  # The report draws them.
        return self.tiles.pooled(len(self.classes), self.settings.pool), *(exact[pool] for pool in POOLS)

    def run(self, items: Items[Plots], *arrays: np.ndarray) -> Prediction:
        keys = [presence_key(replace(self.settings, threshold=None)), *(f"presence_{pool}" for pool in POOLS)]
        kept = dict(zip(keys, arrays, strict=True))
        presence = kept[presence_key(self.settings)]
        prediction = plot_decision.run(items.folder, items.records, self.classes, presence, self.settings, self.tiles)
        prediction.details |= kept | {"species_names": self.species_names}
        prediction.notes["source"] = self.describe(items)
        if self.settings.grid_sides != (1,):
            prediction.method = f"{plot_decision.describe_pool(self.settings)} {prediction.method}"
        return prediction

    def describe(self, items: Items[Plots]) -> str:
        settings, grids = self.settings, self.settings.grid_sides
        photo = "The central square of each photo" if settings.tiling == "square" else "Each photo"
        cut = "cut into grids of " + ", ".join(f"{n} x {n}" for n in grids) + " tiles"
        jpeg = f", saved as JPEG of quality {settings.jpeg_quality} and read again" if settings.jpeg_quality else ""
        head = "the checkpoint's own classifier" if self.published else "a linear head trained on single plants"
        backbone = self.branches["photo"].describe()
        classified = f"classified by {backbone} with {head}, at temperature {settings.temperature:g}"
        return f"{photo} is {'taken whole' if grids == (1,) else cut}{jpeg}, and {classified}."

    @classmethod
    def feature_table(
        cls, benchmark: Benchmark, data: Path, branches: Mapping[str, Branch], settings: Any, table: Path | None = None
    ) -> Columns:
        """Return the features of a training folder's photos; or of plots, as (plots, tiles, D)."""
        if table or is_training_folder(data):
            labelled = read_single_training(data, settings, table)[0]
            return photo_table(labelled.photos, labelled.sources, branches, settings)
        items = read_plots(data, settings)
        sources = items.sources["photo"]
        wanted = {grid: list(sources.by_digest) for grid in settings.grid_sides}
        with devices.running(settings) as runtime:
            caches = extract_tiles(runtime, branches["photo"], settings, sources, wanted)
            exit_unless_rank_zero()
        width = branches["photo"].encoder.width
        by_grid = [CachedArray(caches[grid], sources.digests, (grid**2, width), np.float32).all() for grid in wanted]
        return {"item": [quadrat.name for quadrat in items.records.quadrats], "photo": np.hstack(by_grid)}
