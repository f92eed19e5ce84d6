"""Installs firstrun into the Python that runs this, without Open3D and OpenTimelineIO:
python scripts/install.py

It is for machines on which one of the two has no wheel, so that `pip install .` fails. Only point
clouds and `align --timeline` need them. Arguments that are not listed here go to pip.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The last is for the tests, and needs the second.
SOMETIMES_WITHOUT_A_WHEEL = "open3d,opentimelineio,otio-fcp-adapter"


def package_of(requirement: str) -> str:
    """Return a requirement's package: all before the first character that no name can hold."""
    return re.split(r"[^\w-]", requirement)[0].lower()


def requirements(without: list[str], extras: list[str], lowest: bool) -> list[str]:
    """Return the requirements in pyproject.toml.

    Args:
        without: the packages to leave out, in lower case.
        extras: the groups of optional dependencies to add.
        lowest: turn each lower bound into the exact version.
    """
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = list(project["dependencies"])
    for extra in extras:
        listed += project["optional-dependencies"][extra]

    left_out = [*without, project["name"]]  # An extra may require the project itself.
    wanted = [requirement for requirement in listed if package_of(requirement) not in left_out]
    if lowest:
        return [requirement.replace(">=", "==") for requirement in wanted]
    return wanted


def main() -> int:
    """Install the requirements, and then firstrun without any. Return pip's exit status."""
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
    arguments, pip_arguments = parser.parse_known_args()
    pip_install = [sys.executable, "-m", "pip", "install", *pip_arguments]

    without = arguments.without.lower().split(",")
    wanted = requirements(without, arguments.extra, arguments.lowest)
    status = subprocess.call([*pip_install, *wanted])
    if status != 0:
        return status

    editable = ["--editable"] if arguments.editable else []
    return subprocess.call([*pip_install, "--no-deps", *editable, str(ROOT)])


if __name__ == "__main__":
    sys.exit(main())
