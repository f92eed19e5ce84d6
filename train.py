"""The same as `firstrun train`."""

import sys

from firstrun.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
