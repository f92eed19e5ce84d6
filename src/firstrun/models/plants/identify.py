"""`firstrun identify` for plants: one answer for the photos of one plant, or one for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from firstrun.cache.sources import check_or_raise
from firstrun.config import Settings
from firstrun.datasets.plants.folders import read_own_photos
from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.plants.records import observations
from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.files import walk
from firstrun.io.terminal import warn
from firstrun.media.photos import ENDINGS, PhotoDecoder
from firstrun.models.common.branches import present
from firstrun.models.common.prediction import Answer, cached_features
from firstrun.models.plants import fusion
from firstrun.models.plants.decision import SHOWN
from firstrun.models.plants.reading import view_codes

if TYPE_CHECKING:
    from firstrun.models.plants.model import PlantBaseline

# The columns of `--each`, and which of them hold the first, second and third guess.
COLUMNS = (
    "species",
    "probability",
    "sure",
    "species_2",
    "probability_2",
    "species_3",
    "probability_3",
)
GUESS_SUFFIXES = ("", "_2", "_3")
# A photo dissents if it takes another species to be so many times as likely as the answer.
DISSENT_RATIO = 10
MAX_DISSENTING_SHARE = 1 / 3  # A poor view or two may dissent.
_OBSERVATIONS_AT_ONCE = 512


@dataclass(frozen=True)
class _Identification:
    """What the model makes of one observation."""

    rows: list[int]  # Of its readable photos.
    by_photo: np.ndarray  # (those photos, species) probabilities.
    fused: np.ndarray  # (species,) probabilities.
    is_sure: bool | None


def _find_photos(places: Sequence[Path]) -> list[Photo]:
    """Return the photos in some files and folders. A loose file is an observation of its own."""
    photos: list[Photo] = []
    for place in places:
        if not place.is_dir():
            photos.append(Photo(place, place, name=str(place), observation=f"{len(photos)}#"))
            continue

        paths = walk(place, ENDINGS)
        if not paths:
            raise FileError(place, "holds no photo")
        for photo in read_own_photos(place, paths, labelled=False, every=True):
            # Among several folders, a name must tell which one it is from.
            name = photo.path.relative_to(place) if len(places) == 1 else photo.path
            observation = f"{place}/{photo.observation}"
            photos.append(replace(photo, name=name.as_posix(), observation=observation))
    return photos


def _readable_groups(photos: Sequence[Photo], is_readable: np.ndarray) -> list[list[int]]:
    """Return the rows of each observation's readable photos, for those that have any."""
    groups = []
    for group in observations(photos).values():
        rows = [row for row in group if is_readable[row]]
        if rows:
            groups.append(rows)
    if not groups:
        raise InputError("none of these photos can be read")
    return groups


def _identify(
    model: "PlantBaseline", photos: Sequence[Photo], settings: Settings
) -> Iterator[_Identification]:
    """Identify each observation, a few hundred at a time, since there may be 7,806 species."""
    sources = check_or_raise([photo.path for photo in photos], PhotoDecoder, settings)
    features = cached_features(model.branches, {"photo": sources}, settings)["photo"]
    views = view_codes(photos)
    similarities = model.sureness.similarities(features)
    groups = _readable_groups(photos, present(features))

    for start in range(0, len(groups), _OBSERVATIONS_AT_ONCE):
        batch_groups = groups[start : start + _OBSERVATIONS_AT_ONCE]
        rows: list[int] = []
        members = []  # The same groups, as positions in `rows`.
        for group in batch_groups:
            members.append(list(range(len(rows), len(rows) + len(group))))
            rows.extend(group)

        with torch.no_grad():
            logits = model(features=torch.from_numpy(features[rows]).to(model.device))
        probabilities = logits.softmax(dim=1).cpu().numpy()
        by_photo, by_observation = model.fuse(probabilities, views[rows], fusion.padded(members))

        for group, positions, fused in zip(batch_groups, members, by_observation, strict=True):
            of_answer = by_photo[positions, fused.argmax()]
            is_sure = model.sureness.is_sure(of_answer, similarities[group])
            yield _Identification(group, by_photo[positions], fused, is_sure)


def _best_answers(model: "PlantBaseline", probabilities: np.ndarray, count: int) -> list[Answer]:
    answers = []
    for species in np.argsort(-probabilities, kind="stable")[:count]:
        name = model.class_names[species]
        answers.append(Answer(name=name, probability=float(probabilities[species]), kind="species"))
    return answers


def one_plant(model: "PlantBaseline", places: Sequence[Path]) -> list[Answer]:
    """Return the likeliest species for all these photos together, and warn of any doubt."""
    photos = [replace(photo, observation="plant") for photo in _find_photos(places)]
    [plant] = _identify(model, photos, model.settings)

    of_answer = plant.by_photo[:, plant.fused.argmax()]
    dissents = plant.by_photo.max(axis=1) > DISSENT_RATIO * of_answer
    if dissents.mean() > MAX_DISSENTING_SHARE:
        names = abbreviated([photos[row].name for row in np.compress(dissents, plant.rows)])
        warn(
            f"these photos seem to show different plants ({names}); "
            "add --each for an answer for each"
        )
    if plant.is_sure is False:
        warn("not sure: this may be another of these species, or none of them")
    return _best_answers(model, plant.fused, SHOWN)


def each_plant(model: "PlantBaseline", places: Sequence[Path]) -> list[dict[str, object]]:
    """Return a row of COLUMNS for each file.

    An observation's photos share its answer, and a file that cannot be read has none.
    """
    photos = _find_photos(places)
    table: list[dict[str, object]] = []
    for photo in photos:
        table.append({"file": photo.name} | dict.fromkeys(COLUMNS))

    for plant in _identify(model, photos, replace(model.settings, skip_bad=True)):
        cells: dict[str, object] = {"sure": plant.is_sure}
        guesses = _best_answers(model, plant.fused, len(GUESS_SUFFIXES))
        for suffix, guess in zip(GUESS_SUFFIXES, guesses, strict=False):
            cells[f"species{suffix}"] = guess["name"]
            cells[f"probability{suffix}"] = guess["probability"]
        for row in plant.rows:
            table[row].update(cells)
    return table
