"""The β measurement that the doses of a sweep share."""

import numpy as np

from leaksim.leakage.beta import compute_median_betas, select_readings
from leaksim.leakage.dose_probing import collect_probe_readings
from leaksim.models import Dose
from leaksim.rollout import RolloutConfig
from leaksim.runs.selection import LoadedChunk, SceneChunk
from leaksim.scenes import open_scenario
from tests.helpers import PlantedLeakModel
from tests.models.test_dose import RecordingModel


def test_doses_share_the_queries_of_their_sides():
    source = open_scenario("paper")
    chunk = LoadedChunk(SceneChunk(source, source.names("val", 4), 0), RolloutConfig.create(source.config))
    causal, leaky = RecordingModel(PlantedLeakModel(0.2)), RecordingModel(PlantedLeakModel(0.7))
    for k in (0, 3, 1, 0.5):
        readings = select_readings(collect_probe_readings(chunk, Dose(causal, leaky, k)), "lead", 1)
        np.testing.assert_allclose(compute_median_betas(readings)["beta"], [0.2 + 0.5 * k] * 4, atol=1e-6)
        assert bool(leaky.pairs) == (k != 0)
    assert len(causal.pairs) == len(leaky.pairs) <= 4 * len(chunk.logged_frames) * 3
