"""Image backbones from timm, transformers or this package, behind one interface."""

import hashlib
import inspect
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from firstrun.errors import InputError, first_line
from firstrun.models.builtin import BUILT_IN

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def _pooled(hidden: Tensor, summary: Tensor | None = None) -> list[Tensor]:
    """The model's own summary, and the mean and the maximum over places; small objects show in the maximum."""
    places = hidden.flatten(2).mT if hidden.ndim == 4 else hidden
    return [*([] if summary is None else [summary]), places.mean(1), places.amax(1)]


class _Timm(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    def places(self, images: Tensor) -> Tensor:
        hidden = self.model.forward_features(images)
        return hidden.permute(0, 3, 1, 2) if hidden.ndim == 4 and hidden.shape[1] != self.model.num_features else hidden

    def forward(self, images: Tensor) -> list[Tensor]:
        hidden = self.model.forward_features(images)
        summary = self.model.forward_head(hidden, pre_logits=True)
        if hidden.ndim == 3:
            return _pooled(hidden, summary)
        channels_first = hidden.shape[1] == self.model.num_features
        return [summary, hidden.amax((2, 3) if channels_first else (1, 2))]


class _Transformers(nn.Module):
    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        self.model: Any = model
        self.reads_text = hasattr(model, "get_text_features")
        if self.reads_text:
            del model.text_model
        elif getattr(model, "pooler", None) is not None and list(model.pooler.parameters()):
            model.pooler = None  # Published classifiers lack its weights, so it would be random.
        call = model.get_image_features if self.reads_text else model.forward
        resized = size != getattr(getattr(model.config, "vision_config", model.config), "image_size", size)
        takes = "interpolate_pos_encoding" in inspect.signature(call).parameters
        self.arguments = {"interpolate_pos_encoding": True} if resized and takes else {}

    def places(self, images: Tensor) -> Tensor:
        call = self.model.get_image_features if self.reads_text else self.model
        return call(pixel_values=images, **self.arguments).last_hidden_state

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.reads_text:
            output = self.model.get_image_features(pixel_values=images, **self.arguments)
            return _pooled(output.last_hidden_state, output.pooler_output)
        hidden = self.model(pixel_values=images, **self.arguments).last_hidden_state
        return _pooled(hidden, hidden[:, 0] if hidden.ndim == 3 else None)


class Backbone(nn.Module):
    """RGB in 0..1 -> float32 features, which are blocks of the widths in `blocks`, side by side.

    `blueprint` holds plain values: with the weights, they are all that it takes to build the same backbone again.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, net: nn.Module, blueprint: dict[str, Any]) -> None:
        super().__init__()
        self.net: Any = net
        self.blueprint, self.size, self.bf16 = blueprint, blueprint["size"], False
        self.source_name = blueprint["name"]  # Where the published weights are on this machine.
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(blueprint[name]).float().view(1, -1, 1, 1), persistent=False)
        if "blocks" not in blueprint:
            with torch.no_grad():
                blueprint["blocks"] = [block.shape[1] for block in net.eval()(torch.zeros(1, 3, self.size, self.size))]
        self.blocks: list[int] = blueprint["blocks"]
        self.eval()

    @property
    def reads_text(self) -> bool:
        """Whether the first block lies in the space of the model's text embeddings."""
        return bool(getattr(self.net, "reads_text", False))

    @property
    def region_width(self) -> int:
        return self.blocks[-1]

    def _through(self, call: Any, images: Tensor) -> Any:
        images = (images - self.mean) / self.std
        if images.is_cuda:
            images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.bf16):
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
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]


@contextmanager
def fetching(name: str, key: str = "backbone") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client, timm and safetensors share no base class.
        hub_name = name.removeprefix("hf:") if "/" in name else f"timm/{name}"
        raise InputError(
            f"cannot load the backbone {name} ({first_line(error)}). Check the name and the image size. Without a "
            f"network, run `hf download {hub_name} --local-dir FOLDER` on a machine that has one, copy FOLDER here, "
            f"and add {key}=FOLDER."
        ) from None


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def source(name: str) -> tuple[str, str]:
    """The library that loads a backbone, and what that library calls it."""
    if name in BUILT_IN:
        return "builtin", name
    folder = Path(name.removeprefix("hf:")).expanduser()
    if (folder / "config.json").is_file():
        from_timm = "architecture" in json.loads((folder / "config.json").read_bytes())
        return ("timm", f"local-dir:{folder}") if from_timm else ("transformers", str(folder))
    if name.startswith("hf:"):
        return "transformers", name.removeprefix("hf:")
    return "timm", name.removeprefix("timm/")


def _timm_model(name: str, size: int, pretrained: bool, **arguments: Any) -> Any:
    import timm

    arguments |= {"pretrained": pretrained, "num_classes": 0}
    try:
        return timm.create_model(name, img_size=size, **arguments)
    except TypeError:  # Only the architectures that have a fixed input size take one.
        return timm.create_model(name, **arguments)


def load_backbone(name: str, size: int, pretrained: bool, seed: int = 0, key: str = "backbone") -> Backbone:
    """`key` is the setting that names the backbone, for messages."""
    with fetching(name, key), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        library, where = source(name)
        blueprint = {"name": name, "library": library, "size": size, "pretrained": pretrained and library != "builtin"}
        if library == "builtin":
            return Backbone(BUILT_IN[name](), blueprint | {"architecture": name, "mean": [0.5], "std": [0.25]})
        if library == "timm":
            model = _timm_model(where, size, pretrained)
            known = model.pretrained_cfg
            architecture = ".".join(filter(None, [known["architecture"], known.get("tag")]))
            colours = {"mean": list(known["mean"]), "std": list(known["std"])}
            return Backbone(_Timm(model), blueprint | {"architecture": architecture, **colours})
        transformers = quiet_transformers()
        if pretrained:
            model = transformers.AutoModel.from_pretrained(where, dtype=torch.float32)
        else:
            model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(where))
        known = transformers.ImageProcessingMixin.get_image_processor_dict(where)[0]
        colours = {part: known.get(f"image_{part}", usual) for part, usual in IMAGENET.items()}
        architecture = model.config.to_json_string(use_diff=False)
        return Backbone(_Transformers(model, size), blueprint | {"architecture": architecture, **colours})


def store_backbone(backbone: Backbone, tuned: bool) -> dict[str, Any]:
    """Published weights that were not changed are named, not copied."""
    published = backbone.blueprint["pretrained"] and not tuned
    weights = {} if published else {name: value.cpu() for name, value in backbone.state_dict().items()}
    return {"blueprint": backbone.blueprint, "digest": backbone.digest(), "state_dict": weights}


def restore_backbone(stored: dict[str, Any], name: str | None = None, key: str = "backbone") -> Backbone:
    """`name` may point at another copy of the published weights."""
    blueprint = stored["blueprint"]
    architecture, size = blueprint["architecture"], blueprint["size"]
    if not stored["state_dict"]:
        backbone = load_backbone(name or blueprint["name"], size, pretrained=True, key=key)
        if backbone.digest() != stored["digest"]:
            trained_on = f"the weights of {blueprint['name']} that the model was trained on"
            raise InputError(
                f"{name or blueprint['name']} does not hold {trained_on}; set {key} to them, or train again"
            )
        restored = Backbone(backbone.net, blueprint)
        restored.source_name = backbone.source_name
        return restored
    net: nn.Module
    if blueprint["library"] == "builtin":
        net = BUILT_IN[architecture]()
    elif blueprint["library"] == "timm":
        net = _Timm(_timm_model(architecture, size, pretrained=False))
    else:
        transformers, values = quiet_transformers(), json.loads(architecture)
        config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values)
        net = _Transformers(transformers.AutoModel.from_config(config, dtype=torch.float32), size)
    backbone = Backbone(net, blueprint)
    backbone.load_state_dict(stored["state_dict"])
    return backbone
