"""The leak test prepares each of the user's models before it starts."""

import pytest

from leaksim.errors import InputError, PluginError
from leaksim.studies import leak
from tests.models.helpers import FaultInjectionModel
from tests.runs.test_model_checks import SeededSampler


def test_contract_violation_stops_the_run_before_it_writes(tmp_path):
    with pytest.raises(PluginError, match="swapped"):
        leak(["causal", FaultInjectionModel(lambda prediction, history: prediction[..., ::-1])], out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_run_records_its_draw_count_and_does_not_resume_with_another(tmp_path):
    run = leak(SeededSampler(0.1), episodes=2, draws=2, out=tmp_path)
    assert any("mean of 2 draws" in note for note in run.notes)
    with pytest.raises(InputError, match="draws was 2 and is now 3"):
        leak(SeededSampler(0.1), episodes=2, draws=3, out=tmp_path)
