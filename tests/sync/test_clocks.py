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
VIEWS = unit(np.random.default_rng(0).normal(size=(40, 256)))


def recording(gallery, reading, seconds=60.0, zone=None):
    time = (
        ""
        if reading is None
        else (ZERO + timedelta(seconds=reading)).replace(tzinfo=zone).isoformat()
    )
    return Item(
        f"{gallery}/a.m4a", gallery, Path("a.m4a"), Capture(sound=True, seconds=seconds, time=time)
    )


def photo(gallery, reading, position=(None, None)):
    capture = Capture(
        photo=True, time=recording(gallery, reading).capture.time, lat=position[0], lon=position[1]
    )
    return Item(f"{gallery}/a.jpg", gallery, Path("a.jpg"), capture)


def link(first, second, lag):
    return Link(SOUND, first, second, lag, (3.0, 3.4, 1.0, 1.0), middle=30.0)


def pictures_of(items, views):
    files = np.flatnonzero([item.capture.photo for item in items])
    positions = np.array(
        [(items[n].capture.lat, items[n].capture.lon) for n in files], float
    ).reshape(-1, 2)
    return Pictures(files, np.zeros(len(files)), VIEWS[list(views)], positions)


def solved(items, links=(), views=(), **options):
    pictures = pictures_of(items, views)
    matches = picture_links(pictures, np.array([ord(items[n].gallery) for n in pictures.files]))
    return solve(items, "a", list(links), pictures, matches, MATCH_WEIGHTS, 20, **options)


def takes(offset, errors, lengths=(60,) * 9):
    """Gallery b starts each take 10 s after gallery a, and its stamps have these errors."""
    items = [recording("a", 600 * n) for n in range(len(errors))]
    items += [
        recording("b", 600 * n + 10 + offset + error, lengths[n]) for n, error in enumerate(errors)
    ]
    return items, [link(n, len(errors) + n, 10) for n in range(len(errors))]


def test_a_far_gallery_is_reached_and_an_unlinked_one_is_na():
    items = [recording(*args) for args in (("a", 0), ("b", 105), ("b", 700), ("c", -4e8), ("d", 3))]
    links = [link(0, 1, 5), link(2, 3, -2.5)]
    assert solved(items, links).offsets == pytest.approx(
        {"a": 0, "b": 100, "c": -4e8 - 597.5, "d": None}, abs=1e-4
    )
    assert solved(items, links, fallback="clock").offsets["d"] == 0


def test_a_stamp_that_is_a_second_off_moves_nothing():
    solution = solved(*takes(3600, [0, 1, 0]))
    assert (
        solution.offsets["b"] == pytest.approx(3600, abs=0.002)
        and len(solution.links) == 3
        and not solution.overruled
    )


def test_whole_second_stamps_give_an_offset_within_a_second():
    assert solved(*takes(-77.3, [-0.9, -0.1, -0.6, -0.35, -1.0])).offsets["b"] == pytest.approx(
        -77.3, abs=1
    )


def test_content_overrules_a_stamp_that_its_gallery_disagrees_with():
    solution = solved(*takes(50, [86400 * 30, 0, 0]))
    assert solution.offsets["b"] == pytest.approx(50, abs=0.002) and solution.overruled == [3]
    assert solution.starts[3] - solution.starts[0] == pytest.approx(10, abs=0.002)


def test_a_wrong_link_is_outvoted():
    items, links = takes(50, [0, 0, 0])
    wrong = link(0, 4, 21)
    solution = solved(items, [wrong, *links])
    assert solution.offsets["b"] == pytest.approx(50, abs=0.002) and wrong not in solution.links


def test_stamps_that_mark_the_end_are_found_out():
    assert solved(*takes(50, [40, 75, 120], [40, 75, 120])).offsets["b"] == pytest.approx(
        50, abs=0.002
    )


def test_utc_video_ties_a_gallery_of_local_photos():
    items = [
        recording("a", 0),
        recording("b", 105, zone=UTC),
        photo("b", 7200 + 60),
        photo("b", 7200 + 200),
    ]
    solution = solved(items, [link(0, 1, 5)], [0, 1])
    assert (
        solution.offsets["b"] == pytest.approx(7300, abs=0.002)
        and str(solution.guessed_zones["b"]) == "+02:00"
    )


def test_a_zone_that_is_one_guess_among_many_is_not_used():
    items = [
        recording("a", 0),
        recording("b", 105, zone=UTC),
        *(photo("b", 3600 * n + 200) for n in range(6)),
    ]
    solution = solved(items, [link(0, 1, 5)], range(6))
    assert solution.offsets["b"] is None and not solution.guessed_zones["b"].clear


def test_chapters_follow_each_other_and_parallel_tracks_do_not():
    items = [recording("a", 70), *[recording("b", 100)] * 3]
    chapters = solved(items, [link(0, 2, -10)])
    assert chapters.offsets["b"] == pytest.approx(100, abs=0.002)
    assert chapters.times - chapters.times[0] == pytest.approx([0, -70, -10, 50], abs=0.002)
    assert solved(items, [link(0, 2, -10), link(1, 2, 0)]).offsets["b"] == pytest.approx(
        40, abs=0.002
    )


def test_a_revisited_place_does_not_mislead_and_an_undated_photo_is_placed():
    # Both see views 0 to 2 together. View 3 is photographed by each many times, but hours apart.
    shots = [("a", 400 * n, n) for n in range(3)] + [("b", 400 * n + 905, n) for n in range(3)]
    shots += [
        (gallery, start + n, 3) for gallery, start in (("a", 9000), ("b", 40000)) for n in range(8)
    ]
    shots += [("a", 20000 + 900 * n, 4 + n) for n in range(20)] + [("b", None, 9)]
    solution = solved(
        [photo(gallery, time) for gallery, time, _ in shots], views=[view for *_, view in shots]
    )
    assert solution.offsets["b"] == pytest.approx(905, abs=1)
    assert solution.starts[-1] - solution.starts[0] == pytest.approx(20000 + 900 * 5)


def test_gps_vetoes_lookalikes():
    def offset(elsewhere):
        items = [
            photo("a", 0, (48.85, 2.35)),
            photo("b", 500, elsewhere),
            *(photo("a", 9000 * n) for n in range(1, 30)),
        ]
        pictures = pictures_of(items, range(31))
        pictures.features[1] = unit(VIEWS[0] + 0.7 * VIEWS[1])
        matches = picture_links(pictures, np.array([ord(item.gallery) for item in items]))
        return solve(items, "a", [], pictures, matches, MATCH_WEIGHTS, 20).offsets["b"]

    assert (offset((48.8501, 2.35)), offset((45.76, 4.83))) == (pytest.approx(500), None)


@pytest.mark.parametrize(("within", "between"), [(12, 200), (900, 86400)])
def test_subevents_of_an_hour_and_of_three_weeks(within, between):
    generator = np.random.default_rng(0)
    truth = np.repeat(np.arange(15), 8)
    starts = np.cumsum(
        generator.uniform(0.1, 1, len(truth)) * within + between * np.diff(truth, prepend=0)
    )
    found = subevents(starts, 0 * truth, [Capture()] * 120)
    assert found == (truth + 1).tolist()


def test_without_pauses_content_and_gps_cut_subevents():
    items = [photo("a", 10 * n, (48.0 + (n >= 16), 2.0)) for n in range(24)]
    pictures = pictures_of(items, [0] * 8 + [1] * 16)
    captures = [Capture(lat=lat, lon=lon) for lat, lon in pictures.positions]
    found = subevents(10.0 * np.arange(24), np.zeros(24), captures, pictures)
    assert found == [1] * 8 + [2] * 8 + [3] * 8


def test_a_name_in_local_time_tells_the_zone_of_a_stamp_in_utc():
    video = replace(recording("A", 0, zone=UTC), path=Path("VID_20150516_153000.mp4"))
    assert str(zone := zone_of([video], [photo("A", 0)])) == "+05:30" and not zone.guessed


def test_a_gap_is_refuted_by_a_surer_link_that_runs_through_it():
    whole = replace(link(0, 1, 5.0), spans=((5, 60), (0, 55)))
    inside, outside = (replace(link(1, 2, 1.0), gaps=(Gap(1, at, 2.0),)) for at in (30.0, 58.0))
    assert refuted([whole, inside, outside]) == {inside} and refuted([inside, whole]) == set()
