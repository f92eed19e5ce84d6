"""The command line: parsing, and the exit status. What each command does is in `commands`, or its own module."""

import argparse
import gc
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from firstrun.cli import commands
from firstrun.cluster import Terminated, WorkerDone, keep_freed_memory
from firstrun.config import typed
from firstrun.errors import InputError, first_line
from firstrun.io.terminal import plain
from firstrun.tasks import all_tasks, find
from firstrun.version import __version__

_OVERRIDE = re.compile(r"([A-Za-z][\w-]*)=(.*)", re.DOTALL)
_WITH_SETTINGS = ("train", "predict", "features", "write-run", "identify", "doctor", "align")
_SWITCHES = ("--json", "--xmp", "--each")
_WITH_TASK = {
    "train": "train a model, or resume its training",
    "predict": "write a run",
    "features": "write the backbone's features, for a head of your own",
    "write-run": "turn your own model's probabilities into a run",
    "check": "would the organisers accept this file?",
    "score": "score a run against the truth",
    "inspect": "what is in this folder, and what is wrong with it",
    "compare": "rank runs, with confidence intervals and a paired test",
    "report": "write an HTML page about a run, or about what a model gets wrong",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(allow_abbrev=False, **arguments)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")

    def path(self, name: str, shown: str, about: str, **more: Any) -> None:
        self.add_argument(name, type=Path, metavar=shown, help=about, **more)

    def switch(self, name: str, about: str) -> None:
        self.add_argument(name, action="store_true", help=about)


def _task_arguments(command: str, parser: _Parser) -> None:
    several = {"nargs": "+", "action": "extend"}
    if command in ("check", "score"):
        parser.path("run", "RUN", "the run file")
    if command == "compare":
        parser.path(
            "runs",
            "RUN",
            "run files or folders; without a truth, models and held-out .npz files",
            nargs="+",
        )
        parser.add_argument(
            "--by", metavar="WHAT", help="split the table, as by view, species, room or topic"
        )
        parser.add_argument(
            "--group-by",
            choices=("team",),
            help="one row for a team's runs, with mean and deviation",
        )
        parser.add_argument(
            "--baseline", metavar="NAME", help="the row to test the others against; else the best"
        )
        parser.add_argument(
            "--metrics", metavar="A,B", default="", help="further columns, as `score` names them"
        )
        parser.switch("--no-published", "leave out the published scores")
        parser.add_argument(
            "--format", choices=("table", "csv", "markdown", "latex"), default="table"
        )
    if command == "report":
        parser.path(
            "runs",
            "RUNS",
            "run files or folders, of which two are also compared; or a model",
            nargs="+",
        )
        parser.path(
            "--out",
            "FILE.html",
            "the page to write; for a model, report.html in its folder by default",
        )
    if command == "train":
        parser.path("--data", "DIR", "the training data", required=True, **several)
        parser.path("--out", "MODEL", "the model folder", required=True)
    if command == "write-run":
        parser.path(
            "values",
            "FILE",
            "a .npy, .npz or CSV with a row for each item; or for plant2025, runs",
            nargs="+",
        )
        parser.add_argument(
            "--classes", metavar="A,B|FILE", help="the columns' names, or a file with one a line"
        )
    if command == "inspect":
        parser.switch("--items", "list only what each row stands for in `write-run`")
    if command in ("predict", "features", "write-run", "inspect", "check", "report"):
        parser.path("--data", "DIR", "the data folder", required=command not in ("check", "report"))
    if command in ("score", "compare", "report"):
        parser.path("--truth", "PATH", "the ground truth", required=command == "score")
    if command == "predict":
        parser.path("--checkpoint", "MODEL", "a model folder; several make an ensemble", **several)
    if command in ("predict", "write-run"):
        parser.path(
            "--out", "RUNS", "the folder for the run's files", required=command == "write-run"
        )
        parser.add_argument(
            "--team", default="firstrun", metavar="NAME", help="starts each file's name"
        )
        parser.add_argument("--run", type=int, default=1, metavar="N", help="the run's number")
    if command == "features":
        parser.path(
            "--checkpoint", "MODEL", "the model whose features to write; else the frozen backbone's"
        )
        parser.path("--out", "FILE.npz", "the file to write", required=True)
    if command in _WITH_SETTINGS:
        parser.add_argument(
            "--config", metavar="NAME|FILE", help="a preset, or a YAML file of settings"
        )
        parser.epilog = "Add key=value to change a setting; `firstrun list TASK` shows them."
    if command in ("score", "inspect"):
        parser.switch("--json", "print JSON, unrounded")
    if command == "score":
        parser.switch("--per-item", "also give each item's score")


def _parser() -> _Parser:
    parser = _Parser(
        prog="firstrun", description="From a benchmark's data folder to a valid, scored run file."
    )
    parser.add_argument("--version", action="version", version=__version__)
    add: Any = parser.add_subparsers(dest="command", required=True, metavar="COMMAND").add_parser
    demo = add("demo", help="make small data, then train, predict, check, score and report")
    demo.add_argument("tasks", nargs="*", metavar="TASK", help="all by default")
    demo.path("--out", "DIR", "where everything goes", default=Path("firstrun-demo"))
    for command, about in _WITH_TASK.items():
        tasks = add(command, help=about, description=about).add_subparsers(
            dest="task", required=True, metavar="TASK"
        )
        for task in all_tasks().values():
            own = tasks.add_parser(
                task.name, help=task.benchmark.title, description=task.benchmark.title
            )
            _task_arguments(command, own)
            for option in task.benchmark.options_of(command).values():
                own.add_argument(option.flag, metavar=option.value, help=option.about)
    identify = add("identify", help="name the plant, or the room and objects, in loose files")
    identify.path("model", "MODEL", "a plant or robot2014 model folder")
    identify.path(
        "files",
        "FILE",
        "photos of one plant, or a folder; or one frame's photo and depth",
        nargs="+",
    )
    identify.switch(
        "--each", "an answer for each photo, or for each observation of an observations.csv"
    )
    identify.path("--csv", "FILE.csv", "write the answers of --each as a table")
    identify.path(
        "--picture", "FILE.png", "for robot2014: draw where each claimed object is, as a heat map"
    )
    identify.switch("--json", "print JSON, unrounded")
    doctor = add("doctor", help="devices, libraries, and what a preset needs; for a bug report")
    doctor.add_argument("task", nargs="?", metavar="TASK")
    doctor.add_argument(
        "--config", metavar="NAME|FILE", help="a preset, or a YAML file of settings"
    )
    align = add("align", help="synchronise loose recordings, or several cameras' photos")
    align.path(
        "files",
        "FILE",
        "sound, video or photos, or folders of them; the first is the reference",
        nargs="+",
    )
    align.path("--timeline", "FILE.otio", "also write a timeline for a video editor")
    align.switch("--xmp", "write each photo's corrected time into PHOTO.jpg.xmp")
    align.add_argument(
        "--reference", metavar="CAMERA", help="for photos: the camera whose clock is right"
    )
    align.switch("--json", "print JSON, unrounded")
    add("list", help="tasks, presets and options").add_argument(
        "task", nargs="?", metavar="TASK", help="its settings"
    )
    reproduce = add("reproduce", help="check the published figures")
    reproduce.add_argument(
        "names", nargs="*", metavar="ROW", help="only the rows whose names start like this"
    )
    reproduce.path(
        "--data", "DIR", "the folder that holds the data sets; FIRSTRUN_TEST_DATA by default"
    )
    reproduce.path("--table", "FILE", "the table of results; the one in models/ by default")
    reproduce.path("--out", "DIR", "keep the models and runs here")
    cache = add("cache", help="show or clear the cache")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")

    return parser


def _without_overrides(words: Sequence[str], overrides: dict[str, str]) -> Iterator[str]:
    """Move key=value words into `overrides`, except where a flag wants its value, or a file has that name."""
    for before, word in zip(["", *words], words, strict=False):
        wanted = (
            before.startswith("--") and "=" not in before and before not in _SWITCHES
        ) or os.access(word, os.F_OK)
        if (match := _OVERRIDE.fullmatch(word)) and not wanted:
            overrides[match[1]] = match[2]
        else:
            yield word


def _run(words: list[str]) -> int:
    overrides: dict[str, str] = {}
    if words and words[0] in _WITH_TASK and words[1:] and not words[1].startswith("-"):
        words[1] = find(words[1]).name
    if words and words[0] in _WITH_SETTINGS:
        words = list(_without_overrides(words, overrides))
    arguments = vars(_parser().parse_args(words))
    name = arguments.pop("command")
    if name in _WITH_SETTINGS:
        arguments |= (
            typed(find(arguments["task"]).settings, overrides)
            if name in _WITH_TASK
            else {"keys": overrides}
        )
    module = (
        import_module(f"firstrun.cli.{name}")
        if name in ("demo", "doctor", "reproduce")
        else commands
    )
    return (
        getattr(module, "listing" if name == "list" else name.replace("-", "_"))(**arguments) or 0
    )


def main(words: Sequence[str] | None = None) -> int:
    if words is None:
        # Importing torch and reading records make millions of lasting objects, which each collection would walk.
        gc.set_threshold(50_000)
        keep_freed_memory()
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # Names from the data may lie outside the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(list(sys.argv[1:] if words is None else words))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else first_line(error)
    except WorkerDone:
        return 0
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to carry on.", file=sys.stderr)
        return 130
    except Terminated:
        print("Terminated. Run the same command to carry on.", file=sys.stderr)
        return 143
    print(f"error: {plain(message)}", file=sys.stderr)
    return 2
