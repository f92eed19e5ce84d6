"""Reading each task's data folder, in the forms that organisers and users give it."""

import shutil
from datetime import date
from types import SimpleNamespace

import pytest
from helpers import spellings, written

from firstrun.datasets.events import records as sem2015
from firstrun.datasets.lifelog import records as lifelog2018
from firstrun.datasets.lifelog.tags import read_tags
from firstrun.datasets.places import records as robot2009
from firstrun.datasets.plants import records as plant2014
from firstrun.datasets.room_labels import ROOMS
from firstrun.datasets.rooms import records as robot2014
from firstrun.errors import InputError
from firstrun.media.timestamps import read_timestamps


def test_the_participants_file_counts_only_some_rows(real):
    path = real / "robot2014/ConfigurationReleaseParticipants.mat"
    configuration = robot2014.read_configuration(path)
    assert len(configuration.training) == 4500
    assert len(configuration.test) == 500
    assert set(configuration.labels.rooms) == set(ROOMS)
    with pytest.raises(InputError, match="--labels"):
        robot2014.read_training(real / "robot2014")


def test_a_damaged_mat_is_named(demo, tmp_path):
    cut_short = demo("robot2014").truth.read_bytes()[:900]
    path = written(tmp_path, "Configuration.mat", cut_short)
    with pytest.raises(InputError, match=r"Configuration\.mat: this is not a whole MATLAB"):
        robot2014.read_truth(path)


def test_plant_files_of_other_years(real):
    photos_2013, _ = plant2014.read_folder(real / "plant/2013")
    assert photos_2013
    for photo in photos_2013:
        assert " " in photo.species  # A Latin name, and no number.
        assert not photo.observation.startswith("photo-")

    photos_2016, _ = plant2014.read_folder(real / "plant/2016")
    assert [photo.view for photo in photos_2016 if photo.name == "113213.jpg"] == [""]


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("<Image>\n<MediaId>1</Media>\n</Image>", "line 2: broken XML"),
        ('<!DOCTYPE a [<!ENTITY e "7">]><Image><ClassId>&e;</ClassId></Image>', "entities"),
    ],
)
def test_bad_plant_xml(xml, cause, tmp_path):
    written(tmp_path, "1.xml", xml)
    photos, [fault] = plant2014.read_folder(tmp_path)
    assert not photos
    assert cause in str(fault)
    assert "1.xml" in str(fault)


def test_cold_sequences_are_in_time_order_with_listed_rooms(tmp_path):
    for name in ("t10.0_x1_y1_a1.jpeg", "t9.5_x-1_y1_a1.jpeg"):
        written(tmp_path, f"std_cam/{name}", "")
        written(tmp_path, f"omni_cam/{name}", "")
    places = "t10.0_x1_y1_a1.jpeg CR\r\nt9.5_x-1_y1_a1.jpeg 2PO1-A\r\n"
    written(tmp_path, "localization/places.lst", places)
    sequence = robot2009.read_sequence(tmp_path)
    assert robot2009.read_rooms(sequence) == ["2PO1-A", "CR"]


def metadata(path):
    """Return a lifelog's XML with one minute, and one picture whose path is on the fourth line."""
    return (
        '<Users><USER id="u1"><Day><Date>2016-08-15</Date><minutes><Minute ID="428">\n'
        "<location><name>Café, Bar &amp; Grill</name>"
        "<latitude>53.4</latitude><longitude>-6.2</longitude></location>\n"
        "<Activity>Walking</Activity><music><song>x</song></music>"
        "<bodymetrics><heart-rate>88</heart-rate></bodymetrics>\n"
        "<images><image><Image_ID>u1_2016-08-15_050835_1</Image_ID>"
        f"<image-path>{path}</image-path></image></images>\n"
        "</Minute></minutes></Day></USER></Users>"
    )


@pytest.mark.parametrize(
    "path", ["u1/2016-08-15/rr.jpg", "/u1/2016-08-15/rr.jpg", "2016-08-15\\rr.jpg"]
)
def test_lifelog_metadata(path, tmp_path):
    written(tmp_path, "My_Metadata.XML", metadata(path))
    picture = written(tmp_path, "u1/2016-08-15/rr.JPG", "")
    collection = lifelog2018.read_collection(tmp_path)
    assert collection.days == [date(2016, 8, 15)]
    assert collection.paths == [picture]
    assert collection.slots.tolist() == [428]

    place = collection.places["Café, Bar & Grill"]
    movement = collection.movements["walking"]
    # The rest of a minute is whether music played, the heart rate, the latitude and the longitude.
    minute = collection.minutes[0, 428].tolist()
    assert minute == pytest.approx((place, movement, True, 88, 53.4, -6.2))


@pytest.mark.parametrize(
    "path", ["../outside.jpg", "/u1/../../outside.jpg", "u1\\..\\..\\outside.jpg", "C:/outside.jpg"]
)
def test_a_picture_may_not_lie_outside(path, tmp_path):
    written(tmp_path, "metadata.xml", metadata(path))
    with pytest.raises(InputError, match=r"line 4: .* leads out of the data folder"):
        lifelog2018.read_collection(tmp_path)


def test_concepts_as_people_save_them(tmp_path):
    clean = "u1_a_1,Coffee_Cup,0.5\nu1_b_1,coffee cup,1\n"
    with_decimal_commas = clean.replace(",", ";").replace(".", ",")
    collection = SimpleNamespace(ids=["u1_b_1", "u1_a_1"], paths=[])
    for text in [*spellings(clean, ","), with_decimal_commas]:
        tags = read_tags(written(tmp_path, "c.csv", text), collection)
        assert tags.names == ["coffee cup"]
        assert tags.strongest([0], 2).tolist() == [1, 0.5]  # In the collection's order.


def test_timestamps_as_people_save_them(tmp_path):
    forms = [
        "2015:05:16 10:00:26",
        "16/05/2015 10:00:26",
        "5/16/2015 10:00:26 AM",
        "16.05.2015 10:00:26",
        "16 May 2015 10:00:26",
        "20150516_100026",
        "2015-05-16,10:00:26",
        "2015-05-16 10:00:26,5",
        "May 16, 2015 10:00:26,a remark",
    ]
    texts = list(spellings("é/1.jpg,2015-05-16T10:00:26\n", ","))
    texts.append("time,file\n2015-05-16 10:00:26,é/1.jpg\n")
    texts += [f"file,time\né/1.jpg,{form}\n" for form in forms]
    for text in texts:
        [(_, name, time)] = read_timestamps(written(tmp_path, "timestamps.csv", text))
        assert name == "é/1.jpg", text
        assert time.isoformat() == "2015-05-16T10:00:26", text


@pytest.mark.parametrize(
    ("time", "cause"),
    [
        ("05/06/2015 10:00:26", "day first or month first"),
        ("10:00:26", "cannot read"),
        ("42140.41", "cannot read"),
        ("15-05-16 10:00", "year first"),
        ("20150516", "cannot read"),
        ("2015-05-16 10:00-11:00", "cannot read"),
    ],
)
def test_doubtful_timestamps_are_refused(time, cause, tmp_path):
    path = written(tmp_path, "timestamps.csv", f"a/1.jpg,{time}\n")
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        list(read_timestamps(path))


def test_an_empty_time_on_the_first_line_counts_and_another_file_does_not(demo, tmp_path):
    event = shutil.copytree(demo("sem2015").test, tmp_path / "event")
    written(event, "timestamps.csv", "01/photo1.jpg,\n01/photo2.jpg,2020-01-01 00:00\n")
    written(event, "old_timestamps.csv", "01/photo2.jpg,1999-01-01 00:00\n")
    first, second = sem2015.read_event(event).items[:2]
    assert first.capture.time == ""
    assert second.capture.time == "2020-01-01T00:00:00"


def test_timestamps_override_the_files(demo, tmp_path):
    event = shutil.copytree(demo("sem2015").test, tmp_path / "event")
    written(event, "timestamps.csv", "01\\PHOTO1.jpg;2020-01-01 00:00:00,5+01:00\n")
    capture = sem2015.read_event(event).items[0].capture
    # 2020 began at 1,577,836,800 in UTC, and 3,600 seconds earlier in this zone.
    assert capture.reading == 1577833200.5
    assert capture.source == "timestamps.csv"

    written(event, "timestamps.csv", "photo1.jpg,2020-01-01 00:00\n")
    with pytest.raises(InputError, match="is in several galleries"):
        sem2015.read_event(event)
