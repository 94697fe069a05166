"""The entry point of `python -m leaksim`, equivalent to the `leaksim` command."""

import sys

from leaksim.cli import main

if __name__ == "__main__":
    sys.exit(main())
