"""Sequences for robot2009 that are not IDOL2's."""

import shutil

import pytest
from helpers import written
from PIL import Image

import firstrun
from firstrun.datasets import PlaceDataModule
from firstrun.datasets.places.records import listed_rooms, read_rooms, read_sequence


def write_frames(folder, names):
    for name in names:
        Image.new("RGB", (4, 4)).save(written(folder, name, b""))


@pytest.mark.parametrize(
    "rooms",
    [
        {"frame2.png": None, "frame10.png": None},
        {"rgb/11.25.png": None, "rgb/11.3.png": None},
        {"t1_rdining_room.png": "DINING_ROOM", "t2_rdining_hall_x1_y-2_a0.png": "DINING_HALL"},
        {"t1_rlab_1.png": "LAB_1", "t2_rlab_1.png": "LAB_1", "t3_rlab_2.png": "LAB_2"},
        {"t1_rKT_001.png": "KT", "t2_rKT_002.png": "KT"},
        {"t1_rgb.png": None, "t2_rgb.png": None},
        {"lab/f1.png": "LAB", "dining room/f2.png": "DINING_ROOM", "lab/f10.png": "LAB"},
        {"hall/1.png": "HALL", "hall/2.png": "HALL", "lab/1.png": "LAB"},
    ],
)
def test_the_order_and_the_rooms_of_frames(rooms, tmp_path):
    write_frames(tmp_path, rooms)
    sequence = read_sequence(tmp_path)
    assert sequence.photos == [tmp_path / name for name in rooms]
    assert listed_rooms(sequence) == list(rooms.values())


@pytest.mark.parametrize("folders", [("train", "test"), ("seq1", "seq2"), ("a/png", "b/png")])
def test_folders_of_sequences_are_no_rooms(folders, tmp_path):
    write_frames(tmp_path, [f"{folder}/frame1.png" for folder in folders])
    with pytest.raises(firstrun.InputError, match="several sequences"):
        read_sequence(tmp_path)


def test_folders_and_a_table_teach_what_idol2s_names_do(demo, trained, tmp_path):
    data = demo("robot2009")
    sequence = read_sequence(data.train)
    lines = ["file,room"]
    for number, (photo, room) in enumerate(zip(sequence.photos, read_rooms(sequence), strict=True)):
        for name in (f"folders/{room}/frame{number}.png", f"table/frame{number}.png"):
            shutil.copy(photo, written(tmp_path, name, b""))
        lines.append(f"frame{number}.png,{room}")
    written(tmp_path, "table/labels.csv", "\n".join([lines[0], *sorted(lines[1:])]))

    runs = []
    for source in (data.train, tmp_path / "folders", tmp_path / "table"):
        out = tmp_path / f"of_{source.name}"
        firstrun.train("robot2009", source, out / "model", "smoke")
        runs.append(firstrun.predict("robot2009", data.test, out, out / "model")[1].read_text())
    assert runs[0] == runs[1] == runs[2]


def test_a_table_splits_a_walk(tmp_path):
    parts = ["train"] * 5 + ["val"] * 2 + ["test"] * 3
    write_frames(tmp_path, [f"{n}.png" for n in range(10)])
    rows = [f"{n}.png,{'' if n == 4 else 'ab'[n % 2]},{part}\n" for n, part in enumerate(parts)]
    written(tmp_path, "labels.csv", "photo,room,split\n" + "".join(rows))
    data = PlaceDataModule(tmp_path, test=tmp_path)
    assert data.classes == ["A", "B"]
    assert (len(data.train_set), len(data.val_set), len(data.test_set)) == (4, 2, 3)


def test_depth_beside_the_photos_is_no_frame(tmp_path):
    write_frames(tmp_path, ["hall/1.color.png", "lab/2.color.png"])
    Image.new("I;16", (4, 4)).save(tmp_path / "hall/1.depth.png")
    assert [photo.name for photo in read_sequence(tmp_path).photos] == [
        "1.color.png",
        "2.color.png",
    ]


def test_groups_whose_times_overlap_follow_one_another(tmp_path):
    names = ["a/0.10.png", "a/0.20.png", "b/0.13.png", "b/0.23.png"]
    written(tmp_path, "labels.csv", "photo,group\n" + "".join(f"{n},{n[0]}\n" for n in names))
    assert read_sequence(tmp_path).photos == [tmp_path / name for name in names]
