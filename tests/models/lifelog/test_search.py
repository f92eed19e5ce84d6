"""A topic's wording, the evidence of the pictures, and searches of whole folders."""

import json
import shutil

import numpy as np
import pytest
from helpers import written
from PIL import ExifTags, Image, ImageDraw

import firstrun
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.tags import read_tags
from firstrun.datasets.lifelog.topics import from_query, read_topics
from firstrun.models.lifelog.evidence import Evidence
from firstrun.models.lifelog.settings import Method
from firstrun.models.lifelog.wording import Wording, whole_wording

CAT = Wording("cat", prompts=["cat"], excluded=[])


@pytest.mark.parametrize(
    ("sentence", "subject", "excluded"),
    [
        ("Show me the pancake that I ate", "pancake that i ate", []),
        ("A blue kite lying on the beach", "a blue kite lying on the beach", []),
        (
            "Find the photos of the small teal car when it was parked.",
            "small teal car when it was parked",
            [],
        ),
        ("Without my laptop in a cafe", "in a cafe", ["my laptop"]),
        (
            "Find the moments when I was interviewed by TV presenter",
            "interviewed by tv presenter",
            [],
        ),
        (
            "When was I near a sink in a kitchen, not in a bathroom?",
            "near a sink in a kitchen",
            ["in a bathroom"],
        ),
        ("Showering", "showering", []),
    ],
)
def test_a_topic_keeps_its_own_words(sentence, subject, excluded):
    wording = whole_wording(from_query(sentence))
    assert wording.prompts == [f"a photo of {subject}."]
    assert wording.excluded == excluded


def test_the_real_topics_keep_their_words(real):
    office = whole_wording(read_topics(real / "lifelog2018/adlt_topics_2018.xml")[6])
    assert office.subject == "working in office environment"
    assert office.excluded == ["meetings"]

    cooking = whole_wording(read_topics(real / "lifelog2018/lmrt_topics_2018.xml")[6])
    assert "preparing food" in cooking.prompts[-1]
    assert cooking.excluded == ["eating food at home"]


def draw_photos(folder):
    """Draw four photos, a minute apart, at each of 9, 10 and 11 o'clock.

    They show red discs, then blue squares, and then green stripes.
    """
    (folder / "my day").mkdir(parents=True)
    for number in range(12):
        image = Image.new("RGB", (224, 224), "white")
        draw = ImageDraw.Draw(image)
        corner = 40 + 4 * number
        box = (corner, corner, corner + 110, corner + 110)
        if number < 4:
            draw.ellipse(box, "red")
        elif number < 8:
            draw.rectangle(box, "blue")
        else:
            for left in range(number, 224, 32):
                draw.rectangle((left, 0, left + 15, 224), "green")

        hours, minute = divmod(number, 4)
        time = f"2024:06:01 {9 + hours:02}:{minute:02}:00"
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
        image.save(folder / f"my day/{number}, copy.jpg", exif=exif)


@pytest.mark.download
def test_the_default_method_searches_a_plain_folder(tmp_path, cli):
    folder = tmp_path / "photos"
    draw_photos(folder)

    query = "Show me the blue square that I saw"
    status, out, _ = cli("predict", "lmrt2018", "--data", folder, "--query", query)
    assert status == 0
    best_lines = out.splitlines()[1:5]  # After the header. Each ends with its file.
    best_files = {line.partition(f"{folder}/")[2] for line in best_lines}
    assert best_files == {f"my day/{number}, copy.jpg" for number in range(4, 8)}

    text = "- {id: 1, adl: a red circle}\n- {id: 2, adl: green lines after 11:02}"
    topics = written(tmp_path, "t.yaml", text)
    run, detected = firstrun.predict(
        "adlt2018", folder, tmp_path / "runs", topics=topics, detect="a red circle,a horse"
    )
    # Two of the four minutes of stripes are in the second topic's span.
    assert firstrun.read_run("adlt2018", run) == {1: (1, 4), 2: (1, 2)}
    record = json.loads(run.with_suffix(".json").read_text())
    assert "zero-shot" in record["method"]

    tags = read_tags(detected, read_collection(folder))
    circles = tags.strongest(concepts=[0], pictures=12)
    horses = tags.strongest(concepts=[1], pictures=12)
    assert set(np.argsort(-circles)[:4]) == {0, 1, 2, 3}
    assert horses.max() < 0.5


def test_a_plain_folder_is_dated_by_exif_names_and_timestamps(tmp_path, capsys):
    draw_photos(tmp_path)
    for name in ("IMG_20240602_081500.png", "listed.png", "undated.png"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    written(tmp_path, "timestamps.csv", "listed.png,2024-05-31 23:59:00\n")

    collection = read_collection(tmp_path)
    clocks = [collection.clock(collection.slots[row]) for row in (0, 1, -2, -1)]
    assert clocks == ["2024-05-31 23:59", "2024-06-01 09:00", "2024-06-02 08:15", "undated"]
    assert collection.ids[1] == "my%20day/0%2C%20copy.jpg"
    assert "undated.png" in capsys.readouterr().err


def test_detected_concepts_serve_as_given_ones(demo, trained, tmp_path):
    data = demo("lmrt2018")
    model = trained("lmrt2018")[0]
    names = written(tmp_path, "names.txt", "Cooking\nwatching TV\n\ndriving\nworking\n")
    [detected] = firstrun.predict("lmrt2018", data.test, tmp_path / "a", model, detect=names)

    # Without a model, only the concepts can answer.
    [run] = firstrun.predict(
        "lmrt2018", data.test, tmp_path, None, "smoke", concepts=detected, **data.options["predict"]
    )
    assert firstrun.score("lmrt2018", run, data.truth).score > 0.9


def test_places_narrow_a_topic(demo, tmp_path):
    collection = read_collection(demo("lmrt2018").test)
    [topic] = read_topics(written(tmp_path, "t.yaml", "- {id: 1, title: anything, places: [WORK]}"))
    at_work = collection.minutes["place"] == collection.places["Work"]
    assert (collection.allowed(topic) == at_work).all()


def test_a_model_folder_refuses_changed_metadata(demo, trained, tmp_path):
    original = demo("lmrt2018")
    model = trained("lmrt2018")[0]
    data = shutil.copytree(original.train, tmp_path / "data")

    # Two pictures swap their ids, and no other file changes.
    ids = read_collection(data).ids
    text = (data / "metadata.xml").read_text()
    text = text.replace(ids[0], "?")
    text = text.replace(ids[20], ids[0])
    text = text.replace(">?<", f">{ids[20]}<")
    written(data, "metadata.xml", text)
    with pytest.raises(firstrun.InputError, match="other data, metadata"):
        firstrun.train("lmrt2018", data, model, "smoke", **original.options["train"])


def evidence_of(pictures, **axis_of_word):
    """Return the evidence of pictures that lie far apart in time.

    Each sentence lies along the axis of its first word.
    """
    axes = np.eye(len(pictures[0]), dtype=np.float32)

    def embed(sentences):
        first_words = [sentence.split()[0] for sentence in sentences]
        return axes[[axis_of_word.get(word, 0) for word in first_words]]

    slots = 100 * np.arange(len(pictures))
    return Evidence(np.array(pictures, np.float32), slots, embed)


def test_an_excluded_thing_costs_half_of_its_lead():
    # In deviations, the topic scores 1, 1, -1, -1, and the excluded thing 1, -1, 1, -1. That leads
    # only in the third picture, by 2.
    evidence = evidence_of([[2, 2], [2, 1], [1, 2], [1, 1]], cat=0, dog=1)
    wording = Wording("cat", prompts=["cat"], excluded=["dog"])
    scores = evidence.relevance(wording, Method(bias=0, feedback=0)).scores
    assert scores == pytest.approx([1, 1, -2, -1])


def test_feedback_lifts_what_looks_like_the_best_pictures():
    # The last two tie on the words. Only the first of them shares an axis with the ten best.
    evidence = evidence_of([[0.8, 0.6, 0]] * 10 + [[0, 1, 0], [0, 0, 1]], cat=0)
    without = evidence.relevance(CAT, Method(bias=0, feedback=0)).scores
    lifted = evidence.relevance(CAT, Method(bias=0)).scores
    assert without[10] == without[11]
    assert lifted[0] > lifted[10]
    assert lifted[10] > lifted[11] + 0.1


def test_a_picture_that_cannot_be_read_is_never_the_best():
    """Its embedding is zeros, and the cosines of all others are negative."""
    evidence = evidence_of([[-0.6, 0.8], [-0.8, 0.6], [0, 0], [-1, 0]], cat=0)
    scores = evidence.relevance(CAT, Method()).scores
    assert scores.argmax() == 0
    assert scores[2] == scores.min()


def test_a_denied_thing_counts_against_a_picture_that_fits_the_topic():
    """Both pictures of a beach fit it alike, and only the first shows people."""
    vectors = {"beach": [1, 0, 0], "people": [0, 0, 1], "beach with people.": [0.8, 0.6, 0]}

    def embed(sentences):
        return np.array([vectors.get(sentence, [0, 0, 0]) for sentence in sentences])

    pictures = np.array([[0.8, 0.6, 0], [0.8, -0.6, 0], [0, 0, 1], [0, 0, -1]])
    evidence = Evidence(pictures, 100 * np.arange(4), embed)
    wording = Wording("beach", prompts=["beach"], excluded=["people"], denied=["people"])
    crowded, empty, *_ = evidence.relevance(wording, Method(feedback=0)).scores

    # The pictures' products with the difference of the two prompts. The first loses its own, in
    # deviations above their mean, and the second loses nothing.
    products = [0.2, -0.52, 0, 0]
    expected = (products[0] - np.mean(products)) / np.std(products)
    assert empty - crowded == pytest.approx(expected, abs=1e-6)
