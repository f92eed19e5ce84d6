"""Building a backbone: from its name, or from the spec that a checkpoint keeps."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from firstrun.cache import digest_of
from firstrun.config import OWN_CLASSES, Settings, names_own_class
from firstrun.engine.devices import quiet_transformers
from firstrun.errors import FileError, InputError, abbreviated, first_line
from firstrun.io.terminal import note
from firstrun.media.photos import IMAGENET
from firstrun.models.common import weights as saved_weights
from firstrun.models.common.backbones import (
    Backbone,
    BackboneSpec,
    OwnNet,
    TimmNet,
    Tiny,
    TransformersNet,
)
from firstrun.models.common.fisher import FisherVectors

BUILT_IN: dict[str, Callable[..., nn.Module]] = {"tiny": Tiny, "fisher": FisherVectors}
_WRAPPERS = r"^((module|_orig_mod)\.)+"  # What DataParallel, DDP and torch.compile put before a tensor's name.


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


def build_own(name: str) -> Any:
    """Call the class or function with no arguments. As with `python -m`, the current folder is searched too."""
    if name in OWN_CLASSES:
        return OWN_CLASSES[name]()
    module, _, attribute = name.partition(":")
    search_path = sys.path
    sys.path = [*search_path, str(Path.cwd())]
    try:
        return getattr(import_module(module), attribute)()
    finally:
        sys.path = search_path


def _on_disk(name: str) -> Path:
    return Path(name.removeprefix("hf:")).expanduser()


def _hub_id(name: str) -> str:
    name = name.partition("@")[0]
    if source(name)[0] != "timm":
        return name.removeprefix("hf:")
    import timm

    with suppress(RuntimeError, AttributeError):
        return timm.get_pretrained_cfg(source(name)[1]).hf_hub_id or name
    return name if "/" in name else f"timm/{name}"


@contextmanager
def fetching(name: str, key: str = "backbone") -> Iterator[None]:
    """Turn whatever goes wrong in loading a model into advice."""
    try:
        yield
    except InputError:
        raise
    except (
        Exception
    ) as error:  # The hub, its HTTP client, timm and safetensors share no base class.
        way_out = (
            "It must be importable from here, take no arguments, and map (B, 3, H, W) to features."
        )
        if _on_disk(name).exists():
            way_out = (
                "A folder needs its weights, with config.json (and for transformers, preprocessor_config.json) or "
                "open_clip_config.json. Copy the whole folder again, and check the image size."
            )
        elif not names_own_class(name):
            way_out = (
                f"Check the name and the image size; name a network of your own as {key}=package.module:Name. Without "
                f"a network, run `hf download {_hub_id(name)} --local-dir FOLDER` on a machine that has one, copy "
                f"FOLDER here, and add {key}=FOLDER."
            )
        raise InputError(
            f"cannot load the backbone {name} ({first_line(error)}). {way_out}"
        ) from None


def hub_revision(name: str, recorded: str | None = None) -> str | None:
    """Return the commit to load: the one in the name, a model's own, or the pinned one. None stands for the newest."""
    if _on_disk(name).exists():
        return None
    return name.partition("@")[2] or recorded or REVISIONS.get(_hub_id(name))


def _loaded_revision(name: str, file: str, revision: str | None) -> BackboneSpec:
    """Return the commit of the file that the hub's cache has just served, as part of a spec."""
    from huggingface_hub import try_to_load_from_cache

    on_disk = (
        None
        if _on_disk(name).exists()
        else try_to_load_from_cache(_hub_id(name), file, revision=revision)
    )
    return {"revision": Path(on_disk).parent.name} if isinstance(on_disk, str) else {}


def cached_first(load: Callable[..., Any], where: str, **arguments: Any) -> Any:
    """Load from the hub's cache, and only then ask the hub, which takes many seconds to fail without a network."""
    with suppress(Exception):
        return load(where, local_files_only=True, **arguments)
    return load(where, **arguments)


def source(name: str) -> tuple[str, str]:
    """Return the library that loads a backbone, and what that library calls it."""
    if name in BUILT_IN:
        return "builtin", name
    place = _on_disk(name)
    config = place / "config.json"
    if (place / saved_weights.OPEN_CLIP).is_file() or (
        config.is_file() and b'"architecture"' in config.read_bytes()
    ):
        return "saved", str(place)
    if config.is_file():
        return "transformers", str(place)
    if saved_weights.checkpoint_in(place) and not (place / "preprocessor_config.json").exists():
        return "saved", str(place)
    if place.is_dir() and (
        place.is_absolute() or name.startswith(".") or saved_weights.checkpoint_in(place)
    ):
        raise FileError(place, "holds no config.json; copy the whole folder again")
    if name.startswith("hf:"):
        return "transformers", name.removeprefix("hf:").partition("@")[0]
    return (
        ("own", name)
        if names_own_class(name)
        else ("timm", name.removeprefix("timm/").partition("@")[0])
    )


def timm_model(
    name: str, size: int, pretrained: bool, revision: str | None = None, **arguments: Any
) -> nn.Module:
    """Create a timm network with no classifier. Published weights come from the hub's cache if they are there."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    arguments = {key: value for key, value in arguments.items() if key != "img_size"}
    arguments |= {"pretrained": pretrained, "num_classes": 0}
    if pretrained and timm.is_model(name):
        on_disk = try_to_load_from_cache(_hub_id(name), "model.safetensors", revision=revision)
        if isinstance(on_disk, str):
            arguments["pretrained_cfg_overlay"] = {"file": on_disk, "custom_load": False}
        elif revision:
            arguments["pretrained_cfg_overlay"] = {"hf_hub_id": f"{_hub_id(name)}@{revision}"}
    try:
        return timm.create_model(name, img_size=size, **arguments)
    except TypeError:  # Only the architectures that have a fixed input size take one.
        return timm.create_model(name, **arguments)


def _code_of(network: nn.Module) -> str:
    with suppress(OSError, TypeError):
        return digest_of(
            repr(network), Path(inspect.getfile(type(network))).read_text(errors="replace")
        )
    return digest_of(repr(network))


def pretrained_model(
    transformers: ModuleType, where: str, revision: str | None, used: Callable[[str], bool]
) -> Any:
    """Load a transformers model, and refuse one whose file lacks tensors that are `used`, which would stay random."""
    load = partial(
        cached_first,
        transformers.AutoModel.from_pretrained,
        where,
        revision=revision,
        dtype=torch.float32,
    )
    model, facts = load(output_loading_info=True)
    if any(re.match(_WRAPPERS, key) for key in facts["unexpected_keys"]):
        model, facts = load(output_loading_info=True, key_mapping={_WRAPPERS: ""})
    if missing := sorted(filter(used, facts["missing_keys"])):
        cause = f"its weights lack {len(missing)} tensor(s) of a {type(model).__name__}, such as {abbreviated(missing, 2)}"
        raise InputError(
            f"cannot load the backbone {where}: {cause}; save or copy the whole model again"
        )
    return model


def _in_image_features(key: str) -> bool:
    return not re.match(r"pooler\.dense|text_|logit_|.*(mask_token|num_batches_tracked)$", key)


def _processor_colours(
    transformers: ModuleType, where: str, revision: str | None
) -> dict[str, Any]:
    """Measure the mean, deviation and channel order that the model's own processor applies to flat colours."""
    processor = cached_first(
        transformers.AutoImageProcessor.from_pretrained, where, revision=revision
    )
    probe = (200, 120, 40)

    def processed(colour: tuple[int, int, int]) -> np.ndarray:
        pixels = processor(images=Image.new("RGB", (64, 64), colour), return_tensors="pt")[
            "pixel_values"
        ]
        return pixels[0, :, pixels.shape[2] // 2, pixels.shape[3] // 2].double().numpy()

    black, white, coloured = map(processed, [(0, 0, 0), (255, 255, 255), probe])
    levels = 255 * (coloured - black) / (white - black)
    channels = abs(levels[:, None] - probe).argmin(1)
    if abs(levels - np.take(probe, channels)).max() > 2:
        raise ValueError("its processor does more to a colour than scale and shift it")
    measured = {"mean": -black / (white - black), "std": 1 / (white - black)}
    stated = {
        part: getattr(processor, f"image_{part}", None) or usual for part, usual in IMAGENET.items()
    }
    colours: dict[str, Any] = {
        part: np.ravel(stated[part]).tolist()
        if np.allclose(stated[part], values, 1e-3)
        else values.round(6).tolist()
        for part, values in measured.items()
    }
    return colours | ({} if channels.tolist() == [0, 1, 2] else {"channels": channels.tolist()})


def _transformers_net(
    where: str, revision: str | None, size: int, pretrained: bool, layers: int, checked: bool
) -> tuple[nn.Module, dict[str, Any]]:
    with quiet_transformers() as transformers:
        if pretrained:
            model = pretrained_model(transformers, where, revision, _in_image_features)
        else:
            config = cached_first(transformers.AutoConfig.from_pretrained, where, revision=revision)
            model = transformers.AutoModel.from_config(config)
        facts = {
            "library": "transformers",
            "architecture": model.config.to_json_string(use_diff=False),
        }
        net = TransformersNet(model, size, layers)
        return net, facts | (
            _processor_colours(transformers, where, revision) if checked else IMAGENET
        )


def timm_facts(model: Any, saved: saved_weights.Saved | None = None) -> Any:
    """Return a timm network's part of a spec."""
    known = model.pretrained_cfg
    facts = {
        "library": "timm",
        "architecture": ".".join(filter(None, [known["architecture"], known.get("tag")])),
    }
    facts |= {part: list(known[part]) for part in IMAGENET}  # type: ignore[misc]
    return facts | (
        saved.colours | ({"arguments": saved.arguments} if saved.arguments else {}) if saved else {}
    )


def saved_model(saved: saved_weights.Saved, size: int) -> nn.Module:
    """Return the network for some saved weights, still random. A tag that timm does not know is passed over."""
    import timm

    name = (
        saved.architecture
        if saved.architecture in timm.list_pretrained()
        else saved.architecture.partition(".")[0]
    )
    return timm_model(name, size, False, **saved.arguments)


def _refuse_random(backbone: Backbone) -> None:
    """Refuse a backbone that masks or shuffles its input even in eval mode."""
    picture = torch.rand(1, 3, backbone.size, backbone.size)
    with torch.no_grad():
        if not torch.allclose(
            backbone(picture), backbone(picture), rtol=1e-3, atol=1e-4, equal_nan=True
        ):
            cause = "gives one picture other features each time, as a masked autoencoder does"
            raise InputError(f"the backbone {backbone.spec['name']} {cause}; choose another")


def load_backbone(
    name: str,
    size: int,
    pretrained: bool,
    seed: int = 0,
    key: str = "backbone",
    layers: int = 1,
    known: BackboneSpec | None = None,
) -> Backbone:
    """Build the backbone that a setting names. `key` is that setting, and `known` a stored model's spec of it."""
    with fetching(name, key), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        library, where = source(name)
        spec: Any = {"name": name, "library": library, "size": size, "pretrained": pretrained}
        net: nn.Module
        if library == "builtin":
            facts = {"architecture": name, "pretrained": False, "mean": [0.5], "std": [0.25]}
            arguments = {"arguments": {"outline": True}} if name == "fisher" else {}
            return Backbone(
                BUILT_IN[name](**arguments.get("arguments", {})), spec | facts | arguments
            )
        if library == "own":
            model = build_own(where)
            net, facts = OwnNet(model), {"architecture": _code_of(model), **IMAGENET}
        elif library == "saved":
            saved = saved_weights.read_saved(Path(where))
            model = saved_model(saved, size)
            if pretrained:
                saved.fill(model)
            net, facts = TimmNet(model, layers), timm_facts(model, saved)
        else:
            revision = hub_revision(name, (known or {}).get("revision"))
            if library == "transformers":
                net, facts = _transformers_net(where, revision, size, pretrained, layers, not known)
            else:
                model = timm_model(where, size, pretrained, revision)
                net, facts = TimmNet(model, layers), timm_facts(model)
            spec |= _loaded_revision(name, "model.safetensors", revision) if pretrained else {}
        used_layers = getattr(net, "layers", 1)
        if not known and layers > 1 and used_layers == 1:
            note(
                f"layers={layers} does nothing for {name}: it takes a vision transformer with a class token"
            )
        backbone = Backbone(net, spec | facts | {"layers": used_layers})
        if not known and pretrained:
            _refuse_random(backbone)
        return backbone


def backbone_of(settings: Settings) -> Backbone:
    """Build the backbone that the settings name."""
    layers = getattr(settings, "layers", 1)
    return load_backbone(
        settings.backbone, settings.image_size, settings.pretrained, settings.seed, layers=layers
    )


def _empty_net(spec: BackboneSpec, name: str, key: str) -> nn.Module:
    architecture, size, layers = spec["architecture"], spec["size"], spec.get("layers", 1)
    if spec["library"] == "builtin":
        return BUILT_IN[architecture](**spec.get("arguments", {}))
    if spec["library"] == "own":
        if not names_own_class(name):
            raise InputError(f"this model needs its network's class; add {key}=package.module:Name")
        return OwnNet(build_own(name))
    if spec["library"] == "timm":
        # A network that was registered with timm is known only once its module has been imported.
        if names_own_class(name):
            return TimmNet(build_own(name), layers)
        if ":" in architecture:
            raise ValueError(f"{architecture} is no architecture")
        return TimmNet(timm_model(architecture, size, False, **spec.get("arguments", {})), layers)
    with quiet_transformers() as transformers:
        values = json.loads(architecture)
        config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values)
        return TransformersNet(
            transformers.AutoModel.from_config(config, dtype=torch.float32), size, layers
        )


def _published(spec: BackboneSpec, name: str, key: str) -> Backbone:
    backbone = load_backbone(
        name, spec["size"], True, key=key, layers=spec.get("layers", 1), known=spec
    )
    if backbone.spec["digest"] != spec["digest"]:
        trained_on = f"the weights of {spec['name']} that the model was trained on"
        raise InputError(f"{name} does not hold {trained_on}; set {key} to them, or train again")
    return backbone


def restore_backbone(
    given: Backbone | BackboneSpec, name: str | None = None, key: str = "backbone"
) -> Backbone:
    """Rebuild a backbone from its spec, ready for a checkpoint's weights. A Backbone is returned as it is.

    `name` may point at another copy of the published weights, or at the user's own class. Weights from the hub are
    deferred until `Backbone.load`.
    """
    if isinstance(given, Backbone):
        return given
    spec, name = given.copy(), name or given["name"]
    backbone = Backbone(None, spec, partial(_published, spec, name, key))
    if backbone.named:
        on_this_machine = name != spec["name"] or _on_disk(name).exists()
        return backbone.load() if on_this_machine else backbone
    with fetching(name, key), torch.random.fork_rng([]):
        return Backbone(_empty_net(spec, name, key), spec)
