"""The lag between two cameras, from alike photos that were taken at about the same time, again and again.

No single pair of photos is sure. So each lag gets a support: the sum, over both sides' photos, of each photo's best
pair near that lag. The lead of the best lag over those far from it tells how sure it is.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from firstrun.models.events.pictures import Pictures, metres
from firstrun.sync.method import FAR_METRES
from firstrun.vectors import unit


@dataclass(frozen=True)
class Recipe:
    """The constants of matching by photos. benchmarks/outings.py measures what each gains, and fits the confidence."""

    power: float = 1.0  # Of the positive cosine.
    seconds: float = (
        600.0  # A pair's weight falls by a factor of e for each such span that it is off the lag.
    )
    occasion: float = (
        600.0  # One side's photos within so many seconds share the weight of one. 0 for none.
    )
    temperature: float = (
        0.1  # Of the dual softmax (Sun et al. 2021), which favours mutual best matches. 0 for none.
    )
    usual_photos: int = (
        30  # Shrinks the mean that is taken off, which is a poor one with fewer photos than this.
    )
    together: bool = (
        True  # Whether placed galleries help the next; or each is set against the reference alone.
    )
    pairs: int = 1000  # The most alike pairs, which alone are counted.
    real_errors: bool = (
        False  # Whether clocks are mostly right, or whole hours off. The benchmark's are made up.
    )
    # A logistic regression on trials, of whether a lag is right: a constant, then a weight for each of `Match.cues`.
    confidence: tuple[float, ...] = (-11.22, 7.29, 9.11, 2.92)


PLAIN = Recipe(
    power=2, seconds=300, occasion=0, temperature=0, usual_photos=0, together=False, pairs=50_000
)
LAGS = 300  # Those of the most alike pairs are tried.
APART = 1800.0  # Seconds from the best lag, beyond which another is its rival. The benchmark's usual Emax.
MIN_CONFIDENCE = 0.5
# Set, not fitted: the log-odds for a clock that is about right, for one that is whole hours off (up to a day), and for
# any other; and the seconds within which it counts as the first two.
RIGHT_ODDS, HOURS_ODDS, OTHER_ODDS, ABOUT = 2.0, 1.0, -0.5, 420.0
# What it takes to find that a clock was set: each side needs this much support at its own lag, in cosines.
SWITCH, MIN_CHANGE = 0.5, 1200.0
_ONE_OCCASION = 150.0  # Seconds: the error of a lag that rests on one alike pair.
_NOISE, _NEIGHBOURS, _MAX_PHOTOS, _SHOWN = 0.1, 6, 4000, 4


@dataclass(frozen=True)
class Match:
    """The second part's times, less `lag`, are the first's. `pairs` are the rows of the pictures that it rests on."""

    first: int
    second: int
    lag: float
    error: float  # Seconds.
    confidence: float
    # The log lead over the best rival; the best pair's weighted cosine; the log of the occasions that both were out on.
    cues: tuple[float, ...]
    pairs: np.ndarray
    curve: np.ndarray  # Each lag that was tried, less `lag`; and its support.


def _shares(times: np.ndarray, span: float) -> np.ndarray:
    """Return 1 over the number of photos of each one's occasion, so that a burst counts once."""
    if not span:
        return np.ones(len(times))
    # The sum of exp(-|difference| / span) over all photos, as a running sum from each end.
    order, counts = np.argsort(times), np.empty(len(times))
    spans = (times[order] - times.min()) / span
    earlier, later = (np.exp(np.logaddexp.accumulate(own) - own) for own in (spans, -spans[::-1]))
    counts[order] = earlier + later[::-1] - 1
    return 1 / counts


def _to_nearest(times: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the seconds from each of `times` to the nearest of `others`."""
    others = np.sort(np.append(others, [-np.inf, np.inf]))
    after = np.searchsorted(others, times)
    return np.minimum(others[after] - times, times - others[after - 1])


def error_odds(errors: np.ndarray) -> np.ndarray:
    """Return the log-odds that people's clocks are off by so many seconds, against an error drawn at random."""
    hours = np.round(errors / 3600)
    usual = np.where(hours == 0, RIGHT_ODDS, np.where(abs(hours) < 24, HOURS_ODDS, OTHER_ODDS))
    return OTHER_ODDS + (usual - OTHER_ODDS) * np.exp(-(((errors - 3600 * hours) / ABOUT) ** 2) / 2)


class _Pairs(NamedTuple):
    """The most alike pairs between two sets of pictures, and how near each lies to each lag that is worth trying."""

    ends: tuple[np.ndarray, ...]  # Positions in the two sets.
    cosines: np.ndarray
    alike: np.ndarray
    differences: np.ndarray
    lags: np.ndarray
    nearness: np.ndarray

    def best_of_each(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one side's pictures that have a pair; and the weight of each one's best pair, at each lag."""
        order = np.argsort(self.ends[side], kind="stable")
        own, starts = np.unique(self.ends[side][order], return_index=True)
        return own, np.maximum.reduceat((self.nearness * self.alike)[:, order], starts, 1)


def _alike(cosines: np.ndarray, recipe: Recipe) -> np.ndarray:
    alike = cosines.clip(min=0) ** recipe.power
    if recipe.temperature:
        logits = cosines / recipe.temperature
        # The further logit of 0 stands for a photo that has no match.
        totals = sum(np.logaddexp(logsumexp(logits, axis, keepdims=True), 0) for axis in (0, 1))
        alike *= np.exp((2 * logits - totals) / 4)
    return alike


class Outing:
    """The pictures of an event, in parts. A part's pictures have `times` on one axis; NaN for one that has none."""

    def __init__(
        self,
        pictures: Pictures,
        times: np.ndarray,
        parts: np.ndarray,
        recipe: Recipe,
        readings: np.ndarray | None = None,
    ) -> None:
        """Centre the pictures' features. `readings` are what each picture's own clock showed."""
        self.readings = times if readings is None else readings
        tokens = unit(pictures.features[:, : pictures.token_width])
        self.points = unit(
            tokens - tokens.sum(0) / max(1, len(tokens) + recipe.usual_photos)
        ).astype(np.float32)
        self.times, self.positions, self.recipe = times.copy(), pictures.positions, recipe
        dated = ~np.isnan(times)
        self.rows = {
            part: np.flatnonzero(dated & (parts == part))
            for part in np.unique(parts[dated]).tolist()
        }

    def _occasions_shared(self, sides: list[np.ndarray], lag: float) -> float:
        """Count how often both sides took a picture at about one time. People who went apart seldom do."""
        times = self.times[sides[0]], self.times[sides[1]] - lag
        span = self.recipe.seconds
        both = (
            np.exp(-_to_nearest(own, other) / span) @ _shares(own, span)
            for own, other in (times, times[::-1])
        )
        return sum(both) / 2

    def _pairs(self, sides: list[np.ndarray]) -> _Pairs | None:
        cosines = self.points[sides[0]] @ self.points[sides[1]].T
        alike, count = _alike(cosines, self.recipe).ravel(), min(self.recipe.pairs, cosines.size)
        best = np.argpartition(-alike, count - 1)[:count]
        ends = np.unravel_index(best[np.argsort(-alike[best], kind="stable")], cosines.shape)
        a, b = sides[0][ends[0]], sides[1][ends[1]]
        alike = alike.reshape(cosines.shape)[ends] * ~(
            metres(self.positions[a], self.positions[b]) > FAR_METRES
        )
        if not alike.any():
            return None
        differences = self.times[b] - self.times[a]
        lags = differences[alike > 0][:LAGS]
        nearness = np.exp(
            -abs(differences - lags[:, None]).astype(np.float32) / self.recipe.seconds
        )
        return _Pairs(ends, cosines[ends], alike, differences, lags, nearness)

    def stretches(self, first: int, second: int) -> list[tuple[float, float, float]]:
        """Return the stretches of the second part's time that each have one lag against the first, with that lag.

        This is the Viterbi path over its pictures, where a change of lag costs SWITCH, or twice that unless it is by
        whole hours. A stretch runs from the first picture that supports its lag to the last.
        """
        sides = [
            rows[:: len(rows) // _MAX_PHOTOS + 1] for rows in (self.rows[first], self.rows[second])
        ]
        if (pairs := self._pairs(sides)) is None:
            return []
        own, support = pairs.best_of_each(1)
        order = np.argsort(self.times[sides[1][own]], kind="stable")
        times, weights = self.times[sides[1][own]][order], support[:, order]
        forwards = pairs.lags[:, None] - pairs.lags
        changes = abs(forwards)
        costs = np.where(changes < MIN_CHANGE, np.inf, SWITCH * (1 + (error_odds(changes) < 0)))
        np.fill_diagonal(costs, 0)
        totals, sources = np.zeros(len(costs)), []
        pauses = np.diff(times, prepend=times[0])
        for gains, pause in zip(
            (weights * _shares(times, self.recipe.occasion)).T, pauses, strict=True
        ):
            # A clock that is put forward skips that much time. Without such a pause, places were only visited again.
            options = np.where(forwards > pause + MIN_CHANGE, -np.inf, totals - costs)
            sources.append(options.argmax(1))
            totals = options.max(1) + gains
        path = [int(totals.argmax())]
        for source in sources[:0:-1]:
            path.append(int(source[path[-1]]))
        found = []
        for lag, steps in groupby(enumerate(reversed(path)), lambda step: step[1]):
            columns = np.array([column for column, _ in steps])
            backing = times[columns[weights[lag, columns] >= weights[lag, columns].max() / 2]]
            found.append((float(backing[0]), float(backing[-1]), float(pairs.lags[lag])))
        return found

    def match(self, first: int, second: int) -> Match | None:
        """Find the likeliest lag between two parts, or None if no two of their pictures are alike at all."""
        sides = [
            rows[:: len(rows) // _MAX_PHOTOS + 1] for rows in (self.rows[first], self.rows[second])
        ]
        if (found := self._pairs(sides)) is None:
            return None
        ends, cosines, alike, differences, lags, nearness = found
        a, b = sides[0][ends[0]], sides[1][ends[1]]
        support, shares = np.zeros(len(lags)), []
        for side, rows in enumerate(sides):
            all_shares, (own, best) = (
                _shares(self.times[rows], self.recipe.occasion),
                found.best_of_each(side),
            )
            shares.append(all_shares[ends[side]])
            support += best @ all_shares[own]
        # A part's first picture is on the clock of the gallery that the others joined.
        ahead = [self.readings[rows[0]] - self.times[rows[0]] for rows in sides]
        odds = np.nan_to_num(error_odds(lags + ahead[1] - ahead[0])) * self.recipe.real_errors
        top = int((self.recipe.confidence[1] * np.log(support + _NOISE) + odds).argmax())
        rival, misses = (
            support[abs(lags - lags[top]) > APART].max(initial=0),
            differences - lags[top],
        )
        lead, clearest = (support[top] + _NOISE) / (rival + _NOISE), (nearness[top] * cosines).max()
        cues = np.log(lead), clearest, np.log(self._occasions_shared(sides, lags[top]) + _NOISE)
        # The error bar is the scatter of the pairs near the lag, and no less than one occasion leaves open.
        weights = alike * shares[0] * shares[1] * (abs(misses) < APART)
        error = np.sqrt(np.average(misses**2, weights=weights) + _ONE_OCCASION**2)
        shown = np.argsort(-nearness[top] * alike, kind="stable")[
            : min(_SHOWN, np.count_nonzero(weights))
        ]
        pairs, curve = np.column_stack([a, b])[shown], np.stack([lags - lags[top], support])
        confidence = float(expit(np.dot(self.recipe.confidence, [1, *cues]) + odds[top]))
        return Match(
            first,
            second,
            float(lags[top]),
            float(error),
            confidence,
            tuple(map(float, cues)),
            pairs,
            curve,
        )

    def _affinities(self) -> dict[int, dict[int, float]]:
        """Return, for each two parts, the sum of the squared best cosines of the first's pictures in the second."""
        parts, sizes = list(self.rows), [len(rows) for rows in self.rows.values()]
        points, starts = (
            self.points[np.concatenate(list(self.rows.values()))],
            np.cumsum(sizes) - sizes,
        )
        affinities = {}
        for part, rows in self.rows.items():
            best = np.maximum.reduceat(
                self.points[rows[:: len(rows) // 256 + 1]] @ points.T, starts, 1
            )
            affinities[part] = dict(
                zip(parts, np.square(best.clip(min=0)).sum(0).tolist(), strict=True)
            )
        return affinities

    def joins(self, reference: int | None, least: float) -> Iterator[Match]:
        """Yield matches of at least this confidence, surest first. Each makes one part of two, named as the first.

        A part is tried with its few likeliest neighbours and with the reference, so the work grows in line with the
        parts, and not with their pairs.
        """
        if not self.recipe.together:
            others = (
                [part for part in self.rows if part != reference] if reference in self.rows else []
            )
            yield from filter(None, (self.match(reference or 0, part) for part in others))
            return
        affinities = self._affinities() if len(self.rows) > 1 else {}
        queue: list[tuple[float, tuple[int, ...], Match]] = []
        tried = set()

        def state(*pair: int) -> tuple[int, ...]:
            return (*pair, *(len(self.rows.get(part, ())) for part in pair))

        def offer(part: int, count: int) -> None:
            others = sorted(self.rows.keys() - {part}, key=lambda other: -affinities[part][other])
            for other in others[:count] + [own for own in others[count:] if own == reference]:
                first, second = sorted((part, other), key=lambda own: (own != reference, own))
                if state(first, second) not in tried:
                    tried.add(state(first, second))
                    if (match := self.match(first, second)) and match.confidence >= least:
                        heapq.heappush(queue, (-match.confidence, state(first, second), match))

        while len(self.rows) > 1:
            for part in list(self.rows) if not queue else ():
                offer(part, _NEIGHBOURS)
            if not queue:
                return
            _, then, match = heapq.heappop(queue)
            if then == state(match.first, match.second):
                yield match
                moved = self.rows.pop(match.second)
                self.times[moved] -= match.lag
                self.rows[match.first] = np.concatenate([self.rows[match.first], moved])
                for part in self.rows:
                    affinities[match.first][part] += affinities[match.second][part]
                    affinities[part][match.first] += affinities[part][match.second]
                offer(match.first, _NEIGHBOURS)
