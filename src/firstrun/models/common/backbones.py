"""Image backbones from timm, transformers or this package, behind one interface."""

import hashlib
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from firstrun.errors import InputError


def _pooled(hidden: Tensor, summary: Tensor | None = None) -> list[Tensor]:
    """The model's own summary, and the mean and the maximum over places; small objects show in the maximum."""
    places = hidden.flatten(2).mT if hidden.ndim == 4 else hidden
    return [*([] if summary is None else [summary]), places.mean(1), places.amax(1)]


class Tiny(nn.Module):
    """Three convolutions, pooled after each. Even untrained it tells colours and textures apart."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for inputs, outputs in pairwise((3, 24, 48, 96)):
            convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, padding_mode="replicate")
            nn.init.kaiming_normal_(convolution.weight)
            self.layers.append(convolution)

    def _maps(self, images: Tensor) -> list[Tensor]:
        maps = []
        for layer in self.layers:
            maps.append(images := layer(images).relu())
        return maps

    def places(self, images: Tensor) -> Tensor:
        maps = self._maps(images)
        return torch.cat([nn.functional.adaptive_avg_pool2d(m, maps[-1].shape[-1]) for m in maps], 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self._maps(images)
        return [torch.cat([m.mean((2, 3)) for m in maps], 1), torch.cat([m.amax((2, 3)) for m in maps], 1)]


class OwnNet(nn.Module):
    """A user's network, which may give features, tokens or a map."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def places(self, images: Tensor) -> Tensor:
        hidden = self.model(images)
        return hidden[..., None, None] if hidden.ndim == 2 else hidden

    def forward(self, images: Tensor) -> list[Tensor]:
        hidden = self.model(images)
        return [hidden] if hidden.ndim == 2 else _pooled(hidden)


class TimmNet(nn.Module):
    def __init__(self, model: Any, layers: int = 1) -> None:
        super().__init__()
        self.model: Any = model
        self.layers = min(layers, len(model.blocks)) if getattr(model, "num_prefix_tokens", 0) else 1

    def places(self, images: Tensor) -> Tensor:
        hidden = self.model.forward_features(images)
        return hidden.permute(0, 3, 1, 2) if hidden.ndim == 4 and hidden.shape[1] != self.model.num_features else hidden

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.layers > 1:
            options = {"return_prefix_tokens": True, "norm": True, "output_fmt": "NLC", "intermediates_only": True}
            layers = self.model.forward_intermediates(images, self.layers, **options)
            return [block for patches, prefix in reversed(layers) for block in (prefix[:, 0], patches.mean(1))]
        hidden = self.model.forward_features(images)
        summary = self.model.forward_head(hidden, pre_logits=True)
        if hidden.ndim == 3:
            return _pooled(hidden, summary)
        channels_first = hidden.shape[1] == self.model.num_features
        return [summary, hidden.amax((2, 3) if channels_first else (1, 2))]


class TransformersNet(nn.Module):
    def __init__(self, model: Any, size: int, layers: int = 1) -> None:
        super().__init__()
        has_class_token = hasattr(getattr(model, "embeddings", None), "cls_token")
        self.norm = next((name for name in ("layernorm", "norm") if hasattr(model, name)), "")
        self.layers = layers if self.norm and has_class_token else 1
        # DINOv3's register tokens come between its class token and its patches.
        self.prefix = 1 + getattr(model.config, "num_register_tokens", 0) * (self.norm == "norm")
        self.model: Any = model
        self.reads_text = hasattr(model, "get_text_features")
        if self.reads_text:
            del model.text_model
        elif getattr(model, "pooler", None) is not None and list(model.pooler.parameters()):
            model.pooler = None  # Published classifiers lack its weights, so it would be random.
        call = model.get_image_features if self.reads_text else model.forward
        resized = size != getattr(getattr(model.config, "vision_config", model.config), "image_size", size)
        if "spatial_shapes" in inspect.signature(call).parameters:
            raise InputError("a NaFlex model takes patches, not square photos; use a SigLIP 2 of a fixed size")
        takes = "interpolate_pos_encoding" in inspect.signature(call).parameters
        self.arguments = {"interpolate_pos_encoding": True} if resized and takes else {}

    def places(self, images: Tensor) -> Tensor:
        call = self.model.get_image_features if self.reads_text else self.model
        return call(pixel_values=images, **self.arguments).last_hidden_state

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.reads_text:
            output = self.model.get_image_features(pixel_values=images, **self.arguments)
            return _pooled(output.last_hidden_state, output.pooler_output)
        if self.layers > 1:
            layers = self.model(pixel_values=images, output_hidden_states=True, **self.arguments).hidden_states
            normed = map(getattr(self.model, self.norm), reversed(layers[1:][-self.layers :]))
            return [block for tokens in normed for block in (tokens[:, 0], tokens[:, self.prefix :].mean(1))]
        hidden = self.model(pixel_values=images, **self.arguments).last_hidden_state
        return _pooled(hidden, hidden[:, 0] if hidden.ndim == 3 else None)


class PairedNet(nn.Module):
    """A tuned network's features, and then its frozen original's. On few photos, tuning forgets some of what helps."""

    def __init__(self, tuned: nn.Module, frozen: nn.Module) -> None:
        super().__init__()
        self.tuned, self.frozen = tuned, frozen

    def forward(self, images: Tensor) -> list[Tensor]:
        return [*self.tuned(images), *self.frozen(images)]


class Backbone(nn.Module):
    """RGB in 0..1 -> float32 features, which are blocks of the widths in `blocks`, side by side.

    `blueprint` holds plain values: with the weights, they are all that it takes to build the same backbone again.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, net: Any, blueprint: dict[str, Any]) -> None:
        super().__init__()
        self.net: Any = net
        self.blueprint, self.size = blueprint, blueprint["size"]
        self.autocast: torch.dtype | None = None
        self.source_name = blueprint["name"]  # Where the published weights are on this machine.
        self.deferred: tuple[str, Callable[[], Backbone]] | None = None  # While `net` is None: its digest and loader.
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(blueprint[name]).float().view(1, -1, 1, 1), persistent=False)
        if "blocks" not in blueprint:
            with torch.no_grad():
                blueprint["blocks"] = [
                    block.shape[1] for block in self.net.eval()(torch.zeros(1, 3, self.size, self.size))
                ]
        self.blocks: list[int] = blueprint["blocks"]
        self.eval()

    def load(self) -> "Backbone":
        """Loads deferred weights. That takes seconds, which a prediction from cached features does not spend."""
        if self.deferred:
            loaded = self.deferred[1]()
            self.net, self.source_name, self.deferred = loaded.net, loaded.source_name, None
        return self

    @property
    def reads_text(self) -> bool:
        """Whether the first block lies in the space of the model's text embeddings."""
        return bool(getattr(self.net, "reads_text", False))

    @property
    def region_width(self) -> int:
        return self.blocks[-1]

    def paired(self) -> "Backbone":
        """This very network, which may still be tuned, beside a frozen copy of it as it is now."""
        blueprint = self.blueprint | {"paired": True, "blocks": self.blocks * 2}
        return Backbone(PairedNet(self.net, deepcopy(self.net)), blueprint)

    def set_checkpointing(self, on: bool) -> None:
        """Gradient checkpointing, if the model has it."""
        model: Any = getattr(self.net, "model", None)
        if hasattr(model, "set_grad_checkpointing"):
            with suppress(AssertionError):  # timm's way of saying that an architecture lacks it.
                model.set_grad_checkpointing(on)
        elif getattr(model, "supports_gradient_checkpointing", False):
            if on:
                model.gradient_checkpointing_enable({"use_reentrant": False})
            elif model.is_gradient_checkpointing:
                model.gradient_checkpointing_disable()

    def _through(self, call: Any, images: Tensor) -> Any:
        if "channels" in self.blueprint:
            images = images[:, self.blueprint["channels"]]
        images = (images - self.mean) / self.std
        if images.is_cuda:
            images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(images.device.type, self.autocast or torch.bfloat16, enabled=bool(self.autocast)):
            return call(images)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([block.float() for block in self._through(self.net, images)], 1)

    def regions(self, images: Tensor, grid: int) -> Tensor:
        """(images, grid * grid, region_width)."""
        if not hasattr(self.net, "places"):
            raise InputError(f"the backbone {self.blueprint['name']} describes only whole photos; choose another")
        maps = self._through(self.net.places, images).float()
        if maps.ndim == 3:  # Class and register tokens come before the patches.
            side = math.isqrt(maps.shape[1])
            maps = maps[:, -(side**2) :].mT.unflatten(2, (side, side))
        return nn.functional.adaptive_avg_pool2d(maps, grid).flatten(2).mT

    def digest(self) -> str:
        """Of the weights."""
        if self.deferred:
            return self.deferred[0]
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]
