"""A frame, what is said of it, and the names of rooms and objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

ROOMS = (
    *("Corridor", "Hall", "ProfessorOffice", "StudentOffice", "TechnicalRoom"),
    *("Toilet", "Secretary", "VisioConference", "Warehouse", "ElevatorArea"),
)
OBJECTS = ("Extinguisher", "Chair", "Printer", "Bookshelf", "Urinal", "Trash", "Phone", "Fridge")
VISIO_SPELLINGS = ("VisioConference", "VisioConferene", "Videoconference")
_SPELLINGS = {
    **{name.lower(): name for name in (*ROOMS, *OBJECTS)},
    **{name.lower(): VISIO_SPELLINGS[0] for name in VISIO_SPELLINGS},
    "hallentrance": "Hall",
    "professorroom": "ProfessorOffice",
    "studentsroom": "StudentOffice",
    "bookself": "Bookshelf",
}


@dataclass(frozen=True)
class Answer:
    """What is said of a frame, by a run or by the truth. A room of None abstains."""

    room: str | None
    objects: frozenset[str]


@dataclass(frozen=True)
class Frame:
    number: int
    photo: Path
    cloud: Path
    truth: Answer | None = None


@dataclass(frozen=True)
class Labels:
    rooms: Sequence[str]
    objects: Sequence[str]

    def answer(self, room: int | None, seen: Iterable[object]) -> Answer:
        """Return the answer for a room's position, and a truth value for each object."""
        return Answer(
            None if room is None else self.rooms[room], frozenset(compress(self.objects, seen))
        )


@dataclass(frozen=True)
class Configuration:
    path: Path
    labels: Labels
    training: list[Frame]
    test: list[Frame]


def official(name: str) -> str:
    """Return a name as a run spells it: the task page's word for it, and never with a space."""
    name = "".join(name.split())
    return _SPELLINGS.get(name.lower(), name)
