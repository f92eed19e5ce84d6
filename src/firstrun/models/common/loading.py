"""Building a backbone: from its name, or from the spec that a checkpoint keeps."""

import json
import re
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from firstrun.config import Settings, names_own_class
from firstrun.engine.quiet import quiet_transformers
from firstrun.errors import InputError
from firstrun.io.terminal import note
from firstrun.media.photos import IMAGENET
from firstrun.models.common import hub
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.nets import OwnNet, Paired, TimmNet, TransformersNet
from firstrun.models.common.own import build_own, code_digest
from firstrun.models.common.weights import Saved, read_saved

Facts = dict[str, Any]  # A part of a BackboneSpec.
# The tensors that a transformers model's file may lack, since its image features do not use them.
_UNUSED_TENSORS = r"pooler\.dense|text_|logit_|.*(mask_token|num_batches_tracked)$"


def backbone_of(settings: Settings) -> Backbone:
    """Build the backbone that the settings name."""
    return load_backbone(
        settings.backbone,
        settings.image_size,
        settings.pretrained,
        settings.seed,
        layers=getattr(settings, "layers", 1),
    )


def load_backbone(
    name: str,
    size: int,
    pretrained: bool,
    seed: int = 0,
    key: str = "backbone",
    layers: int = 1,
    known: BackboneSpec | None = None,
) -> Backbone:
    """Build a backbone from its name.

    Args:
        name: a timm name, hf:NAME, a folder or file, package.module:Name, `tiny` or `fisher`.
        size: the side of its input.
        pretrained: whether it gets its published weights.
        seed: of its random weights. The caller's random numbers are left alone.
        key: the setting that names it, for error messages.
        layers: how many last layers of a vision transformer make the features.
        known: a stored model's spec of it. Its revision holds, and the checks are not repeated.
    """
    with hub.fetching(name, key), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        library, where = hub.source(name)
        spec: Any = {"name": str(name), "library": library, "size": size, "pretrained": pretrained}
        if library == "builtin":
            return _built_in(spec)

        net: nn.Module
        if library == "own":
            model = build_own(name)
            net = OwnNet(model)
            spec |= {"architecture": code_digest(model), **IMAGENET}
        elif library == "saved":
            saved = read_saved(Path(where))
            model = saved_model(saved, size)
            if pretrained:
                saved.fill(model)
            net = TimmNet(model, layers)
            spec |= timm_facts(model, saved)
        else:
            net, facts = _from_library(spec, where, layers, known)
            spec |= facts

        spec["layers"] = getattr(net, "layers", 1)
        if getattr(net, "leading_tokens", 0) > 1:
            spec["skipped_tokens"] = net.leading_tokens
        # A stored model's heads were fitted on the features that its own spec gave.
        _skip_tokens(net, known or spec)
        if not known and layers > 1 and spec["layers"] == 1:
            note(
                f"layers={layers} does nothing for {name}: "
                "it takes a vision transformer with a class token"
            )
        backbone = Backbone(net, spec)
        if not known and pretrained:
            _refuse_random(backbone)
        return backbone


def restore_backbone(
    given: Backbone | BackboneSpec, name: str | None = None, key: str = "backbone"
) -> Backbone:
    """Rebuild a backbone from its spec, ready for a checkpoint's weights.

    Weights from the hub are deferred until `Backbone.load`.

    Args:
        given: the spec. A Backbone is returned as it is.
        name: may point at another copy of the published weights, or at the user's own class.
        key: the setting that names it, for error messages.
    """
    if isinstance(given, Backbone):
        return given
    spec = given.copy()
    name = name or spec["name"]

    deferred = Backbone(None, spec, loader=partial(_published, spec, name, key))
    if deferred.named:
        if name != spec["name"] or hub.as_path(name).exists():
            deferred.load()  # Weights on this machine may be others, which must show at once.
        return deferred
    with hub.fetching(name, key), torch.random.fork_rng([]):
        net = _empty_net(spec, name, key)
        _skip_tokens(net, spec)
        return Backbone(Paired(net) if spec.get("paired") else net, spec)


def _skip_tokens(net: Any, spec: BackboneSpec) -> None:
    """Tell the network how many tokens to leave out before it pools, if the spec names any."""
    if "skipped_tokens" in spec:
        net.skipped_tokens = spec["skipped_tokens"]


def _built_in(spec: Any) -> Backbone:
    name = spec["name"]
    spec |= {"architecture": name, "pretrained": False, "mean": [0.5], "std": [0.25]}
    if name == "fisher":
        spec["arguments"] = {"outline": True}
    return Backbone(hub.BUILT_IN[name](**spec.get("arguments", {})), spec)


def _from_library(
    spec: BackboneSpec, where: str, layers: int, known: BackboneSpec | None
) -> tuple[nn.Module, Facts]:
    """Load a network of timm or of transformers, and note the commit that it came from."""
    name = spec["name"]
    revision = hub.hub_revision(name, known.get("revision") if known else None)
    net: nn.Module
    if spec["library"] == "transformers":
        net, facts = _transformers_net(spec, where, revision, layers, measure_colours=not known)
    else:
        model = timm_model(where, spec["size"], spec["pretrained"], revision)
        net = TimmNet(model, layers)
        facts = timm_facts(model)

    if spec["pretrained"] and not hub.as_path(name).exists():
        weights = hub.cached_weights(name, revision)
        if weights:
            facts = {"revision": weights.parent.name, **facts}
    return net, facts


def _refuse_random(backbone: Backbone) -> None:
    """Refuse a backbone that masks or shuffles its input even in eval mode."""
    picture = torch.rand(1, 3, backbone.size, backbone.size)
    with torch.no_grad():
        first = backbone(picture)
        second = backbone(picture)
    if not torch.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True):
        raise InputError(
            f"the backbone {backbone.spec['name']} gives one picture other features each time, "
            "as a masked autoencoder does; choose another"
        )


def _published(spec: BackboneSpec, name: str, key: str) -> Backbone:
    """Load the published weights that a stored model names, and refuse any others."""
    backbone = load_backbone(
        name, spec["size"], pretrained=True, key=key, layers=spec.get("layers", 1), known=spec
    )
    if backbone.spec["digest"] != spec["digest"]:
        raise InputError(
            f"{name} does not hold the weights of {spec['name']} that the model was trained on; "
            f"set {key} to them, or train again"
        )
    return backbone


def _empty_net(spec: BackboneSpec, name: str, key: str) -> nn.Module:
    """Build a spec's network with random weights, and without the hub."""
    architecture = spec["architecture"]
    arguments = spec.get("arguments", {})
    layers = spec.get("layers", 1)
    if spec["library"] == "builtin":
        return hub.BUILT_IN[architecture](**arguments)

    if spec["library"] == "own":
        if not names_own_class(name):
            raise InputError(f"this model needs its network's class; add {key}=package.module:Name")
        return OwnNet(build_own(name))

    if spec["library"] == "timm":
        # A network that was registered with timm is known only once its module has been imported.
        if names_own_class(name):
            return TimmNet(build_own(name), layers)
        if ":" in architecture:  # With a source, such as hf-hub:, the file could choose a download.
            raise ValueError(f"{architecture} is no architecture")
        return TimmNet(timm_model(architecture, spec["size"], False, **arguments), layers)

    with quiet_transformers() as transformers:
        values = json.loads(architecture)
        config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values)
        model = transformers.AutoModel.from_config(config, dtype=torch.float32)
        return TransformersNet(model, spec["size"], layers)


# timm.


def timm_model(
    name: str, size: int, pretrained: bool, revision: str | None = None, **arguments: Any
) -> nn.Module:
    """Create a timm network with no classifier. It asks the hub only if the cache lacks it."""
    import timm

    arguments.pop("img_size", None)
    arguments["pretrained"] = pretrained
    arguments["num_classes"] = 0
    if pretrained and timm.is_model(name):
        weights = hub.cached_weights(name, revision)
        if weights:
            arguments["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
        elif revision:
            arguments["pretrained_cfg_overlay"] = {"hf_hub_id": f"{hub.hub_id(name)}@{revision}"}
    try:
        return timm.create_model(name, img_size=size, **arguments)
    except TypeError:  # Only the architectures that have a fixed input size take one.
        return timm.create_model(name, **arguments)


def timm_facts(model: Any, saved: Saved | None = None) -> Any:
    """Return a timm network's part of a spec. What its `saved` weights say of it wins."""
    config = model.pretrained_cfg
    architecture = config["architecture"]
    if config.get("tag"):
        architecture += f".{config['tag']}"
    facts = {
        "library": "timm",
        "architecture": architecture,
        "mean": list(config["mean"]),
        "std": list(config["std"]),
    }
    if saved:
        facts.update(saved.colours)
        if saved.arguments:
            facts["arguments"] = saved.arguments
    return facts


def saved_model(saved: Saved, size: int) -> nn.Module:
    """Return the network for some saved weights, still random."""
    import timm

    name = saved.architecture
    if name not in timm.list_pretrained():
        name = name.partition(".")[0]  # timm would refuse a tag that it does not know.
    return timm_model(name, size, False, **saved.arguments)


# transformers.


def _transformers_net(
    spec: BackboneSpec, where: str, revision: str | None, layers: int, measure_colours: bool
) -> tuple[nn.Module, Facts]:
    with quiet_transformers() as transformers:
        if spec["pretrained"]:
            model = hub.pretrained_model(
                transformers, where, revision, lambda key: not re.match(_UNUSED_TENSORS, key)
            )
        else:
            load_config = transformers.AutoConfig.from_pretrained
            config = hub.cached_first(load_config, where, revision=revision)
            model = transformers.AutoModel.from_config(config)

        facts: Facts = {"architecture": model.config.to_json_string(use_diff=False)}
        net = TransformersNet(model, spec["size"], layers)
        if measure_colours:
            return net, facts | _processor_colours(transformers, where, revision)
        return net, facts | IMAGENET  # The stored model has its own, and takes only the network.


def _processor_colours(transformers: ModuleType, where: str, revision: str | None) -> Facts:
    """Measure the mean, deviation and channel order that the model's own processor applies.

    A processor may state a mean and then skip normalising, or swap channels. So it is shown flat
    black, white and one colour.
    """
    load_processor = transformers.AutoImageProcessor.from_pretrained
    processor = hub.cached_first(load_processor, where, revision=revision)

    def processed(colour: tuple[int, int, int]) -> np.ndarray:
        image = Image.new("RGB", (64, 64), colour)
        pixels = processor(images=image, return_tensors="pt")["pixel_values"][0]  # (3, H, W)
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2].double().numpy()

    probe = (200, 120, 40)
    black = processed((0, 0, 0))
    white = processed((255, 255, 255))
    levels = 255 * (processed(probe) - black) / (white - black)
    channels = abs(levels[:, None] - probe).argmin(axis=1)  # The input channel of each output.
    if abs(levels - np.take(probe, channels)).max() > 2:
        raise ValueError("its processor does more to a colour than scale and shift it")

    measured = {"mean": -black / (white - black), "std": 1 / (white - black)}
    facts: Facts = {}
    for name, values in measured.items():
        stated = getattr(processor, f"image_{name}", None) or IMAGENET[name]
        if np.allclose(stated, values, rtol=1e-3):
            facts[name] = np.ravel(stated).tolist()  # It is free of the measurement's rounding.
        else:
            facts[name] = values.round(6).tolist()
    if channels.tolist() != [0, 1, 2]:
        facts["channels"] = channels.tolist()
    return facts
