"""`identify` and `Tracker` on a loaded model, with pictures in memory."""

import csv

import numpy as np
import pytest
import torch
from helpers import written
from PIL import Image

import firstrun
from firstrun import InputError
from firstrun.cache import cache_root
from firstrun.datasets.frame_files import bare_frames
from firstrun.datasets.places.records import read_sequence
from firstrun.datasets.rooms.records import read_test
from firstrun.media.clouds import Camera, read_depth, read_points
from firstrun.media.decoder import NO_DEPTH


def probabilities(answers):
    return {answer["name"]: answer["probability"] for answer in answers}


def pixels(path):
    return np.asarray(Image.open(path).convert("RGB"))


def details_of(task, data, model, out):
    firstrun.predict(task, data, out, model)
    return np.load(out / "firstrun_run1_details.npz")


@pytest.fixture(scope="module")
def rooms(trained):
    return firstrun.load(trained("robot2014")[0])


@pytest.fixture(scope="module")
def frames(demo):
    return read_test(demo("robot2014").test)[1]


@pytest.fixture(scope="module")
def frame_with_object(rooms, frames):
    for frame in frames:
        answers = firstrun.identify(rooms, [frame.photo, frame.cloud])
        if any(answer.get("position") for answer in answers):
            return frame
    raise AssertionError("no object is claimed")


def test_a_frame_in_memory_gets_the_runs_answers(rooms, frames, demo, trained, tmp_path, capfd):
    details = details_of("robot2014", demo("robot2014").test, trained("robot2014")[0], tmp_path)
    values = [*details["room_probabilities"][3], *details["object_probabilities"][3]]
    expected = pytest.approx(dict(zip(rooms.classes, values, strict=True)), abs=2e-3)
    photo = pixels(frames[3].photo)
    metres = read_depth(frames[3].cloud)
    fifths = np.nan_to_num(metres * 5000).round().astype(np.uint16)
    cached = sorted(cache_root().rglob("*"))
    capfd.readouterr()

    for pictures, settings in [
        ([frames[3].photo, frames[3].cloud], {}),
        ([photo, metres], {}),
        ((torch.from_numpy(metres), Image.fromarray(photo)), {}),
        ([photo, Image.fromarray(fifths)], {"depth_unit": 0.0002}),
    ]:
        assert probabilities(firstrun.identify(rooms, pictures, **settings)) == expected
    assert probabilities(firstrun.identify(trained("robot2014")[0], [photo, metres])) == expected
    assert capfd.readouterr() == ("", "")
    assert sorted(cache_root().rglob("*")) == cached


def test_a_frame_without_depth_is_answered_as_one_whose_depth_is_empty(rooms, frames):
    photo = pixels(frames[0].photo)
    empty = probabilities(firstrun.identify(rooms, [photo, np.zeros(photo.shape[:2])]))
    assert probabilities(firstrun.identify(rooms, [photo, None])) == pytest.approx(empty)


def test_a_module_in_training_answers_as_in_eval_mode_and_stays_in_training(trained, frames):
    model = firstrun.load(trained("robot2014")[0])
    expected = firstrun.identify(model, frames[0].photo)
    assert firstrun.identify(model.train(), frames[0].photo) == expected
    assert all(part.training for part in model.modules())


@pytest.mark.parametrize("task", ["plant2014", "plant2025"])
def test_a_plants_photos_in_memory_get_their_files_answers(task, demo, trained, tmp_path, capfd):
    files = [tmp_path / "a.png", tmp_path / "b.png"]
    jpegs = sorted(demo("plant2014").test.rglob("*.jpg"))
    for file, jpeg in zip(files, jpegs, strict=False):
        Image.open(jpeg).save(file)
    folder = trained(task)[0]
    together = pytest.approx(probabilities(firstrun.identify(folder, files)), abs=1e-4)
    of_jpeg = pytest.approx(probabilities(firstrun.identify(folder, jpegs[0])), abs=1e-4)
    species = [row["species"] for row in firstrun.identify(folder, files, each=True)]
    model = firstrun.load(folder)
    capfd.readouterr()

    arrays = [pixels(file) for file in files]
    assert probabilities(firstrun.identify(model, arrays)) == together
    with Image.open(jpegs[0]) as image:
        assert probabilities(firstrun.identify(model, image)) == of_jpeg
    assert [row["species"] for row in firstrun.identify(model, arrays, each=True)] == species
    assert capfd.readouterr() == ("", "")


def test_a_tracker_gives_the_optional_run(demo, trained, tmp_path):
    data = demo("robot2009").test
    folder = trained("robot2009")[0]
    details = details_of("robot2009", data, folder, tmp_path)
    names = [*details["rooms"], "UK"]
    tracker = firstrun.Tracker(folder)
    photos = read_sequence(data).photos
    for photo, expected in zip(photos, details["optional"], strict=True):
        answers = probabilities(tracker.update(photo))
        assert [answers[name] for name in names] == pytest.approx(expected, abs=1e-3)

    tracker.reset()
    answers = probabilities(tracker.update(photos[-1]))
    assert [answers[name] for name in names] == pytest.approx(details["obligatory"][-1], abs=1e-3)

    for smooth, ending in ((False, ""), (True, "_optional")):
        rows = firstrun.identify(folder, data, each=True, smooth=smooth)
        run = firstrun.read_run("robot2009", tmp_path / f"firstrun_run1{ending}.results")
        assert {row["frame"]: row["room"] for row in rows} == run


def test_a_tracker_filters_the_rooms_and_not_the_objects(rooms, frames):
    first, second = (probabilities(firstrun.identify(rooms, frame.photo)) for frame in frames[:2])
    tracker = firstrun.Tracker(rooms)
    tracker.update(pixels(frames[0].photo))
    tracked = probabilities(tracker.update(pixels(frames[1].photo), None))

    # A room is expected with 0.9 of its own belief, and an equal share of 0.1 of the others'.
    others = len(rooms.rooms) - 1
    joint = {
        room: (0.9 * first[room] + 0.1 * (1 - first[room]) / others) * second[room]
        for room in rooms.rooms
    }
    expected = second | {room: value / sum(joint.values()) for room, value in joint.items()}
    assert tracked == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("size", "intrinsics", "camera"),
    [
        ((640, 480), None, (525, 525, 319.5, 239.5)),
        ((640, 480), (585, 590, 300, 250), (585, 590, 300, 250)),
        ((848, 480), "420,420,424,240", (420, 420, 424, 240)),
        ((848, 480), None, None),
    ],
)
def test_a_position_needs_the_camera(size, intrinsics, camera, rooms, frame_with_object):
    photo = Image.open(frame_with_object.photo).resize(size)
    wall = np.full(size[::-1], 2000, np.uint16)
    answers = firstrun.identify(rooms, [photo, wall], intrinsics=intrinsics)
    claim = next(answer for answer in answers if "pixel" in answer)
    assert claim["distance"] == 2
    if camera is None:
        assert claim["position"] is None
    else:
        fx, fy, cx, cy = camera
        x, y = claim["pixel"]
        expected = [2 * (x - cx) / fx, 2 * (y - cy) / fy, 2]
        assert claim["position"] == pytest.approx(expected, abs=0.02)


def test_an_unorganised_cloud_gives_its_own_points(tmp_path):
    pytest.importorskip("open3d")
    header = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
    header += "WIDTH 3\nHEIGHT 1\nPOINTS 3\nDATA ascii\n"
    written(tmp_path, "a.pcd", header + "0.5 -0.25 2\n1 -0.5 4\n0 0 1\n")
    points = read_points(tmp_path / "a.pcd", camera=Camera(80, 80, 50, 40, width=100, height=80))
    # The first two lie on one ray, and the nearer is seen.
    assert points[30, 70].tolist() == [0.5, -0.25, 2]
    assert np.isfinite(points[..., 2]).sum() == 2


@pytest.mark.parametrize(
    ("pictures", "options", "cause"),
    [
        (np.zeros((48, 48, 3), np.float32), {}, "float32 of shape"),
        (np.zeros((3, 48, 48), np.uint8), {}, r"\(H, W, 3\) uint8"),
        ([np.zeros((9, 9, 3), np.uint8), np.full((9, 9), 2000.0)], {}, "median reads as 2000 m"),
        (np.ones((9, 9)), {}, "needs a frame's photo"),
        (np.zeros((9, 9, 3), np.uint8), {"smooth": True}, "needs --each"),
        (np.zeros((9, 9, 3), np.uint8), {"intrinsics": (585, 585)}, "fx,fy,cx,cy"),
        (np.zeros((9, 9, 3), np.uint8), {"depth_unit": 5000}, "metres of one count"),
        (np.zeros((9, 9, 3), np.uint8), {"device": "cpu"}, "give device to firstrun.load"),
    ],
)
def test_what_is_no_frame_is_refused(pictures, options, cause, rooms):
    with pytest.raises(InputError, match=cause):
        firstrun.identify(rooms, pictures, **options)


@pytest.mark.parametrize(
    ("photos", "depths", "expected"),
    [
        (["rgb/f2.png", "rgb/f10.png"], ["depth/f10.png", "depth/f2.png"], [1, 0]),
        (["color/rgb_07.jpg", "color/rgb_8.jpg"], ["depth/depth_7.png"], [0, None]),
        (["frame-1.color.png", "frame-2.color.png"], ["frame-2.depth.png"], [None, 0]),
        (
            ["a/rgb/11.25.png", "a/rgb/11.3.png", "a/rgb/12.0.png"],
            ["a/depth/11.24.png", "a/depth/11.28.png", "a/depth/11.33.png"],
            [0, 1, None],
        ),
        (
            ["rgb/12.30.45.png", "rgb/12.30.46.png"],
            ["depth/12.30.45.png", "depth/12.30.46.png"],
            [0, 1],
        ),
        (["c_1598462839412.345.png"], ["d_1598462839409.871.png"], [0]),
        (["rgb/1305031102175304000.png"], ["depth/1305031102160407000.png"], [0]),
    ],
)
def test_a_bare_folder_is_paired_by_name_or_by_time(photos, depths, expected, tmp_path):
    for name in photos:
        Image.new("RGB", (4, 4)).save(written(tmp_path, name, b""))
    for name in depths:
        Image.new("I;16", (4, 4)).save(written(tmp_path, name, b""))
    clouds = [NO_DEPTH if row is None else tmp_path / depths[row] for row in expected]
    pairs = list(zip([tmp_path / name for name in photos], clouds, strict=True))
    assert bare_frames(tmp_path) == pairs


def test_a_bare_folder_is_predicted_and_identified_alike(frames, trained, tmp_path, cli):
    data = tmp_path / "data"
    for number, frame in enumerate(frames[:6]):
        written(data, f"rgb/{100 + number}.50.png", frame.photo.read_bytes())
        counts = np.nan_to_num(read_depth(frame.cloud) * 5000).astype(np.uint16)
        Image.fromarray(counts).save(written(data, f"depth/{100 + number}.51.png", b""))
    model = trained("robot2014")[0]
    [run] = firstrun.predict("robot2014", data, tmp_path / "runs", model, depth_unit=0.0002)
    assert firstrun.check("robot2014", run, data) == []

    table = data / "frames.csv"
    assert cli("identify", model, data, "--csv", table, "depth_unit=0.0002")[0] == 0
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert rows[0]["file"] == "rgb/100.50.png"
    answers = firstrun.read_run("robot2014", run).values()
    expected = [(answer.room or "", sorted(answer.objects)) for answer in answers]
    assert [(row["room"], row["objects"].split()) for row in rows] == expected
    assert all(frame.cloud != NO_DEPTH for frame in read_test(data)[1])  # The CSV is no labels.


def test_a_videos_frames_are_identified_in_order(rooms, frames, tmp_path):
    av = pytest.importorskip("av")
    photos = [pixels(frame.photo) for frame in frames[:4]]
    with av.open(str(tmp_path / "walk.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=2)  # It loses nothing.
        stream.height, stream.width, _ = photos[0].shape
        stream.pix_fmt = "bgr0"
        for photo in photos:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(photo, "rgb24")))
        container.mux(stream.encode(None))

    rows = firstrun.identify(rooms, tmp_path / "walk.mkv", each=True, smooth=True)
    expected = firstrun.identify(rooms, photos, each=True, smooth=True)
    assert [row["seconds"] for row in rows] == [0, 0.5, 1, 1.5]
    assert [row["probability"] for row in rows] == [row["probability"] for row in expected]


def test_the_same_depth_has_the_same_bits_in_every_unit():
    millimetres = np.arange(1, 13001, dtype=np.uint16).reshape(100, 130)
    assert np.array_equal(read_depth(5 * millimetres, "0.0002"), read_depth(millimetres))
