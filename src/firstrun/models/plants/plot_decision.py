"""From tiles' probabilities to each photo's list of species. `presence` is a species' probability to be in a photo."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firstrun.datasets.plants import plot_runs
from firstrun.datasets.plants.plots import SPECIES_LIST, Quadrat, read_quadrats, read_species
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import FileError, InputError, quoted, some
from firstrun.io.tables import as_whole
from firstrun.io.terminal import warn

KEPT = 20  # Species for each tile. All 7,806 would take 5 GB for the test set.
_SHOWN = 10


@dataclass(frozen=True)
class Plots:
    """The test photos, and the species that a run may name, if the folder lists them."""

    quadrats: list[Quadrat]
    listed: list[str] | None


@dataclass(frozen=True)
class Tiles:
    """Each tile's likeliest `species` and their `probabilities`, as (photos, tiles, kept), in the decoder's order.

    `maxima` and `means` have every species' probability over each grid's tiles, as (photos, grids, species).
    """

    species: np.ndarray
    probabilities: np.ndarray
    grids: Sequence[int]
    maxima: np.ndarray
    means: np.ndarray

    @staticmethod
    def width(count: int, grid: int) -> int:
        """That of one grid's part of a row, for so many species."""
        return 2 * count + 2 * grid**2 * min(KEPT, count)

    @classmethod
    def of(cls, rows: np.ndarray, count: int, grids: Sequence[int]) -> "Tiles":
        """From the rows that `PlotModel.predict_step` gives."""
        parts = np.split(rows, np.cumsum([cls.width(count, grid) for grid in grids])[:-1], 1)
        maxima, means = (np.stack([part[:, n * count : (n + 1) * count] for part in parts], 1) for n in (0, 1))
        likeliest = np.concatenate(
            [part[:, 2 * count :].reshape(len(rows), 2, -1, min(KEPT, count)) for part in parts], 2
        )
        return cls(likeliest[:, 0].astype(np.int32), likeliest[:, 1], grids, maxima, means)

    def pooled(self, count: int, pool: str) -> np.ndarray:
        """The maximum or the mean over each grid's tiles, and then the mean over the grids, as (photos, count)."""
        presence = np.zeros((len(self.species), count), np.float32)
        photos, start = np.arange(len(presence))[:, None, None], 0
        for grid in self.grids:
            own, pooled = slice(start, start + grid**2), np.zeros_like(presence)
            if pool == "max":
                np.maximum.at(pooled, (photos, self.species[:, own]), self.probabilities[:, own])
            else:
                np.add.at(pooled, (photos, self.species[:, own]), self.probabilities[:, own] / grid**2)
            presence += pooled / len(self.grids)
            start = own.stop
        return presence

    def of_species(self, chosen: np.ndarray) -> np.ndarray:
        """Each tile's probability for some species of each photo, as (photos, chosen, tiles)."""
        return np.stack([(self.probabilities * (self.species == one[:, None, None])).sum(2) for one in chosen.T], 1)


def with_visits(presence: np.ndarray, plots: Sequence[str], readable: np.ndarray, share: float) -> np.ndarray:
    """Mixes in `share` of the mean over the plot's visits.

    A photo that could not be read gets that mean alone, or, if no visit could be read, the mean over all photos.
    """
    visits = defaultdict(list)
    for row, plot in enumerate(plots):
        visits[plot].append(row)
    mixed, overall = presence.copy(), presence[readable].mean(0)
    for rows in visits.values():
        seen = [row for row in rows if readable[row]]
        mean = presence[seen].mean(0) if seen else overall
        mixed[rows] = np.where(readable[rows, None], (1 - share) * presence[rows] + share * mean, mean)
    return mixed


def best_list(presence: np.ndarray) -> np.ndarray:
    """The k likeliest species of one photo, with k of at least 1 chosen for the expected F1.

    That is taken as the ratio of expectations: 2 E[right] / (k + E[true species]).
    """
    order = np.argsort(-presence, kind="stable")
    right = np.cumsum(presence[order], dtype=np.float64)
    expected = 2 * right / (np.arange(1, len(order) + 1) + right[-1])
    return order[: expected.argmax() + 1].copy()


def allowed(species: Sequence[str], listed: Sequence[str] | None) -> np.ndarray:
    """The positions of the species that a run may name."""
    positions = np.flatnonzero(np.isin(species, listed or species))
    if not len(positions):
        raise InputError(f"none of the species {some(species, 3)} is in {SPECIES_LIST}; is it the right model?")
    return positions


def run(data: Path, plots: Plots, species: Sequence[str], presence: np.ndarray, visits: float = 0) -> Prediction:
    """`presence` is (photos, species), with a row of zeros for a photo that could not be read."""
    quadrats, named, readable = plots.quadrats, allowed(species, plots.listed), np.asarray(presence.any(1))
    if len(named) < len(species):
        warn(f"{len(species) - len(named)} of the model's species are not in {SPECIES_LIST}, and are never named")
    if not readable.any():
        raise FileError(data, "holds no photo that can be read; name the folder that Kaggle's archive unpacks to")
    presence = with_visits(presence, [quadrat.plot for quadrat in quadrats], readable, visits)
    names, presence = [quadrat.name for quadrat in quadrats], presence[:, named]
    lists = [[species[n] for n in named[best_list(row)]] for row in presence]
    best = np.stack([np.argsort(-row, kind="stable")[:_SHOWN].copy() for row in presence])
    return Prediction(
        files={".csv": plot_runs.text(dict(zip(names, lists, strict=True)))},
        details={
            "quadrats": names,
            "photos": relative((quadrat.path for quadrat in quadrats), data),
            "species": species,
            "species_names": species,
            "best": named[best],
            "probabilities": np.take_along_axis(presence, best, 1).astype(np.float32),
        },
    )


def write_run(values: np.ndarray, data: Path, classes: Sequence[str] | None) -> Prediction:
    """A row for each quadrat, with each species' probability to be in it. Without `classes`, as in species_ids.csv."""
    listed = read_species(data)
    columns = classes or listed
    if columns is None or len(columns) != values.shape[1]:
        raise InputError(f"name the species of each of the {values.shape[1]} columns, with classes")
    if strays := [name for name in columns if not as_whole(name)]:
        raise InputError(f"the class {quoted(strays[0])} is no species_id, which is a whole number above 0")
    species = [str(as_whole(name)) for name in columns]
    if len(set(species)) < len(species):
        raise InputError("classes names a column twice")
    prediction = run(data, Plots(read_quadrats(data), listed), species, values)
    prediction.method = "Each photo's list is chosen for expected F1."
    return prediction
