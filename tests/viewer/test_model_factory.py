import pytest

from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig
from tests.viewer.leak_plugin import CountingLeakModel


def test_changing_dose_at_same_state_uses_cached_predictions(tmp_path):
    model = CountingLeakModel()
    session = create_session(ViewerConfig(model=model, k=(0.5,), record=tmp_path / "a.gif"))  # no precomputation
    session.is_paused = True
    for k in (0.5, 2.0, 0.0, 1.0):
        session.set_dose(k)
        session.run_pending_jobs()
        assert session.build_view(0).panels[0].overlay.lead_betas[0, 3] == pytest.approx(0.8 * k, abs=1e-9)
    assert model.call_count == 2  # one for the candidates, and one for the past-only plans
