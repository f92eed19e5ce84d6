"""Weights that other programs saved for timm: its folders, its training script's checkpoints, and open_clip's folders.

No code from a file is ever run, and a file that does not fill the network is refused.
"""

import json
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from firstrun.engine import checkpoints
from firstrun.engine.folder import MODEL
from firstrun.errors import FileError, abbreviated
from firstrun.io.files import MB, children, read_text, walk
from firstrun.media.photos import IMAGENET

ORGANISERS = (
    "vit_base_patch14_reg4_dinov2.lvd142m"  # PlantCLEF's checkpoints, in Zenodo record 10848263.
)
ENDINGS = (".pth.tar", ".pth", ".pt", ".safetensors", ".bin")
OPEN_CLIP = "open_clip_config.json"
WAY_OUT = "copy it again, or unpack it if it is an archive"
_TUNED_WHOLE = "_then_all"  # Ends the folder of the organisers' checkpoint that teams use.


@dataclass(frozen=True)
class Saved:
    """Weights from a file, with `arguments` for `timm.create_model`, and `colours` (mean, deviation) if it has any."""

    path: Path
    architecture: str
    state: dict[str, Tensor]
    arguments: dict[str, Any] = field(default_factory=dict)
    colours: dict[str, list[float]] = field(default_factory=dict)
    size: int | None = None  # Of the input that it was trained on.

    def fill(self, network: Any) -> dict[str, Tensor]:
        """Load the weights into a network that has no classifier, and return the classifier's."""
        # timm's own filter renames other libraries' tensors, and resamples position embeddings to the input's size.
        convert = getattr(
            sys.modules[type(network).__module__], "checkpoint_filter_fn", lambda state, _: state
        )
        state, names = dict(convert(self.state, network)), network.pretrained_cfg["classifier"]
        heads = tuple(f"{name}." for name in ([names] if isinstance(names, str) else names))
        classifier = {key: state.pop(key) for key in list(state) if key.startswith(heads)}
        missing, unknown = network.load_state_dict(state, strict=False)
        if missing or unknown:
            cause = (
                f"lacks {abbreviated(missing, 3)}"
                if missing
                else f"also holds {abbreviated(unknown, 3)}"
            )
            raise FileError(self.path, f"does not fit {self.architecture}: it {cause}")
        return {key.removeprefix(heads[0]): value for key, value in classifier.items()}


def checkpoint_in(place: Path) -> Path | None:
    """Return the file itself, the only one in a folder, or the usual one in the organisers' pretrained_models/."""
    if not place.is_dir():
        return place if place.name.lower().endswith(ENDINGS) and place.exists() else None
    if (place / MODEL).exists():
        return None
    if inside := walk(place, ENDINGS, depth=0):
        best = [
            path
            for path in inside
            if path.name.startswith("model_best") or path.suffix == ".safetensors"
        ]
        return next((files[0] for files in (inside, best) if len(files) == 1), None)
    usual = [
        child
        for child in children(place)
        if child.name.endswith((_TUNED_WHOLE, "pretrained_models"))
    ]
    return checkpoint_in(usual[0]) if len(usual) == 1 else None


def _weights(path: Path, contents: object) -> dict[str, Tensor]:
    """Return the weight average if there is one, as timm itself prefers."""
    if isinstance(contents, Mapping):
        state = contents.get("state_dict_ema") or contents.get("state_dict") or contents
        if isinstance(state, Mapping) and state and all(map(torch.is_tensor, state.values())):
            return {checkpoints.unwrapped(name): value for name, value in state.items()}
    raise FileError(
        path, "holds no state_dict; name a checkpoint of timm's, or a model folder from `train`"
    )


def _size(state: Mapping[str, Tensor]) -> int | None:
    """Return the input size of a vision transformer, which its position embedding fixes."""
    if "pos_embed" in state and "patch_embed.proj.weight" in state and state["pos_embed"].ndim == 3:
        return math.isqrt(state["pos_embed"].shape[1]) * state["patch_embed.proj.weight"].shape[-1]
    return None


def of_checkpoint(path: Path, contents: Any, architecture: str | None = None) -> Saved:
    """Read a checkpoint of timm's training script. The architecture is the one that it records, or the organisers'."""
    import timm

    state, arguments = _weights(path, contents), contents.get("args")
    # A name with a source, such as hf-hub:, would let the file choose what is downloaded.
    recorded = [
        str(name)
        for name in (getattr(arguments, "model", ""), contents.get("arch"))
        if ":" not in str(name)
    ]
    architecture = architecture or next(filter(timm.is_model, recorded), ORGANISERS)
    colours = {
        part: list(getattr(arguments, part)) for part in IMAGENET if getattr(arguments, part, None)
    }
    return Saved(
        path, architecture, state, {}, colours, _size(state) or getattr(arguments, "img_size", None)
    )


def _of_open_clip(config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the timm architecture of an open_clip model's image tower, and its arguments."""
    tower = config["vision_cfg"]
    if "timm_model_name" in tower:
        return tower["timm_model_name"], {}
    other = [
        "attentional_pool",
        "global_average_pool",
        "no_ln_pre",
        "final_ln_after_pool",
        "ls_init_value",
    ]
    other += ["act_kwargs"]
    if (
        not isinstance(tower["layers"], int)
        or tower.get("pool_type", "tok") != "tok"
        or any(map(tower.get, other))
    ):
        raise ValueError("its image tower is no standard vision transformer")
    return "vit_base_patch16_clip_224", {
        "patch_size": tower["patch_size"],
        "embed_dim": tower["width"],
        "depth": tower["layers"],
        "num_heads": tower["width"] // tower.get("head_width", 64),
        "mlp_ratio": tower.get("mlp_ratio", 4.0),
        "act_layer": "quick_gelu" if config.get("quick_gelu") else "gelu",
    }


def read_saved(place: Path) -> Saved:
    """Read weights from a folder or a checkpoint file."""
    if (path := checkpoint_in(place)) is None:
        raise FileError(
            place,
            "holds no weights, such as model.safetensors, or several; copy the whole folder again",
        )
    contents = checkpoints.read(path, WAY_OUT)
    if (place / OPEN_CLIP).is_file():
        config = json.loads(read_text(place / OPEN_CLIP, MB))
        architecture, arguments = _of_open_clip(config["model_cfg"])
        state, known = _weights(path, contents), config.get("preprocess_cfg", {})
        if trunk := {
            key.removeprefix("visual.trunk."): state[key]
            for key in state
            if key.startswith("visual.trunk.")
        }:
            state = trunk
    elif (place / "config.json").is_file():
        config = json.loads(read_text(place / "config.json", 16 * MB))
        state, known = _weights(path, contents), config.get("pretrained_cfg", config)
        architecture = ".".join(filter(None, [config["architecture"], known.get("tag")]))
        arguments = config.get("model_args", {})
    else:
        return of_checkpoint(path, contents)
    if ":" in architecture:
        raise ValueError(f"{architecture} is no architecture")
    return Saved(
        path,
        architecture,
        state,
        arguments,
        {part: list(known[part]) for part in IMAGENET if part in known},
    )
