"""The package as users get it. The new environments borrow this one's libraries, which are gigabytes."""

import re
import runpy
import shutil
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest
from helpers import ROOT, finished, written

from firstrun.media import clouds

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ALONE = ["--no-deps", "--no-index", "--no-build-isolation"]
SPAWNED = """import multiprocessing, sys
from firstrun.cli import main

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def source(tmp_path):
    for name in ("src", "configs", "models"):
        shutil.copytree(
            ROOT / name,
            tmp_path / "source" / name,
            ignore=shutil.ignore_patterns("__*e__", "*.egg-info"),
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def installed(what, folder):
    """The new environment's folder of commands."""
    venv.create(folder, symlinks=True)
    paths = {
        name: Path(path)
        for name, path in sysconfig.get_paths("venv", {"base": str(folder)}).items()
    }
    written(paths["purelib"], "borrowed.pth", sysconfig.get_path("purelib"))
    finished(
        [
            *PIP,
            "--python",
            paths["scripts"] / "python",
            "install",
            *ALONE,
            "--ignore-installed",
            what,
        ]
    )
    where = finished(
        [paths["scripts"] / "python", "-c", "import firstrun; print(firstrun.__file__)"], cwd=folder
    )
    assert where.stdout.startswith(str(folder))
    return paths["scripts"]


def test_the_wheel_has_one_top_level_name_and_its_demo_passes(source, tmp_path):
    finished([*PIP, "wheel", *ALONE, "--wheel-dir", tmp_path, source])
    [wheel] = tmp_path.glob("*.whl")
    names = set(ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"firstrun"}
    assert {
        path.relative_to(source / "src").as_posix() for path in source.glob("src/firstrun/**/*.*")
    } <= names
    scripts = installed(wheel, tmp_path / "environment")
    shutil.rmtree(source)
    assert (
        "lmrt2018/report.html"
        in finished([scripts / "firstrun", "demo", "lmrt2018"], cwd=tmp_path).stdout
    )
    assert (
        "skipped"
        in finished(
            [scripts / "firstrun", "reproduce", "plant", "--data", tmp_path], cwd=tmp_path
        ).stdout
    )


def test_the_documented_benchmark_installs_from_git_and_runs_under_spawn(source, tmp_path):
    page = (ROOT / "docs/adding-a-benchmark.md").read_text()
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        written(source, name, text)
    imports, line = re.search(r"```diff\n(.*)\n\.\.\.\n\+(.*?)```", page, re.DOTALL).groups()
    table = source / "src/firstrun/tasks.py"
    imports, line = (re.sub(r"(?m)^\+", "", text) for text in (imports, line))
    table.write_text(table.read_text().replace("TASKS = (\n", f"{imports}\nTASKS = (\n{line}"))
    author = [
        "-c",
        "user.name=firstrun",
        "-c",
        "user.email=firstrun@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Add birds"]):
        finished(["git", *author, *words], cwd=source)
    scripts = installed(f"git+{source.as_uri()}", tmp_path / "environment")
    words = [
        scripts / "python",
        written(tmp_path, "spawned.py", SPAWNED),
        "demo",
        "birds",
        "robot2014",
    ]
    task, metric, score, chance, check = (
        finished(words, cwd=tmp_path).stdout.splitlines()[1].split()
    )
    assert (task, metric, chance, check) == ("birds", "accuracy", "0.3333", "OK") and float(
        score
    ) > 0.9
    assert (tmp_path / "firstrun-demo/birds/report.html").read_text().count("data:image/") == 12
    for name in ("conftest.py", "helpers.py", "test_every_task.py"):
        shutil.copy(ROOT / "tests" / name, tmp_path)
    suite = finished(
        [scripts / "python", "-m", "pytest", "-q", "test_every_task.py", "-k", "birds"],
        cwd=tmp_path,
    )
    assert re.search(r"\b1\d passed", suite.stdout)


def test_the_install_script_leaves_out_only_what_may_lack_a_wheel():
    script = runpy.run_path(ROOT / "scripts/install.py")
    whole, rest = (
        script["requirements"](without, [], False) for without in ([], ["open3d", "opentimelineio"])
    )
    assert sorted(re.split("[>=]", line)[0] for line in {*whole} - {*rest}) == [
        "open3d",
        "opentimelineio",
    ]
    assert "av==18" in script["requirements"]([], [], lowest=True)


def test_without_those_only_their_features_stop_and_name_the_line_to_run(
    demo, tmp_path, cli, monkeypatch, empty_cache
):
    for name in ("open3d", "opentimelineio"):
        monkeypatch.setitem(sys.modules, name, None)
    clouds._open3d.cache_clear()
    words = ["--data", demo("robot2014").test, "--out", tmp_path / "a.npz", "--config", "smoke"]
    assert "`pip install open3d`" in cli("features", "robot2014", *words)[2]
    takes = sorted(demo("sem2015").test.rglob("*.wav"))[:2]
    assert (
        "`pip install opentimelineio`" in cli("align", *takes, "--timeline", tmp_path / "a.otio")[2]
    )
    assert cli("align", *takes)[0] == 0


def test_the_gpu_check_runs_small_on_a_cpu(tmp_path):
    pytest.importorskip("torch")
    finished(
        [
            sys.executable,
            ROOT / "benchmarks/gpu.py",
            "device=cpu",
            "--small",
            "--out",
            tmp_path / "gpu.md",
        ]
    )
    rows = [
        line.strip("| ").split(" | ") for line in (tmp_path / "gpu.md").read_text().splitlines()[2:]
    ]
    verdicts = {part: {row[2] for row in rows if row[0] == part} for part, *_ in rows}
    assert verdicts == {
        part: {"ok"} for part in ("machine", "tuning", "presets", "demo", "throughput")
    } | {"tests": {"skipped"}}
    assert ["presets", "plant2025 published", "ok"] in [row[:3] for row in rows]


def test_the_gpu_check_carries_on_past_a_failure_and_a_hang():
    script = runpy.run_path(ROOT / "benchmarks/gpu.py")
    assert script["attempt"]("a", lambda: 1 / 0)[1] == "FAILED"
    assert script["attempt"]("a", lambda: __import__("no_such_library"))[1] == "skipped"
    assert [*script["rows_of"]("demo", 0.01, True, True)] == [
        ("the rest of this part", "FAILED", "stopped after 0 s")
    ]
