"""Weights that other programs saved, read as timm networks.

They are timm's folders, the checkpoints of its training script, and open_clip's folders. No code
from a file is ever run, and a file that does not fill the network is refused.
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

# The architecture of PlantCLEF's checkpoints, in Zenodo record 10848263.
ORGANISERS = "vit_base_patch14_reg4_dinov2.lvd142m"
# How the folders end on the way to the one of them that teams use.
_ORGANISERS_FOLDERS = ("_then_all", "pretrained_models")
ENDINGS = (".pth.tar", ".pth", ".pt", ".safetensors", ".bin")
OPEN_CLIP = "open_clip_config.json"
WAY_OUT = "copy it again, or unpack it if it is an archive"
# The options of an open_clip image tower that timm's CLIP does not have.
_UNUSUAL_TOWER_OPTIONS = (
    "attentional_pool",
    "global_average_pool",
    "no_ln_pre",
    "final_ln_after_pool",
    "ls_init_value",
    "act_kwargs",
)


@dataclass(frozen=True)
class Saved:
    """Weights from a file, with what it says of their network."""

    path: Path
    architecture: str  # In timm.
    state: dict[str, Tensor]
    arguments: dict[str, Any] = field(default_factory=dict)  # For `timm.create_model`.
    colours: dict[str, list[float]] = field(default_factory=dict)  # Its `mean` and `std`, if given.
    size: int | None = None  # Of the input that it was trained on.

    def fill(self, network: Any) -> dict[str, Tensor]:
        """Load the weights into a network that has no classifier, and return the classifier's."""
        state = self.state
        # timm's own filter renames other libraries' tensors, and resamples position embeddings.
        timm_module = sys.modules[type(network).__module__]
        if hasattr(timm_module, "checkpoint_filter_fn"):
            state = timm_module.checkpoint_filter_fn(state, network)

        names = network.pretrained_cfg["classifier"]
        if isinstance(names, str):
            names = [names]
        prefixes = tuple(f"{name}." for name in names)
        body = {}
        classifier = {}
        for key, tensor in state.items():
            if key.startswith(prefixes):
                classifier[key.removeprefix(prefixes[0])] = tensor
            else:
                body[key] = tensor

        missing, unexpected = network.load_state_dict(body, strict=False)
        misfit = f"does not fit {self.architecture}"
        if missing:
            raise FileError(self.path, f"{misfit}: it lacks {abbreviated(missing, 3)}")
        if unexpected:
            raise FileError(self.path, f"{misfit}: it also holds {abbreviated(unexpected, 3)}")
        return classifier


def checkpoint_in(place: Path) -> Path | None:
    """Return the checkpoint that a path clearly means, or None. A model of ours is none.

    That is the file itself; a folder's only one, or its only best one; or the usual one below the
    organisers' pretrained_models/.
    """
    if not place.is_dir():
        is_checkpoint = place.name.lower().endswith(ENDINGS) and place.exists()
        return place if is_checkpoint else None
    if (place / MODEL).exists():
        return None

    files = walk(place, ENDINGS, depth=0)
    if len(files) > 1:
        files = [path for path in files if _is_best(path)]
        return files[0] if len(files) == 1 else None
    if files:
        return files[0]

    folders = [child for child in children(place) if child.name.endswith(_ORGANISERS_FOLDERS)]
    return checkpoint_in(folders[0]) if len(folders) == 1 else None


def _is_best(path: Path) -> bool:
    return path.name.startswith("model_best") or path.suffix == ".safetensors"


def read_saved(place: Path) -> Saved:
    """Read weights from a folder or a checkpoint file."""
    path = checkpoint_in(place)
    if path is None:
        raise FileError(
            place,
            "holds no weights, such as model.safetensors, or several; copy the whole folder again",
        )
    contents = checkpoints.read(path, WAY_OUT)

    if (place / OPEN_CLIP).is_file():
        saved = _of_open_clip_folder(place, path, contents)
    elif (place / "config.json").is_file():
        saved = _of_timm_folder(place, path, contents)
    else:
        return of_checkpoint(path, contents)
    if ":" in saved.architecture:
        raise ValueError(f"{saved.architecture} is no architecture")
    return saved


def of_checkpoint(path: Path, contents: Any, architecture: str | None = None) -> Saved:
    """Read a checkpoint of timm's training script.

    Args:
        contents: what `checkpoints.read` gave for the path.
        architecture: by default, the one that the file records, or else the organisers'.
    """
    state = _state_in(path, contents)
    script_arguments = contents.get("args")
    if not architecture:
        recorded = [getattr(script_arguments, "model", ""), contents.get("arch")]
        architecture = _first_architecture(recorded) or ORGANISERS

    colours = {}
    for name in ("mean", "std"):
        if getattr(script_arguments, name, None):
            colours[name] = list(getattr(script_arguments, name))
    size = _input_size(state) or getattr(script_arguments, "img_size", None)
    return Saved(path, architecture, state, colours=colours, size=size)


def _first_architecture(names: list[object]) -> str | None:
    import timm

    for name in map(str, names):
        # A name with a source, such as hf-hub:, would let the file choose what is downloaded.
        if ":" not in name and timm.is_model(name):
            return name
    return None


def _state_in(path: Path, contents: object) -> dict[str, Tensor]:
    """Return the weights: their average if there is one, as timm itself prefers."""
    if isinstance(contents, Mapping):
        state = contents.get("state_dict_ema") or contents.get("state_dict") or contents
        if isinstance(state, Mapping) and state and all(map(torch.is_tensor, state.values())):
            return {checkpoints.unwrapped(name): tensor for name, tensor in state.items()}
    raise FileError(
        path, "holds no state_dict; name a checkpoint of timm's, or a model folder from `train`"
    )


def _input_size(state: Mapping[str, Tensor]) -> int | None:
    """Return the input size of a vision transformer, which its position embedding fixes."""
    positions = state.get("pos_embed")
    patch_weights = state.get("patch_embed.proj.weight")
    if positions is None or patch_weights is None or positions.ndim != 3:
        return None
    patches_across = math.isqrt(positions.shape[1])  # Rounding down drops the class token.
    return patches_across * patch_weights.shape[-1]


def _colours_in(config: Mapping[str, Any]) -> dict[str, list[float]]:
    return {name: list(config[name]) for name in ("mean", "std") if name in config}


def _of_timm_folder(folder: Path, path: Path, contents: object) -> Saved:
    config = json.loads(read_text(folder / "config.json", 16 * MB))
    state = _state_in(path, contents)
    preprocessing = config.get("pretrained_cfg", config)
    architecture = config["architecture"]
    if preprocessing.get("tag"):
        architecture += f".{preprocessing['tag']}"
    arguments = config.get("model_args", {})
    return Saved(path, architecture, state, arguments, _colours_in(preprocessing))


def _of_open_clip_folder(folder: Path, path: Path, contents: object) -> Saved:
    config = json.loads(read_text(folder / OPEN_CLIP, MB))
    architecture, arguments = _open_clip_tower(config["model_cfg"])
    state = _state_in(path, contents)

    # A tower that is itself a timm network lies under this prefix. timm's filter reads the others.
    trunk = {}
    for key, tensor in state.items():
        if key.startswith("visual.trunk."):
            trunk[key.removeprefix("visual.trunk.")] = tensor
    colours = _colours_in(config.get("preprocess_cfg", {}))
    return Saved(path, architecture, trunk or state, arguments, colours)


def _open_clip_tower(config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the timm architecture of an open_clip model's image tower, and its arguments."""
    tower = config["vision_cfg"]
    if "timm_model_name" in tower:
        return tower["timm_model_name"], {}

    is_standard = (
        isinstance(tower["layers"], int)  # A ResNet has a list.
        and tower.get("pool_type", "tok") == "tok"
        and not any(tower.get(option) for option in _UNUSUAL_TOWER_OPTIONS)
    )
    if not is_standard:
        raise ValueError("its image tower is no standard vision transformer")
    return "vit_base_patch16_clip_224", {
        "patch_size": tower["patch_size"],
        "embed_dim": tower["width"],
        "depth": tower["layers"],
        "num_heads": tower["width"] // tower.get("head_width", 64),
        "mlp_ratio": tower.get("mlp_ratio", 4.0),
        "act_layer": "quick_gelu" if config.get("quick_gelu") else "gelu",
    }
