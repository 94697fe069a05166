import numpy as np

from leaksim.experiments.decisions import CANDIDATE_ACCELERATIONS_MPS2
from leaksim.experiments.windows import get_gap_columns
from leaksim.studies import decide
from tests.experiments.comparison_helpers import SERIAL_EXECUTION, create_car_following_tracks
from tests.helpers import PlantedLeakModel


def test_min_gaps_on_logs_match_closed_form():
    """An added acceleration a reduces the gap by 4.5 a m in 3 s. A model with leak β predicts 1 - β of that."""
    windows = decide(PlantedLeakModel(0.5), data=create_car_following_tracks(8, 12, 60), **SERIAL_EXECUTION).windows
    assert set(windows["scene"]) == {"val-0", "val-1"}  # the car in val-2 is too distant to be a lead
    gap_columns = get_gap_columns(CANDIDATE_ACCELERATIONS_MPS2)
    for model, gap_slope in (("oracle", 4.5), ("constant-velocity", 4.5), ("PlantedLeakModel", 2.25)):
        min_gaps = windows[windows["model"] == model].groupby("scene")[gap_columns].mean()
        expected = np.array([[8], [12]]) - gap_slope * CANDIDATE_ACCELERATIONS_MPS2
        np.testing.assert_allclose(min_gaps, expected, atol=1e-4)
