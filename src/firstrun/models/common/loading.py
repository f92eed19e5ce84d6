"""Building a backbone from its name, and storing and restoring it."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from firstrun.cache import digest_of
from firstrun.config import Settings
from firstrun.errors import InputError, first_line
from firstrun.media.photos import IMAGENET
from firstrun.models.common.backbones import Backbone, OwnNet, PairedNet, TimmNet, Tiny, TransformersNet
from firstrun.models.common.fisher import FisherVectors

BUILT_IN: dict[str, Callable[[], nn.Module]] = {"tiny": Tiny, "fisher": FisherVectors}


class StoredBackbone(TypedDict):
    """`state_dict` is empty for published weights that were not changed."""

    blueprint: dict[str, Any]
    digest: str
    state_dict: dict[str, Tensor]


def names_own_class(name: str) -> bool:
    """Whether it reads package.module:Name. `hf:NAME` is the hub's, never a module's."""
    return bool(re.fullmatch(r"(?!hf:)[^\W\d]\w*(\.\w+)*:[^\W\d]\w*", name))


def build_own(name: str) -> Any:
    """Calls the class or function with no arguments. As with `python -m`, the current folder is searched too."""
    module, _, attribute = name.partition(":")
    search_path = sys.path
    sys.path = [*search_path, str(Path.cwd())]
    try:
        return getattr(import_module(module), attribute)()
    finally:
        sys.path = search_path


def _hub_id(name: str) -> str:
    if source(name)[0] != "timm":
        return name.removeprefix("hf:")
    import timm

    with suppress(RuntimeError, AttributeError):
        return timm.get_pretrained_cfg(source(name)[1]).hf_hub_id or name
    return name if "/" in name else f"timm/{name}"


@contextmanager
def fetching(name: str, key: str = "backbone") -> Iterator[None]:
    """Turns whatever goes wrong in loading a model into advice."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client, timm and safetensors share no base class.
        way_out = "It must be importable from here, take no arguments, and map (B, 3, H, W) to features."
        if not names_own_class(name):
            way_out = (
                f"Check the name and the image size; name a network of your own as {key}=package.module:Name. Without "
                f"a network, run `hf download {_hub_id(name)} --local-dir FOLDER` on a machine that has one, copy "
                f"FOLDER here, and add {key}=FOLDER."
            )
        raise InputError(f"cannot load the backbone {name} ({first_line(error)}). {way_out}") from None


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The library, without its notes and progress bars for the while."""
    import transformers

    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def cached_first(load: Callable[..., Any], where: str, **arguments: Any) -> Any:
    """Asks the hub only for what is not on disk: without a network, each question takes many seconds to fail."""
    with suppress(Exception):
        return load(where, local_files_only=True, **arguments)
    return load(where, **arguments)


def source(name: str) -> tuple[str, str]:
    """The library that loads a backbone, and what that library calls it."""
    if name in BUILT_IN:
        return "builtin", name
    folder = Path(name.removeprefix("hf:")).expanduser()
    if (folder / "config.json").is_file():
        from_timm = b'"architecture"' in (folder / "config.json").read_bytes()
        return ("timm", f"local-dir:{folder}") if from_timm else ("transformers", str(folder))
    if name.startswith("hf:"):
        return "transformers", name.removeprefix("hf:")
    return ("own", name) if names_own_class(name) else ("timm", name.removeprefix("timm/"))


def timm_model(name: str, size: int, pretrained: bool, classes: int = 0) -> Any:
    """Published weights come from the hub's cache, with no question asked, if they are there."""
    import timm
    from huggingface_hub import try_to_load_from_cache

    arguments: dict[str, Any] = {"pretrained": pretrained, "num_classes": classes}
    if pretrained and timm.is_model(name):
        on_disk = try_to_load_from_cache(_hub_id(name), "model.safetensors")
        if isinstance(on_disk, str):
            arguments["pretrained_cfg_overlay"] = {"file": on_disk, "custom_load": False}
    try:
        return timm.create_model(name, img_size=size, **arguments)
    except TypeError:  # Only the architectures that have a fixed input size take one.
        return timm.create_model(name, **arguments)


def _code_of(network: nn.Module) -> str:
    with suppress(OSError, TypeError):
        return digest_of(repr(network), Path(inspect.getfile(type(network))).read_text(errors="replace"))
    return digest_of(repr(network))


def load_backbone(
    name: str, size: int, pretrained: bool, seed: int = 0, key: str = "backbone", layers: int = 1
) -> Backbone:
    """`key` is the setting that names the backbone, for messages."""
    with fetching(name, key), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        library, where = source(name)
        pretrained = pretrained and library != "builtin"
        blueprint = {"name": name, "library": library, "size": size, "pretrained": pretrained}
        if library == "builtin":
            return Backbone(BUILT_IN[name](), blueprint | {"architecture": name, "mean": [0.5], "std": [0.25]})
        if library == "own":
            model = build_own(where)
            return Backbone(OwnNet(model), blueprint | {"architecture": _code_of(model), **IMAGENET})
        net: TimmNet | TransformersNet
        if library == "timm":
            model = timm_model(where, size, pretrained)
            known = model.pretrained_cfg
            architecture = ".".join(filter(None, [known["architecture"], known.get("tag")]))
            net, colours = TimmNet(model, layers), {part: list(known[part]) for part in IMAGENET}
        else:
            with quiet_transformers() as transformers:
                if pretrained:
                    model = cached_first(transformers.AutoModel.from_pretrained, where, dtype=torch.float32)
                else:
                    config = cached_first(transformers.AutoConfig.from_pretrained, where)
                    model = transformers.AutoModel.from_config(config)
                known = cached_first(transformers.ImageProcessingMixin.get_image_processor_dict, where)[0]
            architecture = model.config.to_json_string(use_diff=False)
            colours = {part: known.get(f"image_{part}", usual) for part, usual in IMAGENET.items()}
            net = TransformersNet(model, size, layers)
        return Backbone(net, blueprint | {"architecture": architecture, "layers": net.layers, **colours})


def backbone_of(settings: Settings) -> Backbone:
    """The one that the settings name."""
    layers = getattr(settings, "layers", 1)
    return load_backbone(settings.backbone, settings.image_size, settings.pretrained, settings.seed, layers=layers)


def store_backbone(backbone: Backbone, tuned: bool) -> StoredBackbone:
    """Published weights that were not changed are named, not copied."""
    published = backbone.blueprint["pretrained"] and not tuned and backbone.blueprint["library"] != "own"
    weights = {} if published else {name: value.cpu() for name, value in backbone.state_dict().items()}
    return {"blueprint": backbone.blueprint, "digest": backbone.digest(), "state_dict": weights}


def _empty_net(blueprint: Mapping[str, Any], name: str | None, key: str) -> nn.Module:
    architecture, size, layers = blueprint["architecture"], blueprint["size"], blueprint.get("layers", 1)
    if blueprint["library"] == "builtin":
        return BUILT_IN[architecture]()
    if blueprint["library"] == "own":
        if not (name and names_own_class(name)):
            raise InputError(f"this model needs its network's class; add {key}=package.module:Name")
        return OwnNet(build_own(name))
    if blueprint["library"] == "timm":
        # A network that was registered with timm is known only once its module has been imported.
        if name and names_own_class(name):
            return TimmNet(build_own(name), layers)
        if ":" in architecture:
            raise ValueError(f"{architecture} is no architecture")
        return TimmNet(timm_model(architecture, size, pretrained=False), layers)
    with quiet_transformers() as transformers:
        values = json.loads(architecture)
        config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values)
        return TransformersNet(transformers.AutoModel.from_config(config, dtype=torch.float32), size, layers)


def _published(stored: StoredBackbone, name: str, key: str) -> Backbone:
    blueprint = stored["blueprint"]
    backbone = load_backbone(name, blueprint["size"], True, key=key, layers=blueprint.get("layers", 1))
    if backbone.digest() != stored["digest"]:
        trained_on = f"the weights of {blueprint['name']} that the model was trained on"
        raise InputError(f"{name} does not hold {trained_on}; set {key} to them, or train again")
    return backbone


def restore_backbone(stored: StoredBackbone, name: str | None = None, key: str = "backbone") -> Backbone:
    """`name` may point at another copy of the published weights, or at the user's own class.

    Weights from the hub are deferred until `Backbone.load`.
    """
    blueprint = stored["blueprint"]
    name = name or blueprint["name"]
    if stored["state_dict"] or blueprint["library"] == "own":
        with fetching(name, key), torch.random.fork_rng([]):
            net = _empty_net(blueprint, name, key)
            backbone = Backbone(PairedNet(net, deepcopy(net)) if blueprint.get("paired") else net, blueprint)
            backbone.load_state_dict(stored["state_dict"])
        return backbone
    backbone = Backbone(None, blueprint)
    backbone.deferred = stored["digest"], partial(_published, stored, name, key)
    on_this_machine = name != blueprint["name"] or Path(name.removeprefix("hf:")).expanduser().exists()
    return backbone.load() if on_this_machine else backbone
