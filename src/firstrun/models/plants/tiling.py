"""The features of plots' tiles. Each grid has its own cache; one decoding serves them all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from firstrun.cache.arrays import ArrayCache
from firstrun.cache.sources import Sources
from firstrun.engine.devices import Runtime
from firstrun.engine.extraction import Target
from firstrun.media.tiles import SquareTileDecoder, TileDecoder
from firstrun.models.common.branches import Branch
from firstrun.models.plants.settings import PlotSettings


def tiled(branch: Branch, settings: PlotSettings, grids: Sequence[int]) -> Branch:
    """Return the same network, behind a decoder that cuts a photo into tiles."""
    decoder_class = SquareTileDecoder if settings.tiling == "square" else TileDecoder
    decoder = decoder_class(branch.backbone.size, tuple(grids), settings.jpeg_quality)
    return Branch(branch.encoder, decoder, branch.views)


def extract_tiles(
    runtime: Runtime,
    branch: Branch,
    settings: PlotSettings,
    sources: Sources,
    wanted: Mapping[int, Sequence[str]],
) -> dict[int, ArrayCache]:
    """Compute the tiles' features that the caches lack.

    Args:
        branch: the network for single photos.
        sources: the plots' photos.
        wanted: for each grid's side, the digests of the photos whose features are needed.

    Returns:
        Each grid's cache, in which a photo's entry is (tiles, width).
    """
    caches = {grid: tiled(branch, settings, [grid]).cache(runtime) for grid in wanted}
    missing = {grid: set(caches[grid].missing(wanted[grid])) for grid in wanted}

    # Photos that lack the same grids go together. Usually that is all of them.
    paths = sources.by_digest
    digests_by_grids = defaultdict(list)
    for digest in paths:
        grids = tuple(grid for grid in wanted if digest in missing[grid])
        if grids:
            digests_by_grids[grids].append(digest)

    for grids, digests in digests_by_grids.items():
        targets = []
        first_tile = 0
        for grid in grids:
            targets.append(Target(caches[grid], frames=slice(first_tile, first_tile + grid**2)))
            first_tile += grid**2
        photos = Sources([paths[digest] for digest in digests], list(digests))
        tiled(branch, settings, grids).extract(runtime, photos, targets)

    for cache in caches.values():
        cache.refresh()  # Other processes may have filled a part of it.
    return caches
