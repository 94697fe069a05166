import numpy as np
import pytest

from leaksim.geometry import wrap_angle
from tests.scenes.logs.tracks import KEY_FRAME_TIMES_S, make_table, make_table_with_ego, make_track, replay_first_scene


def test_missing_headings_are_imputed_from_track_then_displacement_then_ego():
    sparse_headings = np.where(np.isin(KEY_FRAME_TIMES_S, [2, 4]), np.where(KEY_FRAME_TIMES_S == 2, 3.0, -3.0), np.nan)
    frame = make_table(
        make_track("ego", y=KEY_FRAME_TIMES_S * 8, heading=np.nan),
        make_track("a", 9, 4, heading=sparse_headings),
        make_track("b", 90, 7, speed=-3, heading=np.nan),
        make_track("c", 5, 30, heading=np.nan),
    )
    _, poses = replay_first_scene(frame)
    np.testing.assert_allclose(np.abs(wrap_angle(poses[:, 30, 2])), [np.pi / 2, np.pi, np.pi, np.pi / 2])
    assert poses[1, 0, 2] == pytest.approx(3)


@pytest.mark.parametrize("rows", [[0], [7], [7, 8, 20]])
def test_flipped_headings_are_corrected(rows):
    heading = np.full(21, 0.1)
    heading[rows] -= np.pi
    _, poses = replay_first_scene(make_table_with_ego(make_track("a", 20, 3, heading=heading)))
    np.testing.assert_allclose(wrap_angle(poses[1, :, 2]), 0.1)
