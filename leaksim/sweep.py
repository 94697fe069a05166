"""The entry point of `python -m leaksim.sweep`, equivalent to `leaksim sweep`."""

import sys

from leaksim.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
