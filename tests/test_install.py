"""The package as users get it.

The new environments borrow this one's libraries, which are gigabytes.
"""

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
    """A copy of what the package is built from."""
    folder = tmp_path / "source"
    leftovers = shutil.ignore_patterns("__*e__", "*.egg-info")  # The first is for __pycache__.
    for name in ("src", "configs", "models"):
        shutil.copytree(ROOT / name, folder / name, ignore=leftovers)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def installed(what, folder):
    """Install something in a new environment, and return that one's folder of commands."""
    venv.create(folder, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": str(folder)})
    scripts = Path(paths["scripts"])
    python = scripts / "python"
    written(Path(paths["purelib"]), "borrowed.pth", sysconfig.get_path("purelib"))
    finished([*PIP, "--python", python, "install", *ALONE, "--ignore-installed", what])

    where = finished([python, "-c", "import firstrun; print(firstrun.__file__)"], cwd=folder)
    assert where.stdout.startswith(str(folder))
    return scripts


def test_the_wheel_has_one_top_level_name_and_its_demo_passes(source, tmp_path):
    finished([*PIP, "wheel", *ALONE, "--wheel-dir", tmp_path, source])
    [wheel] = tmp_path.glob("*.whl")
    names = set(ZipFile(wheel).namelist())
    top_level = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert top_level == {"firstrun"}
    for path in source.glob("src/firstrun/**/*.*"):
        assert path.relative_to(source / "src").as_posix() in names

    program = installed(wheel, tmp_path / "environment") / "firstrun"
    shutil.rmtree(source)
    done = finished([program, "demo", "lmrt2018"], cwd=tmp_path)
    assert "lmrt2018/report.html" in done.stdout
    done = finished([program, "reproduce", "plant", "--data", tmp_path], cwd=tmp_path)
    assert "skipped" in done.stdout


def add_the_documented_benchmark(source):
    """Do to the source what docs/adding-a-benchmark.md says."""
    page = (ROOT / "docs/adding-a-benchmark.md").read_text()
    # A block whose first line is a comment with a path is a new file.
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        written(source, name, text)

    # The diff has the new imports, a line of dots, and the new entry in the table of tasks.
    imports, entry = re.search(r"```diff\n(.*)\n\.\.\.\n\+(.*?)```", page, re.DOTALL).groups()
    leading_plus = re.compile(r"(?m)^\+")
    imports = leading_plus.sub("", imports)
    entry = leading_plus.sub("", entry)
    table = source / "src/firstrun/tasks.py"
    table.write_text(table.read_text().replace("TASKS = (\n", f"{imports}\nTASKS = (\n{entry}"))


def commit_to_a_new_repository(source):
    git = ["git", "-c", "commit.gpgsign=false"]
    git += ["-c", "user.name=firstrun", "-c", "user.email=firstrun@example.invalid"]
    finished([*git, "init"], cwd=source)
    finished([*git, "add", "."], cwd=source)
    finished([*git, "commit", "--no-verify", "--message", "Add birds"], cwd=source)


def test_the_documented_benchmark_installs_from_git_and_runs_under_spawn(source, tmp_path):
    add_the_documented_benchmark(source)
    commit_to_a_new_repository(source)
    python = installed(f"git+{source.as_uri()}", tmp_path / "environment") / "python"

    script = written(tmp_path, "spawned.py", SPAWNED)
    done = finished([python, script, "demo", "birds", "robot2014"], cwd=tmp_path)
    task, metric, score, by_chance, check = done.stdout.splitlines()[1].split()
    assert task == "birds"
    assert metric == "accuracy"
    assert float(score) > 0.9
    assert by_chance == "0.3333"
    assert check == "OK"
    assert (tmp_path / "firstrun-demo/birds/report.html").read_text().count("data:image/") == 12

    for name in ("conftest.py", "helpers.py", "test_every_task.py"):
        shutil.copy(ROOT / "tests" / name, tmp_path)
    words = [python, "-m", "pytest", "-q", "test_every_task.py", "-k", "birds"]
    suite = finished(words, cwd=tmp_path)
    assert re.search(r"\b1\d passed", suite.stdout)  # From 10 to 19 tests.


def test_the_install_script_leaves_out_only_what_may_lack_a_wheel():
    requirements = runpy.run_path(ROOT / "scripts/install.py")["requirements"]
    whole = requirements([], [], lowest=False)
    reduced = requirements(["open3d", "opentimelineio"], [], lowest=False)
    # A requirement's name ends where its version begins.
    left_out = [re.split("[>=]", line)[0] for line in set(whole) - set(reduced)]
    assert sorted(left_out) == ["open3d", "opentimelineio"]
    assert "av==18" in requirements([], [], lowest=True)


def test_without_those_only_their_features_stop_and_name_the_line_to_run(
    demo, tmp_path, cli, monkeypatch, empty_cache
):
    for name in ("open3d", "opentimelineio"):
        monkeypatch.setitem(sys.modules, name, None)
    clouds._open3d.cache_clear()
    words = ["--data", demo("robot2014").test, "--out", tmp_path / "a.npz", "--config", "smoke"]
    _, _, err = cli("features", "robot2014", *words)
    assert "`pip install open3d`" in err

    takes = sorted(demo("sem2015").test.rglob("*.wav"))[:2]
    _, _, err = cli("align", *takes, "--timeline", tmp_path / "a.otio")
    assert "`pip install opentimelineio`" in err
    status, _, _ = cli("align", *takes)
    assert status == 0


def test_the_gpu_check_runs_small_on_a_cpu(tmp_path):
    pytest.importorskip("torch")
    table = tmp_path / "gpu.md"
    finished([sys.executable, ROOT / "benchmarks/gpu.py", "device=cpu", "--small", "--out", table])

    lines = table.read_text().splitlines()[2:]  # After the header and its rule.
    rows = [line.strip("| ").split(" | ")[:3] for line in lines]
    verdicts = {}
    for part, _, verdict in rows:
        verdicts.setdefault(part, set()).add(verdict)
    assert verdicts == {
        "machine": {"ok"},
        "tuning": {"ok"},
        "presets": {"ok"},
        "demo": {"ok"},
        "tests": {"skipped"},
        "throughput": {"ok"},
    }
    assert ["presets", "plant2025 published", "ok"] in rows


def test_the_gpu_check_carries_on_past_a_failure_and_a_hang():
    script = runpy.run_path(ROOT / "benchmarks/gpu.py")
    _, verdict, _ = script["attempt"]("a", lambda: 1 / 0)
    assert verdict == "FAILED"
    _, verdict, _ = script["attempt"]("a", lambda: __import__("no_such_library"))
    assert verdict == "skipped"
    rows = script["rows_of"]("demo", seconds=0.01, small=True, on_cpu=True)
    assert list(rows) == [("the rest of this part", "FAILED", "stopped after 0 s")]
