"""The places' page: the route over time, the confusions that cost the points, and their frames."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from firstrun.datasets.places import runs
from firstrun.datasets.places.records import UNKNOWN, read_sequence
from firstrun.datasets.places.scoring import score_files
from firstrun.datasets.room_points import NO_ANSWER, room_points
from firstrun.datasets.scores import Scores
from firstrun.report import parts
from firstrun.report.parts import BAD, FAINT, INK, Card, Item, Run, Scale, Section

_SHOWN_FRAMES = 10
Answers = Mapping[int, str | None]  # By the frame's number.


def scale(run: Run, scores: Scores) -> Scale:
    """Return the maximum, and the score of the best answer that is the same for every frame."""
    true_rooms = [item["true_room"] for item in scores.items]
    [(commonest, _)] = Counter(true_rooms).most_common(1)
    trivial = max(0.0, sum(room_points(commonest, room) for room in true_rooms))
    answer = commonest if trivial else "no answer"
    return Scale(scores.metrics["maximum"], trivial, f"{answer} for every frame")


def cards(run: Run, names: Sequence[int]) -> list[Card]:
    """Return the photos of the frames with these numbers, with their answers and their truth."""
    photos = _photos(run)
    answers = runs.read(run.path)
    confidences = _confidences(run)

    frame_cards = []
    for frame in names:
        said = f"said: {answers.get(frame) or NO_ANSWER}"
        if frame in confidences:
            said += f" ({confidences[frame]:.0%})"

        lines = [said]
        is_right = None
        item = run.items.get(frame)
        if item:
            lines.append(f"true: {item['true_room']}")
            is_right = not item["lost"]

        photo = photos[frame - 1] if frame <= len(photos) else None
        frame_cards.append(Card(f"Frame {frame}", lines, [parts.thumbnail(photo)], is_right))
    return frame_cards


def _photos(run: Run) -> Sequence[Path | None]:
    """Return the frames' photos in order: by the run's details, or else from the data folder."""
    photos = [run.file(relative) for relative in run.details.get("photos", ())]
    if not photos and run.data:
        return read_sequence(run.data).photos
    return photos


def _confidences(run: Run) -> dict[int, float]:
    """Return the probability of each frame's likeliest answer, if the run has details."""
    if not run.details:
        return {}
    is_optional = run.path.name.endswith(run.benchmark.run_files[1])
    probabilities = run.details["optional" if is_optional else "obligatory"]
    return dict(enumerate(probabilities.max(axis=1), start=1))


def sections(run: Run) -> Iterator[Section]:
    """Yield the page's sections. The route and the confusions are shown for both runs."""
    paths = _run_files(run)
    scores = {}
    if run.truth:
        for name, path in paths.items():
            scores[name] = score_files(path, run.truth, **run.options)

    answers = {name: runs.read(path) for name, path in paths.items()}
    truth = {item["frame"]: item["true_room"] for item in run.items.values()}
    yield _route(answers, truth, scores)
    yield from _frame_sections(run)
    for name, run_scores in scores.items():
        yield parts.confusion(run_scores.metrics["confusion"], f"Confusion: {name}")


def _run_files(run: Run) -> dict[str, Path]:
    """Return the obligatory and the optional run, as far as they exist; or else the given file."""
    paths = {}
    for name, ending in zip(("obligatory", "optional"), run.benchmark.run_files, strict=True):
        path = run.sibling(ending)
        if path.exists():
            paths[name] = path
    return paths or {"the run": run.path}


def _route(answers: Mapping[str, Answers], truth: Answers, scores: Mapping[str, Scores]) -> Section:
    """Return a figure with a panel for each run, in which the answers lie over the truth."""
    rooms: set[str] = set()
    for by_frame in (truth, *answers.values()):
        rooms.update(room for room in by_frame.values() if room)
    from_bottom = [None, UNKNOWN, *sorted(rooms - {UNKNOWN})]
    heights = {room: height for height, room in enumerate(from_bottom)}

    text = "The grey band is the truth, and red answers are wrong." if truth else ""
    section = Section("The route over time", text)
    inches = len(answers) * (0.9 + 0.22 * len(heights))
    with section.figure(10, inches, rows=len(answers), sharex=True, squeeze=False) as grid:
        for axes, (name, run_answers) in zip(grid[:, 0], answers.items(), strict=True):
            _draw_route(axes, run_answers, truth, heights)
            axes.set_title(f"{name}: {scores[name].score:g}" if scores else name, loc="left")
        grid[-1, 0].set_xlabel("frame")
    return section


def _draw_route(
    axes: Any, answers: Answers, truth: Answers, heights: Mapping[str | None, int]
) -> None:
    """Draw a large square for each frame's truth, and a dot for its answer."""
    true_heights = [heights[room] for room in truth.values()]
    axes.scatter(list(truth), true_heights, s=110, c=FAINT, marker="s")

    colours = []
    for frame, room in answers.items():
        is_wrong = room and frame in truth and truth[frame] != room
        colours.append(BAD if is_wrong else INK)
    answer_heights = [heights[room] for room in answers.values()]
    axes.scatter(list(answers), answer_heights, s=9, c=colours)

    labels = [parts.short(room or NO_ANSWER) for room in heights]
    axes.set_yticks(list(heights.values()), labels)


def _frame_sections(run: Run) -> Iterator[Section]:
    """Yield where the points go, and the costliest frames; or, if none is lost, some frames."""
    items = run.items.values()
    confidences = _confidences(run)
    surest_first = sorted(items, key=lambda item: -confidences.get(item["frame"], 0))
    costliest = parts.costliest(surest_first)
    if not costliest:
        frames = parts.spread(runs.read(run.path), _SHOWN_FRAMES)
        yield Section("Some frames", cards=cards(run, frames))
        return

    by_room = parts.loss_table("true room", items, lambda item: item["true_room"])
    by_confusion = parts.loss_table("true → answer", items, _confusion_of)
    yield Section("Where the points go", tables=[by_room, by_confusion])

    frames = [item["frame"] for item in costliest[:_SHOWN_FRAMES]]
    text = "Of those that cost the same, the surest come first."
    yield Section("Costliest frames", text, cards=cards(run, frames))


def _confusion_of(item: Item) -> str:
    return f"{item['true_room']} → {item['room'] or NO_ANSWER}"
