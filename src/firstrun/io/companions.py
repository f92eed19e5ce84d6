"""The files beside a run.

Its record, TEAM_runN.json, says how it was made. Its details, TEAM_runN_details.npz, are the arrays
that `report` needs.
"""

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

RECORD = ".json"
DETAILS = "_details.npz"
DESCRIPTION = "model.json"  # A model folder's record.
_RECORD_KEYS = ("format", "task", "versions")  # A JSON without these is another program's.
_LIBRARIES = (
    "torch",
    "lightning",
    "timm",
    "transformers",
    "numpy",
    "scipy",
    "scikit-learn",
    "pillow",
    "av",
)


def versions() -> dict[str, str]:
    """Return the versions of firstrun, of Python, and of the main libraries that are installed."""
    from importlib import metadata

    installed = {"firstrun": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            installed[name] = metadata.version(name)
    return installed


def refuse_newer(path: Path, version: object) -> None:
    """Refuse a file whose format is newer than this release can read."""
    if not isinstance(version, int) or version > FORMAT:
        raise FileError(path, f"has format {version}, newer than {FORMAT}; upgrade firstrun")


def read_record(path: Path, keys: Collection[str] = _RECORD_KEYS) -> dict[str, Any]:
    """Return a run's JSON; empty if there is none, or if it lacks the `keys` of ours."""
    try:
        record = json.loads(read_text(path, 16 * MB))
    except (FileError, ValueError, RecursionError):
        return {}
    if not isinstance(record, dict) or not all(key in record for key in keys):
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
            wanted = [name for name in archive.files if names is None or name in names]
            details = {name: archive[name] for name in wanted}
            refuse_newer(path, int(archive["format"]))
    except (ValueError, KeyError, TypeError, OSError, EOFError, BadZipFile) as error:
        message = f"the file is damaged ({first_line(error)}); run `predict` again"
        raise FileError(path, message) from None
    return details


def run_stem(path: Path, task: str, ending: str) -> Path | None:
    """Return the path with which a run's files start, such as runs/TEAM_run1.

    Args:
        path: the run, its record, its details, or a folder that holds one run.
        ending: that of this task's run files.

    Returns:
        None unless firstrun wrote the run, and for this task.
    """
    if path.is_dir():
        return _only_stem_in(path, task, ending)

    name = path.name.removesuffix(DETAILS).removesuffix(RECORD).removesuffix(ending)
    stem = path.with_name(name)
    record = read_record(Path(f"{stem}{RECORD}"))
    return stem if record.get("task") == task else None


def _only_stem_in(folder: Path, task: str, ending: str) -> Path | None:
    stems = []
    for run in sorted(folder.glob(f"*{ending}")):
        stem = run_stem(run, task, ending)
        if stem is not None:
            stems.append(stem)
    if len(stems) > 1:
        raise FileError(folder, f"holds {len(stems)} runs; name the run files")
    return stems[0] if stems else None
