"""The distribution of sampled agent parameters."""

import numpy as np

from leaksim.scenes import open_scenario


def test_sampled_values_are_uniform_shared_and_scaled():
    scenario = open_scenario("paper")
    agent_params = scenario.build(scenario.names("val", 2000)).agent_params
    speed, desired_speed = agent_params["speed"], agent_params["desired_speed"]
    np.testing.assert_array_equal(speed[:, 0], speed[:, 1])
    np.testing.assert_allclose(desired_speed[:, 2], desired_speed[:, 0] + 3)
    quantiles = np.linspace(0, 1, 5)
    np.testing.assert_allclose(np.quantile(speed[:, 0], quantiles), 4 + 11 * quantiles, atol=0.4)
    scale = (desired_speed[:, 0] - 3) / speed[:, 0]
    np.testing.assert_allclose(np.quantile(scale, quantiles), 1.3 + 0.3 * quantiles, atol=0.01)
    parked_stations = agent_params["station"][:, 5:]
    assert np.diff(parked_stations).min() >= 5
