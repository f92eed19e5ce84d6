"""A classifier that timm's training script saved, such as the organisers', read without running code from the file."""

import argparse
import math
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file

from firstrun.engine.folder import MODEL
from firstrun.errors import FileError, first_line
from firstrun.io.files import MB, checked_size, is_whole, walk
from firstrun.media.photos import IMAGENET
from firstrun.models.common.backbones import Backbone, TimmNet
from firstrun.models.common.loading import store_backbone, timm_model
from firstrun.models.plants.settings import PlotSettings

ORGANISERS = "vit_base_patch14_reg4_dinov2.lvd142m"  # Zenodo record 10848263.
_ENDINGS = (".pth.tar", ".pth", ".pt", ".safetensors")


def _contents(path: Path) -> Any:
    checked_size(path, 65536 * MB)
    zipped = zipfile.is_zipfile(path)
    if zipped and not is_whole(path):
        raise FileError(path, "this is not a whole checkpoint (its checksums fail); copy it again")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    except Exception as error:  # torch raises anything from OSError to KeyError for a damaged file.
        if "Unsupported global" in str(error):
            raise FileError(
                path, "holds code or objects besides weights, which are never run; save its state_dict"
            ) from None
        way_out = "copy it again, or unpack it if it is an archive"
        raise FileError(path, f"this is not a whole checkpoint ({first_line(error)[:80]}); {way_out}") from None


def _weights(path: Path, contents: Any) -> dict[str, torch.Tensor]:
    """The weight average if there is one, as timm itself prefers."""
    if isinstance(contents, Mapping):
        state = contents.get("state_dict_ema") or contents.get("state_dict") or contents
        if isinstance(state, Mapping) and state and all(map(torch.is_tensor, state.values())):
            return {name.removeprefix("module.").removeprefix("_orig_mod."): value for name, value in state.items()}
    raise FileError(path, "holds no state_dict; name a checkpoint of timm's, or a model folder from `train`")


def _size(state: Mapping[str, torch.Tensor]) -> int | None:
    """That of a vision transformer's input, which its position embedding fixes."""
    if "pos_embed" in state and "patch_embed.proj.weight" in state and state["pos_embed"].ndim == 3:
        return math.isqrt(state["pos_embed"].shape[1]) * state["patch_embed.proj.weight"].shape[-1]
    return None


def adopt(place: Path, settings: PlotSettings, typed: Collection[str]) -> tuple[dict[str, Any], PlotSettings] | None:
    """The model, which names no species yet, and its settings. None for a model from `train`."""
    if place.is_dir():
        inside = [] if (place / MODEL).exists() else walk(place, _ENDINGS, depth=0)
        if len(inside) != 1:
            return None
        place = inside[0]
    contents = _contents(place)
    if isinstance(contents, Mapping) and "format" in contents:
        return None
    state, arguments = _weights(place, contents), contents.get("args")
    # A name with a source, such as hf-hub:, would let the file choose what is downloaded.
    recorded = [str(name) for name in (getattr(arguments, "model", ""), contents.get("arch")) if ":" not in str(name)]
    name = settings.backbone if "backbone" in typed else next(filter(timm.is_model, recorded), ORGANISERS)
    try:
        usual: Any = timm.get_pretrained_cfg(name)
        size = settings.image_size if "image_size" in typed else _size(state) or getattr(arguments, "img_size", None)
        size = int(size or usual.input_size[-1])
        with torch.random.fork_rng([]):
            network = timm_model(name, size, pretrained=False)
        weights, bias = (state.pop(f"{network.pretrained_cfg['classifier']}.{part}") for part in ("weight", "bias"))
        network.load_state_dict(state)
    except (RuntimeError, KeyError, AttributeError, TypeError, ValueError) as error:
        cause = f"does not hold a classifier for {name} ({' '.join(str(error).split())[:160]})"
        raise FileError(place, f"{cause}; name its timm architecture with backbone=NAME, and its image_size") from None
    if not (weights.isfinite().all() and bias.isfinite().all()):
        raise FileError(place, "its classifier's weights are not finite; copy it again")
    colours = {part: list(getattr(arguments, part, None) or network.pretrained_cfg[part]) for part in IMAGENET}
    blueprint = {"name": name, "library": "timm", "size": size, "pretrained": True, "architecture": name, **colours}
    numbers = [str(number) for number in range(len(bias))]
    model = {
        "method": "plain",
        "unnamed": True,
        "species": numbers,
        "species_names": numbers,
        "backbone": store_backbone(Backbone(TimmNet(network), blueprint), tuned=True),
        "tuned": True,
        "tta": settings.tta,
        "validation": {},
        "logistic": {"weights": weights.flatten(1).float().numpy(), "bias": bias.float().numpy()},
    }
    return model, replace(settings, backbone=name, image_size=size, layers=1)
