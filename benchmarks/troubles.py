"""How often `align` is sure and wrong:

    python benchmarks/troubles.py MUSIC SPEECH [--events N] [--seed N] [--fit]

MUSIC and SPEECH are folders of recordings. Each seeded event cuts two to five microphones from one
of them, with echo, noise and drift, and mixes in pauses, dropped samples, chapters, jingles,
silence and takes that overlap nothing. For each three of these, one more event has only claps,
beeps or a click track, as when people synchronise on purpose. The command line is the only
interface that is scored, so this runs on earlier releases too.
"""

import argparse
import io
import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import empty_cache
from scipy.io import wavfile
from scipy.signal import fftconvolve, resample_poly

from firstrun.cli import main as firstrun_main
from firstrun.io.files import walk
from firstrun.media.sound import RATE, read_sound

TOLERANCE = 0.01  # Seconds: half of the shortest drop.
LINKABLE = 5.0  # Seconds that two takes must share, for both their starts to be known.
SURE = 0.9  # A confidence.
TRUSTED = 0.5  # A confidence.
TROUBLES = ("none", "pause", "drops", "chapters", "apart", "jingle", "padded", "short and weak")
DROP_SECONDS = (0.02, 0.03, 0.064, 0.2, 0.5)
MAX_DRIFT = 6e-5
PADDING = 8 * RATE  # Samples of digital silence.

Stretch = tuple[float, float]  # A start and a stop, in seconds.


@dataclass(frozen=True)
class Take:
    """One microphone's recording.

    Attributes:
        pieces: the stretches of the event that it holds; none for a take from elsewhere.
        trouble: what makes it hard to place.
    """

    samples: np.ndarray
    pieces: list[Stretch]
    trouble: str


def excerpt(sound: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Return the samples between two times in seconds."""
    return sound[round(start * RATE) : round(stop * RATE)]


def heard(
    sound: np.ndarray, rng: np.random.Generator, snr: float, chatter: np.ndarray
) -> np.ndarray:
    """Return the sound as another microphone would record it, with its own clock, room and noise.

    Args:
        snr: the ratio of signal to noise, in decibels.
        chatter: voices that some microphones hear nearby, with a deviation of 1.
    """
    times = np.arange(len(sound))
    upsampled = resample_poly(sound.astype(np.float32), 4, 1)
    speed = 1 + rng.uniform(-MAX_DRIFT, MAX_DRIFT)
    drifted = np.interp(4 * times * speed, np.arange(len(upsampled)), upsampled)
    echoed = fftconvolve(drifted, room_response(rng))[: len(sound)]

    noise = rng.normal(size=len(sound))
    if rng.random() < 0.3:  # Voices near this microphone only.
        voices = np.roll(chatter, rng.integers(len(chatter)))
        voices = np.resize(voices, 2 * len(sound))
        voice_speed = rng.uniform(0.8, 1.3)
        noise = 0.5 * noise + np.interp(times * voice_speed, np.arange(len(voices)), voices)

    mixed = echoed / (echoed.std() + 1e-9) + noise * 10 ** (-snr / 20)
    return 0.08 * mixed / mixed.std()


def room_response(rng: np.random.Generator) -> np.ndarray:
    """Return an impulse response: the direct sound, of either polarity, and a decaying echo."""
    length = RATE // 4
    echo = rng.normal(size=length)
    decay = np.exp(-np.arange(length) / rng.uniform(150, 600))
    response = echo * decay * rng.uniform(0.01, 0.08)
    response[:40] = 0  # The first reflection comes after 5 ms.
    response[0] = rng.choice([-1, 1])
    return response


@dataclass(frozen=True)
class Scene:
    """What the microphones of one event could hear.

    Attributes:
        source: the sound that was played.
        unrelated: a sound from another occasion.
        chatter: for `heard`.
        begin: the second of `source` at which the first take starts.
        length: the first take's seconds.
    """

    rng: np.random.Generator
    source: np.ndarray
    unrelated: np.ndarray
    chatter: np.ndarray
    begin: float
    length: float

    @property
    def end(self) -> float:
        return self.begin + self.length

    @property
    def source_seconds(self) -> float:
        return len(self.source) / RATE

    def take(self, pieces: list[Stretch], trouble: str, snr: float) -> Take:
        """Record the source through one microphone, and keep only these stretches."""
        origin = pieces[0][0]
        whole = heard(excerpt(self.source, origin, pieces[-1][1]), self.rng, snr, self.chatter)
        parts = [excerpt(whole, start - origin, stop - origin) for start, stop in pieces]
        return Take(np.concatenate(parts), pieces, trouble)

    def troubled_takes(self, trouble: str, snr: float) -> list[Take]:
        """Make a take with one of TROUBLES; or two, for chapters."""
        rng = self.rng
        start = rng.uniform(max(0, self.begin - 0.3 * self.length), self.begin + 0.4 * self.length)
        stop = min(self.source_seconds, start + rng.uniform(0.6, 1.1) * self.length)
        # Cuts lie well inside the overlap with the first take, which must run through them.
        earliest = max(start, self.begin) + 3
        latest = min(stop, self.end) - 3
        room = latest - earliest

        if trouble == "pause":
            paused = earliest + room * rng.uniform(0.05, 0.45)
            resumed = earliest + room * rng.uniform(0.55, 0.95)
            return [self.take([(start, paused), (resumed, stop)], trouble, snr)]

        if trouble == "drops":
            count = int(rng.integers(1, 2 + min(5, room // 6)))
            cuts = earliest + room * (np.arange(count) + rng.uniform(0.3, 0.7, count)) / count
            resumptions = cuts + rng.choice(DROP_SECONDS)
            pieces = list(zip([start, *resumptions], [*cuts, stop], strict=True))
            return [self.take(pieces, trouble, snr)]

        if trouble == "chapters":  # The recorder starts a new file, and loses nothing.
            whole = self.take([(start, stop)], trouble, snr).samples
            seconds = round((earliest + latest) / 2 - start)
            return [
                Take(whole[: seconds * RATE], [(start, start + seconds)], trouble),
                Take(whole[seconds * RATE :], [(start + seconds, stop)], trouble),
            ]

        if trouble == "apart" and max(self.begin, self.source_seconds - self.end) > 9:
            return [self.take([self._stretch_apart()], trouble, snr)]

        if trouble == "jingle":
            return [Take(heard(self._with_shared_jingle(), rng, snr, self.chatter), [], trouble)]

        if trouble == "padded":
            sound = excerpt(self._shifted_unrelated(), 0, rng.uniform(5, 25))
            return [Take(np.pad(heard(sound, rng, snr, self.chatter), PADDING), [], trouble)]

        if trouble == "short and weak":
            start = rng.uniform(self.begin, self.end - 9)
            stop = start + rng.uniform(2, 9)
            return [self.take([(start, stop)], trouble, snr=rng.uniform(-2, 8))]

        return [self.take([(start, stop)], "none", snr)]

    def _stretch_apart(self) -> Stretch:
        """Return a stretch before the first take or after it, whichever has more room."""
        if self.begin > self.source_seconds - self.end:
            return max(0, self.begin - 50), self.begin - 2
        return self.end + 2, min(self.source_seconds, self.end + 50)

    def _shifted_unrelated(self) -> np.ndarray:
        return np.roll(self.unrelated, self.rng.integers(len(self.unrelated)))

    def _with_shared_jingle(self) -> np.ndarray:
        """Return unrelated sound, with a few seconds of the source in its middle."""
        jingle_start = self.rng.uniform(self.begin, self.end - 5)
        unrelated = self._shifted_unrelated()
        jingle = excerpt(self.source, jingle_start, jingle_start + self.rng.uniform(2, 5))

        def filler(start: float) -> np.ndarray:
            sound = excerpt(unrelated, start, start + self.rng.uniform(6, 14))
            return sound * self.source.std() / self.unrelated.std()

        return np.concatenate([filler(start=0), jingle, filler(start=20)])


def chatter_of(speech: np.ndarray) -> np.ndarray:
    """Return the speech backwards, so that it matches nothing, with a deviation of 1."""
    return speech[::-1] / speech.std()


def event(seed: int, music: Sequence[np.ndarray], speech: np.ndarray) -> list[Take]:
    """Make an event of one plain take, and takes with one to three troubles. A third are speech."""
    rng = np.random.default_rng(seed)
    song = int(rng.integers(len(music)))
    if seed % 3 == 0:
        source = speech
        unrelated = music[song]
    else:
        source = music[song]
        unrelated = music[song - 1]
    source_seconds = len(source) / RATE
    length = rng.uniform(0.35, 0.8) * min(source_seconds, 110)
    begin = rng.uniform(0, source_seconds - length)
    scene = Scene(rng, source, unrelated, chatter_of(speech), begin, length)

    takes = [scene.take([(scene.begin, scene.end)], "first", snr=rng.uniform(8, 28))]
    for trouble in rng.choice(TROUBLES, rng.integers(1, 4), replace=False):
        takes += scene.troubled_takes(str(trouble), snr=rng.uniform(5, 28))
    if any(take.trouble == "padded" for take in takes):
        # The first take gets silence too, so that the two share its edge and nothing else.
        takes[0] = replace(takes[0], samples=np.pad(takes[0].samples, (0, PADDING)))
    return takes


def sharp_sound(rng: np.random.Generator) -> np.ndarray:
    """Return a beep, which is a short tone; or a clap, which is decaying noise."""
    length = round(RATE * rng.uniform(0.01, 0.15))
    times = np.arange(length)
    radians_per_sample = rng.uniform(0.3, 2)
    if rng.random() < 0.4:
        fade_out = np.minimum(1, (length - times) / 16)
        return np.sin(times * radians_per_sample) * fade_out
    return rng.normal(size=length) * np.exp(-4 * times / length)


def beeping(seed: int, speech: np.ndarray) -> list[Take]:
    """Make an event of one sharp sound: a count-in and then a steady row, or claps at any time.

    Some events have a take of the same sound from another occasion, which overlaps nothing.
    """
    rng = np.random.default_rng([seed, 1])
    seconds = rng.uniform(10, 40)
    burst = sharp_sound(rng)
    period = rng.uniform(0.3, 1)
    is_steady = rng.random() < 0.6

    def performance() -> np.ndarray:
        count_in = 3.2 + rng.uniform(0.5, 1.1) * np.arange(rng.integers(2, 5))
        row_start = count_in[-1] + rng.uniform(0.8, 2)
        row_stop = seconds + rng.uniform(-2, 4)
        if is_steady:
            times = np.concatenate([count_in, np.arange(row_start, row_stop, period)])
        else:
            times = rng.uniform(3, seconds, size=rng.integers(4, 14))
        clicks = np.zeros(round((seconds + 5) * RATE))
        clicks[(times * RATE).astype(int)] = 1
        return fftconvolve(clicks, burst)[: len(clicks)]

    def take(source: np.ndarray, trouble: str) -> Take:
        start = rng.uniform(0, 3)
        stop = seconds + rng.uniform(0, 4)
        snr = rng.uniform(10, 30)
        samples = heard(excerpt(source, start, stop), rng, snr, chatter_of(speech))
        return Take(samples, [(start, stop)], trouble)

    source = performance()
    takes = [take(source, "first")]
    for _ in range(rng.integers(1, 3)):
        takes.append(take(source, "beeps"))
    stranger = replace(take(performance(), "other beeps"), pieces=[])
    if rng.random() < 0.4:
        takes.append(stranger)
    return takes


def all_events(
    seeds: range, music: Sequence[np.ndarray], speech: np.ndarray
) -> Iterator[list[Take]]:
    """Yield an event for each seed, and then one of beeps for every third."""
    for seed in seeds:
        yield event(seed, music, speech)
    for seed in seeds[::3]:
        yield beeping(seed, speech)


def shared_seconds(take: Take, other: Take) -> float:
    """Return for how long two takes hold the same moments."""
    return sum(
        max(0, min(stop, other_stop) - max(start, other_start))
        for start, stop in take.pieces
        for other_start, other_stop in other.pieces
    )


def linkable(takes: Sequence[Take]) -> set[int]:
    """Return the takes that a chain of overlaps joins to the first."""
    reached = [0]
    for known in reached:  # The list grows.
        for index, take in enumerate(takes):
            if index not in reached and shared_seconds(takes[known], take) >= LINKABLE:
                reached.append(index)
    return set(reached[1:])


def is_right(start: float | None, take: Take, first: Take) -> bool:
    """Return whether this is the take's true start, counted from that of the first."""
    if start is None or not take.pieces or not first.pieces:
        return False
    return abs(start - take.pieces[0][0] + first.pieces[0][0]) < TOLERANCE


def aligned(takes: Sequence[Take], folder: Path) -> list[dict]:
    """Write the takes into the folder, and return what `firstrun align --json` says of each."""
    paths = [str(folder / f"{index}.wav") for index in range(len(takes))]
    for path, take in zip(paths, takes, strict=True):
        wavfile.write(path, RATE, take.samples.astype(np.float32))
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        firstrun_main(["align", *paths, "--json"])
    return json.loads(printed.getvalue())["files"]


def outcomes_of(take: Take, first: Take, answer: dict, is_linkable: bool) -> list[str]:
    """Return the names of the counts that this answer adds to."""
    right = is_right(answer["start"], take, first)
    sure = answer["confidence"] >= SURE
    trusted = answer["confidence"] >= TRUSTED
    placed = is_linkable and right and trusted
    facts = {
        "sure": sure,
        "sure and right": sure and right,
        "linkable": is_linkable,
        "placed": placed,
        "trusted": trusted,
        "trusted and wrong": trusted and not right,
    }
    if placed and take.trouble in ("pause", "drops"):
        facts["with gaps"] = True
        facts["all listed"] = len(answer.get("gaps", ())) == len(take.pieces) - 1
    return [name for name, holds in facts.items() if holds]


def score(events: Iterable[list[Take]], folder: Path) -> None:
    """Align every event, and print the counts for each trouble and the overall shares."""
    groups = (*TROUBLES, "all but beeps", "beeps", "other beeps", "all")
    counts = {group: Counter[str]() for group in groups}
    for takes in events:
        answers = aligned(takes, folder)
        reachable = linkable(takes)
        for index in range(1, len(takes)):
            take = takes[index]
            outcomes = outcomes_of(take, takes[0], answers[index], is_linkable=index in reachable)
            counts[take.trouble].update(outcomes)
            counts["all"].update(outcomes)
            if take.trouble in TROUBLES:
                counts["all but beeps"].update(outcomes)

    for group in groups:
        print(f"{group:15}", dict(sorted(counts[group].items())))
    total = counts["all"]
    right = total["sure and right"] / total["sure"]
    print(f"Right, of the answers at {SURE} or more: {right:.1%}")
    wrong = total["trusted and wrong"] / total["trusted"]
    print(f"Wrong, of the answers at {TRUSTED} or more: {wrong:.1%}")
    placed = total["placed"] / total["linkable"]
    print(f"Placed, of the linkable files: {placed:.1%}")


class Example(NamedTuple):
    """A match that was followed along its overlap, to learn from."""

    cues: tuple[float, ...]
    is_one_moment: bool
    is_of_beeps: bool


def time_in_event(take: Take, seconds: float) -> float:
    """Convert a take's own time to the event's. It is NaN if the take holds none of the event."""
    for start, stop in take.pieces:
        if seconds <= stop - start:
            return start + seconds
        seconds -= stop - start
    return np.nan


def overlap_examples(events: Iterable[list[Take]]) -> Iterator[Example]:
    """Search each event's sound, and judge every match that was followed."""
    # These are imported here, so that scoring also runs on releases that lack them.
    from firstrun.sync.bands import Sound, band_series
    from firstrun.sync.correlation import Arrays
    from firstrun.sync.method import MATCH_WEIGHTS
    from firstrun.sync.sound import sound_links

    for takes in events:
        sounds = [Sound(take.samples.view, band_series(take.samples)) for take in takes]
        for link in sound_links(Arrays(), sounds, lambda first, second: True, MATCH_WEIGHTS):
            if not link.overlap:
                continue
            by_first = time_in_event(takes[link.first], link.middle)
            by_second = time_in_event(takes[link.second], link.middle - link.lag)
            yield Example(
                cues=link.overlap,
                is_one_moment=bool(abs(by_first - by_second) < 0.1),
                is_of_beeps=takes[1].trouble == "beeps",
            )


def fit(events: Iterable[list[Take]]) -> None:
    """Fit the two logistic models of an overlap, and print them as `sync/method.py` has them."""
    from sklearn.linear_model import LogisticRegression

    from firstrun.sync.cues import OverlapCues

    examples = list(overlap_examples(events))
    cues = np.array([example.cues for example in examples])
    is_one_moment = np.array([example.is_one_moment for example in examples])
    is_of_beeps = np.array([example.is_of_beeps for example in examples])

    def print_weights(name: str, rows: np.ndarray, cue_names: Sequence[str]) -> None:
        is_used = np.isin(OverlapCues._fields, cue_names)
        inputs = cues[rows] * is_used  # A column of zeros gets a weight of 0.
        model = LogisticRegression(C=10, max_iter=2000).fit(inputs, is_one_moment[rows])
        weights = np.round([*model.intercept_, *model.coef_[0]], 2)
        print(name, "=", tuple(weights.tolist()))

    print_weights(
        "OVERLAP_WEIGHTS",
        rows=~is_of_beeps,
        cue_names=("agreement", "lead", "unbeaten", "length", "pauses", "coverage", "margin"),
    )
    print_weights(
        "BEEP_WEIGHTS",
        rows=is_of_beeps | ~is_one_moment,
        cue_names=("lead", "coverage", "alike", "alone"),
    )


def read_sounds(folder: Path) -> list[np.ndarray]:
    return [read_sound(path).astype(np.float32) for path in walk(folder)]


def main() -> None:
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
    arguments = parser.parse_args()

    music_folder, speech_folder = arguments.folders
    music = read_sounds(music_folder)
    speech = np.concatenate(read_sounds(speech_folder))
    seeds = range(arguments.seed, arguments.seed + arguments.events)
    events = all_events(seeds, music, speech)
    with tempfile.TemporaryDirectory() as scratch:
        empty_cache(Path(scratch))
        if arguments.fit:
            fit(events)
        else:
            score(events, Path(scratch))


if __name__ == "__main__":
    main()
