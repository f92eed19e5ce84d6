"""`write-run` obeys a label or refuses it, and no command writes over what it reads."""

import csv
import os
import shutil

import numpy as np
import pytest
from helpers import written

import firstrun


@pytest.fixture
def plots(demo):
    folder = demo("plant2025").test
    species = (folder / "species_ids.csv").read_text().split()[1:]
    return folder, species, firstrun.items("plant2025", folder)


def first_run(plots, out, chances, count=None):
    folder, species, quadrats = plots
    values = np.tile(np.resize(chances, count or len(species)), (len(quadrats), 1))
    return firstrun.write_run("plant2025", values, folder, out, species[:count])[0]


@pytest.mark.parametrize(
    "text", ["location,species_id,weight\nx,{0},0\n", "site,species_id,weight\nnowhere,{0},0\n"]
)
def test_a_prior_with_a_label_that_is_not_understood_is_refused(text, plots, tmp_path):
    run, prior = (
        first_run(plots, tmp_path / "a", 0.9),
        written(tmp_path, "prior.csv", text.format(plots[1][0])),
    )
    with pytest.raises(firstrun.InputError, match=r"prior\.csv"):
        firstrun.write_run("plant2025", run, plots[0], tmp_path / "b", prior=prior)


def test_a_mix_does_not_drop_the_second_runs_species(plots, tmp_path):
    runs = [
        first_run(plots, tmp_path / "a", [0.01, 0.01], 2),
        first_run(plots, tmp_path / "b", [0.01, 0.01, 0.99], 3),
    ]
    with pytest.raises(firstrun.InputError, match=f"also has the species {plots[1][2]}"):
        firstrun.write_run("plant2025", runs, plots[0], tmp_path / "c")


def test_names_that_are_not_understood_are_not_read_by_position(plots, tmp_path):
    folder, species, quadrats = plots
    table = written(
        tmp_path, "r.csv", f"X{species[1]},X{species[0]}\n" + "0.9,0.1\n" * len(quadrats)
    )
    np.savez(
        tmp_path / "a.npz",
        probabilities=np.full((len(quadrats), 2), 0.5),
        columns_named=species[1::-1],
    )
    for path in (table, tmp_path / "a.npz"):
        with pytest.raises(firstrun.InputError, match=path.name):
            firstrun.write_run("plant2025", path, folder, tmp_path / "runs", species[:2])


def test_an_index_that_only_repeats_goes_by_position(plots, tmp_path):
    import pandas as pd

    folder, species, quadrats = plots
    values = np.eye(2)[np.arange(len(quadrats)) % 2]
    frame = pd.concat([pd.DataFrame(part) for part in np.array_split(values, 2)])
    answers = firstrun.read_run(
        "plant2025", firstrun.write_run("plant2025", frame, folder, tmp_path, species[:2])[0]
    )
    assert [answers[name] for name in quadrats] == [[species[n % 2]] for n in range(len(quadrats))]


def test_no_command_writes_over_what_it_reads(plots, demo, trained, tmp_path, cli):
    folder, species, quadrats = plots
    table = written(tmp_path, "me_run1.csv", "0.9,0.1\n" * len(quadrats))
    photo = shutil.copy(
        min(demo("plant2014").test.glob("*.jpg")), written(tmp_path, "photos/1.jpg", "")
    )
    listed = written(tmp_path, "photos/observations.csv", "file,observation\n1.jpg,7\n")
    before = [path.read_bytes() for path in (table, photo, listed)]
    words = [
        "--classes",
        ",".join(species[:2]),
        "--data",
        folder,
        "--out",
        tmp_path,
        "--team",
        "me",
    ]
    assert cli("write-run", "plant2025", table, *words)[0] == 2
    for target in (photo, listed):
        assert (
            cli("identify", trained("plant2014")[0], photo.parent, "--each", "--csv", target)[0]
            == 2
        )
    assert [path.read_bytes() for path in (table, photo, listed)] == before


def test_odd_names_stay_text_and_an_observation_may_span_folders(demo, trained, tmp_path, cli):
    names = ["monday/1.jpg", "tuesday/2.jpg", "a\r=1+1.jpg", os.fsdecode(b"caf\xe9.jpg")]
    for name, photo in zip(names, sorted(demo("plant2014").test.glob("*.jpg"))[::7], strict=False):
        written(tmp_path / "photos", name, photo.read_bytes())
    written(
        tmp_path, "photos/observations.csv", "file,observation\nmonday/1.jpg,7\ntuesday/2.jpg,7\n"
    )
    assert (
        cli(
            "identify",
            trained("plant2014")[0],
            tmp_path / "photos",
            "--each",
            "--csv",
            tmp_path / "a.csv",
        )[0]
        == 0
    )
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = {row[0]: row[1:] for row in csv.reader(file)}
    assert (
        len(rows) == 5
        and rows[names[0]] == rows[names[1]]
        and not any(name.startswith("=") for name in rows)
    )
