"""`align` on recordings: starts, drift, gaps, confidence, and the timeline for editors."""

import json
import sys

import numpy as np
import pytest
from helpers import finished, write_aac, write_tracks, write_video, written
from scipy.signal import fftconvolve, resample_poly

from firstrun.datasets.events.demo import RATE, music, write_wav
from firstrun.models.events.subevents import describe_sound
from firstrun.sync.align import align_files
from firstrun.sync.bands import Sound, band_series
from firstrun.sync.correlation import Arrays
from firstrun.sync.matching import SOUND, Link
from firstrun.sync.method import MATCH_WEIGHTS, SAME_SOUND
from firstrun.sync.sound import sound_links
from firstrun.sync.timeline import confidences, timeline


def tune(seconds, seed=0, rate=RATE):
    return music(seconds, np.random.default_rng(seed), rate)


def looped_tune(seconds, variation):
    """A loop of 4 seconds, under a tune of this loudness that never repeats."""
    return np.tile(tune(4), seconds // 4) + variation * tune(seconds, seed=3)


def heard(piece, start, seconds, ppm=0.0):
    """A part of the piece, as a recorder whose clock is `ppm` fast samples it."""
    positions = start * RATE + np.arange(int(seconds * RATE)) / (1 + ppm * 1e-6)
    return np.interp(positions, np.arange(len(piece)), piece)


def stretches(piece, *spans):
    """These (start, stop) seconds of the piece, joined as a paused recorder joins them."""
    parts = [piece[round(start * RATE) : round(stop * RATE)] for start, stop in spans]
    return np.concatenate(parts)


def column(rows, key):
    return [row[key] for row in rows]


def aligned_starts(paths):
    return column(align_files(paths), "start")


def align_with_noise(folder, *sounds):
    """Write the sounds with a little noise, which spares digital silence, and align the folder."""
    rng = np.random.default_rng(0)
    for number, sound in enumerate(sounds):
        noise = rng.normal(0, 0.005, len(sound))
        noise[sound == 0] = 0
        write_wav(folder / f"{number}.wav", sound + noise)
    return align_files([folder])


def confidences_of_three_files(links):
    solved = timeline(links, MATCH_WEIGHTS, devices=range(3), reference=0)
    return confidences(solved, links, MATCH_WEIGHTS, origin=0)


def test_a_hostile_copy_is_placed_to_under_a_millisecond_with_its_drift(tmp_path):
    piece = tune(70)
    write_wav(tmp_path / "a.wav", piece[: 60 * RATE])

    # The copy drifts, is inverted, echoes, and has another tune over it.
    rng = np.random.default_rng(1)
    room = rng.normal(0, 0.03, RATE // 2) * np.exp(-np.arange(RATE // 2) / 1500)
    room[0] = -1
    drifting = heard(piece, start=12.3456, seconds=55, ppm=-230)
    mixed = fftconvolve(drifting, room)[: 55 * RATE] + tune(55, seed=2)
    # It is also compressed, at 44.1 kHz, with two channels that cancel each other.
    copy = resample_poly(mixed, 441, 160) / 4
    write_aac(tmp_path / "b.m4a", np.stack([copy, -copy]), 44100)

    _, row = align_files([tmp_path / "a.wav", tmp_path / "b.m4a"])
    assert row["start"] == pytest.approx(12.3456, abs=5e-4)
    assert row["drift_ppm"] == pytest.approx(-230, abs=5)
    assert row["confidence"] > 0.9


def test_short_chained_unrelated_silent_and_broken_files(tmp_path, capsys):
    piece = tune(60)
    sounds = [
        heard(piece, start=10, seconds=20),
        heard(piece, start=25, seconds=30),
        heard(piece, start=47.5, seconds=2),  # It overlaps only the second.
        heard(piece, start=0, seconds=15),
        tune(20, seed=5),
        np.zeros(RATE),
    ]
    for number, sound in enumerate(sounds):
        write_wav(tmp_path / f"{number}.wav", sound)
    written(tmp_path, "6.wav", "not sound")

    starts = aligned_starts([tmp_path / f"{number}.wav" for number in range(7)])
    # They count from the first file's start, at 10 s.
    assert starts == pytest.approx([0, 15, 37.5, -10, None, None, None], abs=5e-4)
    warnings = capsys.readouterr().err
    assert "5.wav: the sound is silent" in warnings
    assert "6.wav: cannot be read" in warnings


def test_looped_music_is_placed_by_what_does_not_repeat(tmp_path):
    piece = looped_tune(80, variation=0.4)
    write_wav(tmp_path / "a.wav", heard(piece, start=0, seconds=50))
    write_wav(tmp_path / "b.wav", heard(piece, start=31, seconds=45))
    _, start = aligned_starts([tmp_path / "a.wav", tmp_path / "b.wav"])
    assert start == pytest.approx(31, abs=5e-4)


def test_drift_is_followed_through_a_long_recording(tmp_path):
    piece = tune(620)
    write_wav(tmp_path / "a.wav", piece)
    write_wav(tmp_path / "b.wav", heard(piece, start=7, seconds=600, ppm=260))
    _, row = align_files([tmp_path / "a.wav", tmp_path / "b.wav"])
    assert row["start"] == pytest.approx(7, abs=2e-4)
    assert row["drift_ppm"] == pytest.approx(260, abs=0.5)


def test_silent_videos_of_other_framing_and_frame_rate(tmp_path):
    # A bright spot wanders about, and turns every 0.7 s.
    turn_times = 0.7 * np.arange(60)
    turn_xs, turn_ys = np.random.default_rng(0).uniform(15, 80, (2, 60))

    def film(name, start, fps, zoom):
        y, x = np.mgrid[:64, :96] / zoom
        frames = []
        for number in range(25 * fps):
            time = start + number / fps
            spot_x = np.interp(time, turn_times, turn_xs)
            spot_y = 0.6 * np.interp(time, turn_times, turn_ys)
            grey = 60 + 150 * np.exp(-((x - spot_x) ** 2 + (y - spot_y) ** 2) / 120)
            exposed = grey * zoom**0.3
            frames.append(np.dstack([exposed] * 3).astype(np.uint8))
        return write_video(tmp_path / name, frames, fps)

    first = film("a.mp4", start=0, fps=25, zoom=1)
    second = film("b.mp4", start=8.37, fps=12, zoom=1.15)
    _, start = aligned_starts([first, second])
    assert start == pytest.approx(8.37, abs=0.06)


def test_the_real_pairs(real):
    folder = real / "recordings"
    timbl = sorted(folder.glob("timbl*"))
    assert aligned_starts(timbl) == pytest.approx([0, 12.254, 12.231], abs=0.015)

    with_stranger = [folder / "sample1.MP4", folder / "cosan_synctune.wav", folder / "timbl_1.mp3"]
    assert aligned_starts(with_stranger) == pytest.approx([0, 15.16, None], abs=0.01)

    microphones = sorted(folder.glob("multi_mic1/*"))
    assert aligned_starts(microphones) == pytest.approx([0] * 4, abs=0.01)


@pytest.mark.parametrize("paused_first", [False, True])
def test_a_pause_is_named_and_the_start_is_that_of_the_first_piece(tmp_path, paused_first, capsys):
    piece = tune(70)
    paused = stretches(piece, (5, 17), (37, 66))
    if paused_first:
        paused_row, whole_row = align_with_noise(tmp_path, paused, piece)
        assert whole_row["start"] == pytest.approx(-5, abs=1e-3)
    else:
        whole_row, paused_row = align_with_noise(tmp_path, piece, paused)
        assert paused_row["start"] == pytest.approx(5, abs=1e-3)

    assert whole_row["gaps"] == []
    # After 17 - 5 seconds of the file, 37 - 17 are missing.
    expected_gap = {"at": pytest.approx(12, abs=1), "seconds": pytest.approx(20, abs=1e-3)}
    assert paused_row["gaps"] == [expected_gap]
    assert "has gaps" in capsys.readouterr().err


def test_repeated_drops_of_20_ms_are_listed(tmp_path):
    piece = tune(60)
    seven_spans = [(start + 0.02, start + 7) for start in range(3, 52, 7)]
    _, row = align_with_noise(tmp_path, piece, stretches(piece, *seven_spans))
    assert row["start"] == pytest.approx(3.02, abs=1e-3)
    assert column(row["gaps"], "seconds") == pytest.approx([0.02] * 6, abs=1e-3)


def test_a_gap_that_one_link_sees_holds_for_the_others(tmp_path):
    piece = tune(80)
    early = piece[: 45 * RATE]
    paused = stretches(piece, (5, 20), (30, 70))
    late = piece[50 * RATE :]  # It overlaps only the paused one, after the pause.
    rows = align_with_noise(tmp_path, early, paused, late)
    assert column(rows, "start") == pytest.approx([0, 5, 50], abs=1e-3)


def test_a_repeat_does_not_overrule_the_links_of_chapters(tmp_path):
    piece = looped_tune(100, variation=0.5)
    chapters = [stretches(piece, (start, start + 25)) for start in (10, 35, 60)]
    rows = align_with_noise(tmp_path, piece, *chapters)
    assert column(rows, "start") == pytest.approx([0, 10, 35, 60], abs=1e-3)


@pytest.mark.parametrize("kind", ["same song", "jingle", "silence"])
def test_files_that_never_overlap_are_not_sure_of_a_link(tmp_path, kind):
    if kind == "same song":
        song = looped_tune(80, variation=0.5)
        first = song[: 35 * RATE]
        second = song[45 * RATE :]
    elif kind == "jingle":
        jingle = tune(4, seed=9)
        first = np.concatenate([tune(4, seed=4), jingle, tune(12, seed=5)])
        second = np.concatenate([tune(10, seed=10), jingle, tune(12, seed=11)])
    else:
        first = np.pad(tune(10, seed=1), 6 * RATE)
        second = np.pad(tune(10, seed=2), 6 * RATE)
    _, row = align_with_noise(tmp_path, first, second)
    assert row["confidence"] < 0.5


def test_a_contradicted_link_costs_confidence():
    sure_cues = (3.0, 3.4, 1.0, 1.0)
    from_first = [
        Link(SOUND, 0, 1, lag=5, cues=sure_cues),
        Link(SOUND, 0, 2, lag=8, cues=sure_cues),
    ]
    consistent = Link(SOUND, 1, 2, lag=8 - 5, cues=sure_cues)
    contradicting = Link(SOUND, 1, 2, lag=20, cues=sure_cues)
    assert confidences_of_three_files([*from_first, consistent]).min() > 0.999
    assert confidences_of_three_files([*from_first, contradicting]).min() < 0.9


def test_every_group_is_shown_and_goes_on_the_timeline(tmp_path, cli):
    import opentimelineio as otio

    folder = tmp_path / "in"
    first_tune = tune(30)
    second_tune = tune(40, seed=1)
    align_with_noise(
        folder,
        first_tune[: 20 * RATE],
        second_tune[3 * RATE :],
        first_tune[4 * RATE :],
        tune(9, seed=2),
        stretches(second_tune, (0, 14), (19, 35)),
    )

    printed = cli("align", folder, "--json", "--timeline", tmp_path / "a.otio")[1]
    rows = json.loads(printed)["files"]
    assert column(rows, "group") == [1, 2, 1, None, 2]
    assert column(rows, "start") == pytest.approx([0, None, 4, None, None], abs=1e-3)
    assert column(rows, "start_in_group") == pytest.approx([0, 0, 4, None, -3], abs=1e-3)

    edit = otio.adapters.read_from_file(str(tmp_path / "a.otio"))
    offsets = []
    for clip in edit.find_clips():
        on_timeline = clip.range_in_parent().start_time.to_seconds()
        in_file = clip.source_range.start_time.to_seconds()
        offsets.append(on_timeline - in_file)
    # The first group ends at 30 s, and the second begins 10 s later, with the paused file. That
    # one has two clips, and the later is 5 s further on.
    assert offsets == pytest.approx([0, 4, 43, 40, 45], abs=1e-3)

    table = cli("align", folder)[1]
    assert len(table.splitlines()) == 6  # A header, and five files.


@pytest.mark.parametrize("ppm", [50, -50])
def test_an_hours_drift_stays_within_half_a_frame_and_a_hash_keeps_its_link(ppm, tmp_path):
    import opentimelineio as otio

    from firstrun.sync.editing import write_timeline

    path = tmp_path / "take #1.wav"
    write_wav(path, tune(1))
    common = {"path": str(path), "group": 1, "duration": 3600.0, "gaps": []}
    steady = {**common, "start_in_group": 0.0, "drift_ppm_in_group": 0.0}
    drifting = {**common, "start_in_group": 10.0, "drift_ppm_in_group": ppm}
    write_timeline(tmp_path / "a.otio", [steady, drifting])

    def error(on_timeline, in_file):
        true_place = 10 + in_file.to_seconds() / (1 + ppm / 1e6)
        return abs(on_timeline.to_seconds() - true_place)

    edit = otio.adapters.read_from_file(str(tmp_path / "a.otio"))
    clips = edit.tracks[1].find_clips()
    half_a_frame = 0.5 / 25 + 1e-4  # Without a video, the timeline has 25 frames a second.
    for clip in clips:
        placed = clip.range_in_parent()
        source = clip.source_range
        assert error(placed.start_time, source.start_time) <= half_a_frame
        assert error(placed.end_time_exclusive(), source.end_time_exclusive()) <= half_a_frame

    last_clip = clips[-1]
    assert last_clip.source_range.end_time_exclusive().to_seconds() == pytest.approx(3600)
    assert otio.url_utils.filepath_from_url(last_clip.media_reference.target_url) == str(path)


def test_a_clear_case_loads_no_heavy_library(demo):
    files = sorted(demo("sem2015").test.glob("*/take1.wav"))
    command = [sys.executable, "-X", "importtime", "-m", "firstrun", "align", *files, "--json"]
    process = finished(command)
    rows = json.loads(process.stdout)["files"]
    assert column(rows, "start") == pytest.approx([0, 6], abs=1e-3)

    # Each line of `-X importtime` ends with a module's name.
    imported = {line.split()[-1] for line in process.stderr.splitlines()}
    assert not imported & {"torch", "lightning", "librosa"}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_torch_correlates_as_numpy_does(device):
    import torch

    from firstrun.models.events.matches import TorchArrays

    piece = tune(40, rate=8000)
    parts = [piece[:240000], piece[50001:], piece[9000:70000]]
    sounds = [Sound(part.view, band_series(part)) for part in parts]

    def likely_lags(xp):
        links = sound_links(xp, sounds, lambda first, second: True, MATCH_WEIGHTS)
        likely = [link for link in links if link.odds(MATCH_WEIGHTS) > 0]
        return {(link.first, link.second): link.lag for link in likely}

    by_numpy = likely_lags(Arrays())
    by_torch = likely_lags(TorchArrays(torch.device(device)))
    # The differences between the parts' first samples, at 8 kHz.
    expected = {(0, 1): 6.250125, (0, 2): 1.125, (1, 2): -5.125125}
    assert by_numpy == pytest.approx(expected, abs=1e-4)
    assert by_torch == pytest.approx(by_numpy, abs=1e-5)


def test_a_tune_sounds_like_its_own_end_and_unlike_hiss():
    piece = tune(25, rate=8000)
    hiss = np.random.default_rng(0).normal(0, 0.1, len(piece))
    description = describe_sound(piece)
    assert description @ describe_sound(piece[40000:]) > SAME_SOUND
    assert description @ describe_sound(hiss) < SAME_SOUND


def test_a_chain_is_as_sure_as_its_weakest_step():
    # The intercept is -24, and the second cue has a weight of 9. So the log-odds are 12 and 4.
    links = [
        Link(SOUND, 0, 1, lag=5.0, cues=(0, 4, 0, 0)),
        Link(SOUND, 1, 2, lag=5.0, cues=(0, 28 / 9, 0, 0)),
    ]
    expected = [1, 1 / (1 + np.exp(-12)), 1 / (1 + np.exp(-4))]
    assert confidences_of_three_files(links) == pytest.approx(expected)


def test_a_count_in_and_a_row_of_beeps_in_three_rooms(tmp_path):
    beep = np.random.default_rng(0).normal(size=400) * np.hanning(400)
    played = np.zeros(13 * RATE)
    for time in (1.2, 2.0, 2.8, *np.arange(4.5, 10, 0.4)):
        onset = round(time * RATE)
        played[onset : onset + len(beep)] = beep

    true_starts = [0, 0.3, 0.65]
    decay = np.exp(-np.arange(RATE // 4) / (0.04 * RATE))
    for number, start in enumerate(true_starts):
        rng = np.random.default_rng(number + 1)
        room = np.append(1, rng.normal(0, 0.04, len(decay)) * decay)
        sound = heard(fftconvolve(played, room), start, seconds=11.5)
        noise = rng.normal(0, 0.002, len(sound))
        write_wav(tmp_path / f"{number}.wav", 0.1 * sound + noise)
    assert aligned_starts(sorted(tmp_path.glob("*.wav"))) == pytest.approx(true_starts, abs=0.002)


def test_the_timeline_has_the_videos_rate_and_time_code_and_converts_for_final_cut(tmp_path, cli):
    import opentimelineio as otio
    import otio_fcp_adapter  # noqa: F401
    from lxml import etree

    piece = tune(20)
    write_wav(tmp_path / "a.wav", piece)
    video = tmp_path / "b c.mov"
    video_sound = heard(piece, start=3.21, seconds=12)
    write_tracks(video, [video_sound], RATE, {"timecode": "14:30:00:00"}, video=True)
    status = cli("align", tmp_path / "a.wav", video, "--timeline", tmp_path / "cut.otio")[0]
    assert status == 0

    edit = otio.adapters.read_from_file(str(tmp_path / "cut.otio"))
    _, picture, sound = edit.find_clips()
    rate = picture.source_range.start_time.rate
    assert rate < 100  # A rate of frames, and not of samples.
    assert {track.duration().rate for track in edit.tracks} == {rate}
    assert picture.media_reference.target_url == str(video)

    time_code = 14.5 * 3600  # 14:30:00.
    assert picture.source_range.start_time.to_seconds() == time_code
    assert sound.source_range.start_time.to_seconds() == time_code

    # The picture lies on a whole frame, and the sound keeps its exact offset.
    start_frame = round(3.21 * rate)
    assert picture.range_in_parent().start_time.value == start_frame
    assert sound.range_in_parent().start_time.to_seconds() == pytest.approx(3.21, abs=0.001)

    converted = etree.fromstring(otio.adapters.write_to_string(edit, "fcp_xml").encode())
    assert converted.findtext(".//video//clipitem/start") == str(start_frame)
