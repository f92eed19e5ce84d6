"""What the cache needs to know about a kind of file."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

NO_DEPTH = Path("(no depth)")  # The depth file of a frame that is listed without one.


@dataclass(frozen=True)
class Decoder(ABC):
    """Turns a file into an array of fixed shape.

    Its class's name, its fields and its version are its key in the cache.

    Attributes:
        size: the side of the square picture, in pixels.
        noun: what the files are called in messages, in the plural.
        version: raise it when `decode` or `check_file` changes, so that old results are not used.
        cost: the time to decode one frame, in photos. It tells whether a job is worth starting
            processes for.
    """

    size: int

    noun: ClassVar[str]
    dtype: ClassVar[type] = np.uint8
    channels: ClassVar[int] = 3
    version: ClassVar[int] = 1
    cost: ClassVar[float] = 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one file's array."""
        return (self.size, self.size, self.channels)

    @staticmethod
    @abstractmethod
    def check_file(path: Path) -> bytes | None:
        """Raise FileError for a missing, empty or cut file, at much less cost than decoding it.

        Returns:
            The file's bytes if it has read them, so that the digest need not read them again.
        """

    @abstractmethod
    def decode(self, path: Any) -> np.ndarray:
        """Return the file's array, of this `shape` and `dtype`; or raise FileError.

        The decoders of photos and of depth also take a picture in memory.
        """

    @property
    def recipe(self) -> dict[str, Any]:
        """All that decides a file's array, apart from the file."""
        return {"decoder": f"{type(self).__name__}/{self.version}", **asdict(self)}
