"""Each library's networks behind one call: from (B, 3, H, W) normalised images to `Described`."""

import inspect
from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.engine.quiet import quiet_transformers
from firstrun.errors import InputError


class Described(NamedTuple):
    """What a network makes of a batch."""

    blocks: list[Tensor]  # Pooled features, each (B, width). The first is the model's own summary.
    places: Tensor | None  # Its last (B, tokens, D) tokens or (B, D, H, W) map, if it has any.


def _pooled(hidden: Tensor, summary: Tensor | None = None) -> Described:
    """Describe tokens or a map by the model's own summary, and their mean and maximum."""
    tokens = hidden.flatten(2).transpose(1, 2) if hidden.ndim == 4 else hidden  # (B, places, D)
    blocks = [tokens.mean(dim=1), tokens.amax(dim=1)]
    if summary is not None:
        blocks.insert(0, summary)
    return Described(blocks, hidden)


def tensor_of(output: Any, wanted: str, names: Sequence[str] = ("logits",)) -> Tensor:
    """Return a user's network's tensor, which may come in an object, as with transformers.

    Args:
        wanted: what the network must give, for the error.
        names: the attributes or keys that may hold it, the likeliest first.
    """
    if isinstance(output, Tensor):
        return output
    for name in names:
        value = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
        if isinstance(value, Tensor):
            return value
    raise ValueError(
        f"the network must give {wanted}, as a tensor or as `.{names[0]}`, "
        f"and not a {type(output).__name__}"
    )


def embeddings_of(output: Any) -> Tensor:
    """Return the (B, D) embeddings that a user's network gave."""
    return tensor_of(output, "(B, D) embeddings", ("logits", "image_embeds", "pooler_output"))


def on_grid(maps: Tensor, grid: int) -> Tensor:
    """Average (B, D, H, W) maps down to (B, D, grid, grid)."""
    height = int(maps.shape[-2])
    width = int(maps.shape[-1])
    if height % grid or width % grid:
        return F.adaptive_avg_pool2d(maps, grid)
    return F.avg_pool2d(maps, (height // grid, width // grid))  # ONNX has no adaptive pooling.


class Tiny(nn.Module):
    """Three convolutions, pooled after each. Even untrained it tells colours and textures apart."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for inputs, outputs in pairwise((3, 24, 48, 96)):
            convolution = nn.Conv2d(
                inputs, outputs, kernel_size=3, stride=2, padding=1, padding_mode="replicate"
            )
            nn.init.kaiming_normal_(convolution.weight)
            self.layers.append(convolution)

    def forward(self, images: Tensor) -> Described:
        maps = []
        hidden = images
        for layer in self.layers:
            hidden = layer(hidden).relu()
            maps.append(hidden)

        means = torch.cat([layer_map.mean(dim=(2, 3)) for layer_map in maps], dim=1)
        maxima = torch.cat([layer_map.amax(dim=(2, 3)) for layer_map in maps], dim=1)
        last_side = int(hidden.shape[-1])
        stacked = torch.cat([on_grid(layer_map, last_side) for layer_map in maps], dim=1)
        return Described([means, maxima], stacked)


class OwnNet(nn.Module):
    """A user's network, which may give features, tokens or a map."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Described:
        hidden = tensor_of(self.model(images), "features", ("last_hidden_state", "logits"))
        if hidden.ndim == 2:
            return Described([hidden], hidden[..., None, None])  # A map of one cell.
        return _pooled(hidden)


class Paired(nn.Module):
    """Gives a tuned network's features, and then its frozen original's. Stored models have it."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.tuned = net
        self.frozen = deepcopy(net)

    def forward(self, images: Tensor) -> Described:
        tuned_blocks = self.tuned(images)[0]
        frozen_blocks = self.frozen(images)[0]
        return Described([*tuned_blocks, *frozen_blocks], None)


class TimmNet(nn.Module):
    """A network from timm.

    Args:
        layers: how many last layers give their class token and mean patch token. It counts only
            for a vision transformer with a class token.
    """

    skipped_tokens = 0  # So many leading tokens are no patches, and are not pooled.

    def __init__(self, model: Any, layers: int = 1) -> None:
        super().__init__()
        self.model: Any = model
        self.leading_tokens = getattr(model, "num_prefix_tokens", 0)
        self.layers = 1
        if self.leading_tokens and _gives_class_tokens(model):
            self.layers = min(layers, len(model.blocks))

    def forward(self, images: Tensor) -> Described:
        if self.layers > 1:
            return self._last_layers(images)

        hidden = self.model.forward_features(images)
        summary = self.model.forward_head(hidden, pre_logits=True)
        if hidden.ndim == 3:
            return _pooled(hidden[:, self.skipped_tokens :], summary)
        if hidden.shape[1] != self.model.num_features:  # Swin and its kin give (B, H, W, D).
            hidden = hidden.permute(0, 3, 1, 2)
        return Described([summary, hidden.amax(dim=(2, 3))], hidden)

    def _last_layers(self, images: Tensor) -> Described:
        layers = self.model.forward_intermediates(
            images,
            self.layers,
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        blocks = []
        for patches, prefix_tokens in reversed(layers):
            blocks.append(prefix_tokens[:, 0])
            blocks.append(patches.mean(dim=1))
        last_patches, _ = layers[-1]
        return Described(blocks, last_patches)


def _gives_class_tokens(model: Any) -> bool:
    """Return whether timm can give the class token of each of a network's layers."""
    if not hasattr(model, "blocks") or not hasattr(model, "forward_intermediates"):
        return False
    return "return_prefix_tokens" in inspect.signature(model.forward_intermediates).parameters


class TransformersNet(nn.Module):
    """A network from transformers; of an image-text model, only its image side.

    Args:
        size: the side of the input, which may differ from the one that it was trained on.
        layers: as for TimmNet.
    """

    skipped_tokens = 0  # As for TimmNet.

    def __init__(self, model: Any, size: int, layers: int = 1) -> None:
        super().__init__()
        self.model: Any = model
        # The name of the last normalisation, which the earlier layers' tokens go through too.
        self.norm = next((name for name in ("layernorm", "norm") if hasattr(model, name)), "")
        embeddings = getattr(model, "embeddings", None)
        has_class_token = hasattr(embeddings, "cls_token")
        self.layers = layers if self.norm and has_class_token else 1
        self.leading_tokens = 0
        for name in ("cls_token", "distillation_token", "register_tokens"):
            tokens = getattr(embeddings, name, None)  # (1, tokens, D)
            self.leading_tokens += 0 if tokens is None else tokens.shape[1]

        self.reads_text = hasattr(model, "get_text_features")
        if self.reads_text:
            del model.text_model
        elif getattr(model, "pooler", None) is not None and list(model.pooler.parameters()):
            model.pooler = None  # Published classifiers lack its weights, so it would be random.

        self.arguments = self._call_arguments(size)
        self.register_load_state_dict_pre_hook(TransformersNet._translate_keys)

    def _call_arguments(self, size: int) -> dict[str, bool]:
        """Return what the model must be told, beside the pixels, to take inputs of this size."""
        call = self.model.get_image_features if self.reads_text else self.model.forward
        parameters = inspect.signature(call).parameters
        if "spatial_shapes" in parameters:
            raise InputError(
                "a NaFlex model takes patches, not square photos; use a SigLIP 2 of a fixed size"
            )
        config = getattr(self.model.config, "vision_config", self.model.config)
        is_resized = size != getattr(config, "image_size", size)
        if is_resized and "interpolate_pos_encoding" in parameters:
            return {"interpolate_pos_encoding": True}
        return {}

    def _translate_keys(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        """Rename, in place, the tensors that another release of transformers stored."""
        prefix += "model."
        wanted = self.model.state_dict().keys()
        given = {}
        for key, tensor in state.items():
            if key.startswith(prefix):
                given[key.removeprefix(prefix)] = tensor
        if given.keys() <= wanted:
            return

        # Only `from_pretrained` knows the older names.
        with quiet_transformers(), torch.random.fork_rng([]):
            translated, loading_info = type(self.model).from_pretrained(
                None,
                config=deepcopy(self.model.config),
                state_dict=dict(given),
                output_loading_info=True,
            )
        missing = sorted(wanted & set(loading_info["missing_keys"]))
        if missing:
            raise InputError(
                "this release of transformers cannot place the stored tensors, "
                f"and lacks {missing[0]}; a newer one stored the model, "
                "so run `pip install --upgrade transformers`"
            )

        for key in given:
            del state[prefix + key]
        for key, tensor in translated.state_dict().items():
            if key in wanted:
                state[prefix + key] = tensor

    def forward(self, images: Tensor) -> Described:
        if self.reads_text:
            output = self.model.get_image_features(pixel_values=images, **self.arguments)
            return _pooled(output.last_hidden_state, output.pooler_output)
        if self.layers > 1:
            return self._last_layers(images)

        hidden = self.model(pixel_values=images, **self.arguments).last_hidden_state
        if hidden.ndim == 3:
            return _pooled(hidden[:, self.skipped_tokens :], summary=hidden[:, 0])
        return _pooled(hidden)

    def _last_layers(self, images: Tensor) -> Described:
        output = self.model(pixel_values=images, output_hidden_states=True, **self.arguments)
        layers = output.hidden_states[1:]  # The first is the embedding.
        norm = getattr(self.model, self.norm)
        normed = [norm(tokens) for tokens in reversed(layers[-self.layers :])]
        # DINOv3's specs need not name its register tokens.
        first_patch = self.leading_tokens if self.norm == "norm" else max(1, self.skipped_tokens)
        blocks = []
        for tokens in normed:
            blocks.append(tokens[:, 0])
            blocks.append(tokens[:, first_patch:].mean(dim=1))
        return Described(blocks, normed[0][:, first_patch:])
