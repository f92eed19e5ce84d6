"""The first run on a GPU, as one table for a bug report.

Run `make gpu`, or python benchmarks/gpu.py [--small] [device=cpu]

It takes at most eight minutes, and installs and downloads nothing. Each part is a process of its
own, so a crash or a hang costs only that part. The likeliest failures come first, and each row is
printed as it comes. What lacks a library or a file is skipped.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
# Seconds for each part, 470 in all. What a part leaves goes to the next.
SECONDS = {"machine": 25, "tuning": 130, "presets": 90, "demo": 60, "tests": 105, "throughput": 60}
SCORE_TOLERANCE = 0.03  # Of the best possible score: one or two of the generated items.
MAX_CELL_LENGTH = 200
Row = tuple[str, str, str]  # What, its verdict (ok, FAILED or skipped), and the details.


def _lacks_library_or_file(error: Exception) -> bool:
    for cause in (error, error.__context__):
        if isinstance(cause, ModuleNotFoundError) or "Offline" in repr(cause):
            return True
    if "cannot load the backbone hf:" in str(error):
        return True
    # This goes by name, since firstrun itself may be what fails to import.
    return type(error).__name__ == "MissingLibrary"


def attempt(what: str, work: Callable[[], str]) -> Row:
    """Do some work that returns its details, and turn the outcome into a row."""
    try:
        return what, "ok", work()
    except Exception as error:
        traceback.print_exc()
        verdict = "skipped" if _lacks_library_or_file(error) else "FAILED"
        return what, verdict, f"{type(error).__name__}: {error}"


def machine(folder: Path, small: bool) -> Iterator[Row]:
    """Give a row for each finding of `firstrun doctor`."""
    from firstrun.cli.doctor import findings

    for line in findings(None, None, {}):
        what, _, details = line.partition(": ")
        wants_gpu = os.environ.get("CUDA_VISIBLE_DEVICES") != ""
        lacks_gpu = wants_gpu and line.startswith("No GPU")
        failed = lacks_gpu or what == "Problem" or "WRONG" in line
        yield what, "FAILED" if failed else "ok", details


def beside_the_cpu(score: float, on_cpu: float, maximum: float = 1.0) -> str:
    """Return both scores as text, or raise if they differ by more than rounding explains."""
    both = f"score {score:.4g}, and {on_cpu:.4g} on the CPU"
    if abs(score - on_cpu) > SCORE_TOLERANCE * maximum:
        raise RuntimeError(both)
    return both


def _compare_demo(task: str, folder: Path) -> str:
    """Train, predict, check and score a task's demo, on the default device and on the CPU."""
    import firstrun
    from firstrun.tasks import find

    data = find(task).benchmark.make_demo(folder / "data")
    train_options = data.options.get("train", {})
    predict_options = data.options.get("predict", {})
    check_options = data.options.get("check", {})
    scores = {}
    for device in ("auto", "cpu"):
        model = folder / device
        firstrun.train(task, data.train, model, "smoke", device=device, **train_options)
        runs = firstrun.predict(task, data.test, model, model, device=device, **predict_options)
        faults = firstrun.check(task, runs[0], data.test, **check_options)
        if faults:
            raise RuntimeError(faults[0])
        scores[device] = firstrun.score(task, runs[0], data.truth)
    maximum = scores["cpu"].metrics.get("maximum", 1)
    return beside_the_cpu(scores["auto"].score, scores["cpu"].score, maximum)


def demo(folder: Path, small: bool) -> Iterator[Row]:
    """Compare each task's whole path, in the default device and precision, with the CPU's."""
    from firstrun.tasks import all_tasks

    tasks = ["robot2009"] if small else all_tasks()
    for task in tasks:
        yield attempt(task, partial(_compare_demo, task, folder / task))


def _tuned_score(train: Path, test: Path, model: Path, overrides: list[str]) -> float:
    """Fine-tune a plant model with some `key=value` settings, and return its test score."""
    import firstrun

    if "devices=2" in overrides:
        # Lightning starts the second process by repeating the command, so there must be one.
        command = [sys.executable, "-m", "firstrun", "train", "plant2014"]
        command += ["--data", str(train), "--out", str(model), "--config", "smoke", *overrides]
        subprocess.run(command, stdout=sys.stderr, check=True)
    else:
        settings = dict(word.split("=") for word in overrides)
        firstrun.train("plant2014", train, model, "smoke", **settings)
    runs = firstrun.predict("plant2014", test, model, model)
    return firstrun.score("plant2014", runs[0], test).score


def _compare_published(folder: Path) -> str:
    """Predict the demo's plots with the preset `published`, on the default device and the CPU."""
    import firstrun
    from firstrun.tasks import find

    plots = find("plant2025").benchmark.make_demo(folder / "plots")
    model = folder / "plot-model"
    firstrun.train("plant2025", plots.train, model, "smoke")
    scores = {}
    for device in ("auto", "cpu"):
        out = model / device
        runs = firstrun.predict("plant2025", plots.test, out, model, "published", device=device)
        scores[device] = firstrun.score("plant2025", runs[0], plots.truth).score
    return beside_the_cpu(scores["auto"], scores["cpu"])


def tuning(folder: Path, small: bool) -> Iterator[Row]:
    """Fine-tune in the ways that a CPU can show least about.

    Each must score what the CPU's float32 scores.
    """
    import torch
    from generated import write_patterns

    species = 3 if small else 12
    epochs = 1 if small else 15
    train = write_patterns(folder / "train", species, count=20, seed=1)
    test = write_patterns(folder / "test", species, count=20, seed=2)
    recipe = [
        "backbone=test_vit",
        "image_size=32",
        "finetune=true",
        "backbone_lr=1e-3",
        "total_batch=24",
        "augment=0.3",
        "averaging=0.1",
        f"epochs={epochs}",
    ]

    def score_with(setting: str) -> float:
        model = folder / setting.replace("=", "-")
        return _tuned_score(train, test, model, [*recipe, setting])

    on_cpu = score_with("device=cpu")

    def compare(setting: str) -> str:
        return beside_the_cpu(score_with(setting), on_cpu)

    variants = ["precision=auto"]
    if not small:
        variants += ["precision=fp16", "compile=true", "devices=2"]
    for setting in variants:
        what = f"finetune=true {setting}"
        if setting == "devices=2" and torch.cuda.device_count() == 1:
            yield what, "skipped", "it needs two cards"
        else:
            yield attempt(what, partial(compare, setting))
    if not small:
        yield attempt("predict --config published", partial(_compare_published, folder))


def _preset_overrides(task: str, preset: str, small: bool) -> dict[str, object]:
    overrides: dict[str, object] = {}
    if preset == "published":
        # The published model's architecture, which needs no file.
        overrides.update(backbone="vit_base_patch14_reg4_dinov2", image_size=518)
    if small:
        overrides.update(backbone="test_vit", image_size=32, batch_size=4)
        if task == "robot2014":
            overrides.update(depth_backbone="test_vit", depth_size=32)
    return overrides


def two_steps(task: str, preset: str, small: bool) -> str:
    """Take two steps with a preset's network, and describe the batches and the memory.

    The steps are of fine-tuning, in the batches that `train` would choose. For a frozen backbone
    they are of extraction.
    """
    import torch

    from firstrun.cli.doctor import untrained_network
    from firstrun.configuring import Request
    from firstrun.engine import devices
    from firstrun.models.common.loading import load_backbone
    from firstrun.tasks import find

    overrides = _preset_overrides(task, preset, small)
    settings = Request.of(find(task), preset, overrides).for_training()
    with devices.running(settings) as runtime:
        on_gpu = runtime.device.type == "cuda"
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        if getattr(settings, "finetune", False):
            # On a card, planning takes real steps.
            plan = untrained_network(settings).plan(runtime, settings)
            details = f"{plan.accumulate} x {plan.batch} items"
            if plan.checkpointing:
                details += ", with checkpointing"
        else:
            backbone = load_backbone(settings.backbone, settings.image_size, pretrained=False)
            shape = (settings.batch_size, 3, backbone.size, backbone.size)
            with runtime.hosting(backbone), runtime.accelerating(backbone), torch.no_grad():
                for _ in range(2):
                    backbone(torch.rand(shape, device=runtime.device))
            details = f"{settings.batch_size} items, frozen"
    if on_gpu:
        details += f"; peak {torch.cuda.max_memory_reserved() / 2**30:.1f} GiB"
    return details


def presets(folder: Path, small: bool) -> Iterator[Row]:
    """Try whether each of the heavy presets fits on the card."""
    from firstrun import config
    from firstrun.tasks import all_tasks

    heavy = {"finetune", "large", "scratch-large", "published"}
    for task in all_tasks():
        for preset in sorted(heavy.intersection(config.presets(task))):
            yield attempt(f"{task} {preset}", partial(two_steps, task, preset, small))


def _row_of_test(case: ElementTree.Element) -> Row:
    """Read a <testcase> of a JUnit report."""
    name = case.attrib["name"]
    for outcome in case:
        if outcome.tag in ("failure", "error"):
            return name, "FAILED", outcome.get("message", "")
        if outcome.tag == "skipped":
            return name, "skipped", outcome.get("message", "")
    return name, "ok", ""


def tests(folder: Path, small: bool) -> Iterator[Row]:
    """Run the tests that have the marker `cuda`."""
    if not (find_spec("pytest") and find_spec("hypothesis")):
        yield "cuda tests", "skipped", "they need pytest and hypothesis"
        return
    results = folder / "results.xml"
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda"]
    command += ["-p", "no:cacheprovider", f"--junitxml={results}"]
    if small:
        command.append("tests/engine/test_devices.py")
    subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False)
    for case in ElementTree.parse(results).iter("testcase"):
        yield _row_of_test(case)


def throughput(folder: Path, small: bool) -> Iterator[Row]:
    """Give the rows of benchmarks/throughput.py."""
    import throughput as rates

    if small:
        rates.SIZE = 32
        rates.PHOTO_SIZE = (64, 48)
        rates.MODELS = {"test_resnet": 2}
    for what, how, figure, unit in rates.throughput(folder):
        yield f"{what}: {how}", "ok", f"{figure:.1f} {unit}"


PARTS = {part.__name__: part for part in (machine, tuning, presets, demo, tests, throughput)}


def line_of(part: str, row: Row) -> str:
    """Format a row as one line of a Markdown table."""
    cells = []
    for text in (part, *row):
        words = text.replace("|", "/").split()
        cells.append(" ".join(words)[:MAX_CELL_LENGTH])
    return "| " + " | ".join(cells) + " |"


def run_part(name: str, small: bool, results: Path) -> None:
    """Run a part, in the process that was started for it.

    Each row is appended to `results` at once, so a part that is stopped keeps its earlier rows.
    """

    def write(row: Row) -> None:
        with results.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def work() -> str:
        for row in PARTS[name](results.parent, small):
            write(row)
        return ""

    what, verdict, details = attempt("the rest of this part", work)
    if verdict != "ok":
        write((what, verdict, details))


def _environment(folder: str, on_cpu: bool) -> dict[str, str]:
    """Return a part's environment: offline, with an empty cache and this checkout's firstrun."""
    environment = dict(os.environ)
    environment["HF_HUB_OFFLINE"] = "1"
    environment["FIRSTRUN_TEST_DOWNLOADS"] = "0"
    environment["FIRSTRUN_CACHE"] = f"{folder}/cache"
    if on_cpu:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    search_path = [str(ROOT / "src")]
    if os.environ.get("PYTHONPATH"):
        search_path.append(os.environ["PYTHONPATH"])
    environment["PYTHONPATH"] = os.pathsep.join(search_path)
    return environment


def rows_of(name: str, seconds: float, small: bool, on_cpu: bool) -> Iterator[Row]:
    """Start a part in a new process, and yield its rows as they come, for at most `seconds`."""
    with tempfile.TemporaryDirectory(prefix="firstrun-") as folder:
        results = Path(folder, "rows.jsonl")
        results.touch()
        command = [sys.executable, __file__, "--part", name, str(results)]
        if small:
            command.append("--small")
        # A new session makes the part and its workers one process group, which can be ended.
        child = subprocess.Popen(
            command, env=_environment(folder, on_cpu), stdout=sys.stderr, start_new_session=True
        )
        deadline = time.monotonic() + seconds
        shown = 0
        status = None
        try:
            while status is None and time.monotonic() < deadline:
                time.sleep(0.2)
                status = child.poll()
                # What follows the last newline is empty, or half written.
                lines = results.read_text().split("\n")[:-1]
                for line in lines[shown:]:
                    yield tuple(json.loads(line))
                shown = len(lines)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    if status is None:
        yield "the rest of this part", "FAILED", f"stopped after {seconds:.0f} s"
    elif status != 0:
        yield "the rest of this part", "FAILED", f"exit status {status}"


def write_table(out: Path, small: bool, on_cpu: bool) -> bool:
    """Run all parts, print and save the table as it grows, and return whether any row failed."""
    lines = ["| Part | What | Verdict | Details |", "|---|---|---|---|"]
    deadline = time.monotonic()
    out.parent.mkdir(parents=True, exist_ok=True)
    print(*lines, sep="\n", flush=True)
    for part, allowed in SECONDS.items():
        deadline += allowed
        for row in rows_of(part, deadline - time.monotonic(), small, on_cpu):
            lines.append(line_of(part, row))
            print(lines[-1], flush=True)
            out.write_text("\n".join(lines) + "\n", "utf-8")
    print(f"\nThis table is also in {out}")
    return any("| FAILED |" in line for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "device", nargs="?", choices=("device=cuda", "device=cpu"), default="device=cuda"
    )
    parser.add_argument(
        "--small", action="store_true", help="tiny networks and one demo, to try this script"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.md"))
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.part:
        part_name, results_file = arguments.part
        run_part(part_name, arguments.small, Path(results_file))
        sys.exit()
    on_cpu = arguments.device == "device=cpu"
    any_failed = write_table(arguments.out, arguments.small, on_cpu)
    sys.exit(any_failed)
