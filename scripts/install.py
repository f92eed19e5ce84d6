"""Installs firstrun into the Python that runs this, without Open3D and OpenTimelineIO: python scripts/install.py

It is for machines on which one of the two has no wheel, so that `pip install .` fails. Only point clouds and
`align --timeline` need them. Arguments that are not listed here go to pip.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOMETIMES_WITHOUT_A_WHEEL = (
    "open3d,opentimelineio,otio-fcp-adapter"  # The last is for tests, and needs the second.
)


def requirements(without: list[str], extras: list[str], lowest: bool) -> list[str]:
    """Those of pyproject.toml. With `lowest`, each lower bound becomes the exact version."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = project["dependencies"] + [
        line for extra in extras for line in project["optional-dependencies"][extra]
    ]
    kept = [
        line
        for line in listed
        if re.split(r"[^\w-]", line)[0].lower() not in [*without, project["name"]]
    ]
    return [line.replace(">=", "==") if lowest else line for line in kept]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--without", default=SOMETIMES_WITHOUT_A_WHEEL, metavar="A,B", help="packages to leave out"
    )
    parser.add_argument(
        "--extra", action="append", default=[], help="an extra of pyproject.toml, such as dev"
    )
    parser.add_argument(
        "--lowest", action="store_true", help="take every dependency at its lower bound"
    )
    parser.add_argument(
        "--editable", action="store_true", help="run the code of this folder, not a copy of it"
    )
    arguments, for_pip = parser.parse_known_args()
    pip = [sys.executable, "-m", "pip", "install", *for_pip]
    wanted = requirements(arguments.without.lower().split(","), arguments.extra, arguments.lowest)
    itself = ["--no-deps", *["--editable"] * arguments.editable, str(ROOT)]
    sys.exit(subprocess.call([*pip, *wanted]) or subprocess.call([*pip, *itself]))
