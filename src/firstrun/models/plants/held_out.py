"""The official scores of probabilities for labelled photos, with no run file. It needs no torch."""

from collections.abc import Mapping, Sequence

import numpy as np

from firstrun.datasets.plants import leaves, scoring
from firstrun.datasets.plants.photo import Photo, are_of_2011, photos_of
from firstrun.datasets.scores import Scores
from firstrun.errors import InputError
from firstrun.models.plants import fusion


def true_ranks(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the rank of each row's true species, from 1. Ties count against it."""
    of_true_species = np.take_along_axis(probabilities, labels[:, None], axis=1)
    return (probabilities >= of_true_species).sum(axis=1)


def official_scores(
    photos: Sequence[Photo],
    labels: np.ndarray,
    by_photo: np.ndarray,
    by_observation: np.ndarray | None,
) -> Scores:
    """Score probabilities as the photos' edition scores a run.

    Args:
        labels: (photos,) true species.
        by_photo: (photos, species).
        by_observation: (observations, species). If it is given, it is scored, and not `by_photo`.
    """
    if by_observation is None:
        ranks = true_ranks(by_photo, labels)
        if are_of_2011(photos):
            return leaves.score(photos, ranks, True)
        return scoring.score(photos, ranks, True)

    first_rows = fusion.members_of(photos)[:, 0]
    ranks = true_ranks(by_observation, labels[first_rows])
    if are_of_2011(photos):  # Its measure is over pictures, so each takes its plant's answer.
        return leaves.score(photos, ranks[fusion.observation_rows(photos)])
    first_photos = [photos[row] for row in first_rows]
    return scoring.score(first_photos, ranks, False, photos)


def _photos_in(columns: Mapping[str, np.ndarray]) -> list[Photo]:
    """Rebuild the photos of a held_out.npz. A user's own file may lack the optional columns."""
    labels = columns["labels"]
    fields = {key: columns[key].tolist() for key in ("author", "view", "type") if key in columns}
    fields["name"] = columns["items"].astype(str).tolist()
    fields["observation"] = columns.get("observation", columns["items"]).astype(str).tolist()
    fields["species"] = columns["classes"][labels].tolist()
    fields["species_name"] = columns.get("names", columns["classes"])[labels].tolist()
    return photos_of(fields)


def score_held_out(columns: Mapping[str, np.ndarray], answers: str | None = None) -> Scores:
    """Score the columns of a held_out.npz.

    Args:
        answers: "photo" or "observation"; by default, the one that the edition judges.
    """
    if answers not in (None, "photo", "observation"):
        raise InputError(f"--answers must be photo or observation, not {answers}")
    if "objects" in columns:
        raise InputError("these are the held-out answers of a robot2014 model, and not for plants")
    photos = _photos_in(columns)
    by_photo = columns["probabilities"]
    if answers == "photo" or (answers is None and are_of_2011(photos)):
        return official_scores(photos, columns["labels"], by_photo, None)

    members = fusion.members_of(photos)
    if "fused" in columns:  # Each photo has its observation's row.
        by_observation = columns["fused"][members[:, 0]]
    else:
        by_observation = fusion.fuse("product", fusion.floored_log(by_photo), 0, members)
    return official_scores(photos, columns["labels"], by_photo, by_observation)
