"""The constants of the place recogniser, chosen on the three real walks by benchmarks/places_ablation.py."""

from dataclasses import dataclass
from typing import NamedTuple

GRID = 4  # Regions along each side. 8 gained nothing.
NEIGHBOURS = 0.015  # In rehearsal, this share of a sequence to each side of a frame is hidden from the memory.
USUAL_UNKNOWN_SHARE = 0.2  # The share of unknown frames for which `boundary` was chosen.
USUAL_LEVEL, USUAL_FRAMES = 0.6, 10  # The familiarity that the filter expects, and how many frames that counts for.
PLAIN_UNKNOWN_BELOW = 0.5


@dataclass(frozen=True)
class Method:
    """Familiarity is 0 for a typical frame of a room that the memory lacks, and 1 for one of a room that it has."""

    lead: float = 0.5  # The share of the other rooms' likeness that is taken off the best one's.
    boundary: float = 0.24  # The familiarity below which a room is unknown. It is low, since other light lowers it.
    sharpness: float = 20.0  # Log-odds for each unit of familiarity.
    stay: float = 0.9  # The filter's chance of staying in a room.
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
