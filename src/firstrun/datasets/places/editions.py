"""The editions of this benchmark."""

from collections.abc import Iterable

from firstrun.datasets import places
from firstrun.datasets.benchmark import SCORING, Benchmark, Option


def _rooms(names: str | Iterable[str]) -> list[str]:
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)


ROBOT2009 = Benchmark(
    name="robot2009",
    title="Robot Vision 2009: known and unknown rooms, frame by frame and over time",
    run_files=(".results", "_optional.results"),
    headline="total",
    unit="stretch of frames",
    official_format=False,
    splits=("room",),
    split=lambda scores, by: places.scoring.split(scores, by),
    records=lambda: places.records,
    runs=lambda: places.runs,
    scoring=lambda: places.scoring,
    make_demo=lambda folder: places.demo.make(folder),
    class_name=lambda name: places.records.room_code(name),
    implied_classes=("UK",),
    options=(
        Option("validation", ("train",), "a labelled sequence that calibrates the model"),
        Option(
            "known_rooms",
            ("check", *SCORING),
            "the training rooms; else the run's own, or IDOL2's",
            "A,B,C",
            _rooms,
        ),
    ),
)
