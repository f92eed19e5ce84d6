"""Each family's `default` in bf16 and in float32, on real pictures.

    python benchmarks/precision.py DATA [ROW ...] [key=value ...]

DATA holds the practice sets, and a ROW is one of models/results.yaml. Both precisions train and
predict from the start. Settings such as `limit=150` apply to both.
"""

import argparse
import json
import shlex
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from measuring import hardware
from torch import Tensor, nn

from firstrun.cli import main
from firstrun.cli.reproduce import Row, read_rows, shipped_table
from firstrun.io.terminal import table

SETS = ("leaves", "walk", "kinect", "wearable", "activities", "events-trip")


def quick_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Compute a linear layer under autocast as a card does, but with the CPU's float32 kernels.

    The factors are rounded to bf16, their products are summed in float32, and the sum is rounded.
    torch's own bf16 kernel does the same, and takes six times as long on a CPU without bf16.
    """
    if not torch.is_autocast_enabled("cpu"):
        return F.linear(inputs, layer.weight, layer.bias)
    weight = layer.weight.bfloat16().float()
    bias = None if layer.bias is None else layer.bias.bfloat16().float()
    with torch.autocast("cpu", enabled=False):
        return F.linear(inputs.bfloat16().float(), weight, bias).bfloat16()


def printed_by(command: str, data: Path, out: Path) -> str:
    words = [word.format(data=data, out=out) for word in shlex.split(command)]
    with redirect_stdout(StringIO()) as printed:
        if main(words):
            raise SystemExit(f"firstrun {shlex.join(words)} failed")
    return printed.getvalue()


def scores_of(row: Row, data: Path, settings: list[str]) -> dict[str, Any]:
    """Run the row's commands, and return what `score` prints as JSON for its first figure."""
    with tempfile.TemporaryDirectory(prefix="firstrun-") as out:
        for command in row.commands:
            printed_by(f"{command} {shlex.join(settings)}", data / row.needs, Path(out))
        scoring = f"score {row.figures[0].score} --json --per-item"
        return json.loads(printed_by(scoring, data / row.needs, Path(out)))


def points_lost(scores: dict[str, Any]) -> dict[str, float]:
    """Return what each item lost, by its name, which is its first column."""
    return {str(next(iter(item.values()))): item["lost"] for item in scores["items"]}


def compared(row: Row, data: Path, settings: list[str]) -> list[str]:
    """Return the row's line of the table."""
    exact = scores_of(row, data, [*settings, "precision=32"])
    half = scores_of(row, data, [*settings, "precision=bf16"])
    lost_exact = points_lost(exact)
    lost_half = points_lost(half)
    changed = sum(abs(lost - lost_half[name]) > 1e-9 for name, lost in lost_exact.items())
    scores = [f"{exact['score']:.4g}", f"{half['score']:.4g}"]
    return [row.name, *scores, f"{changed} of {len(lost_exact)}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("words", nargs="*", metavar="ROW or key=value")
    arguments = parser.parse_args()
    settings = [word for word in arguments.words if "=" in word]
    names = [word for word in arguments.words if "=" not in word]
    if not torch.cuda.is_available():
        nn.Linear.forward = quick_linear

    rows = {row.name: row for row in read_rows(shipped_table())}
    lines = []
    for name in names or [f"{name}-default" for name in SETS]:
        lines.append(compared(rows[name], arguments.data, settings))
    print(hardware())
    print(table(["row", "float32", "bf16", "items that score differently"], lines))
