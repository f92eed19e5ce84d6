"""An image backbone: a network from `nets.py`, with its normalisation and what rebuilds it."""

import hashlib
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.precision import true_float32
from firstrun.errors import InputError
from firstrun.models.common.nets import Described

# Of a network's output for fixed pictures. Beyond them, rounding differs between machines.
_PROBE_DIGITS = 4
_LIBRARY_MODULES = ("timm.", "transformers.", "firstrun.")


class BackboneSpec(TypedDict, total=False):
    """The plain values that rebuild a backbone, given its weights."""

    name: str  # As the setting has it.
    library: str  # builtin, own, timm or transformers.
    architecture: str
    arguments: dict[str, Any]  # For `timm.create_model`.
    revision: str  # The commit of the hub's repository.
    size: int  # The side of its input.
    mean: list[float]
    std: list[float]
    channels: list[int]  # Their order, if it is not RGB.
    layers: int  # How many last layers make the features.
    skipped_tokens: int  # The class and register tokens of a network that has several.
    paired: bool  # Whether its network is `Paired`.
    blocks: list[int]  # The widths of the features' parts.
    pretrained: bool
    digest: str  # Of the weights that it started with.
    tuned: bool  # Whether training has changed them.


class Backbone(nn.Module):
    """Maps RGB from 0 to 1 to float32 features: blocks of the widths in `blocks`, side by side.

    Args:
        net: gives a `Described`. It may be None for published weights that are not yet loaded.
        spec: a new backbone's `blocks` and `digest` are filled in here.
        loader: fetches the published network when `load` is first called.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, net: Any, spec: BackboneSpec, loader: Callable[[], "Backbone"] | None = None
    ) -> None:
        super().__init__()
        self.net: Any = net
        self.spec = spec
        self.size = spec["size"]
        self._loader = loader
        self.autocast: torch.dtype | None = None  # None follows the caller's autocast.
        self.source_name = spec["name"]  # Where the published weights are on this machine.
        # Whether a checkpoint may name the weights, in place of holding them.
        self.named = spec["pretrained"] and not spec.get("tuned") and spec["library"] != "own"

        mean = torch.tensor(spec["mean"]).float().view(1, -1, 1, 1)
        std = torch.tensor(spec["std"]).float().view(1, -1, 1, 1)
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("std", std, persistent=False)
        self.register_load_state_dict_pre_hook(Backbone._keep_named_weights)
        self.eval()

        if "blocks" not in spec:
            with torch.no_grad():
                blocks, _ = self.net(torch.zeros(1, 3, self.size, self.size))
            spec["blocks"] = [block.shape[1] for block in blocks]
            spec["digest"] = self.digest()
        self.blocks = spec["blocks"]

    def forward(self, images: Tensor, with_maps: bool = False) -> Any:
        """Describe (B, 3, size, size) images.

        Returns:
            (B, D) features; and `with_maps`, also the last layer's (B, width, rows, columns) map.
        """
        blocks, places = self._describe(images)
        features = torch.cat([block.float() for block in blocks], dim=1)
        if not with_maps:
            return features

        if places is None:
            raise InputError(
                f"the backbone {self.spec['name']} describes only whole photos; choose another"
            )
        if places.ndim == 3:
            side = math.isqrt(int(places.shape[1]))
            patches = places[:, -(side**2) :]  # Class and register tokens come before them.
            places = patches.transpose(1, 2).unflatten(2, (side, side))
        return features, places.float()

    def _describe(self, images: Tensor) -> Described:
        if "channels" in self.spec:
            images = images[:, self.spec["channels"]]
        images = (images - self.mean) / self.std
        weights = next(self.net.parameters(), images)
        images = images.to(weights.dtype)  # The user may have moved the module to another.
        if images.is_cuda and self.from_library:  # A user's `.view` would fail on this format.
            images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(images.device.type, self.autocast) if self.autocast else nullcontext():
            return Described(*self.net(images))

    # Its weights.

    def _keep_named_weights(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        """Before a state is loaded, make room for its weights, or stand in for absent ones."""
        if any(key.startswith(prefix) for key in state):
            self.load()
        elif self.named:
            state.update(self.state_dict(prefix=prefix))

    def load(self) -> "Backbone":
        """Load the published weights, if that is still to do."""
        if self._loader:
            loaded = self._loader()
            self.net = loaded.net.to(self.mean.device)
            self.source_name = loaded.source_name
            self.spec["digest"] = loaded.spec["digest"]
            self._loader = None
        return self

    def digest(self) -> str:
        """Return a hash of the weights."""
        if self.net is None:
            return self.spec["digest"]
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            flat = tensor.detach().cpu().contiguous().reshape(-1)
            digest.update(flat.view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]

    @property
    def tuned(self) -> bool:
        """Whether any training has changed the weights."""
        return self.spec.get("tuned", False) or self.digest() != self.spec["digest"]

    # Its network.

    @property
    def from_library(self) -> bool:
        """Whether the network's code is a library's, and not the user's own."""
        model = getattr(self.net, "model", self.net)
        return type(model).__module__.startswith(_LIBRARY_MODULES)

    @property
    def reads_text(self) -> bool:
        """Whether the first block lies in the space of the model's text embeddings."""
        return bool(getattr(self.net, "reads_text", False))

    def set_checkpointing(self, on: bool) -> None:
        """Turn gradient checkpointing on or off, if the model has it."""
        model: Any = getattr(self.net, "model", None)
        if hasattr(model, "set_grad_checkpointing"):
            with suppress(AssertionError):  # timm's way of saying that an architecture lacks it.
                model.set_grad_checkpointing(on)
        elif getattr(model, "supports_gradient_checkpointing", False):
            if on:
                model.gradient_checkpointing_enable({"use_reentrant": False})
            elif model.is_gradient_checkpointing:
                model.gradient_checkpointing_disable()

    @torch.no_grad()
    def behaviour(self) -> list[str]:
        """Return a short signature of what the network computes for two fixed pictures.

        It goes into the cache's key for a user's network, whose code may change at any time.
        """
        rng = torch.Generator().manual_seed(0)
        pictures = F.interpolate(torch.rand(2, 3, 8, 8, generator=rng), self.size)
        pictures = (pictures.to(self.mean) - self.mean) / self.std
        was_training = self.training
        with true_float32():
            blocks, _ = self.net.eval()(pictures)
        self.train(was_training)

        # Four random sums of the features, and four of their sizes.
        features = torch.cat([block.flatten() for block in blocks]).cpu().double()
        coefficients = torch.rand(4, len(features), generator=rng).double()
        sums = coefficients @ torch.stack([features, features.abs()], dim=1)
        return [f"{value:.{_PROBE_DIGITS}g}" for value in sums.flatten().tolist()]
