"""The baseline's settings and options."""

from dataclasses import dataclass

from firstrun.baseline import Baseline
from firstrun.config import Settings, setting
from firstrun.datasets.benchmark import Option
from firstrun.models import events


@dataclass(frozen=True)
class EventSettings(Settings):
    fallback: str = setting(
        "none", "for a gallery with no evidence: NA, or its own clock", scope="decision", choices=("none", "clock")
    )
    photo_window: float = setting(
        20.0, "seconds that two photos of one view typically lie apart", scope="decision", least=0.1
    )
    gap: float | None = setting(
        None, "seconds without media that end a sub-event; found from the event if unset", scope="decision", least=1
    )


BASELINE = Baseline(
    settings=EventSettings,
    pipeline=lambda: events.pipeline,
    report=lambda: events.report,
    options=(Option("truth", ("train",), "the event's true offsets; without it, training uses degraded copies"),),
    writes_offsets=True,
    needs_training=False,
)
