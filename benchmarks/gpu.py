"""The first run on a GPU, as one table for a bug report: make gpu, or python benchmarks/gpu.py [--small] [device=cpu]

It takes at most eight minutes, and installs and downloads nothing. Each part is a process of its own, so a crash or a
hang costs only that part. The likeliest failures come first, and each row is printed as it comes. What lacks a library
or a file is skipped.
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
Row = tuple[str, str, str]  # What, its verdict (ok, FAILED or skipped), and the details.


def attempt(what: str, work: Callable[[], str]) -> Row:
    try:
        return what, "ok", work()
    except Exception as error:
        traceback.print_exc()
        causes = [error, error.__context__]
        lacking = any(
            isinstance(cause, ModuleNotFoundError) or "Offline" in repr(cause) for cause in causes
        )
        lacking |= "cannot load the backbone hf:" in str(error)
        lacking |= type(error).__name__ == "MissingLibrary"
        return what, "skipped" if lacking else "FAILED", f"{type(error).__name__}: {error}"


def machine(folder: Path, small: bool) -> Iterator[Row]:
    from firstrun.cli.doctor import findings

    for line in findings(None, None, {}):
        what, _, details = line.partition(": ")
        no_gpu = line.startswith("No GPU") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
        yield what, "FAILED" if no_gpu or what == "Problem" or "WRONG" in line else "ok", details


def beside_the_cpu(score: float, on_cpu: float, maximum: float = 1.0) -> str:
    """Return both scores as text, or raise if they differ by more than rounding explains."""
    both = f"score {score:.4g}, and {on_cpu:.4g} on the CPU"
    if abs(score - on_cpu) > SCORE_TOLERANCE * maximum:
        raise RuntimeError(both)
    return both


def demo(folder: Path, small: bool) -> Iterator[Row]:
    """Each task's whole path with the default device and precision, against the same on the CPU."""
    import firstrun
    from firstrun.tasks import all_tasks, find

    def one(task: str) -> str:
        data = find(task).benchmark.make_demo(folder / task / "data")
        scores = {}
        for device in ("auto", "cpu"):
            model = folder / task / device
            firstrun.train(
                task, data.train, model, "smoke", device=device, **data.options.get("train", {})
            )
            runs = firstrun.predict(
                task, data.test, model, model, device=device, **data.options.get("predict", {})
            )
            if faults := firstrun.check(task, runs[0], data.test, **data.options.get("check", {})):
                raise RuntimeError(faults[0])
            scores[device] = firstrun.score(task, runs[0], data.truth)
        return beside_the_cpu(
            scores["auto"].score, scores["cpu"].score, scores["cpu"].metrics.get("maximum", 1)
        )

    for task in ["robot2009"] if small else all_tasks():
        yield attempt(task, partial(one, task))


def tuning(folder: Path, small: bool) -> Iterator[Row]:
    """Fine-tuning in each way that a CPU can show least about. Each must score what the CPU's float32 scores."""
    import torch
    from generated import write_patterns

    import firstrun
    from firstrun.tasks import find

    species = 3 if small else 12
    train = write_patterns(folder / "train", species, 20, seed=1)
    test = write_patterns(folder / "test", species, 20, seed=2)
    tuned = [
        "backbone=test_vit",
        "image_size=32",
        "finetune=true",
        "backbone_lr=1e-3",
        "total_batch=24",
    ]
    tuned += ["augment=0.3", "averaging=0.1", f"epochs={1 if small else 15}"]

    def score_with(setting: str) -> float:
        model = folder / setting.replace("=", "-")
        words = [
            "train",
            "plant2014",
            "--data",
            str(train),
            "--out",
            str(model),
            "--config",
            "smoke",
            *tuned,
            setting,
        ]
        if setting == "devices=2":  # Lightning starts the second process by repeating the command.
            subprocess.run(
                [sys.executable, "-m", "firstrun", *words], stdout=sys.stderr, check=True
            )
        else:
            firstrun.train(
                "plant2014",
                train,
                model,
                "smoke",
                **dict(word.split("=") for word in [*tuned, setting]),
            )
        runs = firstrun.predict("plant2014", test, model, model)
        return firstrun.score("plant2014", runs[0], test).score

    def compared(setting: str) -> str:
        return beside_the_cpu(score_with(setting), on_cpu)

    def published() -> str:
        plots = find("plant2025").benchmark.make_demo(folder / "plots")
        model = folder / "plot-model"
        firstrun.train("plant2025", plots.train, model, "smoke")
        runs = [
            firstrun.predict(
                "plant2025", plots.test, model / device, model, "published", device=device
            )[0]
            for device in ("auto", "cpu")
        ]
        return beside_the_cpu(
            *(firstrun.score("plant2025", run, plots.truth).score for run in runs)
        )

    on_cpu = score_with("device=cpu")
    variants = (
        ["precision=auto"]
        if small
        else ["precision=auto", "precision=fp16", "compile=true", "devices=2"]
    )
    for setting in variants:
        if setting == "devices=2" and torch.cuda.device_count() == 1:
            yield f"finetune=true {setting}", "skipped", "it needs two cards"
        else:
            yield attempt(f"finetune=true {setting}", partial(compared, setting))
    if not small:
        yield attempt("predict --config published", published)


def two_steps(task: str, preset: str, small: bool) -> str:
    """Of fine-tuning, in the batches that `train` would choose; or of extraction, for a frozen backbone."""
    import torch

    from firstrun.cli.doctor import untrained_network
    from firstrun.configuring import Request
    from firstrun.engine import devices
    from firstrun.models.common.loading import load_backbone
    from firstrun.tasks import find

    shrunk = (
        {"backbone": "vit_base_patch14_reg4_dinov2", "image_size": 518}
        if preset == "published"
        else {}
    )
    shrunk |= {"backbone": "test_vit", "image_size": 32, "batch_size": 4} if small else {}
    shrunk |= (
        {"depth_backbone": "test_vit", "depth_size": 32} if small and task == "robot2014" else {}
    )
    settings = Request.of(find(task), preset, shrunk).for_training()
    with devices.running(settings) as runtime:
        device, on_gpu = runtime.device, runtime.device.type == "cuda"
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        if getattr(settings, "finetune", False):
            plan = untrained_network(settings).plan(
                runtime, settings
            )  # On a card, it takes real steps.
            planned = (
                f"{plan.accumulate} x {plan.batch} items"
                + ", with checkpointing" * plan.checkpointing
            )
        else:
            backbone = load_backbone(settings.backbone, settings.image_size, pretrained=False)
            with runtime.hosting(backbone), runtime.accelerating(backbone), torch.no_grad():
                for _ in range(2):
                    backbone(
                        torch.rand(
                            settings.batch_size, 3, backbone.size, backbone.size, device=device
                        )
                    )
            planned = f"{settings.batch_size} items, frozen"
    return planned + (
        f"; peak {torch.cuda.max_memory_reserved() / 2**30:.1f} GiB" if on_gpu else ""
    )


def presets(folder: Path, small: bool) -> Iterator[Row]:
    from firstrun import config
    from firstrun.tasks import all_tasks

    for task in all_tasks():
        for preset in sorted(
            config.presets(task).keys() & {"finetune", "large", "scratch-large", "published"}
        ):
            yield attempt(f"{task} {preset}", partial(two_steps, task, preset, small))


def tests(folder: Path, small: bool) -> Iterator[Row]:
    if not (find_spec("pytest") and find_spec("hypothesis")):
        yield "cuda tests", "skipped", "they need pytest and hypothesis"
        return
    chosen, results = ["tests/engine/test_devices.py"] if small else [], folder / "results.xml"
    words = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "cuda",
        "-p",
        "no:cacheprovider",
        f"--junitxml={results}",
    ]
    subprocess.run([*words, *chosen], cwd=ROOT, stdout=sys.stderr, check=False)
    for case in ElementTree.parse(results).iter("testcase"):
        problem = next((part for part in case if part.tag in ("failure", "error", "skipped")), None)
        verdict = "ok" if problem is None else "skipped" if problem.tag == "skipped" else "FAILED"
        yield case.attrib["name"], verdict, "" if problem is None else problem.get("message", "")


def throughput(folder: Path, small: bool) -> Iterator[Row]:
    import throughput as rates

    if small:
        rates.SIZE, rates.PHOTO_SIZE, rates.MODELS = 32, (64, 48), {"test_resnet": 2}
    for what, how, figure, unit in rates.throughput(folder):
        yield f"{what}: {how}", "ok", f"{figure:.1f} {unit}"


def line_of(part: str, row: Row) -> str:
    return (
        "| "
        + " | ".join(" ".join(text.replace("|", "/").split())[:200] for text in (part, *row))
        + " |"
    )


def run_part(name: str, small: bool, results: Path) -> None:
    """In the part's own process. Each row is written at once, so a part that is stopped keeps those that it has."""

    def write(row: Row) -> None:
        with results.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def work() -> str:
        for row in globals()[name](results.parent, small):
            write(row)
        return ""

    if (outcome := attempt("the rest of this part", work))[1] != "ok":
        write(outcome)


def rows_of(name: str, seconds: float, small: bool, on_cpu: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="firstrun-") as folder:
        (results := Path(folder, "rows.jsonl")).touch()
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "FIRSTRUN_TEST_DOWNLOADS": "0"}
        environment |= {"FIRSTRUN_CACHE": f"{folder}/cache"} | (
            {"CUDA_VISIBLE_DEVICES": ""} if on_cpu else {}
        )
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")])
        )
        words = [sys.executable, __file__, "--part", name, str(results), *["--small"] * small]
        child = subprocess.Popen(words, env=environment, stdout=sys.stderr, start_new_session=True)
        deadline, shown, status = time.monotonic() + seconds, 0, None
        try:
            while status is None and time.monotonic() < deadline:
                time.sleep(0.2)
                status, lines = child.poll(), results.read_text().split("\n")[:-1]
                yield from (tuple(json.loads(line)) for line in lines[shown:])
                shown = len(lines)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    if status != 0:
        yield (
            "the rest of this part",
            "FAILED",
            f"exit status {status}" if status else f"stopped after {seconds:.0f} s",
        )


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
        run_part(arguments.part[0], arguments.small, Path(arguments.part[1]))
        sys.exit()
    lines, deadline = ["| Part | What | Verdict | Details |", "|---|---|---|---|"], time.monotonic()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    print(*lines, sep="\n", flush=True)
    for part, allowed in SECONDS.items():
        deadline += allowed
        for row in rows_of(
            part, deadline - time.monotonic(), arguments.small, arguments.device == "device=cpu"
        ):
            lines.append(line_of(part, row))
            print(lines[-1], flush=True)
            arguments.out.write_text("\n".join(lines) + "\n", "utf-8")
    print(f"\nThis table is also in {arguments.out}")
    sys.exit(any("| FAILED |" in line for line in lines))
