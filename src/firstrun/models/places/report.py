from collections.abc import Iterator

from firstrun.datasets.places import runs
from firstrun.datasets.places.records import UNKNOWN, read_sequence
from firstrun.datasets.places.scoring import score_files
from firstrun.datasets.room_points import NO_ANSWER
from firstrun.report.parts import BAD, FAINT, INK, Card, Run, Section, confusion, short, thumbnail

_SHOWN = 10


def sections(run: Run) -> Iterator[Section]:
    paths = dict(zip(("obligatory", "optional"), map(run.sibling, run.benchmark.run_files), strict=True))
    paths = {name: path for name, path in paths.items() if path.exists()} or {"the run": run.path}
    answers = {name: runs.read(path) for name, path in paths.items()}
    scores = {name: score_files(path, run.truth, **run.options) for name, path in paths.items() if run.truth}
    truth = {item["frame"]: item["true_room"] for item in run.scores.items} if run.scores else {}
    rooms = sorted({room for said in (truth, *answers.values()) for room in said.values() if room} - {UNKNOWN})
    levels = {room: n for n, room in enumerate([None, UNKNOWN, *rooms])}
    route = Section("The route over time", "The grey band is the truth, and red answers are wrong." if truth else "")
    with route.figure(10, len(paths) * (0.9 + 0.22 * len(levels)), len(paths), sharex=True, squeeze=False) as grid:
        for axes, (name, said) in zip(grid[:, 0], answers.items(), strict=True):
            axes.scatter(list(truth), [levels[room] for room in truth.values()], 110, FAINT, "s")
            colours = [BAD if room and truth.get(frame, room) != room else INK for frame, room in said.items()]
            axes.scatter(list(said), [levels[room] for room in said.values()], 9, colours)
            axes.set_yticks(list(levels.values()), [short(room or NO_ANSWER) for room in levels])
            axes.set_title(f"{name}: {scores[name].score:g}" if scores else name, loc="left")
        grid[-1, 0].set_xlabel("frame")
    yield route
    for name, found in scores.items():
        yield confusion(found.metrics["confusion"], f"Confusion: {name}")
    name = next((name for name, path in paths.items() if path == run.path), next(iter(paths)))
    said, sure = answers[name], dict(enumerate(run.details[name].max(1), 1)) if name in run.details else {}
    files = (
        list(map(run.file, run.details["photos"]))
        if run.details
        else read_sequence(run.data).photos
        if run.data
        else []
    )
    photos, shown = dict(enumerate(files, 1)), list(said)[:: len(said) // _SHOWN + 1]
    if truth:
        shown = sorted((n for n, room in said.items() if room and room != truth[n]), key=lambda n: -sure.get(n, 0))[
            :_SHOWN
        ]
    cards = []
    for n in shown:
        lines = [
            f"said: {said[n] or NO_ANSWER}" + (f" ({sure[n]:.0%})" if n in sure else ""),
            *([f"true: {truth[n]}"] if truth else []),
        ]
        cards.append(Card(f"Frame {n}", lines, [thumbnail(photos.get(n))], False if truth else None))
    yield Section("Surest mistakes" if truth else "Some frames", "" if cards else "None.", cards=cards)
