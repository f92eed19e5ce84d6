"""What the cache needs to know about a kind of file."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

NO_DEPTH = Path("(no depth)")  # The depth file of a frame that is listed without one.


@dataclass(frozen=True)
class Decoder(ABC):
    """Turns a file into an array of fixed shape. Its fields and version are its key in the cache."""

    size: int

    noun: ClassVar[str]
    dtype: ClassVar[type] = np.uint8
    channels: ClassVar[int] = 3
    version: ClassVar[int] = 1
    # Of decoding one frame, in photos. It tells whether a job is worth starting processes for.
    cost: ClassVar[float] = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size, self.size, self.channels)

    @staticmethod
    @abstractmethod
    def check_file(path: Path) -> bytes | None:
        """Raise FileError for a missing, empty or cut file, at much less than the cost of decoding it.

        Returns the file's bytes if it has read them, so that they need not be read again for the digest.
        """

    @abstractmethod
    def decode(self, path: Path) -> np.ndarray: ...

    @property
    def recipe(self) -> dict[str, Any]:
        return {"decoder": f"{type(self).__name__}/{self.version}", **asdict(self)}
