"""From the probabilities of a plot's tiles to the list of its species. It needs no torch.

A species' `presence` is its probability of being in a photo. A run is made in these steps:

1. `Tiles`: the probabilities of a photo's tiles are pooled into one presence for each species.
2. `allowed` and `prior_weights`: the species that a run may not name are dropped, and the others
   are multiplied by the user's prior.
3. `with_visits`: the photos of one plot, taken on other dates, are mixed in.
4. `listed_species`: the likeliest species are listed, as many as give the best expected F1.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.datasets.plants import plot_runs
from firstrun.datasets.plants.plots import (
    SPECIES_LIST,
    Quadrat,
    read_prior,
    read_quadrats,
    read_species,
)
from firstrun.datasets.writing import Prediction, relative
from firstrun.errors import FileError, InputError, abbreviated, quoted
from firstrun.grouping import positions
from firstrun.io.tables import as_whole
from firstrun.io.terminal import warn
from firstrun.models.plants.settings import LIST_KEYS, PlotSettings

SPECIES_PER_TILE = (
    20  # Species that are kept for each tile. All 7,806 would take 5 GB for the test set.
)
_REPORTED_SPECIES = 10  # For each photo, in a run's details.
_POOL_WORDS = {"max": "maximum", "mean": "mean"}


@dataclass(frozen=True)
class Plots:
    """The test photos, and what restricts their answers.

    Attributes:
        listed: the species of the folder's list, or of --species.
        only: the species of --only.
        prior: the weights of --prior, by site and species. Those under "" hold everywhere.
    """

    quadrats: list[Quadrat]
    listed: list[str] | None = None
    only: list[str] | None = None
    prior: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        data: Path,
        species: Path | None = None,
        only: Path | None = None,
        prior: Path | None = None,
    ) -> "Plots":
        """Read a test folder, and the options' files. `only` and `prior` may be the word none."""
        if str(only) == "none":
            only = None
        quadrats = read_quadrats(data)
        weights = {}
        if prior and str(prior) != "none":
            weights = read_prior(prior)
            _check_sites(prior, list(weights), quadrats)
        return cls(
            quadrats,
            listed=read_species(data, species),
            only=read_species(None, only),
            prior=weights,
        )


def _check_sites(prior: Path, sites: Sequence[str], quadrats: Sequence[Quadrat]) -> None:
    """Refuse a prior that names a site at which no quadrat is."""
    unknown = []
    for site in sites:
        if site and not any(quadrat.is_at(site) for quadrat in quadrats):
            unknown.append(site)
    if unknown:
        raise FileError(
            prior,
            f"no quadrat's id starts with the site {abbreviated(unknown, 4)}; "
            "mend or delete its lines",
        )


@dataclass(frozen=True)
class Tiles:
    """Each tile's likeliest species. The tiles are in the decoder's order, grid after grid.

    Attributes:
        species: (photos, tiles, kept) positions among the model's species.
        probabilities: (photos, tiles, kept).
        grids: how many tiles lie along a side, in each grid.
    """

    species: np.ndarray
    probabilities: np.ndarray
    grids: Sequence[int]

    @staticmethod
    def width(count: int, grid: int) -> int:
        """Return the width of one grid's part of a row, for `count` species. See `of`."""
        return 2 * count + 2 * grid**2 * min(SPECIES_PER_TILE, count)

    @classmethod
    def of(
        cls, rows: np.ndarray, count: int, grids: Sequence[int]
    ) -> tuple["Tiles", dict[str, np.ndarray]]:
        """Unpack the rows of `PlotBaseline.predict_step`.

        Args:
            rows: one for each photo, with a part for each grid. A part holds every species' maximum
                over the tiles, then its mean, then each tile's likeliest species, and then their
                probabilities.
            count: the number of species.

        Returns:
            The tiles; and for each value of the setting `pool`, the exact (photos, count) presence.
        """
        ends = np.cumsum([cls.width(count, grid) for grid in grids])
        parts = np.split(rows, ends[:-1], axis=1)

        maxima = np.stack([part[:, :count] for part in parts], axis=1)  # (photos, grids, count)
        means = np.stack([part[:, count : 2 * count] for part in parts], axis=1)
        exact_presence = {
            "max": maxima.mean(axis=1),
            "mean": means.mean(axis=1),
            "all": maxima.max(axis=1),
        }

        shape = (len(rows), 2, -1, min(SPECIES_PER_TILE, count))  # (photos, 2, tiles, kept)
        by_grid = [part[:, 2 * count :].reshape(shape) for part in parts]
        likeliest = np.concatenate(by_grid, axis=2)
        tiles = cls(
            species=likeliest[:, 0].astype(np.int32), probabilities=likeliest[:, 1], grids=grids
        )
        return tiles, exact_presence

    def pooled(self, count: int, pool: str) -> np.ndarray:
        """Return the (photos, count) presence from each tile's likeliest species alone.

        Args:
            count: the number of species.
            pool: "max" or "mean" pools each grid's tiles so, and then averages the grids. "all"
                takes the maximum over all tiles.
        """
        presence: np.ndarray = np.zeros((len(self.species), count), np.float32)
        photo_rows = np.arange(len(presence))[:, None, None]
        start = 0
        for grid in self.grids:
            stop = start + grid**2
            cells = (photo_rows, self.species[:, start:stop])
            probabilities = self.probabilities[:, start:stop]
            start = stop

            grid_presence = np.zeros_like(presence)
            if pool == "mean":
                np.add.at(grid_presence, cells, probabilities / grid**2)
            else:
                np.maximum.at(grid_presence, cells, probabilities)

            if pool == "all":
                presence = np.maximum(presence, grid_presence)
            else:
                presence = presence + grid_presence / len(self.grids)
        return presence


def with_visits(
    presence: np.ndarray,
    plots: Sequence[str],
    readable: np.ndarray,
    share: float,
    pool: str = "mean",
) -> np.ndarray:
    """Mix into each photo's presence that of all visits to its plot.

    A photo that could not be read gets the visits' presence alone. If no visit could be read, it
    gets the mean over all photos.

    Args:
        presence: (photos, species).
        plots: the plot that each photo shows.
        readable: (photos,) booleans.
        share: the weight of the visits, from 0 to 1.
        pool: "mean" or "max", over the visits.

    Returns:
        (photos, species).
    """
    mixed = presence.copy()
    overall_mean = presence[readable].mean(axis=0)
    for rows in positions(plots).values():
        readable_rows = [row for row in rows if readable[row]]
        if not readable_rows:
            pooled = overall_mean
        elif pool == "max":
            pooled = presence[readable_rows].max(axis=0)
        else:
            pooled = presence[readable_rows].mean(axis=0)
        blended = (1 - share) * presence[rows] + share * pooled
        mixed[rows] = np.where(readable[rows, None], blended, pooled)
    return mixed


def _likeliest(presence: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` likeliest species, best first. Those that tie keep their order.

    Only the candidates are sorted, which is much quicker than sorting thousands of species.
    """
    cutoff = np.partition(presence, -count)[-count] if count < len(presence) else 0
    candidates = np.flatnonzero(presence >= cutoff if cutoff else presence > 0)
    if len(candidates) < count:
        # Fill up with the first species, whose presence may be 0.
        candidates = np.union1d(candidates, np.arange(min(count, len(presence))))
    order = np.argsort(-presence[candidates], kind="stable")
    return candidates[order][:count]


def best_list(presence: np.ndarray) -> np.ndarray:
    """Return the k likeliest species of one photo, with the k of the best expected F1.

    The expected F1 is taken as a ratio of expectations: 2 E[right] / (k + E[true species]).

    Args:
        presence: (species,).

    Returns:
        (k,) positions in `presence`, best first, with k of at least 1.
    """
    possible_count = max(int(np.count_nonzero(presence)), 1)
    order = _likeliest(presence, possible_count)
    lengths = np.arange(1, len(order) + 1)
    expected_right = np.cumsum(presence[order], dtype=np.float64)  # For each length.
    expected_true = expected_right[-1]
    expected_f1 = 2 * expected_right / (lengths + expected_true)
    return order[: expected_f1.argmax() + 1]


def listed_species(presence: np.ndarray, settings: PlotSettings) -> np.ndarray:
    """Return one photo's list, best first, as positions in its (species,) `presence`.

    The list is never empty, since the organisers may refuse that.
    """
    if settings.threshold is None:
        listed = best_list(presence)
    else:
        count_above = int(np.sum(presence > settings.threshold))
        listed = _likeliest(presence, max(count_above, 1))
    return listed[: settings.top]


def allowed(species: Sequence[str], plots: Plots) -> np.ndarray:
    """Return the positions of the species that a run may name."""
    is_allowed = np.ones(len(species), bool)
    for source, listed in ((SPECIES_LIST, plots.listed), ("the list of --only", plots.only)):
        if listed:
            is_allowed &= np.isin(species, listed)
        if not is_allowed.any():
            raise InputError(
                f"none of the species {abbreviated(species, 3)} is in {source}; "
                "is it the right model?"
            )
    return np.flatnonzero(is_allowed)


def _first_site_at(quadrat: Quadrat, sites: Sequence[str]) -> int | None:
    """Return the position of the first site at which the quadrat is. Every quadrat is at ""."""
    for position, site in enumerate(sites):
        if not site or quadrat.is_at(site):
            return position
    return None


def prior_weights(plots: Plots, species: Sequence[str]) -> np.ndarray:
    """Return the prior's (photos, species) weights.

    A photo takes the longest site that its id starts with. A species that this site lacks takes
    the weight that has no site, or else 1.
    """
    if all(weights.keys().isdisjoint(species) for weights in plots.prior.values()):
        raise InputError(
            f"--prior has a weight for none of the species {abbreviated(species, 3)}; "
            "is it the right file?"
        )

    sites = sorted(plots.prior, key=len, reverse=True)
    everywhere = plots.prior.get("", {})
    table = np.ones((len(sites) + 1, len(species)), np.float32)  # The last row is for no site.
    for row, site in enumerate(sites):
        weights = {**everywhere, **plots.prior[site]}
        table[row] = [weights.get(name, 1) for name in species]

    rows = []
    sites_without_weights = []
    for quadrat in plots.quadrats:
        position = _first_site_at(quadrat, sites)
        rows.append(len(sites) if position is None else position)
        if position is None and quadrat.site not in sites_without_weights:
            sites_without_weights.append(quadrat.site)
    if sites_without_weights:
        warn(
            f"--prior has no weights for {abbreviated(sites_without_weights)}, "
            "whose photos keep their probabilities"
        )
    return table[rows]


def describe_pool(settings: PlotSettings) -> str:
    """Describe how the tiles are pooled, for the run's paragraph on the method."""
    if settings.pool == "all":
        return "A species gets its maximum probability over all tiles."
    pooled = _POOL_WORDS[settings.pool]
    return f"A species gets its {pooled} probability over a grid's tiles, averaged over the grids."


def describe_rule(plots: Plots, settings: PlotSettings) -> str:
    """Describe how the lists are chosen, for the run's paragraph on the method."""
    sentences = []
    if plots.only:
        sentences.append(f"Only {len(plots.only):,} listed species are kept.")
    if plots.prior:
        sentences.append("Probabilities are multiplied by the user's prior.")
    if settings.visits:
        sentences.append(
            f"The {_POOL_WORDS[settings.visit_pool]} over test photos whose ids differ only in "
            f"the date weighs {settings.visits:g}."
        )

    rule = "is chosen for expected F1"
    if settings.threshold is not None:
        rule = f"has the species above {settings.threshold:g}"
    if settings.top:
        rule += f", and at most {settings.top}"
    sentences.append(f"Each list {rule}.")
    return " ".join(sentences)


def run(
    data: Path,
    plots: Plots,
    species: Sequence[str],
    presence: np.ndarray,
    settings: PlotSettings,
    tiles: Tiles | None = None,
) -> Prediction:
    """Make the run, with the details that `report` and `write-run` read later.

    Args:
        data: the test folder.
        species: the ids of the columns of `presence`.
        presence: (photos, species), with zeros for a photo that could not be read.
        tiles: they go into the details, and change no answer.
    """
    columns = allowed(species, plots)
    unlisted_count = len(set(species) - set(plots.listed)) if plots.listed else 0
    if unlisted_count:
        warn(
            f"{unlisted_count} of the model's species are not in {SPECIES_LIST}, "
            "and are never named"
        )
    readable = np.asarray(presence.any(axis=1))
    if not readable.any():
        raise FileError(
            data,
            "holds no photo that can be read; name the folder that Kaggle's archive unpacks to",
        )

    allowed_species = [species[column] for column in columns]
    presence = presence[:, columns]  # (photos, allowed species)
    if plots.prior:
        presence = presence * prior_weights(plots, allowed_species)
    plot_names = [quadrat.plot for quadrat in plots.quadrats]
    presence = with_visits(presence, plot_names, readable, settings.visits, settings.visit_pool)

    lists = {}
    for quadrat, photo_presence in zip(plots.quadrats, presence, strict=True):
        listed = listed_species(photo_presence, settings)
        lists[quadrat.name] = [allowed_species[position] for position in listed]

    reported_count = min(_REPORTED_SPECIES, len(columns))
    best = np.stack([_likeliest(photo_presence, reported_count) for photo_presence in presence])
    restrictions = json.dumps({"only": plots.only, "prior": plots.prior, "listed": plots.listed})
    details: dict[str, Any] = {
        "quadrats": list(lists),
        "photos": relative((quadrat.path for quadrat in plots.quadrats), data),
        "species": species,
        "species_names": species,
        "best": columns[best],
        "probabilities": np.take_along_axis(presence, best, axis=1).astype(np.float32),
        "restrictions": np.frombuffer(restrictions.encode(), np.uint8),
    }
    if tiles:
        details["grids"] = tiles.grids
        details["tiling"] = settings.tiling
        details["tile_species"] = tiles.species
        details["tile_probabilities"] = tiles.probabilities

    return Prediction(
        files={".csv": plot_runs.text(lists)},
        details=details,
        method=describe_rule(plots, settings),
        notes={"rule": {key: getattr(settings, key) for key in LIST_KEYS}},
    )


def presence_key(settings: PlotSettings) -> str:
    """Return the name, in a run's details, of the presence that the settings read."""
    if settings.threshold is None:
        # The expected F1 counts only each tile's likeliest species, since thousands of small
        # probabilities add up.
        return f"presence_{settings.pool}_likeliest"
    return f"presence_{settings.pool}"


def write_run(
    values: np.ndarray,
    data: Path,
    classes: Sequence[str] | None,
    settings: PlotSettings,
    weights: Sequence[float] | None = None,
    **files: Path,
) -> Prediction:
    """Make the run from a user's own probabilities.

    Args:
        values: (quadrats, species) probabilities.
        data: the test folder.
        classes: the species_id of each column. By default, they are as in species_ids.csv.
        weights: refused, since --weights is for mixing runs.
        files: `species`, `only` and `prior`, as for `Plots.read`.
    """
    plots = Plots.read(data, **files)
    if weights:
        raise InputError("--weights is for several runs, not for a table of probabilities")
    columns = classes or plots.listed
    if columns is None or len(columns) != values.shape[1]:
        raise InputError(f"name the species of each of the {values.shape[1]} columns, with classes")

    species = []
    for name in columns:
        number = as_whole(name)
        if not number:
            raise InputError(
                f"the class {quoted(name)} is no species_id, which is a whole number above 0"
            )
        species.append(str(number))
    if len(set(species)) < len(species):
        raise InputError("classes names a column twice")

    prediction = run(data, plots, species, values, settings)
    prediction.details["presence"] = values.astype(np.float32)
    return prediction
