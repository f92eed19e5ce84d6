"""Recognises the models that release 0.4.0 fine-tuned in half precision.

They are broken, because every step of their training saw the weights of the first step.
"""

import json
import zipfile
from contextlib import suppress
from pathlib import Path

from firstrun.io.companions import DESCRIPTION

FAULT = (
    "was fine-tuned in half precision by firstrun 0.4.0, which gave a broken model; "
    "train again, with a new --out"
)


def _was_saved_from_a_gpu(stage: Path) -> bool:
    """Look for a GPU in the checkpoint's index, where torch notes each tensor's device."""
    with zipfile.ZipFile(stage) as archive:
        indexes = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        return any(b"cuda:" in archive.read(name) for name in indexes)


def has_stale_tuning(folder: Path) -> bool:
    """Return whether the folder holds such a model; False if the files that would tell are gone."""
    with suppress(OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile):
        description = json.loads((folder / DESCRIPTION).read_bytes())
        settings = description["settings"]
        # Later releases of the same format name themselves in this file.
        is_release_040 = description["format"] == 4 and "firstrun" not in description
        if not is_release_040 or not settings["finetune"]:
            return False
        if settings["precision"] == "auto":  # It meant half precision on a GPU only.
            return _was_saved_from_a_gpu(folder / "backbone.ckpt")
        return settings["precision"] != "32"
    return False
