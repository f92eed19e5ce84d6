"""Finished models of formats 1 to 3, which kept a dict of arrays beside the module, as today's Lightning modules."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from firstrun.config import Settings
from firstrun.io.files import stems
from firstrun.io.terminal import warn
from firstrun.migrations import methods
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.baseline import BACKBONE_KEYS, Baseline
from firstrun.models.common.heads import Head, Heads
from firstrun.models.events.model import EventBaseline
from firstrun.models.lifelog.model import LifelogBaseline
from firstrun.models.places.model import PlaceBaseline
from firstrun.models.plants.model import PlantBaseline
from firstrun.models.plants.plain import PlainPlants
from firstrun.models.plants.plot_model import PlotBaseline
from firstrun.models.rooms.model import RoomBaseline
from firstrun.models.rooms.svm import OrganisersBaseline

Stored = Mapping[str, Any]

# Format 1 matched a label to a topic through any word of the same line.
_SYNONYMS = """eat|ate|meal|dining|snack|breakfast|lunch|dinner|supper
drink|drank|coffee|tea|beer|wine|juice
cook|prepare meal|prepare food|make food|meal preparation|food preparation|bake|kitchen
clean|housework|chore|vacuum|tidy|laundry|ironing
computer|laptop|desktop|typing|programming|coding|email
work|study|office
socialise|socialize|social|friend|chat|talk|conversation|party
tv|television|watch film|watch movie|living room
phone|smartphone|mobile|texting|tablet
read|book|newspaper|magazine
shop|shopping|buy|bought|purchase|store|supermarket
drive|drove|commute|travel|car
public transport|bus|train|tram|metro|subway|taxi
walk|stroll|hike
cycle|bicycle|bike
exercise|sport|running|jog|workout
rest|relax|sleep|slept|nap|bedroom""".splitlines()


def _backbone(stored: Stored, tuned: bool, settings: Settings, key: str = "backbone") -> Backbone:
    spec: Any = stored["blueprint"] | {"digest": stored["digest"], "tuned": tuned}
    backbone = methods.restore_paired(spec, getattr(settings, key), key)
    if stored["state_dict"]:
        backbone.load_state_dict(stored["state_dict"])
        backbone.spec["digest"] = backbone.digest()
    return backbone


def _head(model: Stored, branch: str) -> Head:
    if "logistic" in model:
        return Head.with_weights(model["logistic"]["weights"], model["logistic"]["bias"])
    bank = Heads(model["heads"]["blocks"], model["heads"]["outputs"])
    bank.load_state_dict(model["heads"]["state_dict"])
    return bank.head(branch)


def _plants(model: Stored, settings: Settings, task: str) -> PlantBaseline:
    backbone, head = _backbone(model["backbone"], model["tuned"], settings), _head(model, "photo")
    names = [
        name or code for name, code in zip(model["species_names"], model["species"], strict=True)
    ]
    if "calibration" in model:
        head = Head.weighted_sum([head], model["calibration"]["mix"][:1].tolist())
    if projection := model.get("projection"):
        projected = methods.ProjectedHead(
            projection["blocks"], len(names), directions=projection["matrix"].shape[1]
        )
        weight, bias = projection["matrix"].T, -projection["centre"] @ projection["matrix"]
        projected.load_state_dict(
            head.state_dict() | {"projection.weight": weight, "projection.bias": bias}
        )
        head = projected
    baseline: PlantBaseline
    if "calibration" in model:
        rule = model["validation"]["rule"]
        baseline = methods.AttentionPlants(
            backbone, settings, model["species"], names, head, task, rule
        )
        baseline.pooling.load_state_dict(model["pooling"]["state_dict"])
        baseline.class_prior.copy_(model["calibration"]["prior"])
        baseline.view_logs[:-1] = model["calibration"]["mix"][1] * model["view_logs"][:-1]
    else:
        kind = PlotBaseline if task == "plant2025" else PlainPlants
        baseline = kind(backbone, settings, model["species"], names, head)
    if known := model.get("known"):  # An answer was sure by its likeness alone.
        baseline.sureness.fill(
            tokens=known["tokens"], rule=torch.tensor([0.0, 0, -1]), floor=known["threshold"]
        )
    return baseline


def _rooms(model: Stored, settings: Settings) -> Baseline:
    known = {
        "rooms": model["rooms"],
        "objects": model["objects"],
        "calibrated_on": model.get("calibrated_on", []),
    }
    if "svm" in model:
        machines = OrganisersBaseline(settings, inputs=model["inputs"], **known)
        machines.machines.fill(
            **{name: model["svm"][name] for name in ("vectors", "duals", "intercepts")}
        )
        return machines
    backbones: dict[str, Any] = {}
    for name, stored in model["backbones"].items():
        backbones[BACKBONE_KEYS[name]] = _backbone(
            stored, model["tuned"], settings, BACKBONE_KEYS[name]
        )
    rooms = RoomBaseline(
        settings, heads={own: _head(model, own) for own in model["backbones"]}, **known, **backbones
    )
    if "names" in model:
        rooms.names.fill(**model["names"])
    if "logistic" not in model:
        rooms.stack.prior.copy_(model["prior"])
        for key, mix in model["calibration"]["stacks"].items():
            inputs = key.split("+") if key else []
            sources = (
                key.replace("photo", "photo+names" if "names" in model else "photo").split("+")
                if key
                else []
            )
            rooms.stack.set_weights(inputs, ["prior", *sources], mix.float())
    return rooms


def _places(model: Stored, settings: Settings) -> PlaceBaseline:
    backbone, rooms = _backbone(model["backbone"], model["tuned"], settings), model["rooms"]
    if "logistic" in model:
        plain = PlaceBaseline(backbone, settings, rooms)
        plain.head = _head(model, "photo")
        return plain
    memory = {name: model["memory"][name] for name in ("centre", "regions", "rooms")}
    if "boundary" not in model:
        adapting = methods.AdaptingPlaces(backbone, settings, rooms)
        adapting.memory.fill(**memory, levels=torch.tensor(model["levels"]))
        return adapting
    learned, state = (
        methods.LearnedBoundary(backbone, settings, rooms),
        model["boundary"]["state_dict"],
    )
    learned.memory.fill(**memory | {"centre": torch.zeros(1)}, levels=torch.zeros(2))
    whitening = {"mean": model["memory"]["centre"], "whitening": model["memory"]["whitening"]}
    own = {name: state[name] for name in ("centre", "spread", "known", "unknown")}
    learned.boundary.fill(
        **whitening, **own, **{name: model[name] for name in ("shares", "moves", "urge")}
    )
    return learned


def _lifelog(path: Path, model: Stored, settings: Any, task: str, version: int) -> LifelogBaseline:
    concepts, spellings, rule = model.get("head_names", []), [], model.get("fitted", {})
    if (
        version == 1
    ):  # It listed episodes before anything else, and its rule's other values were on other scales.
        rule = {
            key: value
            for key, value in model.get("rule", {}).items()
            if key in ("bridge", "diversity")
        }
        rule |= {"new_episode": 2.0, "in_episode": 2.0}
        for name in concepts:
            lines = (
                line
                for line in _SYNONYMS
                if any(stems(word) <= stems(name) for word in line.split("|"))
            )
            spellings.append("|".join([name, *lines]))
        if settings.threshold is not None:
            warn(f"{path} is of format 1, where threshold was on another scale; 0.5 is usual now")
    elif (
        version == 2 and task == "adlt2018"
    ):  # Its other fitted values were for other probabilities.
        rule = {key: value for key, value in rule.items() if key == "bridge"}
    backbone, head = (
        _backbone(model["backbone"], False, settings),
        _head(model, "picture") if concepts else None,
    )
    return LifelogBaseline(backbone, settings, task, concepts, head, spellings, rule)


def _events(model: Stored, settings: Settings) -> EventBaseline:
    baseline = EventBaseline(settings)
    baseline.scorer.change.data = model["weights"] - baseline.scorer.untrained
    return baseline


def upgrade_model(path: Path, contents: Stored, settings: Settings) -> Baseline:
    """Return the module for the contents of a model.ckpt of formats 1 to 3."""
    model, task = contents["model"], contents["task"]
    baseline: Baseline
    if task in ("plant2014", "plant2025"):
        baseline = _plants(model, settings, task)
    elif task in ("adlt2018", "lmrt2018"):
        baseline = _lifelog(path, model, settings, task, contents["format"])
    else:
        baseline = {"robot2014": _rooms, "robot2009": _places, "sem2015": _events}[task](
            model, settings
        )
    baseline.validation = model.get("validation", {})
    return baseline.eval()
