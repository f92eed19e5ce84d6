"""The organisers' XML file, which lists every day's minutes, in local time, with their pictures.

    <user id="u1"> <days> <day> <date>2016-08-15</date> <minutes>
      <minute id="480">
        <location> <name>Home</name> </location> <activity>walking</activity>
        <images> <image> <image-id>...</image-id> <image-path>...</image-path> </image> </images>

Tags are compared as `xmlfiles.tag` spells them, so <Image-Path> is `imagepath` here.
"""

import os
import posixpath
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firstrun.datasets.lifelog.collection import MINUTE, Collection, id_fault, sensor_reading
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.errors import FileError, quoted
from firstrun.io import xmlfiles
from firstrun.io.files import MB, existing_folder, is_litter, only_one
from firstrun.io.tables import as_whole, recognised
from firstrun.media.capture import parse_stamp

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

MAX_BYTES = 4096 * MB
# The field of a MINUTE for each tag that holds a number.
_READINGS = {
    "heartrate": "pulse",
    "hr": "pulse",
    "latitude": "lat",
    "lat": "lat",
    "longitude": "lon",
    "lon": "lon",
    "lng": "lon",
    "long": "lon",
}
_USER_OR_DAY_TAG = re.compile(rb"(?i)<(\w+:)?(users?|days?)[\s>]")  # With any namespace.


def find_metadata(folder: Path) -> Path | None:
    """Return the *metadata*.xml that is nearest to the folder's top, down to two folders deep."""
    for subfolders in ("", "*/", "*/*/"):
        candidates = []
        for path in sorted(existing_folder(folder).glob(f"{subfolders}*.[xX][mM][lL]")):
            if "metadata" not in path.name.lower():
                continue
            if not any(is_litter(part) for part in path.relative_to(folder).parts):
                candidates.append(path)
        lifelogs = recognised(candidates, _lists_days, "users or days of a lifelog")
        metadata = only_one(folder, lifelogs, "metadata files")
        if metadata:
            return metadata
    return None


def _lists_days(path: Path) -> bool:
    """Judge an XML file by its start. An empty or damaged one counts, so its fault gets named."""
    with path.open("rb") as file:
        start = file.read(MB).replace(b"\0", b"")  # Without the zeros, UTF-16 reads as ASCII.
    return b"<" not in start or bool(_USER_OR_DAY_TAG.search(start))


def read_metadata(folder: Path, metadata: Path, max_days: int) -> Collection:
    """Read the file a day at a time. The pictures come in the file's order."""
    reader = _Reader(folder, metadata)
    for element in xmlfiles.stream(metadata, "day", MAX_BYTES):
        reader.add_day(element, max_days)
    return reader.collection


@dataclass(frozen=True)
class _DayFolders:
    """What a day says of where its pictures lie."""

    user: str  # The folder of the day's user, which the paths may or may not start with.
    directory: str  # For a picture whose path is only a name.


class _Reader:
    """Adds the elements of the file to `collection`."""

    def __init__(self, folder: Path, metadata: Path) -> None:
        self.folder = folder
        self.collection = Collection(metadata)
        self._cached_listing = cache(self._listing)

    def add_day(self, element: "Element", max_days: int) -> None:
        collection = self.collection
        texts = {
            xmlfiles.tag(child): xmlfiles.text_of(child) for child in element.iterchildren("*")
        }
        written_date = texts.get("date") or element.get("date", "")
        without_time = re.split("[T ]", written_date)[0]
        midnight = parse_stamp(f"{without_time} 0:00")
        if midnight is None:
            message = f"the day's date {quoted(written_date)} must be written like 2016-08-15"
            raise self._error(element, message)
        if len(collection.days) == max_days:
            raise self._error(element, f"over the limit of {max_days} days; split the collection")

        user = _user_of(element)
        directory = texts.get("imagedirectory") or texts.get("imagesdirectory", "")
        folders = _DayFolders(
            user=self._inner_path(element, user or "u1"),
            directory=self._inner_path(element, directory),
        )
        records = np.zeros(MINUTES, MINUTE)
        first_slot = len(collection.days) * MINUTES
        for minute in element.iter(*xmlfiles.spellings("minute")):
            if len(minute):  # It has children.
                number = self._minute_number(minute)
                self._add_minute(minute, records[number], first_slot + number, folders)

        collection.days.append(midnight.date())
        collection.users.append(user)
        collection.minutes.append(records)

    def _minute_number(self, element: "Element") -> int:
        written = next((value for key, value in element.items() if key.lower() == "id"), "")
        number = as_whole(written)
        if number is None or number >= MINUTES:
            raise self._error(element, "a minute needs an id from 0 to 1439")
        return number

    def _add_minute(
        self, element: "Element", record: np.void, slot: int, folders: _DayFolders
    ) -> None:
        for child in element.iterchildren("*"):
            tag = xmlfiles.tag(child)
            if tag == "images":
                for image in child.iterchildren("*"):
                    self._add_picture(image, slot, folders)
            elif tag == "image":
                self._add_picture(child, slot, folders)
            else:
                self._fill_record(record, tag, child)

    def _fill_record(self, record: np.void, tag: str, element: "Element") -> None:
        """Copy one child of a <minute> into that minute's record."""
        texts = xmlfiles.leaves(element) | {tag: xmlfiles.text_of(element)}
        if tag == "location":
            record["place"] = self.collection.places[texts.get("name") or texts[tag]]
        elif tag == "activity":
            record["movement"] = self.collection.movements[texts[tag].lower()]
        elif tag == "music":
            record["music"] = any(texts.values())
        for key in texts.keys() & _READINGS.keys():
            record[_READINGS[key]] = sensor_reading(texts[key])

    def _add_picture(self, element: "Element", slot: int, folders: _DayFolders) -> None:
        texts = xmlfiles.leaves(element)
        identifier = texts.get("imageid", "")
        if "imagepath" in texts:
            directory, name = posixpath.split(self._inner_path(element, texts["imagepath"]))
            parent, real_names = self._cached_listing(directory, folders.user, folders.directory)
            path = parent / real_names.get(name.lower(), name)
        elif "imageid" in texts:
            # No such file exists. Its name tells the user why, when it is reported as missing.
            name = identifier.replace("/", "_").replace("\\", "_")
            path = self.folder / "(no image-path)" / name
        else:
            return

        fault = id_fault(identifier)
        if fault:
            raise self._error(element, fault)
        self.collection.add_picture(identifier, path, slot)

    def _listing(self, directory: str, user: str, default: str) -> tuple[Path, dict[str, str]]:
        """Return where a directory of pictures lies, and its files' names by their lower case."""
        beside_metadata = self.collection.metadata.parent
        relative = directory or default
        for base in (beside_metadata, self.folder):
            for parent in (base / relative, base / f"{user}/{relative}"):
                if parent.is_dir():
                    return parent, {entry.name.lower(): entry.name for entry in os.scandir(parent)}
        return beside_metadata / directory, {}

    def _inner_path(self, element: "Element", text: str) -> str:
        """Return a written path as a relative one, with forward slashes."""
        path = posixpath.normpath(text.replace("\\", "/").lstrip("/") or ".")
        has_drive_letter = re.match(r"\w:", path)
        if path.split("/")[0] == ".." or has_drive_letter:
            raise self._error(
                element,
                f"the path {quoted(text)} leads out of the data folder; make it relative to it",
            )
        return path

    def _error(self, element: "Element", message: str) -> FileError:
        return FileError(self.collection.metadata, message, element.sourceline)


def _user_of(day: "Element") -> str:
    """Return the id of the <user> around a day, in lower case; or an empty string."""
    for ancestor in day.iterancestors():
        if xmlfiles.tag(ancestor) == "user":
            return ancestor.get("id", "").lower()
    return ""
