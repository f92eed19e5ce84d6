"""A new run from earlier runs of PlantCLEF 2025, with another rule, list or prior, or as their ensemble. No torch."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstrun.datasets.writing import Prediction
from firstrun.errors import FileError, InputError, abbreviated
from firstrun.io.companions import DETAILS, RECORD, own_record, read_details
from firstrun.models.plants import plot_decision
from firstrun.models.plants.plot_decision import Plots, Tiles, presence_key
from firstrun.models.plants.settings import PlotSettings

_SMALL = [
    "quadrats",
    "species",
    "species_names",
    "restrictions",
]  # Of a run's details; the presences are read later.
_SMALL += ["grids", "tiling", "tile_species", "tile_probabilities"]


@dataclass(frozen=True)
class _Run:
    path: Path  # Of its details.
    record: dict[str, Any]
    details: Mapping[str, np.ndarray]

    @classmethod
    def read(cls, stem: Path) -> "_Run":
        record, path = own_record(Path(f"{stem}{RECORD}")), Path(f"{stem}{DETAILS}")
        if "rule" not in record:
            raise FileError(
                path,
                "holds only ten species for each plot; run `predict` again, which then keeps all",
            )
        return cls(path, record, read_details(path, _SMALL))

    @property
    def tiles(self) -> Tiles | None:
        if "grids" not in self.details:
            return None
        return Tiles(
            self.details["tile_species"],
            self.details["tile_probabilities"],
            self.details["grids"].tolist(),
        )

    def presence(
        self, settings: PlotSettings, quadrats: Sequence[str], species: Sequence[str]
    ) -> np.ndarray:
        """Return each species' presence before any list, prior or other visit, as (quadrats, species)."""
        key, tiles = presence_key(settings), self.tiles
        stored = read_details(self.path, [key, "presence"])
        presence = stored.get(key, stored.get("presence"))
        if (
            presence is None
            and tiles
            and "runs" not in self.record
            and len(self.record.get("checkpoints", ())) < 2
        ):
            presence = tiles.pooled(len(self.details["species"]), settings.pool)
        if presence is None:
            raise FileError(
                self.path,
                f"was written with another pool than {settings.pool}; name `predict`'s runs",
            )
        for axis, (name, wanted) in enumerate({"quadrats": quadrats, "species": species}.items()):
            places = {label: place for place, label in enumerate(self.details[name].tolist())}
            if absent := [label for label in wanted if label not in places]:
                raise FileError(
                    self.path,
                    f"lacks the {name} {abbreviated(absent, 3)}; mix runs of the same data and species",
                )
            if name == "species" and (more := places.keys() - {*wanted}):
                raise FileError(
                    self.path,
                    f"also has the species {abbreviated(sorted(more), 3)}; mix runs of the same ones",
                )
            if list(places) != list(wanted):
                presence = presence.take([places[label] for label in wanted], axis)
        return presence


def mix_runs(
    stems: Sequence[Path],
    data: Path,
    settings_over: Callable[[Mapping[str, object]], PlotSettings],
    weights: Sequence[float] | None = None,
    **files: Path,
) -> Prediction:
    """Make a run from earlier ones, by a weighted mean of their probabilities.

    The first run's rule, list and prior hold, unless others are given. `settings_over` adds the user's to a rule.
    """
    runs, shares = list(map(_Run.read, stems)), np.array(weights or [1.0] * len(stems))
    if len(shares) != len(runs):
        raise InputError(f"--weights has {len(shares)} number(s), for {len(runs)} run(s)")
    first, shares = runs[0], shares / shares.sum()
    settings = replace(
        settings_over(first.record["rule"]), tiling=str(first.details.get("tiling", "whole"))
    )
    restrictions = json.loads(first.details["restrictions"].tobytes())
    if "species" in files or not restrictions.get("listed"):
        restrictions.pop("listed", None)
    plots = replace(
        Plots.read(data, **files),
        **{key: restrictions[key] for key in restrictions.keys() - files.keys()},
    )
    quadrats, species = (
        [quadrat.name for quadrat in plots.quadrats],
        first.details["species"].tolist(),
    )

    # Both kinds of presence are kept, so that the new run in turn takes a threshold, or does without.
    mixed = {}
    for own in (replace(settings, threshold=None), replace(settings, threshold=0)):
        each = (run.presence(own, quadrats, species) for run in runs)
        mixed[presence_key(own)] = sum(map(np.multiply, shares.astype(np.float32), each))
    tiles = first.tiles if first.details["quadrats"].tolist() == quadrats else None
    prediction = plot_decision.run(
        data, plots, species, np.asarray(mixed[presence_key(settings)]), settings, tiles
    )
    prediction.details |= mixed | {"species_names": first.details["species_names"]}
    sources = " ".join(dict.fromkeys(run.record.get("source", "") for run in runs))
    if len(runs) > 1:
        sources = f"A mean of {len(runs)} runs, with the weights {', '.join(f'{own:.3g}' for own in shares)}. {sources}"
    prediction.method = f"{sources} {plot_decision.describe_pool(settings)} {prediction.method}"
    pretrained = any(run.record.get("pretrained") for run in runs)
    prediction.notes |= {"source": sources, "pretrained": pretrained, "external_data": pretrained}
    prediction.notes["runs"] = [
        {"path": str(stem), "weight": float(shares[n])} for n, stem in enumerate(stems)
    ]
    return prediction
