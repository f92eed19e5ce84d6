"""A classifier that timm's training script saved, such as the organisers', as a model of PlantCLEF 2025."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import timm
import torch

from firstrun.datasets.plants.plots import read_species, read_species_names
from firstrun.engine import checkpoints
from firstrun.errors import FileError
from firstrun.models.common import weights
from firstrun.models.common.backbones import Backbone, TimmNet
from firstrun.models.common.heads import Head
from firstrun.models.common.loading import saved_model, timm_facts
from firstrun.models.plants.plot_model import PlotBaseline, Published
from firstrun.models.plants.settings import PlotSettings

CLASS_MAPPING, NAMES = "class_mapping.txt", "species_id_to_name.txt"


def _beside(checkpoint: Path, name: str) -> Path | None:
    """Find one of the organisers' lists, which lie beside the checkpoint or one folder above."""
    return next(
        (
            folder / name
            for folder in checkpoint.absolute().parents[:2]
            if (folder / name).is_file()
        ),
        None,
    )


def _species(checkpoint: Path, outputs: int) -> tuple[list[str], Published]:
    """Return the outputs' ids. Without a class_mapping.txt they are numbered, until a data folder names them."""
    mapping, table = _beside(checkpoint, CLASS_MAPPING), _beside(checkpoint, NAMES)
    species = read_species(None, mapping) or [str(number) for number in range(outputs)]
    if mapping and len(species) != outputs:
        raise FileError(
            mapping, f"lists {len(species)} species, but {checkpoint} has {outputs} outputs"
        )
    return species, Published(
        numbered=not mapping, names=read_species_names(table) if table else {}
    )


def from_timm_checkpoint(
    place: Path, settings: PlotSettings, typed: Collection[str]
) -> PlotBaseline | None:
    """Return the checkpoint as a model, or None for one from `train`. `typed` has the keys that the user set."""
    if (path := weights.checkpoint_in(place) if place.is_dir() else place) is None:
        return None
    contents = checkpoints.read(path, weights.WAY_OUT)
    if isinstance(contents, Mapping) and "format" in contents:
        return None
    saved = weights.of_checkpoint(
        path, contents, settings.backbone if "backbone" in typed else None
    )
    try:
        usual = timm.get_pretrained_cfg(saved.architecture)
        size = (
            settings.image_size
            if "image_size" in typed
            else int(saved.size or usual.input_size[-1])
        )
        with torch.random.fork_rng([]):
            network = saved_model(saved, size)
        classifier = saved.fill(network)
        head = Head.with_weights(classifier["weight"].flatten(1), classifier["bias"])
    except (FileError, RuntimeError, KeyError, AttributeError, TypeError, ValueError) as error:
        detail = (
            error.fault.message if isinstance(error, FileError) else " ".join(str(error).split())
        )
        cause = f"does not hold a classifier for {saved.architecture} ({detail[:160]})"
        raise FileError(
            path, f"{cause}; name its timm architecture with backbone=NAME, and its image_size"
        ) from None
    if not all(part.isfinite().all() for part in classifier.values()):
        raise FileError(path, "its classifier's weights are not finite; copy it again")
    spec = timm_facts(network, saved) | {
        "name": saved.architecture,
        "size": size,
        "pretrained": True,
        "tuned": True,
    }
    settings = replace(settings, backbone=saved.architecture, image_size=size, layers=1)
    species, published = _species(path, head.spec["outputs"])
    names = [published["names"].get(one) or one for one in species]
    return PlotBaseline(Backbone(TimmNet(network), spec), settings, species, names, head, published)
