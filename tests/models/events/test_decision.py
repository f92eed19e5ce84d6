import wave

import numpy as np
import pytest
from helpers import written
from PIL import Image

import firstrun
from firstrun.models.events import decision
from firstrun.models.events.clocks import Solution
from firstrun.models.events.media import Media, dated_event
from firstrun.models.events.outings import Match
from firstrun.models.events.pictures import Pictures
from firstrun.models.events.settings import EventSettings
from firstrun.models.events.stamps import Zone
from firstrun.sync.matching import Gap, Link

TIMES = {
    "a/1.png": "10:00:00",
    "a/2.png": "15:00:00",
    "b/1.png": "11:00:10",
    "c/1.png": "10:00:05",
    "c/2.png": "",
}
TEN = 1431770400  # 2015-05-16 10:00, in seconds since 1970.


def event_of(folder, times):
    for name in times:
        path = written(folder, name, "")
        if name.endswith(".png"):
            Image.new("RGB", (8, 8)).save(path)
            continue
        with wave.open(str(path), "w") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(
                np.random.default_rng(0).integers(-9000, 9000, 8 * 8000, np.int16).tobytes()
            )
    written(
        folder,
        "timestamps.csv",
        "".join(f"{name},{time and '2015-05-16 ' + time}\n" for name, time in times.items()),
    )
    return folder


def test_a_users_offsets_correct_the_times_and_cut_the_subevents(tmp_path):
    prediction = decision.write_run(
        np.array([[100], [3700], [np.nan]]), event_of(tmp_path, TIMES), None
    )
    assert prediction.files["_offsets.txt"] == "a\t0.000000\nb\t3600.000000\nc\tNA\n"
    times = [line.split(",")[1][11:19] for line in prediction.files["_times.csv"].splitlines()[1:]]
    assert times == ["10:00:00", "15:00:00", "10:00:10", "", ""]
    clusters = dict(line.split("\t") for line in prediction.files["_clusters.txt"].splitlines())
    assert clusters["a/1.png"] == clusters["b/1.png"] and len({*clusters.values()}) == 4
    assert (prediction.notes, prediction.details) == (
        {"reference": "a"},
        {},
    ) and "gaps" in prediction.method
    from_b = decision.write_run(np.array([[100], [3700], [0]]), tmp_path, None, "b").files
    assert from_b["_offsets.txt"].split()[1::2] == ["-3600.000000", "0.000000", "-3700.000000"]
    assert from_b["_times.csv"].splitlines()[:2] == [
        "file,time",
        "a/1.png,2015-05-16 11:00:00.000000",
    ]


@pytest.mark.parametrize(
    "values", [[[np.nan], [1], [2]], [[0, 0], [1, 1], [2, 2]], [[0], [-2e12], [np.nan]]]
)
def test_what_is_no_offset_is_refused(values, tmp_path):
    with pytest.raises(firstrun.InputError, match="a number for the reference a"):
        decision.write_run(np.array(values), event_of(tmp_path, TIMES), None)


def test_the_run_tells_what_the_solution_found(tmp_path, caplog, capsys):
    pytest.importorskip("librosa")
    times = {
        "a/1.png": "10:00:00",
        "a/2.wav": "10:00:01",
        "b/1.png": "11:00:10",
        "b/2.wav": "11:00:01",
        "c/1.png": "",
    }
    media = Media(dated_event(event_of(tmp_path, times)))
    pictures = Pictures(np.array([0, 2, 4]), np.zeros(3), np.eye(3), np.full((3, 2), np.nan))
    links = [
        Link("picture", 0, 2, 0, (2, 0, 0, 0)),
        Link("sound", 1, 3, 0, (3, 0, 0, 0), drift_error=1e-6),
    ]
    join = Match(0, 1, 3600, 150, 0.75, (), np.array([[0, 1]]), np.array([[0, 60], [2, 1]]))
    solution = Solution(
        offsets={"a": 0.0, "b": 3600.0, "c": None},
        certainty={"a": (1.0, 0.0), "b": (0.75, 2.0)},
        joins=[join],
        starts=np.array([0, 1, 10, 1, np.nan]),
        parts=np.array([0, 0, 0, 0, 1]),
        drifts=np.array([0, 0, 0, 12.3456e-6, 0]),
        times=TEN + np.array([0, 1, 10, 1, np.nan]),
        links=links,
        overruled=[3],
        guessed_zones={"b": Zone(7200, guessed=True, clear=False)},
    )
    solved = decision.Solved(
        solution, pictures, np.array([[0, 1, 0, 0, 0]] * 3, float), {1: [Gap(1, 4, 0.25)]}
    )
    caplog.clear()
    prediction = decision.run(media, solved, EventSettings())

    assert prediction.files["_offsets.txt"] == "a\t0.000000\nb\t3600.000000\nc\tNA\n"
    assert prediction.files["_clusters.txt"].split()[1::2] == ["1", "1", "1", "1", "2"]
    assert "b/1.png,2015-05-16 10:00:10.000000\n" in prediction.files["_times.csv"]
    galleries = {"a": (0, 0, 1), "b": (3600, 2, 0.75), "c": (None, None, 0)}
    assert prediction.notes == {
        "reference": "a",
        "galleries": {
            name: dict(zip(["offset", "error", "confidence"], own, strict=True))
            for name, own in galleries.items()
        },
        "guessed_zones": {"b": "+02:00"},
        "gaps": {"a/2.wav": ["0.250 s at 4.0 s"]},
        "drift_ppm": {"a/2.wav": 0, "b/2.wav": 12.35},
    }
    lags, [curve] = prediction.details.pop("curve_lags")[0], prediction.details.pop("curves")
    assert abs(lags[curve.argmax()]) < 0.1
    np.testing.assert_equal(
        {name: np.array(own).tolist() for name, own in prediction.details.items()},
        {
            "galleries": ["a", "b", "c"],
            "offsets": [0, 3600, np.nan],
            "files": list(times),
            "gallery_of": [0, 0, 1, 1, 2],
            "readings": [TEN, TEN + 1, TEN + 3610, TEN + 3601, np.nan],
            "seconds": [0, 8, 0, 8, 0],
            "starts": [0, 1, 10, 1, np.nan],
            "parts": [0, 0, 0, 0, 1],
            "drift_ppm": [0, 0, 0, 12.3456e-6 * 1e6, 0],
            "clusters": [1, 1, 1, 1, 2],
            "links": [[0, 2], [1, 3]],
            "link_kinds": ["picture", "sound"],
            "link_odds": [2, 3],
            "curve_links": [1],
            "curve_peaks": [0],
            "join_confidences": [0.75],
            "join_pairs": [[0, 0, 2]],
            "join_support": [[0, 0, 2], [0, 60, 1]],
        },
    )
    gaps, stamp, zone = caplog.messages
    assert gaps.endswith("2.wav has gaps, from a pause or dropped samples: 0.250 s at 4.0 s")
    assert (
        "b/2.wav: its content places it elsewhere" in stamp
        and "+02:00, which is too unsure to use" in zone
    )
    told = capsys.readouterr().err
    assert (
        "gallery  offset  error  confidence\na        0       0      1" in told
        and "ties c to a: NA" in told
    )
    decision.run(media, solved, EventSettings(fallback="clock"))
    assert "+02:00, which was used," in caplog.messages[-1]
