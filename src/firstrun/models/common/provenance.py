"""What a run's JSON says of how the run was made."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from firstrun.datasets.writing import Prediction
from firstrun.io.companions import DESCRIPTION, read_record
from firstrun.models.common.pipeline import Items, Pipeline, Records


def _method_paragraph(
    pipelines: Sequence[Pipeline[Records]], items: Items[Records], prediction: Prediction
) -> str:
    sentences = []
    if len(pipelines) > 1:
        sentences.append(f"The mean of the probabilities of {len(pipelines)} models.")
    # Models that differ only in their seed are described once.
    sentences.extend(dict.fromkeys(pipeline.describe(items) for pipeline in pipelines))
    sentences.append(prediction.method)
    return " ".join(filter(None, sentences))


def record_of(
    pipelines: Sequence[Pipeline[Records]],
    items: Items[Records],
    prediction: Prediction,
    places: Sequence[Path] = (),
) -> dict[str, object]:
    """Return the record of a run of baselines.

    Args:
        pipelines: those that made the prediction, one for each model of an ensemble.
        places: the models' folders, if they came from any.
    """
    models = [pipeline.model for pipeline in pipelines]
    settings = models[0].settings

    backbones = []
    pretrained = False
    for model in models:
        for branch in model.branches.values():
            spec = branch.backbone.spec
            backbones.append({"name": spec["name"], "revision": spec.get("revision")})
            if spec["library"] == "own":  # Two lambdas have the same name.
                backbones[-1]["code"] = spec["architecture"]
            pretrained = pretrained or spec["pretrained"]

    checkpoints = []
    for place, model in zip(places, models, strict=False):
        checkpoint = {
            "path": str(place),
            "settings": asdict(model.settings),
            "validation": model.validation,
        }
        description = read_record(place / DESCRIPTION, keys=("format", "data"))
        if description:
            checkpoint["data"] = description["data"]  # The digest of its training data.
        checkpoints.append(checkpoint)

    return {
        "method": _method_paragraph(pipelines, items, prediction),
        "pretrained": pretrained,
        "external_data": pretrained,
        "own_prompts": prediction.own_prompts,
        "backbones": backbones,
        "seed": settings.seed,
        "settings": asdict(settings),
        "without_effect": sorted(settings.unused_keys()),
        "checkpoints": checkpoints,
        **items.record,
    }
