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
from firstrun.datasets.rooms import records as robot2014
from firstrun.datasets.rooms.frame import ROOMS
from firstrun.errors import InputError
from firstrun.media.timestamps import read_timestamps


def test_the_participants_file_counts_only_some_rows(real):
    configuration = robot2014.read_configuration(
        real / "robot2014/ConfigurationReleaseParticipants.mat"
    )
    assert (len(configuration.training), len(configuration.test)) == (4500, 500)
    assert {*configuration.labels.rooms} == {*ROOMS}
    with pytest.raises(InputError, match="--labels"):
        robot2014.read_training(real / "robot2014")


def test_a_damaged_mat_is_named(demo, tmp_path):
    path = written(tmp_path, "Configuration.mat", demo("robot2014").truth.read_bytes()[:900])
    with pytest.raises(InputError, match=r"Configuration\.mat: this is not a whole MATLAB"):
        robot2014.read_truth(path)


def test_plant_files_of_other_years(real):
    old, new = (plant2014.read_folder(real / "plant" / year)[0] for year in ("2013", "2016"))
    assert old and all(
        " " in photo.species and not photo.observation.startswith("photo-") for photo in old
    )
    assert [photo.view for photo in new if photo.name == "113213.jpg"] == [""]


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
    assert not photos and cause in str(fault) and "1.xml" in str(fault)


def test_cold_sequences_are_in_time_order_with_listed_rooms(tmp_path):
    for name in ("t10.0_x1_y1_a1.jpeg", "t9.5_x-1_y1_a1.jpeg"):
        written(tmp_path, f"std_cam/{name}", "")
        written(tmp_path, f"omni_cam/{name}", "")
    written(
        tmp_path,
        "localization/places.lst",
        "t10.0_x1_y1_a1.jpeg CR\r\nt9.5_x-1_y1_a1.jpeg 2PO1-A\r\n",
    )
    assert robot2009.read_rooms(robot2009.read_sequence(tmp_path)) == ["2PO1-A", "CR"]


def metadata(path):
    return f"""<Users><USER id="u1"><Day><Date>2016-08-15</Date><minutes><Minute ID="428">
        <location><name>Café, Bar &amp; Grill</name><latitude>53.4</latitude><longitude>-6.2</longitude></location>
        <Activity>Walking</Activity><music><song>x</song></music><bodymetrics><heart-rate>88</heart-rate></bodymetrics>
        <images><image><Image_ID>u1_2016-08-15_050835_1</Image_ID><image-path>{path}</image-path></image></images>
        </Minute></minutes></Day></USER></Users>"""


@pytest.mark.parametrize(
    "path", ["u1/2016-08-15/rr.jpg", "/u1/2016-08-15/rr.jpg", "2016-08-15\\rr.jpg"]
)
def test_lifelog_metadata(path, tmp_path):
    written(tmp_path, "My_Metadata.XML", metadata(path))
    picture = written(tmp_path, "u1/2016-08-15/rr.JPG", "")
    found = lifelog2018.read_collection(tmp_path)
    assert (found.days, found.paths, found.slots.tolist()) == (
        [date(2016, 8, 15)],
        [picture],
        [428],
    )
    assert found.minutes[0, 428].tolist() == pytest.approx(
        (found.places["Café, Bar & Grill"], found.movements["walking"], True, 88, 53.4, -6.2)
    )


@pytest.mark.parametrize(
    "path", ["../outside.jpg", "/u1/../../outside.jpg", "u1\\..\\..\\outside.jpg", "C:/outside.jpg"]
)
def test_a_picture_may_not_lie_outside(path, tmp_path):
    written(tmp_path, "metadata.xml", metadata(path))
    with pytest.raises(InputError, match=r"line 4: .* leads out of the data folder"):
        lifelog2018.read_collection(tmp_path)


def test_concepts_as_people_save_them(tmp_path):
    clean = "u1_a_1,Coffee_Cup,0.5\nu1_b_1,coffee cup,1\n"
    for text in [*spellings(clean, ","), clean.replace(",", ";").replace(".", ",")]:
        tags = read_tags(
            written(tmp_path, "c.csv", text), SimpleNamespace(ids=["u1_b_1", "u1_a_1"], paths=[])
        )
        assert (tags.names, tags.strongest([0], 2).tolist()) == (["coffee cup"], [1, 0.5])


def test_timestamps_as_people_save_them(tmp_path):
    forms = [
        "2015:05:16 10:00:26",
        "16/05/2015 10:00:26",
        "5/16/2015 10:00:26 AM",
        "16.05.2015 10:00:26",
        "16 May 2015 10:00:26",
        *(
            "20150516_100026",
            "2015-05-16,10:00:26",
            "2015-05-16 10:00:26,5",
            "May 16, 2015 10:00:26,a remark",
        ),
    ]
    texts = [
        "time,file\n2015-05-16 10:00:26,é/1.jpg\n",
        *(f"file,time\né/1.jpg,{form}\n" for form in forms),
    ]
    for text in [*spellings("é/1.jpg,2015-05-16T10:00:26\n", ","), *texts]:
        [(_, name, time)] = read_timestamps(written(tmp_path, "timestamps.csv", text))
        assert (name, time.isoformat()) == ("é/1.jpg", "2015-05-16T10:00:26"), text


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
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        list(read_timestamps(written(tmp_path, "timestamps.csv", f"a/1.jpg,{time}\n")))


def test_an_empty_time_on_the_first_line_counts_and_another_file_does_not(demo, tmp_path):
    event = shutil.copytree(demo("sem2015").test, tmp_path / "event")
    written(event, "timestamps.csv", "01/photo1.jpg,\n01/photo2.jpg,2020-01-01 00:00\n")
    written(event, "old_timestamps.csv", "01/photo2.jpg,1999-01-01 00:00\n")
    assert [item.capture.time for item in sem2015.read_event(event).items[:2]] == [
        "",
        "2020-01-01T00:00:00",
    ]


def test_timestamps_override_the_files(demo, tmp_path):
    event = shutil.copytree(demo("sem2015").test, tmp_path / "event")
    written(event, "timestamps.csv", "01\\PHOTO1.jpg;2020-01-01 00:00:00,5+01:00\n")
    capture = sem2015.read_event(event).items[0].capture
    assert (capture.reading, capture.source) == (1577833200.5, "timestamps.csv")
    written(event, "timestamps.csv", "photo1.jpg,2020-01-01 00:00\n")
    with pytest.raises(InputError, match="is in several galleries"):
        sem2015.read_event(event)
