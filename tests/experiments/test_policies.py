import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.experiments.config import PolicyConfig
from leaksim.experiments.policies import build_policy_study
from leaksim.models import ConstantVelocity
from leaksim.studies import policy
from tests.experiments.comparison_helpers import SERIAL_EXECUTION, create_car_following_tracks, get_pooled_summary
from tests.helpers import PlantedLeakModel


def test_unit_beta_raises_policy_crash_rate_and_past_only_repair_lowers_it():
    run = policy(
        PlantedLeakModel(1),
        repair="past-only",
        policy_seeds=0,
        steps=200,
        episodes=30,
        train_episodes=30,
        **SERIAL_EXECUTION,
    )
    unrepaired = get_pooled_summary(run).loc["PlantedLeakModel"]
    repaired = get_pooled_summary(run, "past-only").loc["PlantedLeakModel"]
    assert unrepaired["ratio_to_oracle_low"] > 1.5
    # The model predicts no crash, so its policy takes the highest acceleration at every penalty.
    assert not unrepaired["spanned"]
    zero_penalty_crash_rate = run.curves.query("penalty == 0")["crash_rate"].iloc[0]
    assert unrepaired["crash_rate"] == pytest.approx(zero_penalty_crash_rate * 3 / 8, rel=0.01)
    assert repaired["crash_rate"] < 0.6 * unrepaired["crash_rate"]


def test_model_is_queried_only_on_train_scenes():
    config = PolicyConfig(model="constant-velocity", data=create_car_following_tracks(8), baselines=False)
    arms_and_splits = [(arm_index, split) for arm_index, (split, _) in build_policy_study(config).jobs.values()]
    assert arms_and_splits == [(0, "train"), (1, "train"), (1, "val")]  # arm 1 is the oracle


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"level": 8}, "--level must be"),
        ({"level": np.nan}, "--level must be"),
        ({"policy_seeds": [-1]}, "--policy-seeds"),
        ({"steps": 0}, "--steps must be"),
        ({"data": create_car_following_tracks(8, 9).query("split == 'val'")}, "train scenes"),
    ],
)
def test_policy_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        policy(ConstantVelocity(), **arguments, **SERIAL_EXECUTION)
