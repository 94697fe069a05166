"""The lookahead and fine-tuned variants of the reference networks."""

import numpy as np
import pytest

from leaksim.models import References
from leaksim.models.reference.dataset import collect_windows
from leaksim.plans import constant_acceleration
from leaksim.scenes import open_source
from leaksim.studies import leak
from tests.helpers import create_paper_simulator


@pytest.mark.parametrize("lookahead", [2, 3, 6])
def test_lookahead_sets_first_prediction_step_that_depends_on_last_plan_step(lookahead):
    model = References(open_source(), progress=False, episodes=3, steps=10).fit(f"lookahead-{lookahead}")
    history = create_paper_simulator(2).history()
    plans = constant_acceleration(history, [0.0, 0.0]).poses(history)
    plans[:, 1, 5, 0] += 1.0
    difference_by_step = np.abs(np.diff(model.predict(history, plans), axis=1)).max(axis=(0, 1, 2, 4))
    assert np.flatnonzero(difference_by_step > 1e-5)[0] == 6 - lookahead


def test_counterfactual_windows_modify_half_of_plans_and_keep_targets():
    logged = collect_windows(open_source(), 6, 10, counterfactual=False).agent_batch
    counterfactual = collect_windows(open_source(), 6, 10, counterfactual=True).agent_batch
    np.testing.assert_array_equal(logged.tracks, counterfactual.tracks)
    final_displacement_m = (counterfactual.ego_tracks - logged.ego_tracks)[:, 0, -1, 0]
    assert np.mean(np.abs(final_displacement_m) > 1e-9) == pytest.approx(0.5, abs=0.1)
    assert 12 < final_displacement_m.max() <= 0.5 * 3 * 3**2


def test_counterfactual_fine_tuning_reduces_beta(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKSIM_CACHE", str(tmp_path))
    references = References(open_source(), progress=False, episodes=60, steps=600)
    networks = [references.get("whole-plan", 0, counterfactual) for counterfactual in (False, True)]
    original_beta, fine_tuned_beta = leak(networks, episodes=8, search_budget=0, closed_loop=False).summary["beta"]
    assert original_beta > 0.5
    assert fine_tuned_beta < 0.8 * original_beta
