"""How often photos place a gallery, and how often wrongly: python benchmarks/outings.py DATA [--seed N] [--fit]

DATA holds the practice sets `events` and `wearable`. Three events are few, so each seeded trial makes another of them:
its galleries thinned, days cut out, a wearable camera's days dealt to several cameras in blocks, of which some
keep to one place for days, and some to one hour; or, where no answer is the right one, galleries of different days or
of different events. The clocks' errors are made up: two in five are a few minutes, two in five whole hours, and the
rest anything up to a year. Only `align` makes use of that.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

import firstrun
from firstrun.datasets.events.records import Item
from firstrun.datasets.events.runs import read_offsets
from firstrun.datasets.events.scoring import EMAX
from firstrun.io.terminal import table
from firstrun.media.capture import Capture
from firstrun.models.events.cameras import XMP_CONFIDENCE
from firstrun.models.events.clocks import Solution, solve
from firstrun.models.events.outings import PLAIN, Recipe
from firstrun.models.events.pictures import Pictures, picture_links
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.vectors import unit, unit_parts

KINDS = (
    "thinned",
    "days cut",
    "dealt",
    "thinned",
    "days cut",
    "dealt",
    "other days",
    "other events",
    "one place",
    "one hour",
)
VARIANTS = {
    "plain": PLAIN,
    "default": Recipe(),
    "align": Recipe(real_errors=True),
    "without occasions": Recipe(occasion=0),
    "without mutual matches": Recipe(temperature=0),
    "with the squared cosine": Recipe(power=2),
    "without shrinking the mean": Recipe(usual_photos=0),
}
DAY = 86400


class Photos(NamedTuple):
    """`times` are the true ones."""

    features: np.ndarray
    times: np.ndarray
    galleries: np.ndarray

    def abbreviated(self, kept: np.ndarray) -> "Photos":
        return Photos(*(column[kept] for column in self))


def read_sets(data: Path) -> dict[str, Photos]:
    sets = {}
    for folder in sorted(filter(Path.is_dir, (data / "events").iterdir())):
        columns, truth = (
            firstrun.features("sem2015", folder / "galleries"),
            read_offsets(folder / "truth/offsets.txt"),
        )
        galleries = np.array([name.partition("/")[0] for name in columns["item"]])
        sets[folder.name] = Photos(
            columns["photo"], columns["time"] - [truth[name] for name in galleries], galleries
        )
    columns = firstrun.features("lmrt2018", data / "wearable", backbone="hf:facebook/dinov2-small")
    return sets | {
        "wearable": Photos(columns["photo"], columns["time"], np.full(len(columns["time"]), "a"))
    }


def trial(kind: str, sets: dict[str, Photos], rng: np.random.Generator) -> Photos:
    events = [name for name in sets if name != "wearable"]
    if kind == "other events":
        chosen = [
            sets[name].some(sets[name].galleries == rng.choice(sets[name].galleries))
            for name in rng.permutation(events)[:2]
        ]
        apart = [
            own._replace(times=own.times + 1e7 * n, galleries=np.full(len(own.times), "ab"[n]))
            for n, own in enumerate(chosen)
        ]
        return Photos(*map(np.concatenate, zip(*apart, strict=True)))
    photos = sets[
        "wearable" if kind == "dealt" else rng.choice(events if kind == "thinned" else list(sets))
    ]
    centre = rng.integers(len(photos.times))
    if kind == "one place":
        likeness = unit(photos.features) @ unit(photos.features[centre])
        photos = photos.some(likeness > np.quantile(likeness, 0.65))
    if kind == "one hour":
        photos = photos.some(abs(photos.times - photos.times[centre]) < 1800)
    days = np.unique((photos.times - 5 * 3600) // DAY, return_inverse=True)[
        1
    ]  # A day ends at five in the morning.
    if len({*photos.galleries}) == 1:
        blocks = np.arange(len(days)) // rng.integers(1, 7)
        photos = photos._replace(
            galleries=rng.choice(list("abcd")[: rng.integers(2, 5)], len(days))[blocks]
        )
    galleries = np.unique(photos.galleries, return_inverse=True)[1]
    kept = rng.random(len(days)) < rng.uniform(0.5 if len(days) < 200 else 0.15, 1)
    if kind in ("days cut", "one place"):
        kept &= (rng.random((days.max() + 1, galleries.max() + 1)) < 0.75)[days, galleries]
    if kind == "other days":
        kept &= rng.integers(galleries.max() + 1, size=days.max() + 1)[days] == galleries
    return photos.some(kept)


def trials(sets: dict[str, Photos], count: int, seed: int) -> Iterator[tuple[str, Photos]]:
    for number in range(seed, seed + count):
        kind, rng = KINDS[number % len(KINDS)], np.random.default_rng(number)
        while (
            min(counts := Counter((photos := trial(kind, sets, rng)).galleries).values(), default=0)
            < 4
            or len(counts) < 2
        ):
            pass
        yield kind, photos


def clock_errors(photos: Photos) -> dict[str, float]:
    """Return each gallery's error, which follows from the trial alone. The reference has none."""
    rng, names = np.random.default_rng(int(photos.times.sum()) % 2**32), sorted({*photos.galleries})
    kinds = [
        [0, 3600 * rng.integers(-9, 10), rng.uniform(-1, 1) * 10 ** rng.uniform(3.5, 7.5)]
        for _ in names
    ]
    errors = [round(rng.choice(own, p=(0.4, 0.4, 0.2)) + rng.laplace(0, 90)) for own in kinds]
    return dict(zip(names, [0, *errors[1:]], strict=True))


def solved(photos: Photos, recipe: Recipe, fallback: str = "none") -> Solution:
    errors = clock_errors(photos)
    readings = photos.times + [errors[name] for name in photos.galleries]
    stamps = [(datetime(1970, 1, 1) + timedelta(seconds=time)).isoformat() for time in readings]
    items = [
        Item(name, name, Path(name), Capture(photo=True, time=stamp))
        for name, stamp in zip(photos.galleries, stamps, strict=True)
    ]
    count, width = len(items), photos.features.shape[1] // 3
    features = unit(unit_parts(photos.features, [width] * 3))
    pictures = Pictures(
        np.arange(count), np.zeros(count), features, np.full((count, 2), np.nan), width
    )
    matches = picture_links(pictures, np.unique(photos.galleries, return_inverse=True)[1])
    return solve(
        items, min(photos.galleries), [], pictures, matches, MATCH_WEIGHTS, 20, fallback, recipe
    )


def outcomes(
    photos: Photos, recipe: Recipe, fallback: str, least: float = 0
) -> list[tuple[float, float]]:
    """For each gallery but the reference: its error, or NaN for NA or a confidence below `least`; and its error bar."""
    solution, errors, results = solved(photos, recipe, fallback), clock_errors(photos), []
    for name, offset in sorted(solution.offsets.items())[1:]:
        confidence, bar = solution.certainty.get(name, (0, np.nan))
        results.append(
            (np.nan if offset is None or confidence < least else abs(offset - errors[name]), bar)
        )
    return results


def shares(results: list[tuple[float, float]]) -> list[object]:
    errors, bars = np.array(results).T
    right = errors < EMAX
    fine = (
        [
            np.median(errors[right]),
            np.mean(errors[right] < 300),
            np.mean(errors[right] <= bars[right]),
        ]
        if right.any()
        else [None] * 3
    )
    return [len(errors), right.mean(), np.mean(errors >= EMAX), *fine]


def fit(made: list[tuple[str, Photos]], recipe: Recipe) -> tuple[float, ...]:
    """On each trial's matches, down to the weakest, for as long as those before them are right."""
    from sklearn.linear_model import LogisticRegression

    cues, right = [], []
    for _, photos in made:
        solution = solved(photos, recipe, "best")
        for match in solution.joins:
            a, b = match.pairs[0]
            cues.append(match.cues)
            right.append(
                abs(solution.starts[b] - solution.starts[a] - (photos.times[b] - photos.times[a]))
                < EMAX
            )
            if not right[-1]:
                break
    fitted = LogisticRegression(C=100, max_iter=1000).fit(cues, right)
    return tuple(np.round([*fitted.intercept_, *fitted.coef_[0]], 2).tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        help="of the first trial; the confidence was fitted from 1000 on",
    )
    parser.add_argument("--fit", action="store_true", help="print the weights of the confidence")
    given = parser.parse_args()
    made = list(trials(read_sets(given.data), given.trials, given.seed))
    if given.fit:
        raise SystemExit(f"confidence = {fit(made, Recipe())}")
    header, rows, by_kind = (
        ["galleries", "placed", "wrong", "median error", "under 300 s", "within the bar"],
        [],
        {},
    )
    for name, recipe in VARIANTS.items():
        # Each variant gets a confidence of its own, fitted on other trials.
        if name not in ("plain", "default", "align"):
            recipe = replace(
                recipe,
                confidence=fit(list(trials(read_sets(given.data), given.trials, 1000)), recipe),
            )
        results = [
            (kind, each) for kind, photos in made for each in outcomes(photos, recipe, "none")
        ]
        rows.append([name, *shares([each for _, each in results])])
        if name == "align":
            sure = [
                each
                for _, photos in made
                for each in outcomes(photos, recipe, "none", XMP_CONFIDENCE)
            ]
            rows.append(["align --xmp", *shares(sure)])
        if name == "default":
            by_kind = {kind: [each for own, each in results if own == kind] for kind in KINDS}
            rows.append(
                [
                    "fallback=best",
                    *shares(
                        [each for _, photos in made for each in outcomes(photos, recipe, "best")]
                    ),
                ]
            )
    print(
        table(["method", *header], rows),
        table(
            ["default, by kind", *header], [[kind, *shares(own)] for kind, own in by_kind.items()]
        ),
        sep="\n\n",
    )
