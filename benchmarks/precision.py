"""Each family's `default` in bf16 and in float32, on real pictures: python benchmarks/precision.py DATA [ROW ...]

DATA holds the practice sets, and a ROW is one of models/results.yaml. Both precisions train and predict from the start.
Settings such as `limit=100` may follow the rows, since bf16 is several times slower than float32 on most CPUs.
"""

import argparse
import json
import shlex
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

from measuring import hardware

from firstrun.cli import main
from firstrun.cli.reproduce import Row, read_rows, shipped_table
from firstrun.io.terminal import table

SETS = ("leaves", "plant2025", "walk", "kinect", "wearable", "activities", "events-trip")


def printed_by(command: str, data: Path, out: Path) -> str:
    words = [word.format(data=data, out=out) for word in shlex.split(command)]
    with redirect_stdout(StringIO()) as printed:
        if main(words):
            raise SystemExit(f"firstrun {shlex.join(words)} failed")
    return printed.getvalue()


def scores_of(row: Row, data: Path, settings: list[str]) -> dict[str, Any]:
    """Run the row's commands, and return what `score --json --per-item` prints for its first figure."""
    with tempfile.TemporaryDirectory(prefix="firstrun-") as out:
        for command in row.commands:
            printed_by(f"{command} {shlex.join(settings)}", data / row.needs, Path(out))
        scoring = f"score {row.figures[0].score} --json --per-item"
        return json.loads(printed_by(scoring, data / row.needs, Path(out)))


def compared(row: Row, data: Path, settings: list[str]) -> tuple[str, str, str, str]:
    exact = scores_of(row, data, [*settings, "precision=32"])
    half = scores_of(row, data, [*settings, "precision=bf16"])
    losses = [
        sorted((str(next(iter(item.values()))), item["lost"]) for item in run["items"])
        for run in (exact, half)
    ]
    changed = sum(abs(one - other) > 1e-9 for (_, one), (_, other) in zip(*losses, strict=True))
    return (
        row.name,
        f"{exact['score']:.4g}",
        f"{half['score']:.4g}",
        f"{changed} of {len(exact['items'])}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("words", nargs="*", metavar="ROW or key=value")
    arguments = parser.parse_args()
    settings = [word for word in arguments.words if "=" in word]
    names = [word for word in arguments.words if "=" not in word] or [
        f"{name}-default" for name in SETS
    ]
    rows = {row.name: row for row in read_rows(shipped_table())}
    results = [compared(rows[name], arguments.data, settings) for name in names]
    print(hardware())
    print(table(["row", "float32", "bf16", "items that score differently"], results))
