"""Prediction for vegetation plots: each tile's likeliest species, computed once for a model and kept in the cache."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from firstrun.cache.arrays import ArrayCache, CachedArray, ChunkLock
from firstrun.cache.sources import Sources
from firstrun.cluster import dismiss_followers
from firstrun.engine import devices
from firstrun.engine.branches import Branch, describe_backbone
from firstrun.engine.devices import Runtime
from firstrun.media.tiles import TileDecoder
from firstrun.models.encoders import PhotoEncoder
from firstrun.models.loading import restore_backbone
from firstrun.models.plants.module import PlantClassifier
from firstrun.models.plants.plot_decision import Tiles
from firstrun.models.plants.settings import PlotSettings
from firstrun.models.plants.species import SpeciesModel
from firstrun.models.trained import Affine, Head, PhotoFeatures

KEPT = 20  # Species for each tile. All 7,806 would take 5 GB for the test set.


def head_of(model: SpeciesModel) -> nn.Module:
    return Affine(model["logistic"]) if "logistic" in model else Head(model["heads"], "photo")


def classifier(model: SpeciesModel, settings: PlotSettings) -> PlantClassifier:
    """It gives the logits of one plant's photo, or of one tile."""
    backbone = restore_backbone(model["backbone"], settings.backbone)
    network = nn.Sequential(PhotoFeatures(PhotoEncoder(backbone), model["tta"]), head_of(model))
    module = PlantClassifier(network, model["species"])
    module.example_input_array = torch.zeros(1, 3, backbone.size, backbone.size)
    return module.eval()


def method(model: SpeciesModel, settings: PlotSettings) -> str:
    """The run's paragraph."""
    grids = settings.grid_sides
    parts = "taken whole" if grids == (1,) else "cut into grids of " + ", ".join(f"{n} x {n}" for n in grids) + " tiles"
    jpeg = f", saved as JPEG of quality {settings.jpeg_quality} and read again" if settings.jpeg_quality else ""
    head = "the checkpoint's own classifier" if "logistic" in model else "a linear head trained on single plants"
    backbone = describe_backbone(model["backbone"], model["tuned"])
    sentences = [f"Each photo is {parts}{jpeg}, and classified by {backbone} with {head}."]
    if grids != (1,):
        pooled = {"max": "maximum", "mean": "mean"}[settings.pool]
        sentences.append(f"A species gets its {pooled} probability over a grid's tiles, averaged over the grids.")
    if settings.visits:
        sentences.append(f"The mean over test photos whose ids differ only in the date weighs {settings.visits:g}.")
    return " ".join([*sentences, f"At temperature {settings.temperature:g}, the list is chosen for expected F1."])


def tile_cache(runtime: Runtime, model: SpeciesModel, settings: PlotSettings) -> tuple[ArrayCache, TileDecoder]:
    """Its key holds all that a tile's chances depend on, and nothing of the decision rule."""
    blueprint, head = model["backbone"]["blueprint"], hashlib.sha256()
    for tensor in head_of(model).state_dict().values():
        head.update(tensor.numpy().tobytes())
    decoder = TileDecoder(blueprint["size"], settings.grid_sides, settings.jpeg_quality)
    recipe: dict[str, Any] = {
        "input": decoder.recipe,
        "weights": model["backbone"]["digest"],
        "head": head.hexdigest()[:32],
    }
    recipe |= {"blueprint": blueprint, "encoder": PhotoEncoder.version, "tta": model["tta"], "kept": KEPT}
    return ArrayCache("tiles", recipe | {"temperature": settings.temperature, "precision": runtime.precision}), decoder


def _tiles(runtime: Runtime, model: SpeciesModel, settings: PlotSettings, sources: Sources) -> Tiles:
    cache, decoder = tile_cache(runtime, model, settings)
    kept, paths = min(KEPT, len(model["species"])), sources.by_digest
    if missing := cache.missing(list(paths)):
        encoder = PhotoEncoder(restore_backbone(model["backbone"], settings.backbone))
        branch = Branch(runtime, encoder, Sources([paths[key] for key in missing], list(missing)), decoder)
        features, head = branch.cached_features(model["tta"]), head_of(model).to(runtime.device)

        @torch.no_grad()
        def likeliest(key: str) -> np.ndarray:
            logits = head(torch.tensor(features.cache.get(key), device=runtime.device))
            chances, species = (logits / settings.temperature).softmax(1).topk(kept)
            return torch.stack([species.float(), chances]).cpu().numpy()

        def work(claims: Iterator[ChunkLock]) -> None:
            for claim in claims:
                cache.commit(claim, np.stack([likeliest(key) for key in claim.keys]))

        cache.fill([key for key in missing if key in features.cache], work)
    both = CachedArray(cache, sources.digests, (2, decoder.shape[0], kept), np.float32).all()
    return Tiles(both[:, 0].astype(np.int32), both[:, 1], decoder.grids)


def tiles(models: Sequence[tuple[SpeciesModel, PlotSettings]], sources: Sources, settings: PlotSettings) -> list[Tiles]:
    """For each model. A photo that could not be read has chances of zero."""
    with devices.running(settings) as runtime:
        by_model = [_tiles(runtime, model, own, sources) for model, own in models]
        dismiss_followers()
    return by_model


def one_plant(model: SpeciesModel, settings: PlotSettings, sources: Sources) -> np.ndarray:
    """Each species' probability, by the product rule over the photos."""
    with devices.running(settings) as runtime, torch.no_grad():
        backbone = restore_backbone(model["backbone"], settings.backbone)
        features = Branch.of_photos(runtime, backbone, sources, model["tuned"], crop=True).cached_features(model["tta"])
        dismiss_followers()
        logits = head_of(model)(torch.from_numpy(features[np.flatnonzero(features.present)]))
    return logits.double().sum(0).softmax(0).numpy()
