"""The files beside a run: TEAM_runN.json, which says how it was made, and TEAM_runN_details.npz, for `report`."""

import json
import platform
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from firstrun.errors import FileError, first_line
from firstrun.files import MB, checked_size, read_text
from firstrun.version import __version__

FORMAT = 1
RECORD, DETAILS = ".json", "_details.npz"


def versions() -> dict[str, str]:
    found = {"firstrun": __version__, "python": platform.python_version()}
    for name in ("torch", "lightning", "timm", "transformers", "numpy", "scipy", "scikit-learn", "pillow", "av"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _refuse_newer(path: Path, version: object) -> None:
    if version != FORMAT:
        raise FileError(path, f"has format {version}, and this release reads {FORMAT}; upgrade firstrun")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(read_text(path, 16 * MB))
        _refuse_newer(path, record["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise FileError(path, f"is not a run's record ({first_line(error)}); run `predict` again") from None
    return record


def read_details(path: Path) -> Mapping[str, np.ndarray]:
    checked_size(path, 8192 * MB)
    try:
        with np.load(path) as archive:
            details = dict(archive)
        _refuse_newer(path, int(details["format"]))
    except (ValueError, KeyError, TypeError, OSError, EOFError, BadZipFile) as error:
        raise FileError(path, f"the file is damaged ({first_line(error)}); run `predict` again") from None
    return details
