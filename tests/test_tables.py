"""`write-run` obeys a label or refuses it, and no command writes over what it reads."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import written

import firstrun

BAD_INPUT = 2  # The exit status.


@dataclass
class Plots:
    """The test data of plant2025's demo."""

    folder: Path
    species: list[str]
    quadrats: list[str]


@pytest.fixture
def plots(demo):
    folder = demo("plant2025").test
    _, *species = (folder / "species_ids.csv").read_text().split()
    return Plots(folder, species, firstrun.items("plant2025", folder))


def write_constant_run(plots, out, probabilities):
    """Write a run that gives every quadrat these probabilities, for the first few species."""
    values = np.tile(probabilities, (len(plots.quadrats), 1))
    species = plots.species[: len(probabilities)]
    return firstrun.write_run("plant2025", values, plots.folder, out, species)[0]


@pytest.mark.parametrize(
    "template",
    [
        "location,species_id,weight\nx,{species},0\n",  # An unknown column.
        "site,species_id,weight\nnowhere,{species},0\n",  # An unknown site.
    ],
)
def test_a_prior_with_a_label_that_is_not_understood_is_refused(template, plots, tmp_path):
    run = write_constant_run(plots, tmp_path / "a", [0.9] * len(plots.species))
    prior = written(tmp_path, "prior.csv", template.format(species=plots.species[0]))
    with pytest.raises(firstrun.InputError, match=r"prior\.csv"):
        firstrun.write_run("plant2025", run, plots.folder, tmp_path / "b", prior=prior)


def test_a_mix_does_not_drop_the_second_runs_species(plots, tmp_path):
    runs = [
        write_constant_run(plots, tmp_path / "a", [0.01, 0.01]),
        write_constant_run(plots, tmp_path / "b", [0.01, 0.01, 0.99]),
    ]
    with pytest.raises(firstrun.InputError, match=f"also has the species {plots.species[2]}"):
        firstrun.write_run("plant2025", runs, plots.folder, tmp_path / "c")


def test_names_that_are_not_understood_are_not_read_by_position(plots, tmp_path):
    first, second = plots.species[:2]
    row_count = len(plots.quadrats)
    # Both files name the species in the other order. R puts an X before a title that is a number.
    csv_path = written(tmp_path, "r.csv", f"X{second},X{first}\n" + "0.9,0.1\n" * row_count)
    npz_path = tmp_path / "a.npz"
    np.savez(npz_path, probabilities=np.full((row_count, 2), 0.5), columns_named=[second, first])

    for path in (csv_path, npz_path):
        with pytest.raises(firstrun.InputError, match=path.name):
            firstrun.write_run("plant2025", path, plots.folder, tmp_path / "runs", [first, second])


def test_an_index_that_only_repeats_goes_by_position(plots, tmp_path):
    import pandas as pd

    species = plots.species[:2]
    labels = np.arange(len(plots.quadrats)) % 2
    one_hot = np.eye(2)[labels]
    halves = [pd.DataFrame(half) for half in np.array_split(one_hot, 2)]
    frame = pd.concat(halves)  # Its index counts from 0 twice.

    run = firstrun.write_run("plant2025", frame, plots.folder, tmp_path, species)[0]
    answers = firstrun.read_run("plant2025", run)
    for quadrat, label in zip(plots.quadrats, labels, strict=True):
        assert answers[quadrat] == [species[label]]


def test_no_command_writes_over_what_it_reads(plots, demo, trained, tmp_path, cli):
    # The table has the name that the run would get.
    table = written(tmp_path, "me_run1.csv", "0.9,0.1\n" * len(plots.quadrats))
    demo_photo = min(demo("plant2014").test.glob("*.jpg"))
    photo = written(tmp_path, "photos/1.jpg", demo_photo.read_bytes())
    observations = written(tmp_path, "photos/observations.csv", "file,observation\n1.jpg,7\n")
    contents = {path: path.read_bytes() for path in (table, photo, observations)}

    classes = ",".join(plots.species[:2])
    options = ["--classes", classes, "--data", plots.folder, "--out", tmp_path, "--team", "me"]
    status = cli("write-run", "plant2025", table, *options)[0]
    assert status == BAD_INPUT

    model = trained("plant2014")[0]
    for target in (photo, observations):
        status = cli("identify", model, photo.parent, "--each", "--csv", target)[0]
        assert status == BAD_INPUT

    for path, content in contents.items():
        assert path.read_bytes() == content


def test_odd_names_stay_text_and_an_observation_may_span_folders(demo, trained, tmp_path, cli):
    formula_name = "a\r=1+1.jpg"
    latin_1_name = os.fsdecode(b"caf\xe9.jpg")
    names = ["monday/1.jpg", "tuesday/2.jpg", formula_name, latin_1_name]
    folder = tmp_path / "photos"
    demo_photos = sorted(demo("plant2014").test.glob("*.jpg"))[::7]
    for name, photo in zip(names, demo_photos, strict=False):
        written(folder, name, photo.read_bytes())
    written(folder, "observations.csv", "file,observation\nmonday/1.jpg,7\ntuesday/2.jpg,7\n")

    model = trained("plant2014")[0]
    status = cli("identify", model, folder, "--each", "--csv", tmp_path / "a.csv")[0]
    assert status == 0

    with (tmp_path / "a.csv").open(newline="") as file:
        answers = {row[0]: row[1:] for row in csv.reader(file)}
    assert len(answers) == 5  # The header, and four photos.
    assert answers["monday/1.jpg"] == answers["tuesday/2.jpg"]
    assert not any(name.startswith("=") for name in answers)


@pytest.mark.parametrize("gallery", [[0.25, 0.5, 0.75], [0, 1, 0], [0, 0, 0]])
@pytest.mark.parametrize("as_file", [False, True])
def test_a_class_called_gallery_is_no_column_of_ids(gallery, as_file, tmp_path):
    import pandas as pd

    from firstrun.io.arrays import read_table

    frame = pd.DataFrame({"item": [3, 1, 2], "Gallery": gallery, "Hall": [0.1, 0.2, 0.3]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    table = read_table(tmp_path / "a.csv" if as_file else frame, 3, lambda count: None)
    assert table.header == ["Gallery", "Hall"]
    assert table.values.T.tolist() == [gallery, [0.1, 0.2, 0.3]]
    assert table.indexes[0] == ["3", "1", "2"]
