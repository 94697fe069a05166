"""The entry point of `python -m leaksim.view`, equivalent to `leaksim view`."""

import sys

from leaksim.cli import main

if __name__ == "__main__":
    sys.exit(main(["view", *sys.argv[1:]]))
