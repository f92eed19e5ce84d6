"""Image backbones from timm, transformers or this package, behind one interface."""

import hashlib
import inspect
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict

import torch
from torch import Tensor, nn

from firstrun.engine.devices import quiet_transformers
from firstrun.engine.precision import true_float32
from firstrun.errors import InputError

_PROBE_DIGITS = (
    4  # Of a network's output for fixed pictures; rounding differs between machines beyond that.
)


class BackboneSpec(TypedDict, total=False):
    """The plain values that rebuild a backbone, given its weights."""

    name: str
    library: str  # builtin, own, timm or transformers.
    architecture: str
    arguments: dict[str, Any]  # For `timm.create_model`.
    revision: str  # The commit of the hub's repository.
    size: int
    mean: list[float]
    std: list[float]
    channels: list[int]
    layers: int
    blocks: list[int]
    pretrained: bool
    digest: str  # Of the weights that it started with.
    tuned: bool  # Whether training has changed them.


class Described(NamedTuple):
    """A network's blocks of pooled features; and its last tokens (B, N, D) or map (B, D, H, W), if it has any."""

    blocks: list[Tensor]
    places: Tensor | None


def _pooled(hidden: Tensor, summary: Tensor | None = None) -> Described:
    """Return the model's own summary, and the mean and the maximum over places."""
    places = hidden.flatten(2).mT if hidden.ndim == 4 else hidden
    return Described(
        [*([] if summary is None else [summary]), places.mean(1), places.amax(1)], hidden
    )


def on_grid(maps: Tensor, grid: int) -> Tensor:
    """Average (B, D, H, W) maps down to grid x grid cells."""
    height, width = map(int, maps.shape[-2:])
    if height % grid or width % grid:
        return nn.functional.adaptive_avg_pool2d(maps, grid)
    return nn.functional.avg_pool2d(
        maps, (height // grid, width // grid)
    )  # ONNX has no adaptive pooling.


class Tiny(nn.Module):
    """Three convolutions, pooled after each. Even untrained it tells colours and textures apart."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for inputs, outputs in pairwise((3, 24, 48, 96)):
            convolution = nn.Conv2d(
                inputs, outputs, 3, stride=2, padding=1, padding_mode="replicate"
            )
            nn.init.kaiming_normal_(convolution.weight)
            self.layers.append(convolution)

    def forward(self, images: Tensor) -> Described:
        maps = []
        for layer in self.layers:
            maps.append(images := layer(images).relu())
        blocks = [
            torch.cat([m.mean((2, 3)) for m in maps], 1),
            torch.cat([m.amax((2, 3)) for m in maps], 1),
        ]
        return Described(blocks, torch.cat([on_grid(m, int(images.shape[-1])) for m in maps], 1))


class OwnNet(nn.Module):
    """A user's network, which may give features, tokens or a map."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Described:
        hidden = self.model(images)
        return Described([hidden], hidden[..., None, None]) if hidden.ndim == 2 else _pooled(hidden)


class TimmNet(nn.Module):
    def __init__(self, model: Any, layers: int = 1) -> None:
        super().__init__()
        self.model: Any = model
        self.layers = (
            min(layers, len(model.blocks)) if getattr(model, "num_prefix_tokens", 0) else 1
        )

    def forward(self, images: Tensor) -> Described:
        if self.layers > 1:
            options = {
                "return_prefix_tokens": True,
                "norm": True,
                "output_fmt": "NLC",
                "intermediates_only": True,
            }
            layers = self.model.forward_intermediates(images, self.layers, **options)
            blocks = [
                block
                for patches, prefix in reversed(layers)
                for block in (prefix[:, 0], patches.mean(1))
            ]
            return Described(blocks, layers[-1][0])
        hidden = self.model.forward_features(images)
        summary = self.model.forward_head(hidden, pre_logits=True)
        if hidden.ndim == 3:
            return _pooled(hidden, summary)
        maps = hidden if hidden.shape[1] == self.model.num_features else hidden.permute(0, 3, 1, 2)
        return Described([summary, maps.amax((2, 3))], maps)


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
        resized = size != getattr(
            getattr(model.config, "vision_config", model.config), "image_size", size
        )
        if "spatial_shapes" in inspect.signature(call).parameters:
            raise InputError(
                "a NaFlex model takes patches, not square photos; use a SigLIP 2 of a fixed size"
            )
        takes = "interpolate_pos_encoding" in inspect.signature(call).parameters
        self.arguments = {"interpolate_pos_encoding": True} if resized and takes else {}
        self.register_load_state_dict_pre_hook(TransformersNet._translate_keys)

    def _translate_keys(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        """Rename the tensors that another release of transformers stored. Only its `from_pretrained` knows how."""
        start, wanted = f"{prefix}model.", self.model.state_dict().keys()
        given = {
            key.removeprefix(start): value for key, value in state.items() if key.startswith(start)
        }
        if given.keys() <= wanted:
            return
        with quiet_transformers(), torch.random.fork_rng([]):
            model, facts = type(self.model).from_pretrained(
                None,
                config=deepcopy(self.model.config),
                state_dict=dict(given),
                output_loading_info=True,
            )
        if missing := sorted(wanted & {*facts["missing_keys"]}):
            cause = f"this release of transformers cannot place the stored tensors, and lacks {missing[0]}"
            raise InputError(
                f"{cause}; a newer one stored the model, so run `pip install --upgrade transformers`"
            )
        for key in given:
            del state[start + key]
        state.update(
            {start + key: value for key, value in model.state_dict().items() if key in wanted}
        )

    def forward(self, images: Tensor) -> Described:
        if self.reads_text:
            output = self.model.get_image_features(pixel_values=images, **self.arguments)
            return _pooled(output.last_hidden_state, output.pooler_output)
        if self.layers > 1:
            layers = self.model(
                pixel_values=images, output_hidden_states=True, **self.arguments
            ).hidden_states
            normed = list(map(getattr(self.model, self.norm), reversed(layers[1:][-self.layers :])))
            blocks = [
                block
                for tokens in normed
                for block in (tokens[:, 0], tokens[:, self.prefix :].mean(1))
            ]
            return Described(blocks, normed[0])
        hidden = self.model(pixel_values=images, **self.arguments).last_hidden_state
        return _pooled(hidden, hidden[:, 0] if hidden.ndim == 3 else None)


class Backbone(nn.Module):
    """Maps RGB in 0..1 to float32 features, which are blocks of the widths in `blocks`, side by side."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, net: Any, spec: BackboneSpec, loader: Callable[[], "Backbone"] | None = None
    ) -> None:
        """Wrap a network. Without a `net`, `loader` fetches the published one when it is first needed."""
        super().__init__()
        self.net: Any = net
        self.spec, self.size, self._loader = spec, spec["size"], loader
        self.autocast: torch.dtype | None = None  # None follows the caller's autocast.
        self.source_name = spec["name"]  # Where the published weights are on this machine.
        # Whether a checkpoint may name the weights, in place of holding them.
        self.named = spec["pretrained"] and not spec.get("tuned") and spec["library"] != "own"
        self.register_buffer(
            "mean", torch.tensor(spec["mean"]).float().view(1, -1, 1, 1), persistent=False
        )
        self.register_buffer(
            "std", torch.tensor(spec["std"]).float().view(1, -1, 1, 1), persistent=False
        )
        self.register_load_state_dict_pre_hook(Backbone._keep_named_weights)
        self.eval()
        if "blocks" not in spec:
            with torch.no_grad():
                spec["blocks"] = [
                    block.shape[1] for block in self.net(torch.zeros(1, 3, self.size, self.size))[0]
                ]
            spec["digest"] = self.digest()
        self.blocks = spec["blocks"]

    def _keep_named_weights(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        if any(key.startswith(prefix) for key in state):
            self.load()
        elif self.named:
            state.update(self.state_dict(prefix=prefix))

    def load(self) -> "Backbone":
        """Load the published weights, if that is still to do. A prediction from cached features never needs them."""
        if self._loader:
            loaded = self._loader()
            self.net, self.source_name, self._loader = (
                loaded.net.to(self.mean.device),
                loaded.source_name,
                None,
            )
            self.spec["digest"] = loaded.spec["digest"]
        return self

    @property
    def tuned(self) -> bool:
        """Whether any training has changed the weights."""
        return self.spec.get("tuned", False) or self.digest() != self.spec["digest"]

    @property
    def from_library(self) -> bool:
        """Whether the network's code is a library's, and not the user's own."""
        return type(getattr(self.net, "model", self.net)).__module__.startswith(
            ("timm.", "transformers.", "firstrun.")
        )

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

    def _described(self, images: Tensor) -> Described:
        if "channels" in self.spec:
            images = images[:, self.spec["channels"]]
        images = (images - self.mean) / self.std
        if (
            images.is_cuda and self.from_library
        ):  # A user's `.view` would fail on this memory format.
            images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(images.device.type, self.autocast) if self.autocast else nullcontext():
            return Described(*self.net(images))

    def forward(self, images: Tensor, with_maps: bool = False) -> Any:
        """Return (B, D) features; and `with_maps`, also the last layer's (B, width, rows, columns) map."""
        blocks, maps = self._described(images)
        features = torch.cat([block.float() for block in blocks], 1)
        if not with_maps:
            return features
        if maps is None:
            raise InputError(
                f"the backbone {self.spec['name']} describes only whole photos; choose another"
            )
        if maps.ndim == 3:  # Class and register tokens come before the patches.
            side = math.isqrt(int(maps.shape[1]))
            maps = maps[:, -(side**2) :].mT.unflatten(2, (side, side))
        return features, maps.float()

    @torch.no_grad()
    def behaviour(self) -> list[str]:
        """Return a short signature of what the network computes for fixed pictures, for the cache's key."""
        generator, was_training = torch.Generator().manual_seed(0), self.training
        pictures = nn.functional.interpolate(torch.rand(2, 3, 8, 8, generator=generator), self.size)
        with true_float32():
            blocks = self.net.eval()((pictures.to(self.mean) - self.mean) / self.std)[0]
        self.train(was_training)
        features = torch.cat([block.flatten() for block in blocks]).cpu().double()
        sums = torch.rand(4, len(features), generator=generator).double() @ torch.stack(
            [features, features.abs()], 1
        )
        return [f"{value:.{_PROBE_DIGITS}g}" for value in sums.flatten().tolist()]

    def digest(self) -> str:
        """Return a hash of the weights."""
        if self.net is None:
            return self.spec["digest"]
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            digest.update(
                tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
            )
        return digest.hexdigest()[:32]
