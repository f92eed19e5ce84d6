"""From tiles' probabilities to each photo's list of species. `presence` is a species' probability to be in a photo."""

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

KEPT = 20  # Species for each tile. All 7,806 would take 5 GB for the test set.
_SHOWN = 10


@dataclass(frozen=True)
class Plots:
    """The test photos; the species of the folder's list and of --only; and the weights of --prior."""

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
        only, prior = (None if str(path) == "none" else path for path in (only, prior))
        quadrats, weights = read_quadrats(data), read_prior(prior) if prior else {}
        if prior and (
            strays := [
                site for site in weights if site and not any(own.is_at(site) for own in quadrats)
            ]
        ):
            raise FileError(
                prior,
                f"no quadrat's id starts with the site {abbreviated(strays, 4)}; mend or delete its lines",
            )
        return cls(quadrats, read_species(data, species), read_species(None, only), weights)


@dataclass(frozen=True)
class Tiles:
    """Each tile's likeliest `species` and their `probabilities`, as (photos, tiles, kept), in the decoder's order."""

    species: np.ndarray
    probabilities: np.ndarray
    grids: Sequence[int]

    @staticmethod
    def width(count: int, grid: int) -> int:
        """Return the width of one grid's part of a row, for so many species."""
        return 2 * count + 2 * grid**2 * min(KEPT, count)

    @classmethod
    def of(
        cls, rows: np.ndarray, count: int, grids: Sequence[int]
    ) -> tuple["Tiles", dict[str, np.ndarray]]:
        """Unpack the rows of `PlotBaseline.predict_step`, with every species' exact presence for each `pool`."""
        parts = np.split(rows, np.cumsum([cls.width(count, grid) for grid in grids])[:-1], 1)
        maxima, means = (
            np.stack([part[:, n * count : (n + 1) * count] for part in parts], 1) for n in (0, 1)
        )
        by_tile = [
            part[:, 2 * count :].reshape(len(rows), 2, -1, min(KEPT, count)) for part in parts
        ]
        likeliest = np.concatenate(by_tile, 2)
        exact = {"max": maxima.mean(1), "mean": means.mean(1), "all": maxima.max(1)}
        return cls(likeliest[:, 0].astype(np.int32), likeliest[:, 1], grids), exact

    def pooled(self, count: int, pool: str) -> np.ndarray:
        """Return the presence from these species alone, as (photos, count): over each grid's tiles, then the grids."""
        presence: np.ndarray = np.zeros((len(self.species), count), np.float32)
        photos, start = np.arange(len(presence))[:, None, None], 0
        for grid in self.grids:
            own, pooled = slice(start, start + grid**2), np.zeros_like(presence)
            if pool != "mean":
                np.maximum.at(pooled, (photos, self.species[:, own]), self.probabilities[:, own])
            else:
                np.add.at(
                    pooled, (photos, self.species[:, own]), self.probabilities[:, own] / grid**2
                )
            presence = (
                np.maximum(presence, pooled)
                if pool == "all"
                else presence + pooled / len(self.grids)
            )
            start = own.stop
        return presence


def with_visits(
    presence: np.ndarray,
    plots: Sequence[str],
    readable: np.ndarray,
    share: float,
    pool: str = "mean",
) -> np.ndarray:
    """Mix in `share` of the mean, or the maximum, over the plot's visits.

    A photo that could not be read gets that alone, or, if no visit could be read, the mean over all photos.
    """
    mixed, overall = presence.copy(), presence[readable].mean(0)
    for rows in positions(plots).values():
        seen = [row for row in rows if readable[row]]
        pooled = (np.max if pool == "max" else np.mean)(presence[seen], 0) if seen else overall
        mixed[rows] = np.where(
            readable[rows, None], (1 - share) * presence[rows] + share * pooled, pooled
        )
    return mixed


def _likeliest(presence: np.ndarray, count: int) -> np.ndarray:
    """Return the likeliest species, best first, and in their own order where they tie."""
    least = np.partition(presence, -count)[-count] if count < len(presence) else 0
    some = np.flatnonzero(presence >= least if least else presence > 0)
    some = some if len(some) >= count else np.union1d(some, np.arange(min(count, len(presence))))
    return some[np.argsort(-presence[some], kind="stable")][:count]


def best_list(presence: np.ndarray) -> np.ndarray:
    """Return the k likeliest species of one photo, with k of at least 1 chosen for the expected F1.

    That is taken as the ratio of expectations: 2 E[right] / (k + E[true species]).
    """
    order = _likeliest(presence, int(np.count_nonzero(presence)) or 1)
    right = np.cumsum(presence[order], dtype=np.float64)
    expected = 2 * right / (np.arange(1, len(order) + 1) + right[-1])
    return order[: expected.argmax() + 1]


def listed_species(presence: np.ndarray, settings: PlotSettings) -> np.ndarray:
    """Return one photo's list, best first. It is never empty, since the organisers may refuse that."""
    if settings.threshold is None:
        return best_list(presence)[: settings.top]
    return _likeliest(presence, int(np.sum(presence > settings.threshold)) or 1)[: settings.top]


def allowed(species: Sequence[str], plots: Plots) -> np.ndarray:
    """Return the positions of the species that a run may name."""
    kept = np.ones(len(species), bool)
    for what, listed in {SPECIES_LIST: plots.listed, "the list of --only": plots.only}.items():
        if not (kept := kept & np.isin(species, listed or species)).any():
            raise InputError(
                f"none of the species {abbreviated(species, 3)} is in {what}; is it the right model?"
            )
    return np.flatnonzero(kept)


def prior_weights(plots: Plots, species: Sequence[str]) -> np.ndarray:
    """Return (photos, species) weights, 1 by default. A photo takes the longest site that its id starts with."""
    everywhere, sites = plots.prior.get("", {}), sorted(plots.prior, key=len, reverse=True)
    by_site = {
        site: [own.get(one, everywhere.get(one, 1)) for one in species]
        for site, own in plots.prior.items()
    }
    found = [
        next((site for site in sites if not site or quadrat.is_at(site)), None)
        for quadrat in plots.quadrats
    ]
    if not any(own.keys() & {*species} for own in plots.prior.values()):
        raise InputError(
            f"--prior has a weight for none of the species {abbreviated(species, 3)}; is it the right file?"
        )
    if lacking := {
        quadrat.site: None
        for quadrat, site in zip(plots.quadrats, found, strict=True)
        if site is None
    }:
        warn(
            f"--prior has no weights for {abbreviated(lacking)}, whose photos keep their probabilities"
        )
    rows = np.array([*(by_site[site] for site in sites), [1] * len(species)], np.float32)
    return rows[[-1 if site is None else sites.index(site) for site in found]]


def describe_pool(settings: PlotSettings) -> str:
    if settings.pool == "all":
        return "A species gets its maximum probability over all tiles."
    pooled = {"max": "maximum", "mean": "mean"}[settings.pool]
    return f"A species gets its {pooled} probability over a grid's tiles, averaged over the grids."


def describe_rule(plots: Plots, settings: PlotSettings) -> str:
    """Describe the rule, for the run's paragraph on the method."""
    sentences = [f"Only {len(plots.only):,} listed species are kept."] if plots.only else []
    if plots.prior:
        sentences.append("Probabilities are multiplied by the user's prior.")
    if settings.visits:
        pooled = {"max": "maximum", "mean": "mean"}[settings.visit_pool]
        sentences.append(
            f"The {pooled} over test photos whose ids differ only in the date weighs {settings.visits:g}."
        )
    rule = "is chosen for expected F1"
    if settings.threshold is not None:
        rule = f"has the species above {settings.threshold:g}"
    return " ".join(
        [
            *sentences,
            f"Each list {rule}" + (f", and at most {settings.top}." if settings.top else "."),
        ]
    )


def run(
    data: Path,
    plots: Plots,
    species: Sequence[str],
    presence: np.ndarray,
    settings: PlotSettings,
    tiles: Tiles | None = None,
) -> Prediction:
    """Make the run. `presence` is (photos, species), with zeros for a photo that could not be read."""
    quadrats, named, readable = plots.quadrats, allowed(species, plots), np.asarray(presence.any(1))
    if unlisted := len({*species} - {*(plots.listed or species)}):
        warn(f"{unlisted} of the model's species are not in {SPECIES_LIST}, and are never named")
    if not readable.any():
        raise FileError(
            data,
            "holds no photo that can be read; name the folder that Kaggle's archive unpacks to",
        )
    presence = presence[:, named]
    if plots.prior:
        presence = presence * prior_weights(plots, [species[n] for n in named])
    visited = [quadrat.plot for quadrat in quadrats]
    presence = with_visits(presence, visited, readable, settings.visits, settings.visit_pool)
    lists = {
        quadrat.name: [species[n] for n in named[listed_species(row, settings)]]
        for quadrat, row in zip(quadrats, presence, strict=True)
    }
    best = np.stack([_likeliest(row, min(_SHOWN, len(named))) for row in presence])
    restrictions = json.dumps({"only": plots.only, "prior": plots.prior, "listed": plots.listed})
    details: dict[str, Any] = {
        "quadrats": list(lists),
        "photos": relative((quadrat.path for quadrat in quadrats), data),
        "species": species,
        "species_names": species,
        "best": named[best],
        "probabilities": np.take_along_axis(presence, best, 1).astype(np.float32),
        "restrictions": np.frombuffer(restrictions.encode(), np.uint8),
    }
    if tiles:
        details |= {"grids": tiles.grids, "tiling": settings.tiling}
        details |= {"tile_species": tiles.species, "tile_probabilities": tiles.probabilities}
    notes: dict[str, object] = {"rule": {key: getattr(settings, key) for key in LIST_KEYS}}
    return Prediction(
        {".csv": plot_runs.text(lists)}, details, describe_rule(plots, settings), notes=notes
    )


def presence_key(settings: PlotSettings) -> str:
    """Return the name of the presence that the settings read, in a run's details.

    The expected F1 counts only each tile's likeliest species, since thousands of small probabilities add up.
    """
    return f"presence_{settings.pool}" + "_likeliest" * (settings.threshold is None)


def write_run(
    values: np.ndarray,
    data: Path,
    classes: Sequence[str] | None,
    settings: PlotSettings,
    weights: Sequence[float] | None = None,
    **files: Path,
) -> Prediction:
    """Make the run for (quadrats, species) probabilities. Without `classes`, the columns are as in species_ids.csv."""
    plots = Plots.read(data, **files)
    columns = classes or plots.listed
    if weights:
        raise InputError("--weights is for several runs, not for a table of probabilities")
    if columns is None or len(columns) != values.shape[1]:
        raise InputError(f"name the species of each of the {values.shape[1]} columns, with classes")
    if strays := [name for name in columns if not as_whole(name)]:
        raise InputError(
            f"the class {quoted(strays[0])} is no species_id, which is a whole number above 0"
        )
    species = [str(as_whole(name)) for name in columns]
    if len(set(species)) < len(species):
        raise InputError("classes names a column twice")
    prediction = run(data, plots, species, values, settings)
    prediction.details["presence"] = values.astype(np.float32)
    return prediction
