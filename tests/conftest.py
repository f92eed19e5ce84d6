"""The fixtures that all tests share, and the rules for skipping a test."""

import os
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import firstrun
from firstrun.cli import main
from firstrun.tasks import find

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@cache
def hub_answers():
    """Whether tests may download. FIRSTRUN_TEST_DOWNLOADS decides, or else one small download."""
    from huggingface_hub import hf_hub_download

    choice = os.environ.get("FIRSTRUN_TEST_DOWNLOADS")
    if choice:
        return choice != "0"
    try:
        return bool(hf_hub_download("google/siglip-base-patch16-224", "config.json"))
    except OSError:
        return False


LIBRARIES = [
    "torch",
    "torchvision",
    "lightning",
    "timm",
    "transformers",
    "tensorboard",
    "huggingface_hub",
    "av",
    "librosa",
    "open3d",
    "opentimelineio",
    "pi_heif",
    "lxml",
    "onnx",
    "onnxruntime",
    "pandas",
]
ABSENT = [name for name in LIBRARIES if not find_spec(name)]


def skip_if_library_is_absent(report):
    """Turn a failure into a skip, if it came from importing a library that is not installed.

    So one suite also serves the environment without torch, and machines that lack some wheel.
    """
    if not report.failed:
        return report
    # The name in a ModuleNotFoundError. Its quote is escaped where the message is in a repr.
    missing = re.findall(r"No module named \\?'(\w+)", f"{report.longrepr} {report.capstderr}")
    lacking = [name for name in ABSENT if name in missing]
    if lacking:
        report.outcome = "skipped"
        report.longrepr = (report.fspath, 0, f"needs {lacking[0]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skip_if_library_is_absent((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skip_if_library_is_absent((yield))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
    if item.get_closest_marker("traces"):
        torch = pytest.importorskip("torch")
        card_is_pretended = torch.cuda.is_available.__module__ != "torch.cuda"
        if card_is_pretended:
            pytest.skip("torch cannot trace through a pretend card")
    if item.get_closest_marker("download") and not hub_answers():
        pytest.skip("the Hugging Face hub does not answer, or FIRSTRUN_TEST_DOWNLOADS=0")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The tests share one cache, and leave the user's alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRSTRUN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache for this test alone."""
    monkeypatch.setenv("FIRSTRUN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real():
    """Files that others wrote."""
    folder = Path(os.environ.get("FIRSTRUN_TEST_DATA", "absent")) / "files"
    if not folder.is_dir():
        pytest.skip("FIRSTRUN_TEST_DATA does not name a folder with files/ in it")
    return folder


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, stdout and stderr."""

    def run(*words):
        capsys.readouterr()  # Drop what was printed before.
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        return status, out, err

    return run


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Returns a task's demo data. Tests must not change it."""

    @cache
    def make(task):
        return find(task).benchmark.make_demo(tmp_path_factory.mktemp(task) / "data")

    return make


@pytest.fixture(scope="session")
def trained(demo, tmp_path_factory):
    """Returns the folder of a task's smoke model, and the list of its run files."""

    @cache
    def make(task):
        data = demo(task)
        folder = tmp_path_factory.mktemp(f"{task}-model")
        model = folder / "model"
        firstrun.train(task, data.train, model, "smoke", **data.options.get("train", {}))
        options = data.options.get("predict", {})
        runs = firstrun.predict(task, data.test, folder / "runs", model, **options)
        return model, runs

    return make
