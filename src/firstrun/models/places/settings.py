"""The baseline's settings, and its constants, chosen on the three real walks by benchmarks/places_ablation.py."""

from dataclasses import dataclass

from firstrun.config import TuningSettings, setting


@dataclass(frozen=True)
class PlaceSettings(TuningSettings):
    method: str = setting(
        "memory", "a memory of regions, or the plain recipe", choices=("memory", "plain")
    )

    boundary: float = setting(
        0.24,
        "familiarity, from 0 (unknown) to 1 (as trained), below which a room is UK",
        scope="decision",
        maximum=1,
    )
    unknown_share: float = setting(
        0.2,
        "share of test frames expected in unknown rooms",
        scope="decision",
        minimum=0.001,
        maximum=0.9,
    )

    def unused_keys(self) -> set[str]:
        unused = {"folds", "head_epochs"} | (set() if self.finetune else {"epochs", "lr"})
        return (
            super().unused_keys()
            | unused
            | ({"boundary", "unknown_share"} if self.method == "plain" else set())
        )


GRID = 4  # Regions along each side.
NEIGHBOURS = 0.015  # In validation, this share of a sequence to each side of a frame is hidden from the memory.
USUAL_UNKNOWN_SHARE = 0.2  # The share of unknown frames for which `boundary` was chosen.
LEAD = 0.5  # The share of the other rooms' mean likeness that the margin takes off the best one's.
SHARPNESS = 20.0  # Log-odds for each unit of familiarity.
STAY = 0.9  # The filter's probability of staying in a room.
PLAIN_UNKNOWN_BELOW = 0.5
