"""Finding where a camera's clock was set during an outing, so that its lag changed.

The camera's photos, in the order of their stamps, are the steps of a path whose states are the
candidate lags of `outings.py`. At each step the path gains that photo's support for its lag, and it
pays for each change of lag. The Viterbi algorithm finds the best path.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from firstrun.models.events.decision import Solved
from firstrun.models.events.media import Media
from firstrun.models.events.outings import Outing, Recipe, burst_shares, error_odds

# The price of a change of lag, in cosines: each side of it needs this much support at its own lag.
# A change that is not by whole hours costs twice as much.
SWITCH_COST = 0.5
MIN_CHANGE = 1200.0  # Seconds. A smaller change of lag is not allowed.


class Stretch(NamedTuple):
    """A span of a camera's time with one lag, from the first photo that supports it to the last."""

    start: float
    end: float
    lag: float


def split_where_set(media: Media, solved: Solved, recipe: Recipe) -> dict[str, str | None]:
    """Split each camera, other than the reference, whose lag changes through time.

    Returns:
        For each file of those cameras, by its name, the name of its new clock; or None if it is
        unknown on which side of a change the file lies.
    """
    new_clocks: dict[str, str | None] = {}
    for gallery, name in enumerate(media.event.galleries[1:], start=1):
        stretches = _camera_stretches(media, solved, gallery, recipe)
        if len(stretches) < 2:
            continue
        starts, ends = _unambiguous_spans(stretches)
        for row in np.flatnonzero(media.galleries == gallery):
            reading = media.readings[row]
            spans = np.flatnonzero((starts <= reading) & (reading <= ends))
            if len(spans) == 1:
                new_clocks[media.items[row].name] = f"{name}, part {spans[0] + 1}"
            else:
                new_clocks[media.items[row].name] = None
    return new_clocks


def _camera_stretches(media: Media, solved: Solved, gallery: int, recipe: Recipe) -> list[Stretch]:
    """Set one gallery's photos, by their own clock, against the others' placed pictures."""
    pictures = solved.pictures
    files = pictures.files
    in_gallery = media.galleries[files] == gallery
    is_photo = np.array([media.captures[file].photo for file in files], bool)
    is_cameras_photo = in_gallery & is_photo

    times = solved.solution.times[files] + pictures.times
    times[in_gallery] = np.nan  # Its videos take no part.
    times[is_cameras_photo] = media.readings[files[is_cameras_photo]]
    outing = Outing(pictures, times, parts=is_cameras_photo.astype(int), recipe=recipe)
    if len(outing.rows) < 2:
        return []
    return stretches_of(outing, first=0, second=1)


def stretches_of(outing: Outing, first: int, second: int) -> list[Stretch]:
    """Return the stretches of the second part's time that each have one lag against the first."""
    pairs = outing.alike_pairs(first, second)
    if pairs is None:
        return []
    paired, weights = pairs.heaviest_by_picture(side=1)
    times = outing.times[pairs.sides[1][paired]]
    by_time = np.argsort(times, kind="stable")
    times = times[by_time]  # (photos,)
    weights = weights[:, by_time]  # (lags, photos)

    gains = weights * burst_shares(times, outing.recipe.occasion)
    path = _viterbi(gains, times, pairs.lags)

    stretches = []
    for state, steps in groupby(range(len(path)), key=lambda step: path[step]):
        photos = np.array(list(steps))
        support = weights[state, photos]
        supporting_times = times[photos[support >= support.max() / 2]]
        stretch = Stretch(
            start=float(supporting_times[0]),
            end=float(supporting_times[-1]),
            lag=float(pairs.lags[state]),
        )
        stretches.append(stretch)
    return stretches


def _viterbi(gains: np.ndarray, times: np.ndarray, lags: np.ndarray) -> list[int]:
    """Return each photo's place in `lags` on the best path, from the (lags, photos) gains."""
    jumps = lags[:, None] - lags  # (to, from): the seconds by which the clock is put forward.
    is_unusual = error_odds(abs(jumps)) < 0
    costs = np.where(is_unusual, 2 * SWITCH_COST, SWITCH_COST)
    costs[abs(jumps) < MIN_CHANGE] = np.inf
    np.fill_diagonal(costs, 0)

    totals = np.zeros(len(lags))  # Of the best path so far that ends at each lag.
    backpointers = []
    pauses = np.diff(times, prepend=times[0])
    for photo_gains, pause in zip(gains.T, pauses, strict=True):
        # A clock that is put forward skips that much time. Without such a pause, places were only
        # visited again.
        options = np.where(jumps > pause + MIN_CHANGE, -np.inf, totals - costs)
        backpointers.append(options.argmax(axis=1))
        totals = options.max(axis=1) + photo_gains

    path = [int(totals.argmax())]
    for previous in reversed(backpointers[1:]):
        path.append(int(previous[path[-1]]))
    return path[::-1]


def _unambiguous_spans(stretches: list[Stretch]) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last reading of the clock that surely belong to each stretch."""
    starts, ends, lags = np.array(stretches).T
    # A clock that was put back showed some times twice.
    put_back = np.maximum(-np.diff(lags), 0)
    inner_starts = np.maximum(starts[1:], ends[:-1] + put_back)
    inner_ends = np.minimum(ends[:-1], starts[1:] - put_back)
    return np.append(-np.inf, inner_starts), np.append(inner_ends, np.inf)
