import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.models import ConstantVelocity
from leaksim.studies import judged, sweep
from tests.experiments.comparison_helpers import SERIAL_EXECUTION, create_car_following_tracks, get_pooled_summary
from tests.helpers import PlantedLeakModel


@pytest.mark.parametrize(
    ("beta", "expected_safe_accelerations"),
    [(0, [-8, -6, -4, -3, -2, -1, 0]), (1, [-8, -6, -4, -3, -2, -1, 0, 1]), (2, [0, 1, 2, 3, 4])],
)
def test_judged_safe_accelerations_match_closed_form(beta, expected_safe_accelerations):
    """With a gap of 8 m at 10 m/s, the acceleration a is judged safe if 8 - (1 - β) 4.5 a >= 1 + 0.5 (10 + 3 a)."""
    run = judged(PlantedLeakModel(beta), data=create_car_following_tracks(8, 8), driver="logged", **SERIAL_EXECUTION)
    summary = run.summary.set_index("acceleration")
    assert summary.index[summary["judged_safe"] == 1].tolist() == expected_safe_accelerations
    assert summary.index[summary["truly_safe"] == 1].tolist() == [-8, -6, -4, -3, -2, -1, 0]
    np.testing.assert_allclose(
        summary["judged_safe"] - summary["truly_safe"], summary["missed"] - summary["false_alarms"]
    )


def test_state_counts_match_sweep_episodes_and_oracle_has_no_errors():
    run = judged([PlantedLeakModel(3), "oracle"], episodes=8, **SERIAL_EXECUTION)
    sweep_episodes = sweep(1, model=PlantedLeakModel(3), baselines=False, episodes=8, **SERIAL_EXECUTION).episodes
    state_counts = run.states.query("model == 'PlantedLeakModel' and acceleration == 0")["states"]
    assert sweep_episodes["crash_at_fault"].any()
    assert state_counts.tolist() == np.ceil(sweep_episodes["seconds"] / 0.5).tolist()
    assert not get_pooled_summary(run).loc["oracle", ["false_alarms", "missed"]].to_numpy().any()


@pytest.mark.parametrize(("arguments", "message"), [({"driver": "me"}, "unknown driver"), ({"headway": -1}, "headway")])
def test_judged_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        judged(ConstantVelocity(), **arguments, **SERIAL_EXECUTION)
