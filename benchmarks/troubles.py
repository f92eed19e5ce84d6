"""How often `align` is sure and wrong: python benchmarks/troubles.py MUSIC SPEECH [--events N] [--seed N] [--fit]

MUSIC and SPEECH are folders of recordings. Each seeded event cuts two to five microphones from one of them, with echo,
noise and drift, and mixes in pauses, dropped samples, chapters, jingles, silence and takes that overlap nothing.
For each three of these, one more event has only claps, beeps or a click track, as when people synchronise on purpose.
The command line is the only interface that is scored, so this runs on earlier releases too.
"""

import argparse
import io
import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from measuring import empty_cache
from scipy.io import wavfile
from scipy.signal import fftconvolve, resample_poly

from firstrun.cli import main
from firstrun.io.files import walk
from firstrun.media.sound import RATE, read_sound

TOLERANCE = 0.01  # Seconds: half of the shortest drop.
LINKABLE = 5.0  # Seconds that two takes must share, with both their starts to be known.
SURE, TRUSTED = 0.9, 0.5
TROUBLES = ("none", "pause", "drops", "chapters", "apart", "jingle", "padded", "short and weak")


@dataclass(frozen=True)
class Take:
    """`pieces` are the stretches of the event that it holds, in seconds; none for a take from elsewhere."""

    samples: np.ndarray
    pieces: list[tuple[float, float]]
    trouble: str


def heard(
    sound: np.ndarray, rng: np.random.Generator, snr: float, chatter: np.ndarray
) -> np.ndarray:
    """Through another microphone, with a clock of its own."""
    sound = sound.astype(np.float32)
    fine = resample_poly(sound, 4, 1)
    drifted = np.interp(
        4 * np.arange(len(sound)) * (1 + rng.uniform(-6e-5, 6e-5)), np.arange(len(fine)), fine
    )
    room = (
        rng.normal(size=RATE // 4)
        * np.exp(-np.arange(RATE // 4) / rng.uniform(150, 600))
        * rng.uniform(0.01, 0.08)
    )
    room[:40], room[0] = 0, rng.choice([-1, 1])
    echoed = fftconvolve(drifted, room)[: len(sound)]
    noise = rng.normal(size=len(sound))
    if rng.random() < 0.3:  # Voices near this microphone only.
        voices = np.resize(np.roll(chatter, rng.integers(len(chatter))), 2 * len(sound))
        noise = 0.5 * noise + np.interp(
            np.arange(len(sound)) * rng.uniform(0.8, 1.3), np.arange(len(voices)), voices
        )
    mixed = echoed / (echoed.std() + 1e-9) + noise * 10 ** (-snr / 20)
    return 0.08 * mixed / mixed.std()


def part(sound: np.ndarray, start: float, stop: float) -> np.ndarray:
    return sound[round(start * RATE) : round(stop * RATE)]


def event(seed: int, music: Sequence[np.ndarray], speech: np.ndarray) -> list[Take]:
    rng = np.random.default_rng(seed)
    number = int(rng.integers(len(music)))
    source, other = (speech, music[number]) if seed % 3 == 0 else (music[number], music[number - 1])
    total, chatter = len(source) / RATE, speech[::-1] / speech.std()
    length = rng.uniform(0.35, 0.8) * min(total, 110)
    begin = rng.uniform(0, total - length)
    end = begin + length

    def take(pieces: list[tuple[float, float]], trouble: str, snr: float) -> Take:
        whole, zero = (
            heard(part(source, pieces[0][0], pieces[-1][1]), rng, snr, chatter),
            pieces[0][0],
        )
        return Take(
            np.concatenate([part(whole, a - zero, b - zero) for a, b in pieces]), pieces, trouble
        )

    def troubled(trouble: str, snr: float) -> Iterator[Take]:
        start = rng.uniform(max(0, begin - 0.3 * length), begin + 0.4 * length)
        stop = min(total, start + rng.uniform(0.6, 1.1) * length)
        first, last = max(start, begin) + 3, min(stop, end) - 3
        if trouble == "pause":
            a, b = first + (last - first) * np.array(
                [rng.uniform(0.05, 0.45), rng.uniform(0.55, 0.95)]
            )
            yield take([(start, a), (b, stop)], trouble, snr)
        elif trouble == "drops":
            count = int(rng.integers(1, 2 + min(5, (last - first) // 6)))
            cuts = (
                first + (last - first) * (np.arange(count) + rng.uniform(0.3, 0.7, count)) / count
            )
            lost = rng.choice([0.02, 0.03, 0.064, 0.2, 0.5])
            yield take(list(zip([start, *cuts + lost], [*cuts, stop], strict=True)), trouble, snr)
        elif trouble == "chapters":
            whole, middle = (
                take([(start, stop)], trouble, snr).samples,
                round((first + last) / 2 - start),
            )
            yield Take(whole[: middle * RATE], [(start, start + middle)], trouble)
            yield Take(whole[middle * RATE :], [(start + middle, stop)], trouble)
        elif trouble == "apart" and max(begin, total - end) > 9:
            a, b = (
                (max(0, begin - 50), begin - 2)
                if begin > total - end
                else (end + 2, min(total, end + 50))
            )
            yield take([(a, b)], trouble, snr)
        elif trouble == "jingle":
            at, strange = rng.uniform(begin, end - 5), np.roll(other, rng.integers(len(other)))
            shared = part(source, at, at + rng.uniform(2, 5))
            around = [
                part(strange, a, a + rng.uniform(6, 14)) * source.std() / other.std()
                for a in (0, 20)
            ]
            yield Take(
                heard(np.concatenate([around[0], shared, around[1]]), rng, snr, chatter),
                [],
                trouble,
            )
        elif trouble == "padded":
            strange = part(np.roll(other, rng.integers(len(other))), 0, rng.uniform(5, 25))
            yield Take(np.pad(heard(strange, rng, snr, chatter), 8 * RATE), [], trouble)
        elif trouble == "short and weak":
            at = rng.uniform(begin, end - 9)
            yield take([(at, at + rng.uniform(2, 9))], trouble, rng.uniform(-2, 8))
        else:
            yield take([(start, stop)], "none", snr)

    takes = [take([(begin, end)], "first", rng.uniform(8, 28))]
    for trouble in rng.choice(TROUBLES, rng.integers(1, 4), replace=False):
        takes += troubled(str(trouble), rng.uniform(5, 28))
    if any(take.trouble == "padded" for take in takes):
        takes[0] = Take(np.pad(takes[0].samples, (0, 8 * RATE)), takes[0].pieces, "first")
    return takes


def beeping(seed: int, speech: np.ndarray) -> list[Take]:
    """One sharp sound again and again: a count-in and then a steady row, or claps at any time.

    Some events have a take of the same sound from another occasion, which overlaps nothing.
    """
    rng = np.random.default_rng([seed, 1])
    length, count = rng.uniform(10, 40), round(RATE * rng.uniform(0.01, 0.15))
    tone = np.sin(np.arange(count) * rng.uniform(0.3, 2)) * np.minimum(
        1, np.arange(count, 0, -1) / 16
    )
    burst = (
        tone
        if rng.random() < 0.4
        else rng.normal(size=count) * np.exp(-4 * np.arange(count) / count)
    )
    period, steady = rng.uniform(0.3, 1), rng.random() < 0.6

    def played() -> np.ndarray:
        count_in = 3.2 + rng.uniform(0.5, 1.1) * np.arange(rng.integers(2, 5))
        row = np.arange(count_in[-1] + rng.uniform(0.8, 2), length + rng.uniform(-2, 4), period)
        times = (
            np.concatenate([count_in, row])
            if steady
            else rng.uniform(3, length, rng.integers(4, 14))
        )
        clicks = np.zeros(round((length + 5) * RATE))
        clicks[(times * RATE).astype(int)] = 1
        return fftconvolve(clicks, burst)[: len(clicks)]

    def take(source: np.ndarray, trouble: str) -> Take:
        start, stop = rng.uniform(0, 3), length + rng.uniform(0, 4)
        samples = heard(
            part(source, start, stop), rng, rng.uniform(10, 30), speech[::-1] / speech.std()
        )
        return Take(samples, [] if trouble == "other beeps" else [(start, stop)], trouble)

    source = played()
    takes = [take(source, "first"), *(take(source, "beeps") for _ in range(rng.integers(1, 3)))]
    return takes + [take(played(), "other beeps")] * (rng.random() < 0.4)


def linkable(takes: Sequence[Take]) -> set[int]:
    def shared(a: Take, b: Take) -> float:
        return sum(max(0, min(p[1], q[1]) - max(p[0], q[0])) for p in a.pieces for q in b.pieces)

    reached = [0]
    for row in reached:
        reached += [
            n
            for n, take in enumerate(takes)
            if n not in reached and shared(takes[row], take) >= LINKABLE
        ]
    return set(reached[1:])


def is_right(start: float, take: Take, first: Take) -> bool:
    return (
        bool(take.pieces and first.pieces)
        and abs(start - take.pieces[0][0] + first.pieces[0][0]) < TOLERANCE
    )


def aligned(takes: Sequence[Take], folder: Path) -> list[dict]:
    paths = [str(folder / f"{n}.wav") for n in range(len(takes))]
    for path, take in zip(paths, takes, strict=True):
        wavfile.write(path, RATE, take.samples.astype(np.float32))
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        main(["align", *paths, "--json"])
    return json.loads(printed.getvalue())["files"]


def score(events: Iterator[list[Take]], folder: Path) -> None:
    counts = Counter[tuple[str, str]]()
    for takes in events:
        reachable = linkable(takes)
        for n, (take, said) in enumerate(zip(takes, aligned(takes, folder), strict=True)):
            right = said["start"] is not None and is_right(said["start"], take, takes[0])
            sure = n > 0 and said["confidence"] >= SURE
            trusted = n > 0 and said["confidence"] >= TRUSTED
            placed = n in reachable and right and trusted
            facts = {
                "sure": sure,
                "sure and right": sure and right,
                "linkable": n in reachable,
                "placed": placed,
            }
            facts |= {"trusted": trusted, "trusted and wrong": trusted and not right}
            if take.trouble in ("pause", "drops") and placed:
                facts |= {
                    "with gaps": True,
                    "all listed": len(said.get("gaps", ())) == len(take.pieces) - 1,
                }
            groups = [take.trouble, "all", *(["all but beeps"] if take.trouble in TROUBLES else [])]
            counts.update((group, key) for key, true in facts.items() if true for group in groups)
    for trouble in (*TROUBLES, "all but beeps", "beeps", "other beeps", "all"):
        print(
            f"{trouble:15}",
            {key: count for (own, key), count in sorted(counts.items()) if own == trouble},
        )
    print(
        f"Right, of the answers at {SURE} or more: {counts['all', 'sure and right'] / counts['all', 'sure']:.1%}"
    )
    wrong = counts["all", "trusted and wrong"] / counts["all", "trusted"]
    print(f"Wrong, of the answers at {TRUSTED} or more: {wrong:.1%}")
    print(
        f"Placed, of the linkable files: {counts['all', 'placed'] / counts['all', 'linkable']:.1%}"
    )


def overlap_examples(
    events: Iterator[list[Take]],
) -> Iterator[tuple[tuple[float, ...], bool, bool]]:
    """The cues of every match that was followed, whether it is of one moment, and whether it is of beeps."""
    from firstrun.sync.bands import band_series
    from firstrun.sync.correlation import Arrays
    from firstrun.sync.method import MATCH_WEIGHTS
    from firstrun.sync.sound import Sound, sound_links

    def moment(take: Take, time: float) -> float:
        for start, stop in take.pieces:
            if time <= stop - start:
                return start + time
            time -= stop - start
        return np.nan

    for takes in events:
        sounds = [Sound(take.samples.view, band_series(take.samples)) for take in takes]
        for link in sound_links(Arrays(), sounds, lambda a, b: True, MATCH_WEIGHTS):
            first, second = takes[link.first], takes[link.second]
            apart = moment(first, link.middle) - moment(second, link.middle - link.lag)
            if link.overlap:
                yield link.overlap, bool(abs(apart) < 0.1), takes[1].trouble == "beeps"


def fit(events: Iterator[list[Take]]) -> None:
    from sklearn.linear_model import LogisticRegression

    from firstrun.sync.cues import OverlapCues

    cues, true, beeps = map(np.array, zip(*overlap_examples(events), strict=True))
    models = {
        "OVERLAP_WEIGHTS": (~beeps, OverlapCues._fields[:7]),
        "BEEP_WEIGHTS": (beeps | ~true, ("lead", "coverage", "alike", "alone")),
    }
    for name, (rows, fields) in models.items():
        used = np.isin(OverlapCues._fields, fields)
        fitted = LogisticRegression(C=10, max_iter=2000).fit(cues[rows] * used, true[rows])
        print(name, "=", tuple(np.round([*fitted.intercept_, *fitted.coef_[0]], 2).tolist()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs=2, type=Path, metavar="FOLDER", help="the music, then the speech"
    )
    parser.add_argument("--events", type=int, default=200)
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        help="of the first event; the weights were fitted from 1000 on",
    )
    parser.add_argument(
        "--fit", action="store_true", help="print the weights of the overlap's cues"
    )
    given = parser.parse_args()
    songs, voices = (
        [read_sound(path).astype(np.float32) for path in walk(folder)] for folder in given.folders
    )
    speech, seeds = np.concatenate(voices), range(given.seed, given.seed + given.events)
    made = chain(
        (event(seed, songs, speech) for seed in seeds),
        (beeping(seed, speech) for seed in seeds[::3]),
    )
    with tempfile.TemporaryDirectory() as scratch:
        empty_cache(Path(scratch))
        fit(made) if given.fit else score(made, Path(scratch))
