"""The files beside a run: TEAM_runN.json, which says how it was made, and TEAM_runN_details.npz, for `report`."""

import json
import platform
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstrun.errors import FileError, first_line
from firstrun.io.files import MB, checked_size, read_text
from firstrun.version import FORMAT, __version__

if TYPE_CHECKING:
    import numpy as np

RECORD, DETAILS = ".json", "_details.npz"


def versions() -> dict[str, str]:
    from importlib import metadata

    installed = {"firstrun": __version__, "python": platform.python_version()}
    for name in (
        "torch",
        "lightning",
        "timm",
        "transformers",
        "numpy",
        "scipy",
        "scikit-learn",
        "pillow",
        "av",
    ):
        with suppress(metadata.PackageNotFoundError):
            installed[name] = metadata.version(name)
    return installed


def refuse_newer(path: Path, version: object) -> None:
    if not isinstance(version, int) or version > FORMAT:
        raise FileError(path, f"has format {version}, newer than {FORMAT}; upgrade firstrun")


def own_record(path: Path) -> dict[str, Any]:
    """Return a run's JSON; empty if there is none, or if another program wrote it."""
    try:
        record = json.loads(read_text(path, 16 * MB))
    except (FileError, ValueError, RecursionError):
        return {}
    if not isinstance(record, dict) or not {"format", "task", "versions"} <= record.keys():
        return {}
    refuse_newer(path, record["format"])
    return record


def read_details(path: Path, names: Collection[str] | None = None) -> Mapping[str, "np.ndarray"]:
    """Read a run's details: all its arrays, or those of `names` that it has."""
    from zipfile import BadZipFile

    import numpy as np

    checked_size(path, 8192 * MB)
    try:
        with np.load(path) as archive:
            details = {
                name: archive[name] for name in archive.files if names is None or name in names
            }
            refuse_newer(path, int(archive["format"]))
    except (ValueError, KeyError, TypeError, OSError, EOFError, BadZipFile) as error:
        raise FileError(
            path, f"the file is damaged ({first_line(error)}); run `predict` again"
        ) from None
    return details


def own_stem(path: Path, task: str, ending: str) -> Path | None:
    """Return what the names of a run's files start with, for one of our runs, a file of it, or a folder of one."""
    if path.is_dir():
        stems = [
            stem for run in sorted(path.glob(f"*{ending}")) if (stem := own_stem(run, task, ending))
        ]
        if len(stems) > 1:
            raise FileError(path, f"holds {len(stems)} runs; name the run files")
        return stems[0] if stems else None
    stem = path.with_name(path.name.removesuffix(DETAILS).removesuffix(RECORD).removesuffix(ending))
    return stem if own_record(Path(f"{stem}{RECORD}")).get("task") == task else None
