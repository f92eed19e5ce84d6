"""The places' page: the route over time, the confusions that cost the points, and their frames."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from firstrun.datasets.places import runs
from firstrun.datasets.places.records import UNKNOWN, read_sequence
from firstrun.datasets.places.scoring import score_files
from firstrun.datasets.room_points import NO_ANSWER, room_points
from firstrun.datasets.scores import Scores
from firstrun.report.parts import (
    BAD,
    FAINT,
    INK,
    Card,
    Run,
    Scale,
    Section,
    confusion,
    costliest,
    loss_table,
    short,
    thumbnail,
)

_SHOWN = 10
Answers = Mapping[int, str | None]


def _route(answers: Mapping[str, Answers], truth: Answers, scores: Mapping[str, Scores]) -> Section:
    rooms = sorted({room for said in (truth, *answers.values()) for room in said.values() if room} - {UNKNOWN})
    levels = {room: n for n, room in enumerate([None, UNKNOWN, *rooms])}
    route = Section("The route over time", "The grey band is the truth, and red answers are wrong." if truth else "")
    with route.figure(10, len(answers) * (0.9 + 0.22 * len(levels)), len(answers), sharex=True, squeeze=False) as grid:
        for axes, (name, said) in zip(grid[:, 0], answers.items(), strict=True):
            axes.scatter(list(truth), [levels[room] for room in truth.values()], 110, FAINT, "s")
            colours = [BAD if room and truth.get(frame, room) != room else INK for frame, room in said.items()]
            axes.scatter(list(said), [levels[room] for room in said.values()], 9, colours)
            axes.set_yticks(list(levels.values()), [short(room or NO_ANSWER) for room in levels])
            axes.set_title(f"{name}: {scores[name].score:g}" if scores else name, loc="left")
        grid[-1, 0].set_xlabel("frame")
    return route


def _photos(run: Run) -> Mapping[int, Path | None]:
    if run.details:
        return dict(enumerate(map(run.file, run.details["photos"]), 1))
    return dict(enumerate(read_sequence(run.data).photos, 1)) if run.data else {}


def scale(run: Run, scores: Scores) -> Scale:
    room = Counter(item["true_room"] for item in scores.items).most_common(1)[0][0]
    trivial = sum(room_points(room, item["true_room"]) for item in scores.items)
    return Scale(
        scores.metrics["maximum"], max(trivial, 0.0), f"{room if trivial > 0 else 'no answer'} for every frame"
    )


def cards(run: Run, names: Sequence[object]) -> list[Card]:
    photos, items = _photos(run), {item["frame"]: item for item in run.scores.items} if run.scores else {}
    return [
        Card(
            f"Frame {name}",
            [f"said: {own['room'] or NO_ANSWER}", f"true: {own['true_room']}"],
            [thumbnail(photos.get(own["frame"]))],
        )
        for name, own in ((name, items[name]) for name in names)
    ]


def sections(run: Run) -> Iterator[Section]:
    paths = dict(zip(("obligatory", "optional"), map(run.sibling, run.benchmark.run_files), strict=True))
    paths = {name: path for name, path in paths.items() if path.exists()} or {"the run": run.path}
    answers = {name: runs.read(path) for name, path in paths.items()}
    scores = {name: score_files(path, run.truth, **run.options) for name, path in paths.items() if run.truth}
    items = run.scores.items if run.scores else []
    truth = {item["frame"]: item["true_room"] for item in items}
    yield _route(answers, truth, scores)

    own = next((name for name, path in paths.items() if path == run.path), next(iter(paths)))
    said, photos = answers[own], _photos(run)
    sure = dict(enumerate(run.details[own].max(1), 1)) if own in run.details else {}

    def card(frame: int) -> Card:
        lines = [f"said: {said.get(frame) or NO_ANSWER}" + (f" ({sure[frame]:.0%})" if frame in sure else "")]
        lines += [f"true: {truth[frame]}"] if truth else []
        right = said.get(frame) == truth[frame] if truth else None
        return Card(f"Frame {frame}", lines, [thumbnail(photos.get(frame))], right)

    if wrong := costliest(sorted(items, key=lambda item: -sure.get(item["frame"], 0))):
        tables = [
            loss_table("true room", items, lambda item: item["true_room"]),
            loss_table("true → answer", items, lambda item: f"{item['true_room']} → {item['room'] or NO_ANSWER}"),
        ]
        yield Section("Where the points go", tables=tables)
        cards = [card(item["frame"]) for item in wrong[:_SHOWN]]
        yield Section("Costliest frames", "Of those that cost the same, the surest come first.", cards=cards)
    else:
        yield Section("Some frames", cards=[card(frame) for frame in list(said)[:: len(said) // _SHOWN + 1]])
    for name, each in scores.items():
        yield confusion(each.metrics["confusion"], f"Confusion: {name}")
