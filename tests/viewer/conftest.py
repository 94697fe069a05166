import pytest

from leaksim.studies import sweep


@pytest.fixture(scope="session")
def sweep_run(tmp_path_factory):
    """A stored sweep with a dose, its repair, its placebo and the baselines."""
    out = tmp_path_factory.mktemp("runs") / "run"
    return sweep([3], episodes=2, model_seeds=[1], repair="past-only", placebo=True, out=out, workers=1, progress=False)
