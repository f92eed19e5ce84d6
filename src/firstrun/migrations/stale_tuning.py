"""The folders that release 0.4.0 fine-tuned in half precision, where every step saw the weights of the first."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path

from firstrun.engine.folder import DESCRIPTION

FAULT = "was fine-tuned in half precision by firstrun 0.4.0, which gave a broken model; train again, with a new --out"


def _was_saved_from_a_gpu(stage: Path) -> bool:
    """torch notes each tensor's device in the checkpoint's index."""
    with zipfile.ZipFile(stage) as archive:
        indexes = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        return any(b"cuda:" in archive.read(name) for name in indexes)


def has_stale_tuning(folder: Path) -> bool:
    """Return whether the folder is one of those. It is False where the files that would tell are gone."""
    with suppress(OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile):
        description = json.loads((folder / DESCRIPTION).read_bytes())
        settings = description["settings"]
        # Later releases name themselves in this file.
        if description["format"] != 4 or "firstrun" in description or not settings["finetune"]:
            return False
        if settings["precision"] == "auto":
            return _was_saved_from_a_gpu(folder / "backbone.ckpt")
        return settings["precision"] != "32"
    return False
