"""`firstrun identify` for plants: one answer for some photos of one plant, or one for each photo in a folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from firstrun.cache.sources import check_or_raise
from firstrun.config import Settings
from firstrun.datasets.plants.folders import read_own_photos
from firstrun.datasets.plants.photo import Photo
from firstrun.datasets.plants.records import observations
from firstrun.errors import FileError, InputError, some
from firstrun.io.files import walk
from firstrun.io.terminal import warn
from firstrun.media.photos import ENDINGS, PhotoDecoder
from firstrun.models.common.baseline import Answer, cached_features
from firstrun.models.common.branches import present
from firstrun.models.plants import decision

if TYPE_CHECKING:
    from firstrun.models.plants.model import PlantBaseline

GUESSES = 3
_AT_ONCE = 512  # Observations.


class _Named(NamedTuple):
    """One observation: its readable photos' rows, their probabilities, and the fused ones."""

    rows: list[int]
    by_photo: np.ndarray
    fused: np.ndarray
    sure: bool | None


def _photos(places: Sequence[Path]) -> list[Photo]:
    """Return the photos. A folder's go by their paths within it, or with it if there are several."""
    photos: list[Photo] = []
    for place in places:
        if not place.is_dir():
            photos.append(Photo(place, place, str(place), f"{len(photos)}#"))
        elif not (paths := walk(place, ENDINGS)):
            raise FileError(place, "holds no photo")
        else:
            for photo in read_own_photos(place, paths, labelled=False, every=True):
                name = photo.path.relative_to(place) if len(places) == 1 else photo.path
                photos.append(replace(photo, name=name.as_posix(), observation=f"{place}/{photo.observation}"))
    return photos


def _named(model: "PlantBaseline", photos: Sequence[Photo], settings: Settings) -> Iterator[_Named]:
    if (published := getattr(model, "published", None)) and published["numbered"]:
        warn("no class_mapping.txt lies beside the checkpoint, so the species are named by their outputs' numbers")
    sources = {"photo": check_or_raise([photo.path for photo in photos], PhotoDecoder, settings)}
    features = cached_features(model.branches, sources, settings)["photo"]
    views, readable, alike = decision.view_codes(photos), present(features), model.sureness.likeness(features)
    groups = [rows for group in observations(photos).values() if (rows := [row for row in group if readable[row]])]
    if not groups:
        raise InputError("none of these photos can be read")
    for start in range(0, len(groups), _AT_ONCE):
        own = groups[start : start + _AT_ONCE]
        rows = [row for group in own for row in group]
        members = np.split(np.arange(len(rows)), np.cumsum([len(group) for group in own])[:-1])
        with torch.no_grad():
            logits = model(features=torch.from_numpy(features[rows]).to(model.device))
        outputs = logits.softmax(1).cpu().numpy()
        by_photo, fused = model.fuse(outputs, views[rows], decision.padded([each.tolist() for each in members]))
        for group, member, probabilities in zip(own, members, fused, strict=True):
            sure = model.sureness.is_sure(by_photo[member, probabilities.argmax()], alike[group])
            yield _Named(group, by_photo[member], probabilities, sure)


def _likeliest(model: "PlantBaseline", probabilities: np.ndarray, count: int) -> list[tuple[str, float]]:
    best = np.argsort(-probabilities, kind="stable")[:count]
    return [(model.class_names[n], float(probabilities[n])) for n in best]


def one_plant(model: "PlantBaseline", places: Sequence[Path]) -> list[Answer]:
    photos = [replace(photo, observation="plant") for photo in _photos(places)]
    [named] = _named(model, photos, model.settings)
    # A photo dissents if it takes another species to be ten times as likely. A poor view or two may; a third may not.
    dissents = named.by_photo.max(1) > 10 * named.by_photo[:, named.fused.argmax()]
    if dissents.mean() > 1 / 3:
        others = some([photos[row].name for row in np.compress(dissents, named.rows)])
        warn(f"these photos seem to show different plants ({others}); add --each for an answer for each")
    if named.sure is False:
        warn("not sure: this may be another of these species, or none of them")
    return [Answer(name=n, probability=p, kind="species") for n, p in _likeliest(model, named.fused, decision.SHOWN)]


def each_plant(model: "PlantBaseline", places: Sequence[Path]) -> list[dict[str, object]]:
    """Return a row for each file. An observation's photos share its answer; a file that cannot be read has none."""
    photos = _photos(places)
    keys = [(f"species{ending}", f"probability{ending}") for ending in ("", *(f"_{n}" for n in range(2, GUESSES + 1)))]
    columns = [*keys[0], "sure", *(key for pair in keys[1:] for key in pair)]
    rows: list[dict[str, object]] = [{"file": photo.name} | dict.fromkeys(columns) for photo in photos]
    for named in _named(model, photos, replace(model.settings, skip_bad=True)):
        answer: dict[str, object] = {"sure": named.sure}
        for pair, guess in zip(keys, _likeliest(model, named.fused, GUESSES), strict=False):
            answer.update(zip(pair, guess, strict=True))
        for row in named.rows:
            rows[row] |= answer
    return rows
