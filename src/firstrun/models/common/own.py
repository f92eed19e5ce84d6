"""A user's own network as a backbone: building it, and finding it again for a model of its own.

A checkpoint holds no code. So that a model can still be opened by the program that trained it, a
copy of its layers is kept, under a random token that only that model's checkpoint has.
"""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from torch import nn

from firstrun.cache import digest_of
from firstrun.config import OwnBackbone

TOKENS = "own_networks"  # Among a checkpoint's settings: each token, by its backbone's key.
_TEMPLATES: dict[str, nn.Module] = {}  # By token. Their weights take no memory.


def build_own(name: str) -> Any:
    """Call the user's class, or else package.module:Name. The current folder is searched too."""
    if isinstance(name, OwnBackbone):
        return name.factory()
    module, _, attribute = name.partition(":")
    search_path = sys.path
    sys.path = [*search_path, str(Path.cwd())]
    try:
        return getattr(import_module(module), attribute)()
    finally:
        sys.path = search_path


def code_digest(network: nn.Module) -> str:
    """Return a digest of the network's layers and, if it can be read, of its class's file."""
    with suppress(OSError, TypeError):
        code = Path(inspect.getfile(type(network))).read_text(errors="replace")
        return digest_of(repr(network), code)
    return digest_of(repr(network))


def remember(network: nn.Module) -> str | None:
    """Keep a copy of the network's layers, and return its token; or None if it cannot be copied.

    The function that made it would not do: a lambda in a loop makes another network each time.
    """
    try:
        template = _without_weights(network, "meta")
    except (RuntimeError, TypeError):
        return None
    token = uuid4().hex
    _TEMPLATES[token] = template
    return token


def recall(stored: Mapping[str, Any]) -> dict[str, OwnBackbone]:
    """Return, by their keys, the backbones of a checkpoint's settings that this process kept."""
    backbones = {}
    for key, token in stored.get(TOKENS, {}).items():
        if token in _TEMPLATES:
            factory = partial(_without_weights, _TEMPLATES[token], "cpu")
            backbones[key] = OwnBackbone(stored[key], factory)
    return backbones


def _without_weights(network: nn.Module, device: str) -> nn.Module:
    """Return a copy whose parameters are zeros on this device."""
    blanks: dict[int, Any] = {}
    for parameter in network.parameters():
        zeros = torch.zeros_like(parameter, device=device)
        blanks[id(parameter)] = nn.Parameter(zeros, parameter.requires_grad)
    return deepcopy(network, blanks)
