import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from tests.scenes.logs.tracks import KEY_FRAME_TIMES_S, make_table, make_table_with_ego, make_track, open_table


def make_table_with_values(row_index, **values):
    frame = make_table(split="val")
    frame.loc[row_index, list(values)] = list(values.values())
    return frame


def make_turning_ego(heading_scale):
    angle = KEY_FRAME_TIMES_S / 10
    return make_track("ego", 80 * np.sin(angle), 80 - 80 * np.cos(angle), heading=angle * heading_scale)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (make_table_with_values(30, length=450.0), {}, r"line 32 \(scene 's', track 'lead'\): length is 450"),
        (make_table_with_values(30, width=0.0), {}, "line 32 .* width is 0"),
        (make_table_with_values(3, x=1e300), {}, "line 5 .* x is 1e"),
        (make_table_with_values(3, length=1.7), {}, "line 5 .* swapped"),
        (make_table_with_values(30, time=4.0), {}, "line 32 .* x is 56.0, but line 31 has 52.0"),
        (make_table_with_values(30, scene="t"), {}, "line 32 .* no ego track"),
        (make_table_with_values(30, split="test"), {}, "line 32 .* split is 'test'"),
        (make_table_with_values(30, split="train"), {}, "line 32 .* other rows of this scene are val"),
        (make_table(time=lambda frame: frame["time"] * 1000), {}, "500 s apart.*--time-unit"),
        (make_table(), {"time_unit": "ms"}, "8,000 m/s.*--time-unit"),
        (make_turning_ego(180 / np.pi), {}, "appear to be in degrees"),
        (make_table_with_ego(make_track("a", 9, 4, heading=180.0)), {}, "appear to be in degrees"),
        (make_table_with_ego(make_track("a", 9, 4, times=KEY_FRAME_TIMES_S + 1.7e9)), {}, "line 23 .* share one clock"),
        (make_turning_ego(1), {"angle_unit": "deg"}, "appear to be in radians"),
        (make_track("ego", speed=8, heading=np.pi / 2), {}, "compass"),
        (make_table(x=lambda frame: frame["x"] / 1e5, y=lambda frame: frame["y"] / 1e5), {}, "metres, not degrees"),
    ],
)
def test_implausible_rows_are_rejected(csv_opener, frame, options, message):
    with pytest.raises(InputError, match=message):
        csv_opener(frame, options)


def test_hash_based_split_is_stable_when_scenes_are_added():
    scenes = [make_track("ego", speed=8).assign(scene=f"s{index}") for index in range(200)]
    small_log, large_log = open_table(pd.concat(scenes[:50])), open_table(pd.concat(scenes))
    assert 25 <= len(large_log.names("val")) <= 55
    assert set(small_log.names("val")) < set(large_log.names("val"))
    assert set(small_log.names("train")) < set(large_log.names("train"))
