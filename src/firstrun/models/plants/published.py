"""A classifier that timm's training script saved, such as the organisers', as a model for 2025."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import timm
import torch

from firstrun.datasets.plants.plots import read_species, read_species_names
from firstrun.engine import checkpoints
from firstrun.errors import FileError
from firstrun.models.common import weights
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.heads import Head
from firstrun.models.common.loading import saved_model, timm_facts
from firstrun.models.common.nets import TimmNet
from firstrun.models.plants.plot_model import PlotBaseline, Published
from firstrun.models.plants.settings import PlotSettings

CLASS_MAPPING = "class_mapping.txt"
NAMES = "species_id_to_name.txt"
_MAX_DETAIL_LENGTH = 160  # Characters of a library's error that a message quotes.


def _find_beside(checkpoint: Path, name: str) -> Path | None:
    """Find one of the organisers' lists, which lie beside the checkpoint or one folder above."""
    for folder in checkpoint.absolute().parents[:2]:
        if (folder / name).is_file():
            return folder / name
    return None


def _read_output_species(checkpoint: Path, outputs: int) -> tuple[list[str], Published]:
    """Return the ids of the classifier's outputs, and what else the organisers' lists tell.

    Without a class_mapping.txt the outputs are numbered, until a data folder names them.
    """
    mapping = _find_beside(checkpoint, CLASS_MAPPING)
    species = read_species(None, mapping) or [str(number) for number in range(outputs)]
    if mapping and len(species) != outputs:
        raise FileError(
            mapping, f"lists {len(species)} species, but {checkpoint} has {outputs} outputs"
        )
    names_table = _find_beside(checkpoint, NAMES)
    names = read_species_names(names_table) if names_table else {}
    return species, Published(numbered=not mapping, names=names)


def _no_classifier_error(path: Path, architecture: str, cause: Exception) -> FileError:
    detail = cause.fault.message if isinstance(cause, FileError) else " ".join(str(cause).split())
    return FileError(
        path,
        f"does not hold a classifier for {architecture} ({detail[:_MAX_DETAIL_LENGTH]}); "
        "name its timm architecture with backbone=NAME, and its image_size",
    )


def from_timm_checkpoint(
    place: Path, settings: PlotSettings, typed: Collection[str]
) -> PlotBaseline | None:
    """Load a timm classifier as a model.

    Args:
        place: the checkpoint, or its folder.
        typed: the settings that the user gave. `backbone` and `image_size` count only if they are
            among them; otherwise the checkpoint tells.

    Returns:
        The model; or None if there is no checkpoint, or if it is one that `train` wrote.
    """
    path = weights.checkpoint_in(place) if place.is_dir() else place
    if path is None:
        return None
    contents = checkpoints.read(path, weights.WAY_OUT)
    if isinstance(contents, Mapping) and "format" in contents:
        return None
    given_architecture = settings.backbone if "backbone" in typed else None
    saved = weights.of_checkpoint(path, contents, given_architecture)

    try:
        timm_config = timm.get_pretrained_cfg(saved.architecture)
        if "image_size" in typed:
            size = settings.image_size
        else:
            size = int(saved.size or timm_config.input_size[-1])
        with torch.random.fork_rng(devices=[]):  # Building a network draws random weights.
            network = saved_model(saved, size)
        classifier = saved.fill(network)
        head = Head.with_weights(classifier["weight"].flatten(start_dim=1), classifier["bias"])
    except (FileError, RuntimeError, KeyError, AttributeError, TypeError, ValueError) as error:
        raise _no_classifier_error(path, saved.architecture, error) from None
    if not all(tensor.isfinite().all() for tensor in classifier.values()):
        raise FileError(path, "its classifier's weights are not finite; copy it again")

    spec = timm_facts(network, saved) | {
        "name": saved.architecture,
        "size": size,
        "pretrained": True,
        "tuned": True,
    }
    settings = replace(settings, backbone=saved.architecture, image_size=size, layers=1)
    species, published = _read_output_species(path, head.spec["outputs"])
    names = [published["names"].get(species_id) or species_id for species_id in species]
    backbone = Backbone(TimmNet(network), spec)
    return PlotBaseline(backbone, settings, species, names, head, published)
