"""A new run of PlantCLEF 2025 from earlier ones, without the model and without torch.

A run's details keep every species' presence. So one run can be written again with another rule,
list or prior; and several can be averaged into an ensemble.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.datasets.writing import Prediction
from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.companions import DETAILS, RECORD, read_details, read_record
from firstrun.models.plants import plot_decision
from firstrun.models.plants.plot_decision import Plots, Tiles, presence_key
from firstrun.models.plants.settings import PlotSettings

# The details that are read at once. The presences are large, so each is read when it is needed.
_SMALL_DETAILS = [
    "quadrats",
    "species",
    "species_names",
    "restrictions",
    "grids",
    "tiling",
    "tile_species",
    "tile_probabilities",
]


@dataclass(frozen=True)
class _SavedRun:
    """An earlier run: its JSON `record`, and its small `details`."""

    details_path: Path
    record: dict[str, Any]
    details: Mapping[str, np.ndarray]

    @classmethod
    def read(cls, stem: Path) -> "_SavedRun":
        record = read_record(Path(f"{stem}{RECORD}"))
        details_path = Path(f"{stem}{DETAILS}")
        if "rule" not in record:
            raise FileError(
                details_path,
                "holds only ten species for each plot; run `predict` again, which then keeps all",
            )
        return cls(details_path, record, read_details(details_path, _SMALL_DETAILS))

    @property
    def tiles(self) -> Tiles | None:
        if "grids" not in self.details:
            return None
        return Tiles(
            species=self.details["tile_species"],
            probabilities=self.details["tile_probabilities"],
            grids=self.details["grids"].tolist(),
        )

    def presence(
        self, settings: PlotSettings, quadrats: Sequence[str], species: Sequence[str]
    ) -> np.ndarray:
        """Return the (quadrats, species) presence, before any list, prior or other visit."""
        presence = self._read_presence(settings)
        presence = self._reordered(presence, "quadrats", quadrats, axis=0)
        presence = self._reordered(presence, "species", species, axis=1)
        extra_species = set(self.details["species"].tolist()) - set(species)
        if extra_species:
            raise FileError(
                self.details_path,
                f"also has the species {abbreviated(sorted(extra_species), 3)}; "
                "mix runs of the same ones",
            )
        return presence

    def _read_presence(self, settings: PlotSettings) -> np.ndarray:
        """Return the presence that the settings ask for, in the run's order."""
        key = presence_key(settings)
        stored = read_details(self.details_path, [key, "presence"])
        if key in stored:
            return stored[key]
        if "presence" in stored:  # The run was made from a user's table of probabilities.
            return stored["presence"]

        # An ensemble's tiles do not stand for all its members.
        is_ensemble = "runs" in self.record or len(self.record.get("checkpoints", ())) > 1
        tiles = self.tiles
        if not tiles or is_ensemble:
            raise FileError(
                self.details_path,
                f"was written with another pool than {settings.pool}; name `predict`'s runs",
            )
        return tiles.pooled(len(self.details["species"]), settings.pool)

    def _reordered(
        self, presence: np.ndarray, key: str, wanted: Sequence[str], axis: int
    ) -> np.ndarray:
        """Put an axis, whose labels are the details under `key`, into the order of `wanted`."""
        places = {label: place for place, label in enumerate(self.details[key].tolist())}
        absent = [label for label in wanted if label not in places]
        if absent:
            raise FileError(
                self.details_path,
                f"lacks the {key} {abbreviated(absent, 3)}; mix runs of the same data and species",
            )
        if list(places) == list(wanted):
            return presence
        return presence.take([places[label] for label in wanted], axis=axis)


def _read_plots(data: Path, first: _SavedRun, files: Mapping[str, Path]) -> Plots:
    """Read the test folder, with the first run's lists and prior wherever `files` has no other."""
    restrictions = json.loads(first.details["restrictions"].tobytes())
    if "species" in files or not restrictions.get("listed"):
        restrictions.pop("listed", None)
    inherited = {key: value for key, value in restrictions.items() if key not in files}
    return replace(Plots.read(data, **files), **inherited)


def _mean_presence(
    runs: Sequence[_SavedRun],
    shares: np.ndarray,
    settings: PlotSettings,
    quadrats: Sequence[str],
    species: Sequence[str],
) -> np.ndarray:
    """Return the runs' weighted mean presence, as (quadrats, species). It reads one at a time."""
    terms = (
        share * run.presence(settings, quadrats, species)
        for share, run in zip(shares.astype(np.float32), runs, strict=True)
    )
    return np.asarray(sum(terms))


def _describe_sources(runs: Sequence[_SavedRun], shares: np.ndarray) -> str:
    """Say where the probabilities came from. What several runs say alike is said once."""
    distinct_sources = dict.fromkeys(run.record.get("source", "") for run in runs)
    sources = " ".join(distinct_sources)
    if len(runs) == 1:
        return sources
    weights = ", ".join(f"{share:.3g}" for share in shares)
    return f"A mean of {len(runs)} runs, with the weights {weights}. {sources}"


def mix_runs(
    stems: Sequence[Path],
    data: Path,
    settings_over: Callable[[Mapping[str, object]], PlotSettings],
    weights: Sequence[float] | None = None,
    **files: Path,
) -> Prediction:
    """Make a run from earlier ones, by a weighted mean of their probabilities.

    The first run's rule, list and prior hold, unless others are given.

    Args:
        stems: the runs' paths, without their endings.
        data: the test folder.
        settings_over: lays the user's settings over a run's rule.
        weights: one for each run, on any scale. By default they are alike.
        files: `species`, `only` and `prior`, as for `Plots.read`.
    """
    runs = [_SavedRun.read(stem) for stem in stems]
    shares = np.array(weights or [1.0] * len(runs))
    if len(shares) != len(runs):
        raise InputError(f"--weights has {len(shares)} number(s), for {len(runs)} run(s)")
    shares = shares / shares.sum()

    first = runs[0]
    settings = settings_over(first.record["rule"])
    settings = replace(settings, tiling=str(first.details.get("tiling", "whole")))
    plots = _read_plots(data, first, files)
    quadrats = [quadrat.name for quadrat in plots.quadrats]
    species = first.details["species"].tolist()

    # Both kinds of presence are kept, so that the new run in turn can take a threshold, or none.
    presences = {}
    for threshold in (None, 0):
        variant = replace(settings, threshold=threshold)
        presences[presence_key(variant)] = _mean_presence(runs, shares, variant, quadrats, species)

    tiles = first.tiles if first.details["quadrats"].tolist() == quadrats else None
    presence = presences[presence_key(settings)]
    prediction = plot_decision.run(data, plots, species, presence, settings, tiles)
    prediction.details.update(presences)
    prediction.details["species_names"] = first.details["species_names"]

    sources = _describe_sources(runs, shares)
    is_pretrained = any(run.record.get("pretrained") for run in runs)
    prediction.method = f"{sources} {plot_decision.describe_pool(settings)} {prediction.method}"
    prediction.notes["source"] = sources
    prediction.notes["pretrained"] = is_pretrained
    prediction.notes["external_data"] = is_pretrained
    prediction.notes["runs"] = [
        {"path": str(stem), "weight": float(share)}
        for stem, share in zip(stems, shares, strict=True)
    ]
    return prediction
