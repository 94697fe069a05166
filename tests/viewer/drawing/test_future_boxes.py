import numpy as np
import pytest

from leaksim.render import theme
from leaksim.viewer.event_loop import render_frames
from tests.viewer.helpers import create_session_at_start
from tests.viewer.leak_plugin import CountingLeakModel


def measure_lead_box_centers(selected_acceleration):
    """Return the centers of the lead's predicted and ground-truth boxes in a frame, in m from its left edge."""
    session = create_session_at_start(model=CountingLeakModel(), point=selected_acceleration, strips=False)
    viewport = next(render_frames(session, (1280, 720), 10, 1))[80:590].astype(int)
    ego_lane = viewport[(viewport == theme.EGO_COLOR).all(axis=-1).any(axis=1)][3:-3]
    ego_columns, predicted_columns = (
        np.flatnonzero((np.abs(ego_lane - color) < 6).all(axis=-1).sum(axis=0) > 6)
        for color in (theme.EGO_COLOR, theme.PREDICTION_COLOR)
    )
    ground_truth_columns = np.flatnonzero((ego_lane > 245).all(axis=-1).sum(axis=0) > 6)
    pixels_per_m = np.ptp(ego_columns[ego_columns < 320]) / 4.5
    return [(columns.min() + columns.max()) / 2 / pixels_per_m for columns in (predicted_columns, ground_truth_columns)]


def test_predicted_box_shifts_with_plan_and_ground_truth_box_does_not():
    predicted_slow_m, ground_truth_slow_m = measure_lead_box_centers(-2.0)
    predicted_fast_m, ground_truth_fast_m = measure_lead_box_centers(2.0)
    assert ground_truth_fast_m == pytest.approx(ground_truth_slow_m, abs=0.1)
    assert predicted_fast_m - predicted_slow_m == pytest.approx(0.8 * 4 * 2.5**2 / 2, rel=0.06)
