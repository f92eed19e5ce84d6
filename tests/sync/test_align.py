import json
import sys

import numpy as np
import pytest
from helpers import finished, write_aac, write_tracks, write_video, written
from scipy.signal import fftconvolve, resample_poly

from firstrun.datasets.events.demo import RATE, music, write_wav
from firstrun.models.events.subevents import describe_sound
from firstrun.sync.align import align_files
from firstrun.sync.bands import band_series
from firstrun.sync.correlation import Arrays
from firstrun.sync.matching import SOUND, Link
from firstrun.sync.method import MATCH_WEIGHTS, SAME_SOUND
from firstrun.sync.sound import Sound, sound_links
from firstrun.sync.timeline import confidences, timeline

PAIRS = [(0, 1), (0, 2), (1, 2)]


def tune(seconds, seed=0, rate=RATE):
    return music(seconds, np.random.default_rng(seed), rate)


def heard(piece, start, seconds, ppm=0.0):
    return np.interp(
        start * RATE + np.arange(int(seconds * RATE)) / (1 + ppm * 1e-6),
        np.arange(len(piece)),
        piece,
    )


def starts(paths):
    return [row["start"] for row in align_files(paths)]


def test_a_hostile_copy_is_placed_to_under_a_millisecond_with_its_drift(tmp_path):
    piece, generator = tune(70), np.random.default_rng(1)
    write_wav(tmp_path / "a.wav", piece[: 60 * RATE])
    room = generator.normal(0, 0.03, RATE // 2) * np.exp(-np.arange(RATE // 2) / 1500)
    room[0] = -1
    copy = (
        resample_poly(
            fftconvolve(heard(piece, 12.3456, 55, -230), room)[: 55 * RATE] + tune(55, 2), 441, 160
        )
        / 4
    )
    write_aac(tmp_path / "b.m4a", np.stack([copy, -copy]), 44100)
    row = align_files([tmp_path / "a.wav", tmp_path / "b.m4a"])[1]
    assert (row["start"], row["drift_ppm"]) == (
        pytest.approx(12.3456, abs=5e-4),
        pytest.approx(-230, abs=5),
    )
    assert row["confidence"] > 0.9


def test_short_chained_unrelated_silent_and_broken_files(tmp_path, capsys):
    piece = tune(60)
    sounds = [
        heard(piece, 10, 20),
        heard(piece, 25, 30),
        heard(piece, 47.5, 2),
        heard(piece, 0, 15),
        tune(20, 5),
        np.zeros(RATE),
    ]
    for n, sound in enumerate(sounds):
        write_wav(tmp_path / f"{n}.wav", sound)
    written(tmp_path, "6.wav", "not sound")
    assert starts([tmp_path / f"{n}.wav" for n in range(7)]) == pytest.approx(
        [0, 15, 37.5, -10, None, None, None], abs=5e-4
    )
    warnings = capsys.readouterr().err
    assert "5.wav: the sound is silent" in warnings and "6.wav: cannot be read" in warnings


def test_looped_music_is_placed_by_what_does_not_repeat(tmp_path):
    piece = np.tile(tune(4), 20) + 0.4 * tune(80, 3)
    write_wav(tmp_path / "a.wav", heard(piece, 0, 50))
    write_wav(tmp_path / "b.wav", heard(piece, 31, 45))
    assert starts([tmp_path / "a.wav", tmp_path / "b.wav"])[1] == pytest.approx(31, abs=5e-4)


def test_drift_is_followed_through_a_long_recording(tmp_path):
    piece = tune(620)
    write_wav(tmp_path / "a.wav", piece)
    write_wav(tmp_path / "b.wav", heard(piece, 7, 600, 260))
    row = align_files([tmp_path / "a.wav", tmp_path / "b.wav"])[1]
    assert (row["start"], row["drift_ppm"]) == (
        pytest.approx(7, abs=2e-4),
        pytest.approx(260, abs=0.5),
    )


def test_silent_videos_of_other_framing_and_frame_rate(tmp_path):
    turns = np.random.default_rng(0).uniform(15, 80, (2, 60))

    def film(name, start, fps, zoom):
        y, x = np.mgrid[:64, :96] / zoom
        path = [
            [np.interp(start + n / fps, 0.7 * np.arange(60), axis) for axis in turns]
            for n in range(25 * fps)
        ]
        frames = [60 + 150 * np.exp(-((x - a) ** 2 + (y - 0.6 * b) ** 2) / 120) for a, b in path]
        return write_video(
            tmp_path / name,
            [np.dstack([frame * zoom**0.3] * 3).astype(np.uint8) for frame in frames],
            fps,
        )

    assert starts([film("a.mp4", 0, 25, 1), film("b.mp4", 8.37, 12, 1.15)])[1] == pytest.approx(
        8.37, abs=0.06
    )


def test_the_real_pairs(real):
    folder = real / "recordings"
    assert starts(sorted(folder.glob("timbl*"))) == pytest.approx([0, 12.254, 12.231], abs=0.015)
    assert starts(
        [folder / "sample1.MP4", folder / "cosan_synctune.wav", folder / "timbl_1.mp3"]
    ) == pytest.approx([0, 15.16, None], abs=0.01)
    assert starts(sorted(folder.glob("multi_mic1/*"))) == pytest.approx([0] * 4, abs=0.01)


def placed(folder, *sounds):
    generator = np.random.default_rng(0)
    for n, sound in enumerate(sounds):
        write_wav(
            folder / f"{n}.wav", sound + generator.normal(0, 0.005, len(sound)) * (sound != 0)
        )
    return align_files([folder])


def stretches(piece, *ends):
    return np.concatenate([piece[round(a * RATE) : round(b * RATE)] for a, b in ends])


@pytest.mark.parametrize("paused_first", [False, True])
def test_a_pause_is_named_and_the_start_is_that_of_the_first_piece(tmp_path, paused_first, capsys):
    piece, order = tune(70), -1 if paused_first else 1
    rows = placed(tmp_path, *[piece, stretches(piece, (5, 17), (37, 66))][::order])
    whole, paused = rows[::order]
    assert rows[1]["start"] == pytest.approx(5 * order, abs=1e-3) and whole["gaps"] == []
    assert paused["gaps"] == [
        {"at": pytest.approx(12, abs=1), "seconds": pytest.approx(20, abs=1e-3)}
    ]
    assert "has gaps" in capsys.readouterr().err


def test_repeated_drops_of_20_ms_are_listed(tmp_path):
    piece = tune(60)
    row = placed(
        tmp_path, piece, stretches(piece, *((start + 0.02, start + 7) for start in range(3, 52, 7)))
    )[1]
    assert row["start"] == pytest.approx(3.02, abs=1e-3)
    assert [gap["seconds"] for gap in row["gaps"]] == pytest.approx([0.02] * 6, abs=1e-3)


def test_a_gap_that_one_link_sees_holds_for_the_others(tmp_path):
    piece = tune(80)
    rows = placed(
        tmp_path, piece[: 45 * RATE], stretches(piece, (5, 20), (30, 70)), piece[50 * RATE :]
    )
    assert [row["start"] for row in rows] == pytest.approx([0, 5, 50], abs=1e-3)


def test_a_repeat_does_not_overrule_the_links_of_chapters(tmp_path):
    piece = np.tile(tune(4), 25) + 0.5 * tune(100, 3)
    rows = placed(
        tmp_path, piece, *(stretches(piece, (start, start + 25)) for start in (10, 35, 60))
    )
    assert [row["start"] for row in rows] == pytest.approx([0, 10, 35, 60], abs=1e-3)


@pytest.mark.parametrize("kind", ["same song", "jingle", "silence"])
def test_files_that_never_overlap_are_not_sure_of_a_link(tmp_path, kind):
    song, jingle = np.tile(tune(4), 20) + 0.5 * tune(80, 3), tune(4, 9)
    pairs = {
        "same song": (song[: 35 * RATE], song[45 * RATE :]),
        "jingle": [np.concatenate([tune(n, n), jingle, tune(12, n + 1)]) for n in (4, 10)],
        "silence": [np.pad(tune(10, n), 6 * RATE) for n in (1, 2)],
    }
    assert placed(tmp_path, *pairs[kind])[1]["confidence"] < 0.5


def test_a_contradicted_link_costs_confidence():
    def sureness(*lags):
        links = [
            Link(SOUND, a, b, lag, (3.0, 3.4, 1.0, 1.0))
            for (a, b), lag in zip(PAIRS, lags, strict=True)
        ]
        return confidences(
            timeline(links, MATCH_WEIGHTS, range(3), 0), links, MATCH_WEIGHTS, 0
        ).min()

    assert sureness(5, 8, 3) > 0.999 and sureness(5, 8, 20) < 0.9


def test_every_group_is_shown_and_goes_on_the_timeline(tmp_path, cli):
    import opentimelineio as otio

    one, two = tune(30), tune(40, 1)
    late = stretches(two, (0, 14), (19, 35))
    placed(tmp_path / "in", one[: 20 * RATE], two[3 * RATE :], one[4 * RATE :], tune(9, 2), late)
    rows = json.loads(
        cli("align", tmp_path / "in", "--json", "--timeline", tmp_path / "a.otio")[1]
    )["files"]
    assert [row["group"] for row in rows] == [1, 2, 1, None, 2]
    assert [row["start"] for row in rows] == pytest.approx([0, None, 4, None, None], abs=1e-3)
    assert [row["start_in_group"] for row in rows] == pytest.approx([0, 0, 4, None, -3], abs=1e-3)
    edit = otio.adapters.read_from_file(str(tmp_path / "a.otio"))
    clips = edit.find_clips()
    offsets = [
        clip.range_in_parent().start_time.to_seconds() - clip.source_range.start_time.to_seconds()
        for clip in clips
    ]
    assert offsets == pytest.approx([0, 4, 43, 40, 45], abs=1e-3)
    assert len(cli("align", tmp_path / "in")[1].splitlines()) == 6


@pytest.mark.parametrize("ppm", [50, -50])
def test_an_hours_drift_stays_within_half_a_frame_and_a_hash_keeps_its_link(ppm, tmp_path):
    import opentimelineio as otio

    from firstrun.sync.editing import write_timeline

    write_wav(path := tmp_path / "take #1.wav", tune(1))
    common = {"path": str(path), "group": 1, "duration": 3600.0, "gaps": []}
    takes = [
        {"start_in_group": 0.0, "drift_ppm_in_group": 0.0},
        {"start_in_group": 10.0, "drift_ppm_in_group": ppm},
    ]
    write_timeline(tmp_path / "a.otio", [common | own for own in takes])
    edit = otio.adapters.read_from_file(str(tmp_path / "a.otio"))
    clips = edit.tracks[1].find_clips()
    for clip in clips:
        for edge in ("start_time", "end_time_exclusive"):
            there, own = (
                getattr(span, edge) for span in (clip.range_in_parent(), clip.source_range)
            )
            there, own = (
                (time() if callable(time) else time).to_seconds() for time in (there, own)
            )
            assert abs(there - 10 - own / (1 + ppm / 1e6)) <= 0.5 / 25 + 1e-4
    assert own == pytest.approx(3600) and otio.url_utils.filepath_from_url(
        clip.media_reference.target_url
    ) == str(path)


def test_a_clear_case_loads_no_heavy_library(demo):
    files = sorted(demo("sem2015").test.glob("*/take1.wav"))
    done = finished(
        [sys.executable, "-X", "importtime", "-m", "firstrun", "align", *files, "--json"]
    )
    assert [row["start"] for row in json.loads(done.stdout)["files"]] == pytest.approx(
        [0, 6], abs=1e-3
    )
    assert not {"torch", "lightning", "librosa"} & {
        line.split()[-1] for line in done.stderr.splitlines()
    }


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_torch_correlates_as_numpy_does(device):
    import torch

    from firstrun.models.events.matches import TorchArrays

    piece = tune(40, rate=8000)
    sounds = [
        Sound(part.view, band_series(part))
        for part in (piece[:240000], piece[50001:], piece[9000:70000])
    ]
    ours, theirs = (
        sound_links(xp, sounds, lambda a, b: True, MATCH_WEIGHTS)
        for xp in (Arrays(), TorchArrays(torch.device(device)))
    )
    real = [
        {(k.first, k.second): k.lag for k in links if k.odds(MATCH_WEIGHTS) > 0}
        for links in (ours, theirs)
    ]
    assert real[0] == pytest.approx({(0, 1): 6.250125, (0, 2): 1.125, (1, 2): -5.125125}, abs=1e-4)
    assert real[1] == pytest.approx(real[0], abs=1e-5)


def test_a_tune_sounds_like_its_own_end_and_unlike_hiss():
    piece = tune(25, rate=8000)
    hiss = np.random.default_rng(0).normal(0, 0.1, len(piece))
    alike, unlike = (
        describe_sound(piece) @ describe_sound(other) for other in (piece[40000:], hiss)
    )
    assert alike > SAME_SOUND > unlike


def test_a_chain_is_as_sure_as_its_weakest_step():
    """With a constant of -24, a weight of 9 on the second cue gives log-odds of 12 and of 4."""
    links = [Link(SOUND, 0, 1, 5.0, (0, 4, 0, 0)), Link(SOUND, 1, 2, 5.0, (0, 28 / 9, 0, 0))]
    sure = confidences(timeline(links, MATCH_WEIGHTS, range(3), 0), links, MATCH_WEIGHTS, 0)
    assert sure == pytest.approx([1, 1 / (1 + np.exp(-12)), 1 / (1 + np.exp(-4))])


def test_a_count_in_and_a_row_of_beeps_in_three_rooms(tmp_path):
    played, beep = np.zeros(13 * RATE), np.random.default_rng(0).normal(size=400) * np.hanning(400)
    for at in (1.2, 2.0, 2.8, *np.arange(4.5, 10, 0.4)):
        played[round(at * RATE) :][:400] = beep
    for n, start in enumerate((0, 0.3, 0.65)):
        generator = np.random.default_rng(n + 1)
        room = np.append(
            1, generator.normal(0, 0.04, RATE // 4) * np.exp(-np.arange(RATE // 4) / (0.04 * RATE))
        )
        sound = heard(fftconvolve(played, room), start, 11.5)
        write_wav(tmp_path / f"{n}.wav", 0.1 * sound + generator.normal(0, 0.002, len(sound)))
    assert starts(sorted(tmp_path.glob("*.wav"))) == pytest.approx([0, 0.3, 0.65], abs=0.002)


def test_the_timeline_has_the_videos_rate_and_time_code_and_converts_for_final_cut(tmp_path, cli):
    import opentimelineio as otio
    import otio_fcp_adapter  # noqa: F401
    from lxml import etree

    piece = tune(20)
    write_wav(tmp_path / "a.wav", piece)
    write_tracks(
        tmp_path / "b c.mov",
        [heard(piece, 3.21, 12)],
        RATE,
        {"timecode": "14:30:00:00"},
        video=True,
    )
    assert (
        cli("align", tmp_path / "a.wav", tmp_path / "b c.mov", "--timeline", tmp_path / "cut.otio")[
            0
        ]
        == 0
    )
    edit = otio.adapters.read_from_file(str(tmp_path / "cut.otio"))
    _, picture, sound = edit.find_clips()
    rate = picture.source_range.start_time.rate
    assert {track.duration().rate for track in edit.tracks} == {rate} and rate < 100
    assert picture.media_reference.target_url == str(tmp_path / "b c.mov")
    assert [clip.source_range.start_time.to_seconds() for clip in (picture, sound)] == [
        14.5 * 3600
    ] * 2
    assert picture.range_in_parent().start_time.value == round(3.21 * rate)
    assert sound.range_in_parent().start_time.to_seconds() == pytest.approx(3.21, abs=0.001)
    converted = etree.fromstring(otio.adapters.write_to_string(edit, "fcp_xml").encode())
    assert converted.findtext(".//video//clipitem/start") == str(round(3.21 * rate))
