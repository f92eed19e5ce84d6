"""For `inspect`: whether each frame's depth can be read, and looks like a camera's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firstrun.cache.memo import memoize_per_file
from firstrun.errors import Fault, FileError, InputError, unreadable
from firstrun.media.clouds import LEAST_VALID, UNITS, DepthDecoder, camera_depth


def survey_depth(paths: Sequence[Path], unit: str) -> tuple[int, list[Fault]]:
    """Return how many of the files have usable depth, and the faults of those that cannot be read or believed."""
    if unit not in ("auto", *UNITS):
        raise InputError(f"--depth-unit must be auto, {' or '.join(UNITS)}")

    def learn(path: Path) -> list[object]:
        try:
            return [bool(np.isfinite(camera_depth(path, unit)).mean() > LEAST_VALID), None, None]
        except FileError as error:
            return [False, error.fault.line, error.fault.message]
        except OSError as error:
            return [False, None, unreadable(error)]

    facts = memoize_per_file(f"depth {DepthDecoder.version} {unit}", paths, learn, "Reading depth")
    faults = [Fault(path, line, cause) for path, (_, line, cause) in zip(paths, facts, strict=True) if cause]
    return sum(usable for usable, _, _ in facts), faults
