import numpy as np
import pytest

from tests.viewer.helpers import create_computed_session, create_session_at_start
from tests.viewer.leak_plugin import CountingLeakModel


def count_wrong_safety_verdicts(model):
    overlays = [step.overlay for step in create_computed_session(model=model).timelines[0].steps]
    return sum((overlay.is_predicted_safe != overlay.is_ground_truth_safe).sum() for overlay in overlays)


@pytest.mark.parametrize("k", [0.0, 1.0, 2.5])
def test_lead_betas_recover_planted_beta(k):
    overlay = create_session_at_start(model=CountingLeakModel(), k=(k,)).timelines[0].steps[0].overlay
    np.testing.assert_allclose(overlay.lead_betas, np.tile([[0.8 * k], [0.0]], 6), atol=1e-9)


def test_safety_verdicts_match_ground_truth_for_oracle_but_not_for_leaky_model():
    assert count_wrong_safety_verdicts("oracle") == 0
    assert count_wrong_safety_verdicts(CountingLeakModel()) > 0
