"""ImageCLEFlifelog 2018: an XML file or a table lists every day's minutes, in local time, with their pictures."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from firstrun.datasets.benchmark import Inspection
from firstrun.datasets.lifelog import minute_table, photo_folder
from firstrun.datasets.lifelog.spans import MINUTES, Span
from firstrun.datasets.lifelog.topics import Topic, read_topics
from firstrun.errors import FileError, abbreviated, quoted
from firstrun.io import xmlfiles
from firstrun.io.files import (
    MB,
    existing_folder,
    is_litter,
    nothing_here,
    only_one,
    read_text,
    walk,
)
from firstrun.io.tables import as_number, as_whole, recognised
from firstrun.io.terminal import warn
from firstrun.media.capture import parse_stamp, time_in_name

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

MAX_DAYS, MAX_BYTES = 5000, 4096 * MB
SOURCE = "The collection comes from imageclef.org, by signed agreement; `firstrun demo` makes a small one"
MINUTE = np.dtype(
    [
        ("place", "i4"),
        ("movement", "i4"),
        ("music", "?"),
        ("pulse", "f4"),
        ("lat", "f4"),
        ("lon", "f4"),
    ]
)
_NUMBERS = {"heartrate": "pulse", "hr": "pulse", "latitude": "lat", "lat": "lat"}
_NUMBERS |= dict.fromkeys(("longitude", "lon", "lng", "long"), "lon")


def _codes() -> dict[str, int]:
    return defaultdict(count(1).__next__, {"": 0})


@dataclass
class Collection:
    """A lifelog's (days, 1440) `minutes`, and its pictures. A slot is day * 1440 + minute; an id may be empty."""

    metadata: Path
    days: list[date] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    minutes: Any = field(default_factory=list)
    places: dict[str, int] = field(default_factory=_codes)
    movements: dict[str, int] = field(default_factory=_codes)
    ids: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    slots: Any = field(default_factory=list)

    @cached_property
    def listable(self) -> np.ndarray:
        """The pictures that a run can name: the first of each id."""
        first = {
            identifier.lower(): row
            for row, identifier in reversed(list(enumerate(self.ids)))
            if identifier
        }
        return np.isin(np.arange(len(self.ids)), list(first.values()))

    @cached_property
    def dated(self) -> np.ndarray:
        """False for the days that only hold a plain folder's undated photos."""
        return np.array([day != photo_folder.UNDATED for day in self.days])

    @property
    def has_log(self) -> bool:
        """Whether any minute has a place or a movement."""
        return len(self.places) > 1 or len(self.movements) > 1

    @cached_property
    def has_pictures(self) -> bool:
        """Whether any picture's file is there."""
        return any(path.exists() for path in self.paths)

    @property
    def fingerprint(self) -> list[object]:
        """What the metadata says, as far as a model depends on it."""
        names = np.array(list(self.places))[self.minutes["place"].ravel()[self.slots]]
        return [
            self.ids,
            self.slots.tolist(),
            list(map(str, self.days)),
            self.users,
            names.tolist(),
        ]

    def allowed(self, topic: Topic) -> np.ndarray:
        """Return (days, minutes): true within the topic's span, and at one of its `places` if it names any."""
        own_days = np.array(
            [not (user and topic.user) or user == topic.user for user in self.users]
        )
        own_days &= [topic.span.has_day(day) for day in self.days]
        own_days &= self.dated | (topic.span == Span())
        inside = np.outer(own_days, topic.span.minutes())
        if not topic.places:
            return inside
        wanted = [f" {plain_words(place)} " for place in topic.places]
        named = np.array(
            [any(place in f" {plain_words(name)} " for place in wanted) for name in self.places]
        )
        return inside & named[self.minutes["place"]]

    def clock(self, slot: int) -> str:
        day, minute = divmod(int(slot), MINUTES)
        return (
            f"{self.days[day]} {minute // 60:02}:{minute % 60:02}" if self.dated[day] else "undated"
        )


def plain_words(text: str) -> str:
    """Return the text in lower case, without accents or punctuation."""
    bare = "".join(
        c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c)
    )
    return " ".join(re.findall(r"[^\W_]+", bare))


def _lists_days(path: Path) -> bool:
    """Judge an XML file by its start. An empty or damaged one counts, so that its fault is named."""
    with path.open("rb") as file:
        start = file.read(MB).replace(b"\0", b"")
    return (
        not start.strip()
        or bool(re.search(rb"(?i)<(\w+:)?(users?|days?)[\s>]", start))
        or b"<" not in start
    )


def find_metadata(folder: Path) -> Path | None:
    for depth in ("", "*/", "*/*/"):
        tables = sorted(existing_folder(folder).glob(f"{depth}*.[xX][mM][lL]"))
        tables = [
            p
            for p in tables
            if "metadata" in p.name.lower() and not any(map(is_litter, p.relative_to(folder).parts))
        ]
        if table := only_one(
            folder, recognised(tables, _lists_days, "users or days of a lifelog"), "metadata files"
        ):
            return table
    return None


class _Reader:
    def __init__(self, folder: Path, metadata: Path) -> None:
        self.folder, self.collection = folder, Collection(metadata)
        self.listing = cache(self._listing)

    def error(self, element: "Element", message: str) -> FileError:
        return FileError(self.collection.metadata, message, element.sourceline)

    def _listing(self, inner: str, user: str, directory: str) -> tuple[Path, dict[str, str]]:
        """Return where a day's pictures lie, and their names in lower case. The XML may or may not give the `u1/`."""
        bases = dict.fromkeys([self.collection.metadata.parent, self.folder])
        for home in (
            base / part
            for base in bases
            for part in (inner or directory, f"{user}/{inner or directory}")
        ):
            if home.is_dir():
                return home, {entry.name.lower(): entry.name for entry in os.scandir(home)}
        return self.collection.metadata.parent / inner, {}

    def inside(self, element: "Element", text: str) -> str:
        path = posixpath.normpath(text.replace("\\", "/").lstrip("/") or ".")
        if path.split("/")[0] == ".." or re.match(r"\w:", path):
            raise self.error(
                element,
                f"the path {quoted(text)} leads out of the data folder; make it relative to it",
            )
        return path

    def day(self, element: "Element") -> None:
        collection = self.collection
        own = {xmlfiles.tag(child): xmlfiles.text_of(child) for child in element.iterchildren("*")}
        written = own.get("date") or element.get("date", "")
        if (midnight := parse_stamp(f"{re.split('[T ]', written)[0]} 0:00")) is None:
            raise self.error(
                element, f"the day's date {quoted(written)} must be written like 2016-08-15"
            )
        user = next(
            (up.get("id", "") for up in element.iterancestors() if xmlfiles.tag(up) == "user"), ""
        ).lower()
        if len(collection.days) == MAX_DAYS:
            raise self.error(element, f"over the limit of {MAX_DAYS} days; split the collection")
        directory = own.get("imagedirectory") or own.get("imagesdirectory", "")
        homes = self.inside(element, user or "u1"), self.inside(element, directory)
        collection.minutes.append(minutes := np.zeros(MINUTES, MINUTE))
        for minute in element.iter(*xmlfiles.spellings("minute")):
            if not len(minute):
                continue
            number = as_whole(
                next((value for key, value in minute.items() if key.lower() == "id"), "")
            )
            if number is None or number >= MINUTES:
                raise self.error(minute, "a minute needs an id from 0 to 1439")
            self.minute(minute, minutes[number], len(collection.days) * MINUTES + number, homes)
        collection.days.append(midnight.date())
        collection.users.append(user)

    def minute(
        self, element: "Element", record: np.void, slot: int, homes: tuple[str, str]
    ) -> None:
        collection = self.collection
        for child in element.iterchildren("*"):
            name = xmlfiles.tag(child)
            if name in ("images", "image"):
                for image in child.iterchildren("*") if name == "images" else [child]:
                    self.picture(image, slot, homes)
                continue
            tags = xmlfiles.leaves(child) | {name: xmlfiles.text_of(child)}
            if name == "location":
                record["place"] = collection.places[tags.get("name") or tags[name]]
            elif name == "activity":
                record["movement"] = collection.movements[tags[name].lower()]
            elif name == "music":
                record["music"] = any(tags.values())
            for key in tags.keys() & _NUMBERS.keys():
                record[_NUMBERS[key]] = min(max(as_number(tags[key]) or 0, -1e3), 1e3)

    def picture(self, element: "Element", slot: int, homes: tuple[str, str]) -> None:
        tags = xmlfiles.leaves(element)
        if "imagepath" in tags:
            inner, name = posixpath.split(self.inside(element, tags["imagepath"]))
            home, names = self.listing(inner, *homes)
            self.collection.paths.append(home / names.get(name.lower(), name))
        elif "imageid" in tags:
            self.collection.paths.append(
                self.folder
                / "(no image-path)"
                / tags["imageid"].replace("/", "_").replace("\\", "_")
            )
        else:
            return
        if re.search(r'[,"\s]', identifier := tags.get("imageid", "")):
            raise self.error(
                element,
                f"the id {quoted(identifier)} holds a comma, quote or space, which a run cannot carry",
            )
        self.collection.ids.append(identifier)
        self.collection.slots.append(slot)


def _photos_in(folder: Path) -> list[Path]:
    """Return the photos that can be decoded. Raw files are named, unless each has such a twin."""
    from firstrun.media.photos import ENDINGS, RAW_ENDINGS

    files = walk(folder, ENDINGS + RAW_ENDINGS)
    photos = [path for path in files if path.suffix.lower() in ENDINGS]
    developed = {path.with_suffix("") for path in photos}
    if raw := [path.name for path in files if path.with_suffix("") not in developed]:
        warn(
            f"{folder}: passed over {len(raw)} raw photo(s), such as {abbreviated(raw, 3)}; export them as JPEG"
        )
    return photos


def _of_table(folder: Path, table: Path) -> Collection:
    """Read the table by the minute. Its pictures are those that it lists, or else the folder's, by their times."""
    collection, photos = Collection(table), _photos_in(folder)
    files, rows = (
        {path.stem.lower(): path for path in photos},
        list(minute_table.read_minutes(table)),
    )
    days = {own: n for n, own in enumerate(sorted({(row.user, row.local.date()) for row in rows}))}
    if len(days) > MAX_DAYS:
        raise FileError(table, f"over the limit of {MAX_DAYS} days; split the collection")
    collection.users, collection.days = [user for user, _ in days], [day for _, day in days]
    collection.minutes = list(minutes := np.zeros((len(days), MINUTES), MINUTE))
    by_local: dict[datetime | None, int] = {}
    by_utc: dict[datetime | None, int] = {}
    for row in rows:
        slot = days[row.user, row.local.date()] * MINUTES + 60 * row.local.hour + row.local.minute
        by_local[row.local] = by_utc[row.utc] = slot
        place = collection.places[row.cells.get("name", "")]
        movement = collection.movements[row.cells.get("activity", "").lower()]
        numbers = (as_number(row.cells.get(key, "")) or 0 for key in ("pulse", "lat", "lon"))
        minutes.flat[slot] = (
            place,
            movement,
            bool(row.cells.get("song")),
            *np.clip(list(numbers), -1e3, 1e3),
        )
        for name in row.pictures:
            collection.ids.append(name)
            collection.paths.append(
                files.get(Path(name).stem.lower(), folder / f"{Path(name).name}.jpg")
            )
            collection.slots.append(slot)
    if not collection.ids:
        times = photo_folder.local_times(folder, photos)
        for path, name, time in zip(
            photos, photo_folder.identifiers(photos, folder), times, strict=True
        ):
            # The collection's own names, such as 20160815_050835_000.jpg, are in UTC.
            in_utc = (
                len(by_utc) > 1
                and re.fullmatch(r"\d{8}_\d{6}_\d{3}", path.stem)
                and time_in_name(path)
            )
            time, slots = (in_utc, by_utc) if in_utc else (time, by_local)
            if time and (minute := time.replace(second=0, microsecond=0)) in slots:
                collection.ids.append(name)
                collection.paths.append(path)
                collection.slots.append(slots[minute])
        if lost := len(photos) - len(collection.ids):
            warn(f"{table}: passed over {lost} photo(s) that were taken in none of its minutes")
    return collection


def _of_photos(folder: Path, limit: int | None) -> Collection:
    if not (photos := _photos_in(folder)[:limit]):
        raise nothing_here(folder, "a *metadata*.xml, a table by the minute, or photos", SOURCE)
    times = photo_folder.local_times(folder, photos)
    if undated := [photo.name for photo, time in zip(photos, times, strict=True) if time is None]:
        warn(
            f"{folder}: no capture time for {abbreviated(undated, 4)}; ADLT, and topics with a span, pass over them"
        )
    days, slots = photo_folder.days_and_slots(times)
    if len(days) > MAX_DAYS:
        raise FileError(
            folder, f"its photos are over the limit of {MAX_DAYS} days; split the folder"
        )
    order = sorted(range(len(photos)), key=lambda row: (slots[row], times[row]))
    paths = [photos[row] for row in order]
    ids = photo_folder.identifiers(paths, folder)
    minutes = np.zeros((len(days), MINUTES), MINUTE)
    return Collection(
        folder, days, [""] * len(days), minutes, ids=ids, paths=paths, slots=np.array(slots)[order]
    )


def read_collection(folder: Path, limit: int | None = None) -> Collection:
    """Read the organisers' layout, or a plain folder of photos. Pictures come in the order of days and minutes."""
    if metadata := find_metadata(folder):
        reader = _Reader(folder, metadata)
        collection = reader.collection
        for element in xmlfiles.stream(metadata, "day", MAX_BYTES):
            reader.day(element)
    elif table := minute_table.find_table(folder):
        collection = _of_table(folder, table)
    else:
        return _of_photos(folder, limit)
    if not (collection.ids or collection.has_log):
        raise FileError(
            collection.metadata,
            "lists no pictures, places or movement for its minutes; is it the right file?",
        )
    entries = Counter(zip(collection.users, collection.days, strict=True))
    if repeated := [day for (_, day), count in entries.items() if count > 1]:
        raise FileError(
            collection.metadata, f"lists {abbreviated(repeated)} twice; merge each day's entries"
        )
    order = np.argsort(collection.slots, kind="stable")[:limit]
    collection.ids, collection.paths = (
        [collection.ids[n] for n in order],
        [collection.paths[n] for n in order],
    )
    collection.slots, collection.minutes = (
        np.array(collection.slots, int)[order],
        np.stack(collection.minutes),
    )
    return collection


def read_ids(data: Path) -> set[str]:
    """Return the pictures' ids, from the collection's folder or from the organisers' list."""
    if data.is_dir():
        return set(read_collection(data).ids) - {""}
    return set(re.findall(r'[^\s,;"]+', read_text(data, 256 * MB)))


def items(data: Path) -> list[str]:
    """Return each picture's id, which may be empty."""
    return read_collection(data).ids


def inspect(data: Path, topics: Path | None = None) -> Inspection:
    collection = read_collection(data)
    minutes = collection.minutes.ravel()
    days = [str(day) for day, dated in zip(collection.days, collection.dated, strict=True) if dated]

    def counted(names: dict[str, int], key: str) -> dict[str, int]:
        counts = Counter(
            dict(zip(names, np.bincount(minutes[key], minlength=len(names)).tolist(), strict=True))
        )
        return {name: total for name, total in counts.most_common(21) if name}

    facts: dict[str, object] = {
        "days": len(days),
        "first_day": min(days, default=None),
        "last_day": max(days, default=None),
        "pictures": len(collection.ids),
        "pictures_without_id": collection.ids.count(""),
        "minutes_with_pictures": len(np.unique(collection.slots)),
        "minutes_with_music": int(minutes["music"].sum()),
        "minutes_with_heart_rate": int(np.count_nonzero(minutes["pulse"])),
        "minutes_with_gps": int(np.count_nonzero(minutes["lat"])),
        "minutes_by_place": counted(collection.places, "place"),
        "minutes_by_movement": counted(collection.movements, "movement"),
    }
    if topics:
        facts["topics"] = {
            str(t.number): {"about": t.name, "span": str(t.span)} for t in read_topics(topics)
        }
    facts["has_picture_files"] = collection.has_pictures
    return Inspection(
        facts, photos=collection.paths if collection.has_pictures or not collection.has_log else ()
    )
