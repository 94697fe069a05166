"""Behaviour that `policy`, `decide` and `judged` share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.studies import decide, open_run
from tests.experiments.comparison_helpers import SERIAL_EXECUTION, create_car_following_tracks, get_pooled_summary
from tests.helpers import PlantedLeakModel

EXAMPLE_MODEL_PLUGIN = f"{Path(__file__).parents[2]}/planners/follow_the_plan.py:FollowThePlan"


@pytest.mark.parametrize("other_models", [[], ["oracle"]])
def test_user_model_named_oracle_is_not_used_as_ground_truth(other_models):
    model = PlantedLeakModel(1)
    model.name = "oracle"
    run = decide([model, *other_models], data=create_car_following_tracks(8, 12), **SERIAL_EXECUTION)
    recall = get_pooled_summary(run)["crashes_flagged"]
    assert (recall.iloc[0], recall["oracle"]) == (0, 1)


def test_summary_averages_model_seeds_and_is_independent_of_chunk_size():
    single_chunk_run, chunked_run = (
        decide("causal", model_seeds=[0, 1], episodes=5, chunk=chunk_size, **SERIAL_EXECUTION) for chunk_size in (5, 2)
    )
    pd.testing.assert_frame_equal(single_chunk_run.summary, chunked_run.summary, atol=2e-3)
    pooled_gain, *seed_gains = single_chunk_run.summary.query("model == 'causal'")["gain"]
    assert len(seed_gains) == 2
    assert pooled_gain == pytest.approx(np.mean(seed_gains))


@pytest.mark.parametrize("command", ["policy --steps 10 --policy-seeds 0 --train-episodes 2", "decide", "judged"])
def test_command_accepts_plugin_with_repair(command, tmp_path, capsys):
    arguments = [*command.split(), "--model", EXAMPLE_MODEL_PLUGIN]
    arguments += ["--repair", "g-computation", "--episodes", "2", "--workers", "1"]
    assert main([*arguments, "--dry-run"]) == 0
    assert main([*arguments, "--out", str(tmp_path)]) == 0
    assert "FollowThePlan + g-computation" in capsys.readouterr().out
    assert set(open_run(tmp_path).summary["repair"]) == {"none", "g-computation"}
    assert (tmp_path / f"{arguments[0]}.png").exists()
