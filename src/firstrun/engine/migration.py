"""What older formats stored, in today's terms. It runs when a file is loaded, so no method sees an older format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firstrun.io.files import stems
from firstrun.io.terminal import warn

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


def upgrade_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """With the values that were in effect before these keys existed. A task ignores the keys that it lacks."""
    return {"split_seed": stored.get("seed", 0), "layers": 1, "lda": False} | dict(stored)


def upgrade_description(folder: Path, description: dict[str, Any]) -> dict[str, Any]:
    """Of model.json. Format 1 did not record its preset; `backbone` and `epochs` tell its presets apart."""
    if description["format"] == 1:
        description["known_by"] = ["backbone", "epochs"]
        description["split_by_features"] = description["task"] == "robot2014"
        if (folder / "boundary.ckpt").exists():
            warn(f"{folder}: its method has been replaced, so this training starts again with the present one")
    return description | {"settings": upgrade_settings(description["settings"])}


def upgrade_stage(stage: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the weight average in the module. Lightning's WeightAveraging stores it as the weights."""
    import torch

    state = stage["state_dict"]
    average = {name.replace("average.", "network.", 1): state[name] for name in state if name.startswith("average.")}
    if average:
        stage["current_model_state"] = {name: state[name] for name in average}
        stage["averaging_state"] = {"n_averaged": torch.tensor(stage["global_step"])}
        stage["state_dict"] = average
    return stage


def _upgrade_lifelog(path: Path, model: dict[str, Any]) -> None:
    """Format 1 listed episodes before anything else, and its rule's other values were on other scales."""
    rule = model.pop("rule", {})
    kept = {key: value for key, value in rule.items() if key in ("bridge", "diversity")}
    model["fitted"] = {"new_episode": 2.0, "in_episode": 2.0, **kept}
    model["caveats"] = {"threshold": f"{path} is of format 1, where threshold was on another scale; 0.5 is usual now"}
    if "head_names" in model:
        model["head_words"] = [
            "|".join(
                [name, *(line for line in _SYNONYMS if any(stems(word) <= stems(name) for word in line.split("|")))]
            )
            for name in model["head_names"]
        ]


def upgrade_model(path: Path, contents: Mapping[str, Any]) -> dict[str, Any]:
    """Since format 3, a model names its `method`. Before, the parts that it had told it."""
    model, task = dict(contents["model"]), contents["task"]
    if contents["format"] == 2 and task == "adlt2018":  # Its other fitted values were for other probabilities.
        model["fitted"] = {key: value for key, value in model["fitted"].items() if key == "bridge"}
    if contents["format"] == 1 and task in ("adlt2018", "lmrt2018"):
        _upgrade_lifelog(path, model)
    if contents["format"] <= 2:
        methods = {"svm": "svm", "logistic": "plain", "boundary": "boundary", "memory": "memory", "heads": "heads"}
        model["method"] = next((method for part, method in methods.items() if part in model), "")
    return model
