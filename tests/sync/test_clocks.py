"""The clock solver, on events that are written out by hand. Gallery "a" is the reference."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from firstrun.datasets.events.records import Item
from firstrun.media.capture import Capture
from firstrun.models.events.clocks import solve
from firstrun.models.events.pictures import Pictures, picture_links
from firstrun.models.events.stamps import zone_of
from firstrun.models.events.subevents import subevents
from firstrun.sync.matching import SOUND, Gap, Link, refuted
from firstrun.sync.method import MATCH_WEIGHTS
from firstrun.vectors import unit

ZERO = datetime(2015, 5, 16, 10)
VIEWS = unit(np.random.default_rng(0).normal(size=(40, 256)))  # Features of 40 unrelated views.
HOUR = 3600
DAY = 24 * HOUR


def stamp(reading, zone=None):
    """The stamp of a clock that reads so many seconds after ZERO; None gives an undated file."""
    if reading is None:
        return ""
    time = ZERO + timedelta(seconds=reading)
    return time.replace(tzinfo=zone).isoformat()


def recording(gallery, reading, seconds=60.0, zone=None):
    capture = Capture(sound=True, seconds=seconds, time=stamp(reading, zone))
    return Item(f"{gallery}/a.m4a", gallery, Path("a.m4a"), capture)


def photo(gallery, reading, position=(None, None)):
    lat, lon = position
    capture = Capture(photo=True, time=stamp(reading), lat=lat, lon=lon)
    return Item(f"{gallery}/a.jpg", gallery, Path("a.jpg"), capture)


def link(first, second, lag):
    """A sure match of sound: file `second` starts `lag` seconds after file `first`."""
    return Link(SOUND, first, second, lag, cues=(3.0, 3.4, 1.0, 1.0), middle=30.0)


def pictures_of(items, views):
    """The photos among the items, which show these rows of VIEWS."""
    files = np.flatnonzero([item.capture.photo for item in items])
    captures = [items[file].capture for file in files]
    positions = np.array([(capture.lat, capture.lon) for capture in captures], float)
    return Pictures(files, np.zeros(len(files)), VIEWS[list(views)], positions.reshape(-1, 2))


def solve_pictures(items, pictures, links=(), **options):
    owners = np.array([ord(items[file].gallery) for file in pictures.files])
    matches = picture_links(pictures, owners)
    return solve(items, "a", list(links), pictures, matches, MATCH_WEIGHTS, window=20, **options)


def solved(items, links=(), views=(), **options):
    return solve_pictures(items, pictures_of(items, views), links, **options)


def takes(offset, errors, lengths=(60,) * 9):
    """Gallery b starts each take 10 s after gallery a, and its stamps have these errors.

    All of a's files come first, and then b's.
    """
    count = len(errors)
    items = [recording("a", 600 * take) for take in range(count)]
    for take, error in enumerate(errors):
        items.append(recording("b", 600 * take + 10 + offset + error, lengths[take]))
    links = [link(take, count + take, 10) for take in range(count)]
    return items, links


def test_a_far_gallery_is_reached_and_an_unlinked_one_is_na():
    items = [
        recording("a", 0),
        recording("b", 105),
        recording("b", 700),
        recording("c", -4e8),
        recording("d", 3),
    ]
    links = [link(0, 1, 5), link(2, 3, -2.5)]
    # b reads 105 at the true time 5. So its second file starts at 600, and c's at 597.5.
    expected = {"a": 0, "b": 100, "c": -4e8 - 597.5, "d": None}
    assert solved(items, links).offsets == pytest.approx(expected, abs=1e-4)
    assert solved(items, links, fallback="clock").offsets["d"] == 0


def test_a_stamp_that_is_a_second_off_moves_nothing():
    items, links = takes(offset=HOUR, errors=[0, 1, 0])
    solution = solved(items, links)
    assert solution.offsets["b"] == pytest.approx(HOUR, abs=0.002)
    assert len(solution.links) == 3
    assert not solution.overruled


def test_whole_second_stamps_give_an_offset_within_a_second():
    items, links = takes(offset=-77.3, errors=[-0.9, -0.1, -0.6, -0.35, -1.0])
    assert solved(items, links).offsets["b"] == pytest.approx(-77.3, abs=1)


def test_content_overrules_a_stamp_that_its_gallery_disagrees_with():
    items, links = takes(offset=50, errors=[30 * DAY, 0, 0])
    solution = solved(items, links)
    assert solution.offsets["b"] == pytest.approx(50, abs=0.002)
    assert solution.overruled == [3]  # The first file of b.
    assert solution.starts[3] - solution.starts[0] == pytest.approx(10, abs=0.002)


def test_a_wrong_link_is_outvoted():
    items, links = takes(offset=50, errors=[0, 0, 0])
    wrong = link(0, 4, 21)
    solution = solved(items, [wrong, *links])
    assert solution.offsets["b"] == pytest.approx(50, abs=0.002)
    assert wrong not in solution.links


def test_stamps_that_mark_the_end_are_found_out():
    lengths = [40, 75, 120]
    items, links = takes(offset=50, errors=lengths, lengths=lengths)
    assert solved(items, links).offsets["b"] == pytest.approx(50, abs=0.002)


def test_utc_video_ties_a_gallery_of_local_photos():
    items = [
        recording("a", 0),
        recording("b", 105, zone=UTC),
        photo("b", 2 * HOUR + 60),
        photo("b", 2 * HOUR + 200),
    ]
    solution = solved(items, [link(0, 1, 5)], views=[0, 1])
    # The offset is that of the photos' clock: the zone, and the 100 s by which the video's is fast.
    assert solution.offsets["b"] == pytest.approx(2 * HOUR + 100, abs=0.002)
    assert str(solution.guessed_zones["b"]) == "+02:00"


def test_a_zone_that_is_one_guess_among_many_is_not_used():
    items = [recording("a", 0), recording("b", 105, zone=UTC)]
    items += [photo("b", HOUR * hour + 200) for hour in range(6)]
    solution = solved(items, [link(0, 1, 5)], views=range(6))
    assert solution.offsets["b"] is None
    assert not solution.guessed_zones["b"].clear


def test_chapters_follow_each_other_and_parallel_tracks_do_not():
    items = [recording("a", 70), *[recording("b", 100)] * 3]
    to_second_file = link(0, 2, -10)  # So b's second file starts at the true time 60.

    # As chapters of 60 s, b's files start at 100, 160 and 220 by its clock.
    chapters = solved(items, [to_second_file])
    assert chapters.offsets["b"] == pytest.approx(160 - 60, abs=0.002)
    assert chapters.times - chapters.times[0] == pytest.approx([0, -70, -10, 50], abs=0.002)

    # As parallel tracks, they all start at 100.
    tracks = solved(items, [to_second_file, link(1, 2, 0)])
    assert tracks.offsets["b"] == pytest.approx(100 - 60, abs=0.002)


def test_a_revisited_place_does_not_mislead_and_an_undated_photo_is_placed():
    # A shot is a gallery, a reading and a view. Both see views 0 to 2 together.
    shots = [("a", 400 * view, view) for view in range(3)]
    shots += [("b", 400 * view + 905, view) for view in range(3)]
    # View 3 is photographed by each many times, but hours apart.
    shots += [("a", 9000 + second, 3) for second in range(8)]
    shots += [("b", 40000 + second, 3) for second in range(8)]
    # Only a sees views 4 to 23, but for an undated photo of view 9, which is the sixth of them.
    shots += [("a", 20000 + 900 * step, 4 + step) for step in range(20)]
    shots += [("b", None, 9)]

    items = [photo(gallery, reading) for gallery, reading, _ in shots]
    solution = solved(items, views=[view for _, _, view in shots])
    assert solution.offsets["b"] == pytest.approx(905, abs=1)
    assert solution.starts[-1] - solution.starts[0] == pytest.approx(20000 + 900 * 5)


def test_gps_vetoes_lookalikes():
    def offset_of_a_lookalike_at(position):
        items = [photo("a", 0, (48.85, 2.35)), photo("b", 500, position)]
        items += [photo("a", 9000 * step) for step in range(1, 30)]
        pictures = pictures_of(items, range(31))
        pictures.features[1] = unit(VIEWS[0] + 0.7 * VIEWS[1])
        return solve_pictures(items, pictures).offsets["b"]

    assert offset_of_a_lookalike_at((48.8501, 2.35)) == pytest.approx(500)  # 11 m away.
    assert offset_of_a_lookalike_at((45.76, 4.83)) is None  # In another city.


@pytest.mark.parametrize(("within", "between"), [(12, 200), (900, DAY)])
def test_subevents_of_an_hour_and_of_three_weeks(within, between):
    rng = np.random.default_rng(0)
    truth = np.repeat(np.arange(15), 8)  # 15 sub-events of 8 files.
    is_break = np.diff(truth, prepend=0)
    pauses = rng.uniform(0.1, 1, len(truth)) * within + between * is_break
    found = subevents(np.cumsum(pauses), np.zeros_like(truth), [Capture()] * len(truth))
    assert found == (truth + 1).tolist()


def test_without_pauses_content_and_gps_cut_subevents():
    # The view changes after 8 photos, and the place after 16.
    latitudes = [48.0] * 16 + [49.0] * 8
    items = [photo("a", 10 * row, (lat, 2.0)) for row, lat in enumerate(latitudes)]
    pictures = pictures_of(items, views=[0] * 8 + [1] * 16)
    captures = [Capture(lat=lat, lon=lon) for lat, lon in pictures.positions]
    found = subevents(10.0 * np.arange(24), np.zeros(24), captures, pictures)
    assert found == [1] * 8 + [2] * 8 + [3] * 8


def test_a_name_in_local_time_tells_the_zone_of_a_stamp_in_utc():
    # The stamp says 10:00, and the name 15:30.
    video = replace(recording("A", 0, zone=UTC), path=Path("VID_20150516_153000.mp4"))
    zone = zone_of([video], [photo("A", 0)])
    assert str(zone) == "+05:30"
    assert not zone.guessed


def test_a_gap_is_refuted_by_a_surer_link_that_runs_through_it():
    whole = replace(link(0, 1, 5.0), spans=((5, 60), (0, 55)))  # It covers file 1 up to 55 s.
    inside = replace(link(1, 2, 1.0), gaps=(Gap(1, 30.0, 2.0),))
    outside = replace(link(1, 2, 1.0), gaps=(Gap(1, 58.0, 2.0),))
    # The surest link comes first.
    assert refuted([whole, inside, outside]) == {inside}
    assert refuted([inside, whole]) == set()
