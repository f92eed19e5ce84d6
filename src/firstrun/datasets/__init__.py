"""A folder -> typed records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstrun.errors import Fault

if TYPE_CHECKING:
    from firstrun.media.decoder import Decoder


@dataclass
class Inspection:
    """What `inspect` tells: numbers and tables, as in `Scores.metrics`; faults; and the media left to be screened."""

    facts: dict[str, Any]
    faults: list[Fault] = field(default_factory=list)
    media: Sequence[tuple[Sequence[Path], "type[Decoder]"]] = ()
