import pytest

from leaksim.models import References
from leaksim.models.reference import store
from leaksim.reproduction.dataset_registry import DatasetRegistry
from leaksim.reproduction.job_runner import run_reproduction_job
from leaksim.reproduction.jobs import Job
from tests.helpers import PlantedLeakModel


def test_model_that_cannot_be_built_is_recorded_as_skipped(monkeypatch):
    """No dose has β = 1 if every network has β = 0."""
    monkeypatch.setattr(References, "get", lambda *_, **__: PlantedLeakModel(0))
    registry = DatasetRegistry(log_sources={}, episodes=2, train_episodes=2, steps=None)
    tables = run_reproduction_job(registry, Job("leak", "paper", ("causal", "beta=1"), (0,)))
    assert set(tables["scene_betas"]["model"]) == {"causal"}
    assert tables["skipped"]["model"].tolist() == ["beta=1"]


def test_missing_transformer_is_skipped_and_not_trained(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "SHIPPED_WEIGHTS_DIRECTORY", tmp_path)
    monkeypatch.setattr(References, "fit", lambda *_: pytest.fail("a transformer was trained"))
    registry = DatasetRegistry(log_sources={}, episodes=2, train_episodes=None, steps=None)
    tables = run_reproduction_job(registry, Job("leak", "paper-transformer", ("causal",), (0,)))
    assert tables["skipped"]["reason"].str.contains("transformer-causal-0-.* is missing").tolist() == [True]


def test_transformer_job_measures_shipped_transformer():
    """On these scenes the transformer's lead β at 1 s is about 1.9, and the MLP's about 1.3."""
    registry = DatasetRegistry(log_sources={}, episodes=4, train_episodes=None, steps=None)
    tables = run_reproduction_job(registry, Job("leak", "paper-transformer", ("whole-plan",), (0,)))
    assert tables["scene_betas"].query("relation == 'lead' and horizon == 1")["beta"].median() > 1.6


def test_probe_families_change_plan_only_in_their_intervals(monkeypatch):
    """The model copies only the ego's progress in the first second, which is 1 m more under the faster pulse."""

    class FirstSecondLeakModel(PlantedLeakModel):
        def predict(self, history, plans):
            positions = super().predict(history, plans)
            positions[:, :, :, 2:] = positions[:, :, :, 1:2]
            return positions

    monkeypatch.setattr(References, "get", lambda *_, **__: FirstSecondLeakModel(1))
    registry = DatasetRegistry(log_sources={}, episodes=3, train_episodes=2, steps=None)
    table = run_reproduction_job(registry, Job("families", "paper", ("whole-plan",), (0,)))["family_betas"]
    betas = table.query("relation == 'lead' and horizon == 2").groupby("family")["beta"].median()
    # At 2 s the pulse has moved the ego by 1 m + 2 m/s × 1 s.
    assert betas.to_dict() == pytest.approx({"delayed": 0, "pulse": 1 / 3}, abs=1e-6)
