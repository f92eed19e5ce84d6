"""Copies the figures in models/results.yaml into the pages: python scripts/fill_results.py [--check]

A page marks the place with `<!-- results: START ... -->` and `<!-- end -->`, naming how the rows' names start.
"""

import re
import sys
from pathlib import Path

from firstrun.cli.reproduction import read_rows
from firstrun.io.files import write_text

ROOT = Path(__file__).parent.parent
ROWS = read_rows(ROOT / "models/results.yaml")


def block(match: re.Match[str]) -> str:
    lines = [match[1], "| Row | Result |", "|---|---|"]
    for row in (row for start in match[2].split() for row in ROWS if row.name.startswith(start)):
        figures = ", ".join(
            f"{figure.name} **{figure.expected:f}".rstrip("0").rstrip(".") + "**" for figure in row.figures
        )
        lines.append(f"| `{row.name}` | {figures} |")
    return "\n".join([*lines, "", "<!-- end -->"])


if __name__ == "__main__":
    for page in [ROOT / "README.md", *ROOT.glob("models/*.md"), *ROOT.glob("docs/*.md")]:
        text = page.read_text("utf-8")
        filled = re.sub(r"^(<!-- results: ([\w -]+) -->)$.*?^<!-- end -->", block, text, flags=re.DOTALL | re.MULTILINE)
        if filled != text and "--check" in sys.argv:
            sys.exit(f"{page} differs from models/results.yaml; run scripts/fill_results.py")
        if filled != text:
            write_text(page, filled)
