"""`firstrun identify` for plants: one answer for the photos of one plant, or one for each."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.plants.folders import read_own_photos
from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.plants.records import observations
from firstrun.engine.extraction import CPU_BATCH
from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.files import walk
from firstrun.io.terminal import warn
from firstrun.media.given import Picture
from firstrun.media.photos import ENDINGS, PhotoDecoder, PhotoSource
from firstrun.models.common.branches import present
from firstrun.models.common.live import Query, pixels_of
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


def _find_photos(places: Sequence[Picture]) -> tuple[list[Photo], list[PhotoSource]]:
    """Return the photos among some pictures and folders, and where each one's pixels are.

    A loose photo is an observation of its own. One in memory is named by its position.
    """
    photos: list[Photo] = []
    sources: list[PhotoSource] = []
    for place in places:
        if isinstance(place, np.ndarray):
            raise InputError(f"a plant's photo is (H, W, 3) uint8, not {place.shape} {place.dtype}")
        if not isinstance(place, Path) or not place.is_dir():
            path = place if isinstance(place, Path) else Path(str(len(photos)))
            photos.append(Photo(path, path, name=str(path), observation=f"{len(photos)}#"))
            sources.append(place)
            continue

        paths = walk(place, ENDINGS)
        if not paths:
            raise FileError(place, "holds no photo")
        for photo in read_own_photos(place, paths, labelled=False, every=True):
            # Among several folders, a name must tell which one it is from.
            name = photo.path.relative_to(place) if len(places) == 1 else photo.path
            observation = f"{place}/{photo.observation}"
            photos.append(replace(photo, name=name.as_posix(), observation=observation))
            sources.append(photo.path)
    return photos, sources


def _live_features(
    model: "PlantBaseline", sources: Sequence[PhotoSource], skip_bad: bool
) -> np.ndarray:
    """Return (photos, D) features without the cache; zeros for a file that is skipped."""
    branch = model.branches["photo"]
    features = np.zeros((len(sources), branch.encoder.width), np.float32)
    for start in range(0, len(sources), CPU_BATCH):
        pixels = {}
        for row, source in enumerate(sources[start : start + CPU_BATCH], start):
            with suppress(FileError) if skip_bad else nullcontext():
                pixels[row] = pixels_of([source], branch.decoder, model.device)
        if pixels:
            features[list(pixels)] = branch(torch.cat(list(pixels.values()))).float().cpu().numpy()
    return features


def _features(
    model: "PlantBaseline",
    photos: Sequence[Photo],
    sources: Sequence[PhotoSource],
    query: Query,
    skip_bad: bool,
) -> np.ndarray:
    """Return (photos, D) features. Unless the query is live, they go through the cache."""
    if query.is_live:
        return _live_features(model, sources, skip_bad)
    settings = replace(model.settings, skip_bad=skip_bad)
    files = check_or_raise([photo.path for photo in photos], PhotoDecoder, settings)
    return cached_features(model.branches, {"photo": files}, settings)["photo"]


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
    model: "PlantBaseline", photos: Sequence[Photo], features: np.ndarray
) -> Iterator[_Identification]:
    """Identify each observation, a few hundred at a time, since there may be 7,806 species."""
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


def one_plant(model: "PlantBaseline", places: Sequence[Picture], query: Query) -> list[Answer]:
    """Return the likeliest species for all these photos together."""
    photos, sources = _find_photos(places)
    photos = [replace(photo, observation="plant") for photo in photos]
    features = _features(model, photos, sources, query, model.settings.skip_bad)
    [plant] = _identify(model, photos, features)
    if not query.is_live:
        _warn_of_doubt(plant, photos)
    return _best_answers(model, plant.fused, SHOWN)


def _warn_of_doubt(plant: _Identification, photos: Sequence[Photo]) -> None:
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


def each_plant(
    model: "PlantBaseline", places: Sequence[Picture], query: Query
) -> list[dict[str, object]]:
    """Return a row of COLUMNS for each file.

    An observation's photos share its answer, and a file that cannot be read has none.
    """
    photos, sources = _find_photos(places)
    table: list[dict[str, object]] = []
    for photo in photos:
        table.append({"file": photo.name} | dict.fromkeys(COLUMNS))

    features = _features(model, photos, sources, query, skip_bad=True)
    for plant in _identify(model, photos, features):
        cells: dict[str, object] = {"sure": plant.is_sure}
        guesses = _best_answers(model, plant.fused, len(GUESS_SUFFIXES))
        for suffix, guess in zip(GUESS_SUFFIXES, guesses, strict=False):
            cells[f"species{suffix}"] = guess["name"]
            cells[f"probability{suffix}"] = guess["probability"]
        for row in plant.rows:
            table[row].update(cells)
    return table
