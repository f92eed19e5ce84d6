"""A classifier that timm's training script saved, such as the organisers', as a model of PlantCLEF 2025."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch

from firstrun.datasets.plants.plots import read_species, read_species_names
from firstrun.errors import FileError
from firstrun.models.common import weights
from firstrun.models.common.backbones import Backbone, TimmNet
from firstrun.models.common.loading import saved_model, store_backbone, timm_facts
from firstrun.models.plants.settings import PlotSettings

CLASS_MAPPING, NAMES = "class_mapping.txt", "species_id_to_name.txt"


def _beside(checkpoint: Path, name: str) -> Path | None:
    """The organisers keep their lists one folder above the checkpoint's."""
    return next((folder / name for folder in checkpoint.absolute().parents[:2] if (folder / name).is_file()), None)


def _species(checkpoint: Path, outputs: int) -> dict[str, Any]:
    """The outputs' ids and names. Without a class_mapping.txt they are numbered, until a data folder names them."""
    mapping, table = _beside(checkpoint, CLASS_MAPPING), _beside(checkpoint, NAMES)
    species = read_species(None, mapping) or [str(number) for number in range(outputs)]
    if mapping and len(species) != outputs:
        raise FileError(mapping, f"lists {len(species)} species, but {checkpoint} has {outputs} outputs")
    names = read_species_names(table) if table else {}
    return {
        "species": species,
        "species_names": [names.get(one) or one for one in species],
        "names": names,
        "numbered": not mapping,
    }


def adopt(place: Path, settings: PlotSettings, typed: Collection[str]) -> tuple[dict[str, Any], PlotSettings] | None:
    """The model and its settings; None for a model from `train`. `typed` has the keys that the user set."""
    if (path := weights.checkpoint_in(place) if place.is_dir() else place) is None:
        return None
    contents = weights.read_contents(path)
    if isinstance(contents, Mapping) and "format" in contents:
        return None
    saved = weights.of_checkpoint(path, contents, settings.backbone if "backbone" in typed else None)
    try:
        usual: Any = timm.get_pretrained_cfg(saved.architecture)
        size = settings.image_size if "image_size" in typed else int(saved.size or usual.input_size[-1])
        with torch.random.fork_rng([]):
            network = saved_model(saved, size)
        head = saved.fill(network)
        logistic = {"weights": head["weight"].flatten(1).float().numpy(), "bias": head["bias"].float().numpy()}
    except (FileError, RuntimeError, KeyError, AttributeError, TypeError, ValueError) as error:
        detail = error.fault.message if isinstance(error, FileError) else " ".join(str(error).split())
        cause = f"does not hold a classifier for {saved.architecture} ({detail[:160]})"
        raise FileError(path, f"{cause}; name its timm architecture with backbone=NAME, and its image_size") from None
    if not all(part.isfinite().all() for part in head.values()):
        raise FileError(path, "its classifier's weights are not finite; copy it again")
    blueprint = {"name": saved.architecture, "size": size, "pretrained": True, **timm_facts(network, saved)}
    model = {
        "method": "plain",
        "adopted": True,
        "backbone": store_backbone(Backbone(TimmNet(network), blueprint), tuned=True),
        "tuned": True,
        "tta": settings.tta,
        "validation": {},
        "logistic": logistic,
    }
    adopted = replace(settings, backbone=saved.architecture, image_size=size, layers=1)
    return model | _species(path, len(logistic["bias"])), adopted
