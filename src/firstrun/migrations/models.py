"""Finished models of formats 1 to 3, as today's Lightning modules.

Those formats kept a dict of arrays beside the module. Which keys it has tells which method it is.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from firstrun.config import Settings
from firstrun.io.files import stems
from firstrun.io.terminal import warn
from firstrun.migrations.methods import AttentionPlants, ProjectedHead
from firstrun.migrations.place_methods import AdaptingPlaces, LearnedBoundary
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.bank import Heads
from firstrun.models.common.baseline import BACKBONE_KEYS, Baseline
from firstrun.models.common.heads import Head
from firstrun.models.common.loading import restore_backbone
from firstrun.models.events.model import EventBaseline
from firstrun.models.lifelog.model import LifelogBaseline
from firstrun.models.places.plain import PlainPlaces
from firstrun.models.plants.model import PlantBaseline
from firstrun.models.plants.plain import PlainPlants
from firstrun.models.plants.plot_model import PlotBaseline
from firstrun.models.rooms.model import RoomBaseline
from firstrun.models.rooms.plain import PlainRooms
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


def upgrade_model(path: Path, contents: Stored, settings: Settings) -> Baseline:
    """Return the module for the contents of a model.ckpt of formats 1 to 3."""
    model = contents["model"]
    task = contents["task"]
    baseline: Baseline
    if task in ("plant2014", "plant2025"):
        baseline = _plants(model, settings, task)
    elif task in ("adlt2018", "lmrt2018"):
        baseline = _lifelog(path, model, settings, task, contents["format"])
    else:
        upgrades = {"robot2014": _rooms, "robot2009": _places, "sem2015": _events}
        baseline = upgrades[task](model, settings)
    baseline.validation = model.get("validation", {})
    return baseline.eval()


def _backbone(stored: Stored, tuned: bool, settings: Settings, key: str = "backbone") -> Backbone:
    """Rebuild a backbone. Its stored `state_dict` is empty if it has the published weights."""
    spec: Any = stored["blueprint"] | {"digest": stored["digest"], "tuned": tuned}
    backbone = restore_backbone(spec, getattr(settings, key), key)
    if stored["state_dict"]:
        backbone.load_state_dict(stored["state_dict"])
        backbone.spec["digest"] = backbone.digest()
    return backbone


def _head(model: Stored, branch: str) -> Head:
    """Return the plain recipe's regression, or else one branch's head from the stored bank."""
    if "logistic" in model:
        return Head.with_weights(model["logistic"]["weights"], model["logistic"]["bias"])
    bank = Heads(model["heads"]["blocks"], model["heads"]["outputs"])
    bank.load_state_dict(model["heads"]["state_dict"])
    return bank.head(branch)


# Plants.


def _plants(model: Stored, settings: Settings, task: str) -> PlantBaseline:
    backbone = _backbone(model["backbone"], model["tuned"], settings)
    head = _plant_head(model)
    species = model["species"]
    names = [name or code for name, code in zip(model["species_names"], species, strict=True)]

    baseline: PlantBaseline
    if "calibration" in model:
        rule = model["validation"]["rule"]
        baseline = AttentionPlants(backbone, settings, species, names, head, task, rule)
        baseline.pooling.load_state_dict(model["pooling"]["state_dict"])
        baseline.class_prior.copy_(model["calibration"]["prior"])
        view_weight = model["calibration"]["mix"][1]
        # The last row, that of a photo without a view tag, stays zero.
        baseline.view_logs[:-1] = view_weight * model["view_logs"][:-1]
    elif task == "plant2025":
        baseline = PlotBaseline(backbone, settings, species, names, head)
    else:
        baseline = PlainPlants(backbone, settings, species, names, head)

    known = model.get("known")
    if known:
        # An answer was sure by its likeness alone, so it gets a regression that always agrees.
        baseline.sureness.fill(
            tokens=known["tokens"], rule=torch.tensor([0.0, 0, -1]), floor=known["threshold"]
        )
    return baseline


def _plant_head(model: Stored) -> Head:
    """Return the head, times its calibrated weight, and behind its projection if it had one."""
    head = _head(model, "photo")
    if "calibration" in model:
        head_weight = model["calibration"]["mix"][0].item()
        head = Head.weighted_sum([head], [head_weight])

    projection = model.get("projection")
    if not projection:
        return head
    matrix = projection["matrix"]  # (features, directions)
    projected = ProjectedHead(projection["blocks"], len(model["species"]), matrix.shape[1])
    state = head.state_dict()
    state["projection.weight"] = matrix.T
    state["projection.bias"] = -projection["centre"] @ matrix
    projected.load_state_dict(state)
    return projected


# Rooms.


def _rooms(model: Stored, settings: Settings) -> Baseline:
    if "svm" in model:
        return _organisers_svms(model, settings)

    backbones = {}
    for name, stored in model["backbones"].items():
        backbones[name] = _backbone(stored, model["tuned"], settings, BACKBONE_KEYS[name])
    model_class = PlainRooms if "logistic" in model else RoomBaseline
    baseline = model_class(
        settings,
        model["rooms"],
        model["objects"],
        heads={name: _head(model, name) for name in backbones},
        backbone=backbones.get("photo"),
        depth_backbone=backbones.get("depth"),
        calibrated_on=model.get("calibrated_on", []),
    )
    if "names" in model:
        baseline.names.fill(**model["names"])
    if "logistic" not in model:
        _fill_stack(baseline, model)
    return baseline


def _fill_stack(baseline: RoomBaseline, model: Stored) -> None:
    """Copy the prior, and the weights that were stored under keys such as "photo+depth" and ""."""
    baseline.stack.prior.copy_(model["prior"])
    for key, weights in model["calibration"]["stacks"].items():
        inputs = key.split("+") if key else []
        sources = ["prior"]
        for name in inputs:
            sources.append(name)
            if name == "photo" and "names" in model:
                sources.append("names")
        baseline.stack.set_weights(inputs, sources, weights.float())


def _organisers_svms(model: Stored, settings: Settings) -> OrganisersBaseline:
    baseline = OrganisersBaseline(
        settings,
        model["rooms"],
        model["objects"],
        inputs=model["inputs"],
        calibrated_on=model.get("calibrated_on", []),
    )
    svm = model["svm"]
    baseline.machines.fill(vectors=svm["vectors"], duals=svm["duals"], intercepts=svm["intercepts"])
    return baseline


# Places.


def _places(model: Stored, settings: Settings) -> Baseline:
    backbone = _backbone(model["backbone"], model["tuned"], settings)
    if "logistic" in model:
        plain = PlainPlaces(backbone, settings, model["rooms"])
        plain.head = _head(model, "photo")
        return plain
    if "boundary" in model:
        return _learned_boundary(model, backbone, settings)

    memory = model["memory"]
    adapting = AdaptingPlaces(backbone, settings, model["rooms"])
    adapting.memory.fill(
        centre=memory["centre"],
        regions=memory["regions"],
        rooms=memory["rooms"],
        levels=torch.tensor(model["levels"]),
    )
    return adapting


def _learned_boundary(model: Stored, backbone: Backbone, settings: Settings) -> LearnedBoundary:
    memory = model["memory"]
    state = model["boundary"]["state_dict"]
    baseline = LearnedBoundary(backbone, settings, model["rooms"])
    # This model centres and whitens the regions itself, and has no use for the levels.
    baseline.memory.fill(
        centre=torch.zeros(1),
        regions=memory["regions"],
        rooms=memory["rooms"],
        levels=torch.zeros(2),
    )
    baseline.boundary.fill(
        mean=memory["centre"],
        whitening=memory["whitening"],
        centre=state["centre"],
        spread=state["spread"],
        known=state["known"],
        unknown=state["unknown"],
        shares=model["shares"],
        moves=model["moves"],
        urge=model["urge"],
    )
    return baseline


# Lifelogs and events.


def _lifelog(path: Path, model: Stored, settings: Any, task: str, version: int) -> LifelogBaseline:
    concepts = model.get("head_names", [])
    rule = _lifelog_rule(model, task, version)
    spellings = []
    if version == 1:
        spellings = [_with_synonyms(concept) for concept in concepts]
        if settings.threshold is not None:
            warn(f"{path} is of format 1, where threshold was on another scale; 0.5 is usual now")

    backbone = _backbone(model["backbone"], tuned=False, settings=settings)
    head = _head(model, "picture") if concepts else None
    return LifelogBaseline(backbone, settings, task, concepts, head, spellings, rule)


def _lifelog_rule(model: Stored, task: str, version: int) -> dict[str, Any]:
    """Return those of the rule's fitted values that still mean the same."""
    if version == 1:
        # Its other values were on other scales. It listed episodes before anything else.
        rule = _only(model.get("rule", {}), ["bridge", "diversity"])
        return rule | {"new_episode": 2.0, "in_episode": 2.0}

    fitted = model.get("fitted", {})
    if version == 2 and task == "adlt2018":  # Its other values were for other probabilities.
        return _only(fitted, ["bridge"])
    return fitted


def _only(values: Stored, keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in keys}


def _with_synonyms(concept: str) -> str:
    """Return a concept's name and each line of synonyms that has a word of it, joined by "|"."""
    spellings = [concept]
    for line in _SYNONYMS:
        if any(stems(word) <= stems(concept) for word in line.split("|")):
            spellings.append(line)
    return "|".join(spellings)


def _events(model: Stored, settings: Settings) -> EventBaseline:
    baseline = EventBaseline(settings)
    # Today's scorer keeps only how far training has moved its weights.
    baseline.scorer.change.data = model["weights"] - baseline.scorer.untrained
    return baseline
