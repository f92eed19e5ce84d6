"""The places' page: the route over time, the confusions that cost the points, and their frames."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from firstrun.datasets.places import runs
from firstrun.datasets.places.records import UNKNOWN, read_sequence
from firstrun.datasets.places.scoring import score_files
from firstrun.datasets.room_points import NO_ANSWER, room_points
from firstrun.datasets.scores import Scores
from firstrun.report import parts
from firstrun.report.parts import BAD, FAINT, INK, Card, Run, Scale, Section

_SHOWN = 10
Answers = Mapping[int, str | None]


def _route(answers: Mapping[str, Answers], truth: Answers, scores: Mapping[str, Scores]) -> Section:
    rooms = sorted(
        {room for said in (truth, *answers.values()) for room in said.values() if room} - {UNKNOWN}
    )
    levels = {room: n for n, room in enumerate([None, UNKNOWN, *rooms])}
    route = Section(
        "The route over time",
        "The grey band is the truth, and red answers are wrong." if truth else "",
    )
    with route.figure(
        10, len(answers) * (0.9 + 0.22 * len(levels)), len(answers), sharex=True, squeeze=False
    ) as grid:
        for axes, (name, said) in zip(grid[:, 0], answers.items(), strict=True):
            axes.scatter(list(truth), [levels[room] for room in truth.values()], 110, FAINT, "s")
            colours = [
                BAD if room and truth.get(frame, room) != room else INK
                for frame, room in said.items()
            ]
            axes.scatter(list(said), [levels[room] for room in said.values()], 9, colours)
            axes.set_yticks(
                list(levels.values()), [parts.short(room or NO_ANSWER) for room in levels]
            )
            axes.set_title(f"{name}: {scores[name].score:g}" if scores else name, loc="left")
        grid[-1, 0].set_xlabel("frame")
    return route


def scale(run: Run, scores: Scores) -> Scale:
    """Return the maximum, and the score of the best room for every frame."""
    room = Counter(item["true_room"] for item in scores.items).most_common(1)[0][0]
    trivial = max(0.0, sum(room_points(room, item["true_room"]) for item in scores.items))
    return Scale(
        scores.metrics["maximum"], trivial, f"{room if trivial else 'no answer'} for every frame"
    )


def _sureness(run: Run) -> dict[int, float]:
    """Return the probability of each frame's answer, if the run's details have it."""
    own = "optional" if run.path.name.endswith(run.benchmark.run_files[1]) else "obligatory"
    return dict(enumerate(run.details[own].max(1), 1)) if run.details else {}


def cards(run: Run, names: Sequence[int]) -> list[Card]:
    """Return each frame's photo, with its answer and its truth."""
    photos: list[Path | None] = list(map(run.file, run.details.get("photos", ())))
    photos = photos or ([*read_sequence(run.data).photos] if run.data else [])
    said, sure, shown = runs.read(run.path), _sureness(run), []
    for frame in names:
        item, photo = run.items.get(frame), photos[frame - 1] if frame <= len(photos) else None
        lines = [
            f"said: {said.get(frame) or NO_ANSWER}"
            + (f" ({sure[frame]:.0%})" if frame in sure else "")
        ]
        lines += [f"true: {item['true_room']}"] if item else []
        shown.append(
            Card(
                f"Frame {frame}",
                lines,
                [parts.thumbnail(photo)],
                not item["lost"] if item else None,
            )
        )
    return shown


def sections(run: Run) -> Iterator[Section]:
    paths = dict(
        zip(("obligatory", "optional"), map(run.sibling, run.benchmark.run_files), strict=True)
    )
    paths = {name: path for name, path in paths.items() if path.exists()} or {"the run": run.path}
    scores = {
        name: score_files(path, run.truth, **run.options)
        for name, path in paths.items()
        if run.truth
    }
    items, sure = run.items.values(), _sureness(run)
    truth = {item["frame"]: item["true_room"] for item in items}
    yield _route({name: runs.read(path) for name, path in paths.items()}, truth, scores)
    if wrong := parts.costliest(sorted(items, key=lambda item: -sure.get(item["frame"], 0))):
        by_room = parts.loss_table("true room", items, lambda item: item["true_room"])
        by_pair = parts.loss_table(
            "true → answer", items, lambda i: f"{i['true_room']} → {i['room'] or NO_ANSWER}"
        )
        yield Section("Where the points go", tables=[by_room, by_pair])
        shown = cards(run, [item["frame"] for item in wrong[:_SHOWN]])
        yield Section(
            "Costliest frames", "Of those that cost the same, the surest come first.", cards=shown
        )
    else:
        yield Section("Some frames", cards=cards(run, parts.spread(runs.read(run.path), _SHOWN)))
    for name, each in scores.items():
        yield parts.confusion(each.metrics["confusion"], f"Confusion: {name}")
