#!/bin/sh
# Record the images in this directory. The times were selected for clarity, so the images are not measurements.
set -e
cd "$(dirname "$0")"

leaksim view --k 0 1 --scene 22 --start 9.5 --tour --zoom 1.4 --no-strips --size 960 520 \
    --record leak.gif --seconds 9 --overwrite

record_still() { leaksim view --no-strips --point 2 --size 880 400 --overwrite --record "$1.png" --scenario "$@"; }
record_still paper --start 8
record_still quick-driver --start 8 --model next-step
record_still red-light --start 9 --zoom 0.7
record_still stop-and-go --start 12 --zoom 0.7
record_still cut-in --start 5.5
record_still lane-change --start 5
record_still merge --start 5 --ghosts all --zoom 0.8
record_still crossing --start 7 --zoom 0.8
record_still crosswalk --start 7 --ghosts all
record_still bend --start 9 --zoom 0.8
record_still dense --start 6 --planner lattice

# A palette halves the size of each file.
python -c "
import glob
from PIL import Image
for path in glob.glob('*.png'):
    Image.open(path).quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(path, optimize=True)
"
