"""The same as `firstrun predict`."""

import sys

from firstrun.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
