import json
import shutil

import numpy as np
import pytest
from helpers import written
from PIL import Image, ImageDraw

import firstrun
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.tags import read_tags
from firstrun.datasets.lifelog.topics import from_query, read_topics
from firstrun.models.lifelog.evidence import Evidence
from firstrun.models.lifelog.settings import Method
from firstrun.models.lifelog.wording import Wording, whole_wording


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
    assert (wording.prompts, wording.excluded) == ([f"a photo of {subject}."], excluded)


def test_the_real_topics_keep_their_words(real):
    adlt, lmrt = (
        read_topics(real / f"lifelog2018/{name}_topics_2018.xml") for name in ("adlt", "lmrt")
    )
    office, cooking = whole_wording(adlt[6]), whole_wording(lmrt[6])
    assert (office.subject, office.excluded) == ("working in office environment", ["meetings"])
    assert "preparing food" in cooking.prompts[-1] and cooking.excluded == ["eating food at home"]


def drawn(folder):
    """Three hours of a camera: red discs, then blue squares, then green stripes."""
    for n in range(12):
        image, edge = Image.new("RGB", (224, 224), "white"), 40 + 4 * n
        draw, box = ImageDraw.Draw(image), (edge, edge, edge + 110, edge + 110)
        if n < 8:
            draw.ellipse(box, "red") if n < 4 else draw.rectangle(box, "blue")
        for x in range(n, 224, 32) if n >= 8 else ():
            draw.rectangle((x, 0, x + 15, 224), "green")
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2024:06:01 {9 + n // 4:02}:0{n % 4}:00"
        (folder / "my day").mkdir(parents=True, exist_ok=True)
        image.save(folder / f"my day/{n}, copy.jpg", exif=exif)
    return folder


@pytest.mark.download
def test_the_default_method_searches_a_plain_folder(tmp_path, cli):
    folder = drawn(tmp_path / "photos")
    status, out, _ = cli(
        "predict", "lmrt2018", "--data", folder, "--query", "Show me the blue square that I saw"
    )
    best = {line.partition(f"{folder}/")[2] for line in out.splitlines()[1:5]}
    assert status == 0 and best == {f"my day/{n}, copy.jpg" for n in range(4, 8)}
    topics = written(
        tmp_path, "t.yaml", "- {id: 1, adl: a red circle}\n- {id: 2, adl: green lines after 11:02}"
    )
    run, listed = firstrun.predict(
        "adlt2018", folder, tmp_path / "runs", topics=topics, detect="a red circle,a horse"
    )
    assert firstrun.read_run("adlt2018", run) == {1: (1, 4), 2: (1, 2)}
    assert "zero-shot" in json.loads(run.with_suffix(".json").read_text())["method"]
    tags = read_tags(listed, read_collection(folder))
    assert (
        set(np.argsort(-tags.strongest([0], 12))[:4]) == {0, 1, 2, 3}
        and tags.strongest([1], 12).max() < 0.5
    )


def test_a_plain_folder_is_dated_by_exif_names_and_timestamps(tmp_path, capsys):
    for name in ("IMG_20240602_081500.png", "listed.png", "undated.png"):
        Image.new("RGB", (8, 8)).save(drawn(tmp_path) / name)
    written(tmp_path, "timestamps.csv", "listed.png,2024-05-31 23:59:00\n")
    collection = read_collection(tmp_path)
    clocks = [collection.clock(collection.slots[row]) for row in (0, 1, -2, -1)]
    assert clocks == ["2024-05-31 23:59", "2024-06-01 09:00", "2024-06-02 08:15", "undated"]
    assert (
        collection.ids[1] == "my%20day/0%2C%20copy.jpg" and "undated.png" in capsys.readouterr().err
    )


def test_detected_concepts_serve_as_given_ones(demo, trained, tmp_path):
    data = demo("lmrt2018")
    names = written(tmp_path, "names.txt", "Cooking\nwatching TV\n\ndriving\nworking\n")
    [listed] = firstrun.predict(
        "lmrt2018", data.test, tmp_path / "a", trained("lmrt2018")[0], detect=names
    )
    [run] = firstrun.predict(
        "lmrt2018", data.test, tmp_path, None, "smoke", concepts=listed, **data.options["predict"]
    )
    assert firstrun.score("lmrt2018", run, data.truth).score > 0.9


def test_places_narrow_a_topic(demo, tmp_path):
    collection = read_collection(demo("lmrt2018").test)
    [topic] = read_topics(written(tmp_path, "t.yaml", "- {id: 1, title: anything, places: [WORK]}"))
    assert (
        collection.allowed(topic) == (collection.minutes["place"] == collection.places["Work"])
    ).all()


def test_a_model_folder_refuses_changed_metadata(demo, trained, tmp_path):
    data, model = shutil.copytree(demo("lmrt2018").train, tmp_path / "data"), trained("lmrt2018")[0]
    first, second = read_collection(data).ids[0], read_collection(data).ids[20]
    text = (data / "metadata.xml").read_text()
    written(
        data,
        "metadata.xml",
        text.replace(first, "?").replace(second, first).replace(">?<", f">{second}<"),
    )
    with pytest.raises(firstrun.InputError, match="other data, metadata"):
        firstrun.train("lmrt2018", data, model, "smoke", **demo("lmrt2018").options["train"])


def evidence_of(pictures, **words):
    """Each sentence lies along the axis that `words` gives for its first word."""
    axes = np.eye(len(pictures[0]), dtype=np.float32)
    return Evidence(
        np.array(pictures, np.float32),
        100 * np.arange(len(pictures)),
        lambda sentences: axes[[words[sentence.split()[0]] for sentence in sentences]],
    )


def test_an_excluded_thing_costs_half_of_its_lead():
    """In deviations, the topic scores 1, 1, -1, -1 and the excluded thing 1, -1, 1, -1. It leads only in the third."""
    evidence = evidence_of([[1, 1], [1, 0], [0, 1], [0, 0]], cat=0, dog=1)
    scores = evidence.relevance(Wording("cat", ["cat"], ["dog"]), Method(feedback=0, context=0))
    assert scores == pytest.approx([1, 1, -2, -1])


def test_feedback_lifts_what_looks_like_the_best_pictures():
    """The last two tie on the words. One shares the second axis with the five best, and the other does not."""
    evidence = evidence_of([[0.8, 0.6, 0]] * 5 + [[0, 1, 0], [0, 0, 1]], cat=0)
    without, lifted = (
        evidence.relevance(Wording("cat", ["cat"], []), Method(feedback=f, context=0))
        for f in (0, 0.8)
    )
    assert without[5] == without[6] and lifted[0] > lifted[5] > lifted[6] + 0.1


@pytest.mark.parametrize("shown", [12, 200, 0])
def test_a_topic_that_is_rare_fills_half_of_the_days_or_never_happens(shown):
    """As with SigLIP, a picture's cosine is about 0.12 with a sentence that fits it, and about 0 with others."""
    pictures = np.random.default_rng(0).normal(size=(400, 4000))
    pictures[:shown, 0] += 8
    pictures[shown:, 1] += 8

    def embed(sentences):
        return np.eye(4000)[[int(sentence != "cat") for sentence in sentences]]

    evidence = Evidence(pictures / np.linalg.norm(pictures, axis=1)[:, None], np.arange(400), embed)
    wording, method = Wording("cat", ["cat"], []), Method(feedback=0)
    kept = evidence.log_odds(wording, method, evidence.relevance(wording, method)) > 0
    assert kept[:shown].sum() >= 0.9 * shown and kept[shown:].mean() < 0.01


def test_a_denied_thing_counts_against_a_picture_that_fits_the_topic():
    """Both pictures of a beach fit it alike, and only the first shows people."""
    vectors = {"beach": [1, 0, 0], "people": [0, 0, 1], "beach with people.": [0.8, 0.6, 0]}
    pictures = np.array([[0.8, 0.6, 0], [0.8, -0.6, 0], [0, 0, 1], [0, 0, -1]])
    evidence = Evidence(
        pictures, np.arange(4) * 100, lambda texts: np.array([vectors[text] for text in texts])
    )
    crowded, empty, *_ = evidence.relevance(
        Wording("beach", ["beach"], ["people"], ["people"]), Method(feedback=0)
    )
    # Their products with the difference of the two prompts are 0.2, -0.52, 0 and 0.
    assert empty - crowded == pytest.approx(0.28 / np.std([0.2, -0.52, 0, 0]), abs=1e-6)
