"""What a model says of its held-out frames: the figures of `train`, and the files for `report`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from firstrun.cache.arrays import Rows
from firstrun.datasets.rooms.labelled import LabelledFrames
from firstrun.datasets.splits import HELD_OUT, Split, count_held_out
from firstrun.io.files import replacing
from firstrun.models.rooms import decision
from firstrun.models.rooms.model import PatchHead, RoomBaseline
from firstrun.models.rooms.model_report import EVIDENCE, average_precisions
from firstrun.models.rooms.pipeline import HEAT_MAP_BATCH


def held_out_maps(heads: Sequence[PatchHead], patches: Rows, split: Split) -> np.ndarray:
    """Return (held-out frames, O, rows, columns) heat maps, each by the head of its own fold."""
    maps: dict[int, np.ndarray] = {}
    for fold in split.folds:
        fold_rows = np.flatnonzero(split.held == fold)
        for rows in np.array_split(fold_rows, len(fold_rows) // HEAT_MAP_BATCH + 1):
            with torch.no_grad():
                values = heads[fold].maps(torch.from_numpy(patches[rows]))
            maps.update(zip(rows, values.half().cpu().numpy(), strict=True))
    return np.array([maps[row] for row in split.held_rows])


def score_held_out(
    model: RoomBaseline,
    logits: Mapping[str, Tensor],
    labelled: LabelledFrames,
    split: Split,
    folder: Path,
    maps: np.ndarray | None = None,
) -> dict[str, object]:
    """Score the held-out frames, and write their probabilities into the model's folder.

    Args:
        logits: (held-out frames, R + O) for each set of inputs, such as "photo+depth".
        maps: from `held_out_maps`, if the model has a patch head for the photo.

    Returns:
        The figures that `train` prints.
    """
    rows = split.held_rows
    probabilities = {}
    for inputs, values in logits.items():
        probabilities[inputs] = model.probabilities(values).numpy()

    scores = {}
    if len(rows):
        for inputs, predicted in probabilities.items():
            metrics = decision.score_probabilities(
                predicted, labelled.rooms[rows], labelled.objects[rows], labelled.vocabulary
            ).metrics
            scores[inputs] = {key: metrics[key] for key in ("rooms", "objects", "total", "maximum")}
            precisions = average_precisions(
                labelled.objects[rows], predicted[:, len(model.rooms) :]
            )
            if not np.isnan(precisions).all():
                scores[inputs]["objects_mAP"] = float(np.nanmean(precisions))

    with_all_inputs = probabilities["+".join(model.inputs)]
    labelled.write_held_out(folder / HELD_OUT, rows, split.held[rows], with_all_inputs)
    evidence = {"items": np.array(labelled.numbers)[rows], **probabilities}
    if maps is not None:
        evidence["object_maps"] = maps
    with replacing(folder / EVIDENCE) as file:
        np.savez(file, **evidence)
    return {
        "held_out_frames": len(rows),
        **count_held_out(labelled.rooms[rows], len(model.rooms), "rooms"),
        "held_out_score": scores,
    }
