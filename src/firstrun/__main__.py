"""`python -m firstrun`."""

import sys

from firstrun.cli import main

if __name__ == "__main__":
    sys.exit(main())
