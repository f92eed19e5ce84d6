"""The command line: from the words that were typed to a command's function, and its exit status.

`parser` defines the arguments. What each command does is in `commands`, or in a module of its name.
"""

import gc
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from firstrun.cli import commands
from firstrun.cli.parser import SETTINGS_COMMANDS, TASK_COMMANDS, make_parser
from firstrun.cluster import Terminated, WorkerDone, keep_freed_memory
from firstrun.config import typed
from firstrun.errors import InputError, first_line
from firstrun.io.columns import naming
from firstrun.io.terminal import plain
from firstrun.tasks import find

# key=value. The key is a letter, and then letters, digits, _ and -. The value is anything.
_OVERRIDE = re.compile(r"([A-Za-z][\w-]*)=(.*)", re.DOTALL)
# The flags without a value, among those of the commands that take settings.
_SWITCHES = ("--json", "--xmp", "--each")

_EXIT_BAD_INPUT = 2
# As in a shell, these are 128 plus the number of the signal.
_EXIT_SIGINT = 130
_EXIT_SIGPIPE = 141
_EXIT_SIGTERM = 143


def _split_overrides(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the words for the parser, and the settings that were typed as key=value.

    Such a word is no setting where a flag wants its value, or where a file has that name.
    """
    remaining = []
    overrides = {}
    previous = ""
    for word in words:
        is_flag_value = (
            previous.startswith("--") and "=" not in previous and previous not in _SWITCHES
        )
        is_argument = is_flag_value or os.access(word, os.F_OK)
        match = _OVERRIDE.fullmatch(word)
        if match and not is_argument:
            key, value = match.groups()
            overrides[key] = value
        else:
            remaining.append(word)
        previous = word
    return remaining, overrides


def _function_of(command: str) -> Callable[..., int | None]:
    """Return the function that carries out a command. It returns the exit status, or None for 0."""
    if command in ("demo", "doctor", "reproduce"):
        # These modules are imported only when they are needed; `doctor` loads torch.
        module = import_module(f"firstrun.cli.{command}")
        return getattr(module, command)
    if command == "list":
        return commands.listing
    return getattr(commands, command.replace("-", "_"))


def _run(words: list[str]) -> int:
    """Parse the words, run their command, and return its exit status."""
    if len(words) > 1 and words[0] in TASK_COMMANDS and not words[1].startswith("-"):
        # Unlike the parser, `find` takes any case, and suggests a name for a misspelt one.
        words[1] = find(words[1]).name
    overrides: dict[str, str] = {}
    if words and words[0] in SETTINGS_COMMANDS:
        words, overrides = _split_overrides(words)

    arguments = vars(make_parser().parse_args(words))
    command = arguments.pop("command")
    if command in SETTINGS_COMMANDS:
        if command in TASK_COMMANDS:
            schema = find(arguments["task"]).settings
            arguments.update(typed(schema, overrides))
        else:
            arguments["keys"] = overrides  # The command has yet to find out whose they are.

    with naming(arguments.pop("columns", None)):
        status = _function_of(command)(**arguments)
    return status or 0


def main(words: Sequence[str] | None = None) -> int:
    """Run a command, and turn what goes wrong into one message.

    Args:
        words: the command and its arguments. Without them, this is the program `firstrun`: it
            reads `sys.argv`, and may tune the whole process.

    Returns:
        The exit status.
    """
    if words is None:
        # Importing torch and reading records make millions of lasting objects, which each run of
        # the garbage collector would walk.
        gc.set_threshold(50_000)
        keep_freed_memory()
        words = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names from the data may lie outside the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        status = _run(list(words))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python flushes stdout at exit, which must not fail.
        devnull = os.open(os.devnull, os.O_WRONLY)
        os.dup2(devnull, sys.stdout.fileno())
        return _EXIT_SIGPIPE
    except InputError as error:
        return _report_error(str(error))
    except OSError as error:
        if error.filename:
            return _report_error(f"{error.filename}: {error.strerror}")
        return _report_error(first_line(error))
    except WorkerDone:
        return 0
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to carry on.", file=sys.stderr)
        return _EXIT_SIGINT
    except Terminated:
        print("Terminated. Run the same command to carry on.", file=sys.stderr)
        return _EXIT_SIGTERM


def _report_error(message: str) -> int:
    """Print the message, and return the exit status for input that cannot be used."""
    print(f"error: {plain(message)}", file=sys.stderr)
    return _EXIT_BAD_INPUT
