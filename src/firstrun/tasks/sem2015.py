from dataclasses import dataclass

from firstrun.config import Settings, setting
from firstrun.errors import InputError, quoted
from firstrun.tables import as_number
from firstrun.tasks import SCORING, Option, Task


@dataclass(frozen=True)
class Sem2015Settings(Settings):
    fallback: str = setting(
        "none", "for a gallery with no evidence: NA, or its own clock", scope="decision", choices=("none", "clock")
    )
    photo_window: float = setting(
        20.0, "seconds that two photos of one view typically lie apart", scope="decision", least=0.1
    )
    gap: float | None = setting(
        None, "seconds without media that end a sub-event; found from the event if unset", scope="decision", least=1
    )


def _seconds(given: object) -> float:
    if (seconds := as_number(str(given))) is None or seconds <= 0:
        raise InputError(f"--emax must be a number of seconds above 0, not {quoted(str(given))}")
    return seconds


TASK = Task(
    name="sem2015",
    title="MediaEval SEM 2015: each gallery's clock offset, and the sub-events",
    settings=Sem2015Settings,
    run_files=("_offsets.txt", "_clusters.txt"),
    headline="precision",
    unit="gallery",
    official_format=False,
    needs_training=False,
    scored_files=1,
    options=(
        Option("reference", ("predict", "check", *SCORING), "the reference gallery; the first by default", "NAME", str),
        Option("emax", SCORING, "the largest error that counts as synchronised; 1800 by default", "SECONDS", _seconds),
        Option("truth", ("train",), "the event's true offsets; without it, training uses degraded copies"),
    ),
)
