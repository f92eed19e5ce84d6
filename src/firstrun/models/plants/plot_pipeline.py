"""From a folder of plots to their tiles, and from the pooled tiles to the run of PlantCLEF 2025."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from firstrun.cache.arrays import ArrayCache, CachedArray, ChunkLock
from firstrun.cluster import exit_unless_rank_zero
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.loading import DataModule, Transform
from firstrun.datasets.plants.labelled import read_single_training
from firstrun.datasets.plants.plots import SPECIES_LIST, is_training_folder
from firstrun.datasets.writing import Prediction
from firstrun.engine import devices
from firstrun.engine.devices import Runtime
from firstrun.errors import FileError, InputError
from firstrun.io.terminal import warn
from firstrun.media.decoder import Decoder
from firstrun.media.given import Picture
from firstrun.models.common.branches import Branch
from firstrun.models.common.live import Query
from firstrun.models.common.pipeline import Items
from firstrun.models.common.prediction import Answer, Columns, Row
from firstrun.models.plants import plot_decision
from firstrun.models.plants.pipeline import PlantBaselinePipeline, photo_table, read_plots
from firstrun.models.plants.plot_decision import SPECIES_PER_TILE, Plots, Tiles, presence_key
from firstrun.models.plants.settings import POOLS
from firstrun.models.plants.tiling import extract_tiles, tiled

if TYPE_CHECKING:
    from firstrun.models.plants.plot_model import PlotBaseline


class PlotPipeline(PlantBaselinePipeline):
    """For the baseline for plots. `identify` still takes photos of single plants."""

    model: "PlotBaseline"
    tiles: Tiles | None = None  # What `aggregate` saw in each tile. The report draws it.

    # Reading.

    def read(self, data: Path, **files: Path) -> Items[Plots]:
        return read_plots(data, self.model.settings, **files)

    def is_benchmark(self, items: Items[Plots]) -> bool:
        return True

    def check_items(self, items: Items[Plots]) -> None:
        published = self.model.published
        if published and (published["numbered"] or "species" in items.options):
            self._name_outputs(items, published["names"])
        plot_decision.allowed(self.model.classes, items.records)  # It raises if none is.

    def _name_outputs(self, items: Items[Plots], names: Mapping[str, str]) -> None:
        """Name the outputs of another program's checkpoint by --species, or by the data's list."""
        listed = items.records.listed
        if listed is None:
            raise FileError(
                items.folder,
                f"holds no {SPECIES_LIST}, which names the checkpoint's outputs; "
                "add --species FILE",
            )
        if len(listed) != len(self.model.classes):
            source = items.options.get("species", SPECIES_LIST)
            raise InputError(
                f"the checkpoint has {len(self.model.classes)} outputs, "
                f"but {source} lists {len(listed)} species; --only keeps some"
            )
        self.model.classes = listed
        self.model.species_names = [names.get(species) or species for species in listed]

    @property
    def decoders(self) -> dict[str, Decoder]:
        settings = self.model.settings
        return {"photo": tiled(self.model.network, settings, settings.grid_sides).decoder}

    def make_datamodule(self, items: Items[Plots], size: int, transform: Transform) -> DataModule:
        """Return a DataModule whose batch is one plot, with all its tiles."""
        dataset = super().make_datamodule(items, size, transform).test_set
        return DataModule.of_test(dataset, batch_size=1)

    # Predicting, through the cache.

    def predict_cached(self, runtime: Runtime, items: Items[Plots]) -> np.ndarray:
        """Return the plots' rows. Each grid has its own caches, so a new one costs only itself."""
        model = self.model
        sources = items.sources["photo"]
        grids = model.settings.grid_sides
        pooled = {grid: self._pooled_cache(runtime, grid) for grid in grids}
        missing = {grid: pooled[grid].missing(list(sources.by_digest)) for grid in grids}
        features = extract_tiles(runtime, model.network, model.settings, sources, missing)

        rows = []
        with runtime.hosting(model):
            for grid in grids:
                self._pool_into(pooled[grid], features[grid], missing[grid])
                width = Tiles.width(len(model.classes), grid)
                rows.append(CachedArray(pooled[grid], sources.digests, (width,), np.float32).all())
        return np.hstack(rows)

    def _pooled_cache(self, runtime: Runtime, grid: int) -> ArrayCache:
        """Return the cache of `pool_grid`, which is slow with thousands of species.

        No decision rule is in its key, so trying another takes seconds.
        """
        head_digest = hashlib.sha256()
        for tensor in self.model.head.state_dict().values():
            head_digest.update(tensor.cpu().numpy().tobytes())
        features = tiled(self.model.network, self.model.settings, [grid]).cache(runtime)
        recipe = {
            "features": features.folder.name,
            "head": head_digest.hexdigest()[:32],
            "kept": SPECIES_PER_TILE,
            "temperature": self.model.settings.temperature,
        }
        return ArrayCache("tiles", recipe)

    def _pool_into(self, cache: ArrayCache, features: ArrayCache, digests: Sequence[str]) -> None:
        """Fill one grid's cache from its tiles' features, for the photos that could be read."""

        @torch.no_grad()
        def work(claims: Iterator[ChunkLock]) -> None:
            for claim in claims:
                rows = []
                for digest in claim.keys:
                    plot = torch.tensor(features.get(digest)[None], device=self.model.device)
                    rows.append(self.model.pool_grid(plot))
                cache.commit(claim, torch.cat(rows).cpu().numpy())

        cache.fill([digest for digest in digests if digest in features], work)

    # The run.

    def check_outputs(self, values: np.ndarray, items: Items[Plots]) -> None:
        species_count = len(self.model.classes)
        width = sum(Tiles.width(species_count, grid) for grid in self.model.settings.grid_sides)
        if values.shape[1:] != (width,) or not (values >= 0).all():
            raise InputError(
                "these are not the rows that this model's `predict_step` gives for plots"
            )

    def aggregate(self, outputs: np.ndarray, items: Items[Plots]) -> tuple[np.ndarray, ...]:
        """Return (plots, species) presences: that of the tiles' likeliest species, and then the
        exact one for each of POOLS. The run keeps them all, so that `write-run` can take another.
        """
        settings = self.model.settings
        species_count = len(self.model.classes)
        self.tiles, exact = Tiles.of(outputs, species_count, settings.grid_sides)
        of_likeliest = self.tiles.pooled(species_count, settings.pool)
        return of_likeliest, *(exact[pool] for pool in POOLS)

    def run(self, items: Items[Plots], *arrays: np.ndarray) -> Prediction:
        settings = self.model.settings
        keys = [presence_key(replace(settings, threshold=None))]
        keys += [f"presence_{pool}" for pool in POOLS]
        presences = dict(zip(keys, arrays, strict=True))

        prediction = plot_decision.run(
            items.folder,
            items.records,
            self.model.classes,
            presences[presence_key(settings)],
            settings,
            self.tiles,
        )
        prediction.details |= presences
        prediction.details["species_names"] = self.model.species_names
        prediction.notes["source"] = self.describe(items)
        if settings.grid_sides != (1,):
            prediction.method = f"{plot_decision.describe_pool(settings)} {prediction.method}"
        return prediction

    def describe(self, items: Items[Plots]) -> str:
        settings = self.model.settings
        photo = "Each photo"
        if settings.tiling == "square":
            photo = "The central square of each photo"

        cutting = "taken whole"
        if settings.grid_sides != (1,):
            grids = ", ".join(f"{side} x {side}" for side in settings.grid_sides)
            cutting = f"cut into grids of {grids} tiles"
        if settings.jpeg_quality:
            cutting += f", saved as JPEG of quality {settings.jpeg_quality} and read again"

        head = "a linear head trained on single plants"
        if self.model.published:
            head = "the checkpoint's own classifier"
        return (
            f"{photo} is {cutting}, and classified by {self.model.network.describe()} "
            f"with {head}, at temperature {settings.temperature:g}."
        )

    # The other commands.

    def _warn_of_numbered_species(self) -> None:
        if self.model.published and self.model.published["numbered"]:
            warn(
                "no class_mapping.txt lies beside the checkpoint, "
                "so the species are named by their outputs' numbers"
            )

    def identify(self, pictures: Sequence[Picture], query: Query) -> list[Answer]:
        if not query.is_live:
            self._warn_of_numbered_species()
        return super().identify(pictures, query)

    def identify_each(self, groups: Sequence[Sequence[Picture]], query: Query) -> list[Row]:
        if not query.is_live:
            self._warn_of_numbered_species()
        return super().identify_each(groups, query)

    @classmethod
    def feature_table(  # type: ignore[override]  # Each edition has its own options.
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: Any,
        *,
        table: Path | None = None,
    ) -> Columns:
        """Return the features of a training folder's photos; or of plots, as (plots, tiles, D)."""
        if table or is_training_folder(data):
            labelled, _ = read_single_training(data, settings, table)
            return photo_table(labelled.photos, labelled.sources, branches, settings)

        items = read_plots(data, settings)
        sources = items.sources["photo"]
        wanted = {grid: list(sources.by_digest) for grid in settings.grid_sides}
        with devices.running(settings) as runtime:
            caches = extract_tiles(runtime, branches["photo"], settings, sources, wanted)
            exit_unless_rank_zero()

        by_grid = []
        for grid in settings.grid_sides:
            shape = (grid**2, branches["photo"].encoder.width)
            by_grid.append(CachedArray(caches[grid], sources.digests, shape, np.float32).all())
        names = [quadrat.name for quadrat in items.records.quadrats]
        return {"item": names, "photo": np.hstack(by_grid)}
