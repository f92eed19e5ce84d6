"""A frame, what is said of it, and the names of rooms and objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

from firstrun.datasets.placement import UNPLACED, Placement

ROOMS = (
    "Corridor",
    "Hall",
    "ProfessorOffice",
    "StudentOffice",
    "TechnicalRoom",
    "Toilet",
    "Secretary",
    "VisioConference",
    "Warehouse",
    "ElevatorArea",
)
OBJECTS = ("Extinguisher", "Chair", "Printer", "Bookshelf", "Urinal", "Trash", "Phone", "Fridge")
# A run's word for abstaining. It is the one room of a model that has learned only objects.
NO_ROOM = "Unknown"
# The task page misspells this room, so the first name is inferred, and a run may use any of them.
VISIO_SPELLINGS = ("VisioConference", "VisioConferene", "Videoconference")
# Each official name, by its spellings in lower case.
_SPELLINGS = {
    **{name.lower(): name for name in (*ROOMS, *OBJECTS)},
    **{name.lower(): VISIO_SPELLINGS[0] for name in VISIO_SPELLINGS},
    # As the organisers' .mat files have them.
    "hallentrance": "Hall",
    "professorroom": "ProfessorOffice",
    "studentsroom": "StudentOffice",
    "bookself": "Bookshelf",
}


@dataclass(frozen=True)
class Answer:
    """What is said of a frame, by a run or by the truth."""

    room: str | None  # None abstains; or, in a truth, only the objects are labelled.
    objects: frozenset[str]  # Those in view.


@dataclass(frozen=True)
class Frame:
    """One Kinect frame: its two files and, if it is labelled, its true answer."""

    number: int  # As a run gives it, from 1.
    photo: Path
    cloud: Path  # NO_DEPTH if the frame has none.
    truth: Answer | None = None
    placement: Placement = UNPLACED  # Its group and fold, if a table gives them.


@dataclass(frozen=True)
class Labels:
    """The names of the rooms and of the objects, in the order of a model's outputs."""

    rooms: Sequence[str]
    objects: Sequence[str]

    @classmethod
    def named_in(cls, answers: Iterable[Answer]) -> "Labels":
        """Return the rooms and the objects that any of the answers names, sorted."""
        rooms = set()
        objects: set[str] = set()
        for answer in answers:
            if answer.room:
                rooms.add(answer.room)
            objects.update(answer.objects)
        return cls(sorted(rooms), sorted(objects))

    def answer(self, room: int | None, seen: Iterable[object]) -> Answer:
        """Return the answer for a position in `rooms`, and a truth value for each of `objects`."""
        room_name = None if room is None or self.rooms[room] == NO_ROOM else self.rooms[room]
        return Answer(room_name, frozenset(compress(self.objects, seen)))


@dataclass(frozen=True)
class Configuration:
    """What a Configuration*.mat or a labels.csv lists."""

    path: Path
    labels: Labels
    training: list[Frame]
    test: list[Frame]
    validation: list[Frame] = field(default_factory=list)  # Only a table can have these.


def official(name: str) -> str:
    """Return a name as a run spells it: the task page's word for it, and never with a space."""
    name = "".join(name.split())
    return _SPELLINGS.get(name.lower(), name)
