"""Where a backbone's name leads: to this package, a user's code, a folder, or the hub."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from firstrun.config import names_own_class
from firstrun.errors import FileError, InputError, abbreviated, first_line
from firstrun.models.common.fisher import FisherVectors
from firstrun.models.common.nets import Tiny
from firstrun.models.common.weights import OPEN_CLIP, checkpoint_in

BUILT_IN: dict[str, Callable[..., nn.Module]] = {"tiny": Tiny, "fisher": FisherVectors}
# The commits of the hub's repositories that the presets name. `NAME@REVISION` asks for another.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/siglip-so400m-patch14-384": "9fdffc58afc957d1a03a25b10dba0329ab15c2a3",
    "timm/vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "timm/vit_base_patch14_reg4_dinov2.lvd142m": "3b06466a5548c52b8b98822e1390987695fcbf82",
    "timm/vit_large_patch14_reg4_dinov2.lvd142m": "f3c408e77602bb412aa65fb03dfa0d5f95cb3832",
}
# What DataParallel, DDP and torch.compile put before a tensor's name.
_WRAPPERS = r"^((module|_orig_mod)\.)+"


def as_path(name: str) -> Path:
    """Return the place on disk that a backbone's name would stand for."""
    return Path(name.removeprefix("hf:")).expanduser()


def source(name: str) -> tuple[str, str]:
    """Tell how to load a backbone. Anything on disk wins over the hub.

    Returns:
        The way: builtin, saved (see `weights.py`), transformers, own or timm. And the name or the
        path that this way takes.
    """
    if name in BUILT_IN:
        return "builtin", name

    place = as_path(name)
    config = place / "config.json"
    if (place / OPEN_CLIP).is_file():
        return "saved", str(place)
    if config.is_file():
        is_timms = b'"architecture"' in config.read_bytes()  # transformers has "architectures".
        return "saved" if is_timms else "transformers", str(place)
    if checkpoint_in(place) and not (place / "preprocessor_config.json").exists():
        return "saved", str(place)
    # A folder that merely shares a model's name does not count.
    if place.is_dir() and (place.is_absolute() or name.startswith(".") or checkpoint_in(place)):
        raise FileError(place, "holds no config.json; copy the whole folder again")

    if name.startswith("hf:"):
        return "transformers", name.removeprefix("hf:").partition("@")[0]
    if names_own_class(name):
        return "own", name
    return "timm", name.removeprefix("timm/").partition("@")[0]


def hub_id(name: str) -> str:
    """Return the name of a backbone's repository on the hub."""
    name = name.partition("@")[0]
    library, architecture = source(name)
    if library != "timm":
        return name.removeprefix("hf:")

    import timm

    with suppress(RuntimeError, AttributeError):  # timm does not know the name.
        return timm.get_pretrained_cfg(architecture).hf_hub_id or name
    return name if "/" in name else f"timm/{name}"


def hub_revision(name: str, recorded: str | None = None) -> str | None:
    """Return the commit to load: the one in the name, a model's `recorded` one, or the pinned one.

    None stands for the newest, or for a folder.
    """
    if as_path(name).exists():
        return None
    return name.partition("@")[2] or recorded or REVISIONS.get(hub_id(name))


def cached_weights(name: str, revision: str | None) -> Path | None:
    """Return the weights' file in the hub's cache, if it is there. Its folder is its commit."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(hub_id(name), "model.safetensors", revision=revision)
    return Path(path) if isinstance(path, str) else None


def cached_first(load: Callable[..., Any], where: str, **arguments: Any) -> Any:
    """Load from the hub's cache, and only then ask the hub, which is slow to fail when offline."""
    with suppress(Exception):
        return load(where, local_files_only=True, **arguments)
    return load(where, **arguments)


def pretrained_model(
    transformers: ModuleType, where: str, revision: str | None, is_used: Callable[[str], bool]
) -> Any:
    """Load a transformers model, and refuse one whose file lacks a tensor that is used.

    transformers would leave such a tensor random, and only log that.
    """
    load = partial(
        cached_first,
        transformers.AutoModel.from_pretrained,
        where,
        revision=revision,
        dtype=torch.float32,
        output_loading_info=True,
    )
    model, loading_info = load()
    if any(re.match(_WRAPPERS, key) for key in loading_info["unexpected_keys"]):
        model, loading_info = load(key_mapping={_WRAPPERS: ""})

    missing = sorted(key for key in loading_info["missing_keys"] if is_used(key))
    if missing:
        raise InputError(
            f"cannot load the backbone {where}: its weights lack {len(missing)} tensor(s) of a "
            f"{type(model).__name__}, such as {abbreviated(missing, 2)}; "
            "save or copy the whole model again"
        )
    return model


@contextmanager
def fetching(name: str, key: str = "backbone") -> Iterator[None]:
    """Turn whatever goes wrong in loading a model into advice. `key` is the model's setting."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub, its client, timm and safetensors share no base class.
        raise InputError(
            f"cannot load the backbone {name} ({first_line(error)}). {_advice(name, key)}"
        ) from None


def _advice(name: str, key: str) -> str:
    if as_path(name).exists():
        return (
            "A folder needs its weights, with config.json (and for transformers, "
            "preprocessor_config.json) or open_clip_config.json. "
            "Copy the whole folder again, and check the image size."
        )
    if names_own_class(name):
        return (
            "It must be importable from here, take no arguments, and map (B, 3, H, W) to features."
        )
    return (
        "Check the name and the image size; name a network of your own as "
        f"{key}=package.module:Name. Without a network, run "
        f"`hf download {hub_id(name)} --local-dir FOLDER` on a machine that has one, "
        f"copy FOLDER here, and add {key}=FOLDER."
    )
