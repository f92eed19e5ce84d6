"""Finding, reading and safely writing files."""

import os
import re
import secrets
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from firstrun.errors import FileError, abbreviated

MB = 1 << 20
PARTIAL = ".partial"
MAX_FILES, MAX_DEPTH = 3_000_000, 32
_ARCHIVES = (".tar", ".tgz", ".gz", ".bz2", ".xz", ".zip", ".7z", ".rar")
_NOT_TEXT = dict.fromkeys(_ARCHIVES, "unpack it first") | {
    ".npy": "`firstrun write-run` turns an array into a run",
    ".npz": "name the run file beside it",
    ".xlsx": "save the sheet as CSV",
}
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def checked_size(path: Path, limit: int) -> int:
    """Return the size of a file that exists, is not empty and is within the limit."""
    if not path.is_file():
        raise FileError(
            path, "is a folder; name a file" if path.is_dir() else "no such file; check the path"
        )
    size = path.stat().st_size
    if size == 0:
        raise FileError(path, "the file is empty; copy or write it again")
    if size > limit:
        raise FileError(
            path,
            f"{size / MB:.0f} MB is over the limit of {limit // MB} MB; is this the right file?",
        )
    return size


def is_whole(path: Path) -> bool:
    """Return whether every checksum in a zip file holds. `torch.load` skips them."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # A damaged header raises anything from BadZipFile to NotImplementedError.
        return False


def read_text(path: Path, limit: int) -> str:
    """Read UTF-8 with or without a byte-order mark, and with any line ends."""
    checked_size(path, limit)
    if path.suffix.lower() in _NOT_TEXT:
        raise FileError(path, f"this is not a text file; {_NOT_TEXT[path.suffix.lower()]}")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(path, "this is not UTF-8 text; save the file as UTF-8", line) from None
    if "\0" in text:
        raise FileError(
            path, "this is not UTF-8 text (it holds zero bytes); save the file as UTF-8"
        )
    return text


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file for writing, which takes the name `path` only once it is whole."""
    partial = path.with_name(f".{path.name[:80]}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def unwritable(path: Path, error: OSError) -> FileError:
    way_out = "free some space or choose another place (--out, or FIRSTRUN_CACHE for the cache), then run again"
    return FileError(path, f"cannot be written ({error.strerror or error}); {way_out}")


def require_writable(folder: Path) -> None:
    """Refuse a folder that cannot be written to, and leave nothing behind."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise unwritable(folder, error) from None


def require_space(folder: Path, size: float, what: str) -> None:
    """Refuse work that would fill the disk."""
    free = shutil.disk_usage(
        next(place for place in (folder, *folder.absolute().parents) if place.exists())
    ).free
    if size > free:
        way_out = "free some space or choose another place (--out, or FIRSTRUN_CACHE for the cache)"
        raise FileError(
            folder, f"{what} need {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free; {way_out}"
        )


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def is_litter(name: str) -> bool:
    """Return whether a name is one that operating systems and archivers leave behind."""
    return name.startswith(".") or name.lower() in _LITTER


def natural(name: object) -> list[str | int]:
    """Return a sort key that puts 2 before 10."""
    return [
        int(part) if n % 2 else part.casefold()
        for n, part in enumerate(re.split(r"(\d{1,18})", str(name)))
    ]


def folded(name: str) -> str:
    """Return a name without the differences that people and file systems make: case, spaces and accent encoding."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def stems(text: str) -> set[str]:
    """Return the rough stems of a text's words, so that `cooking` matches "cooked"."""
    words = re.findall(r"[^\W_]+", text.casefold())
    return {
        re.sub(r"(?<=\w{3})(ing|ed|es|e|s)$", "", word)
        for word in words
        if word not in ("a", "an", "the")
    }


def path_key(name: str) -> str:
    """Return one spelling of a relative path, however it was typed."""
    return folded(name.replace("\\", "/").removeprefix("./"))


def existing_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise FileError(
            folder,
            "is a file; name a folder" if folder.exists() else "no such folder; check the path",
        )
    return folder


def nothing_here(folder: Path, expected: str, source: str) -> FileError:
    """Return the error for a data folder without its data. `source` says where that comes from."""
    if not folder.exists():
        return FileError(folder, f"no such folder; check the path. {source}")
    if archives := walk(folder, _ARCHIVES, depth=1) if folder.is_dir() else []:
        return FileError(
            folder, f"holds the archive {archives[0].name}, but no {expected}; unpack it first"
        )
    return FileError(folder, f"holds no data: expected {expected}. {source}")


def only_one(
    folder: Path, found: Collection[Path], what: str, way_out: str = "keep one"
) -> Path | None:
    """Return the file that was found in a folder, or None. Several are refused."""
    if len(found) > 1:
        raise FileError(folder, f"holds several {what} ({abbreviated(found, 4)}); {way_out}")
    return next(iter(found), None)


def children(folder: Path) -> list[Path]:
    return sorted(
        (p for p in existing_folder(folder).iterdir() if not is_litter(p.name)), key=natural
    )


def walk(
    folder: Path, endings: Collection[str] | None = None, depth: int | None = None
) -> list[Path]:
    """Return the files in natural order, with endings in any letter case; with `depth`, only so many folders down."""
    found: list[str] = []
    visited = set()
    count = 0
    for parent, folders, names in os.walk(existing_folder(folder), followlinks=True):
        real = os.path.realpath(parent)
        level = len(Path(parent).parts) - len(folder.parts)
        if level > MAX_DEPTH:
            raise FileError(
                Path(parent),
                f"lies more than {MAX_DEPTH} folders below {folder}; move its files up",
            )
        folders[:] = (
            []
            if level == depth or real in visited
            else sorted(name for name in folders if not is_litter(name))
        )
        if real in visited:
            continue
        visited.add(real)
        if (count := count + len(names)) > MAX_FILES:
            raise FileError(
                folder, f"holds more than {MAX_FILES:,} files; name the benchmark's own folder"
            )
        wanted = tuple(endings or [""])
        found += (
            f"{parent}{os.sep}{name}"
            for name in names
            if name.lower().endswith(wanted) and not is_litter(name)
        )
    return [Path(name) for name in sorted(found, key=natural)]
