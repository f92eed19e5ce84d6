"""The baseline's settings, and its constants, chosen on the three real walks by benchmarks/places_ablation.py."""

from dataclasses import dataclass
from typing import NamedTuple

from firstrun.config import ImageSettings, setting


@dataclass(frozen=True)
class PlaceSettings(ImageSettings):
    tta: int = setting(1, "always 1: other views would move the regions that are matched", least=1, most=1)
    method: str = setting("memory", "a memory of regions, or the plain recipe", choices=("memory", "plain"))
    relight: int = setting(1, "harshly changed copies of each training frame in the memory", most=3)
    boundary: float = setting(
        0.24, "familiarity, from 0 (unknown) to 1 (as trained), below which a room is UK", scope="decision", most=1
    )
    unknown_share: float = setting(
        0.2, "share of test frames expected in unknown rooms", scope="decision", least=0.001, most=0.9
    )

    def unused_keys(self) -> set[str]:
        unused = {"folds", "head_epochs", "keep_frozen"} | (set() if self.finetune else {"epochs", "lr"})
        return (
            super().unused_keys()
            | unused
            | ({"relight", "boundary", "unknown_share"} if self.method == "plain" else set())
        )


GRID = 4  # Regions along each side.
NEIGHBOURS = 0.015  # In validation, this share of a sequence to each side of a frame is hidden from the memory.
USUAL_UNKNOWN_SHARE = 0.2  # The share of unknown frames for which `boundary` was chosen.
USUAL_LEVEL, USUAL_FRAMES = 0.6, 10  # The familiarity that the filter expects, and how many frames that counts for.
PLAIN_UNKNOWN_BELOW = 0.5


@dataclass(frozen=True)
class Method:
    """Familiarity is 0 for a typical frame of a room that the memory lacks, and 1 for one of a room that it has."""

    lead: float = 0.5  # The share of the other rooms' mean likeness that the margin takes off the best one's.
    boundary: float = 0.24  # The familiarity below which a room is unknown. It is low, since other light lowers it.
    sharpness: float = 20.0  # Log-odds for each unit of familiarity.
    stay: float = 0.9  # The filter's probability of staying in a room.
    adaptation: float = 0.4  # How far the filter's boundary follows the familiarity of the earlier frames.


class Change(NamedTuple):
    """What another light and another path do to a frame. Set by eye, to be at least as harsh as a real night."""

    step: float  # Sideways, in half widths.
    contrast: float
    brightness: float
    zoom: float = 0.84
    blur: float = 0.02  # In widths.
    noise: float = 0.03


CHANGES = (Change(0.18, 1.6, 0.35), Change(-0.18, 0.6, 0.25), Change(0.0, 1.3, 0.65))
