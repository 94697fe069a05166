"""The counter-based generator, against SplitMix64's reference values, SciPy's distributions and NumPy's episodes."""

import numpy as np
from scipy import stats

from leaksim.scenes import open_scenario
from leaksim.scenes.scenarios.counter_rng import fill_standard_normal, fill_uniform, hash_counter
from leaksim.scenes.scenarios.source import SAMPLED_SCENE_PREFIX

MIN_P_VALUE = 1e-3


def test_hash_is_splitmix64():
    actual = [hash_counter(np.uint64(0), counter) for counter in range(3)]
    assert actual == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_samples_have_their_distributions_and_are_uncorrelated():
    uniform_samples, normal_samples = np.empty((100, 10_000)), np.empty((100, 2, 10_000))
    for key in np.arange(100, dtype=np.uint64):
        fill_uniform(key, uniform_samples[key])
        fill_standard_normal(key, normal_samples[key])
    assert stats.kstest(uniform_samples.ravel(), "uniform").pvalue > MIN_P_VALUE
    assert stats.kstest(normal_samples.ravel(), "norm").pvalue > MIN_P_VALUE
    tail_count = int((np.abs(normal_samples) > 4).sum())
    assert stats.binomtest(tail_count, normal_samples.size, 2 * stats.norm.sf(4)).pvalue > MIN_P_VALUE
    cos_samples, sin_samples = normal_samples.swapaxes(0, 1)
    next_keys, next_counters = (np.roll(cos_samples, 1, axis) for axis in (0, 1))
    series = np.reshape([uniform_samples, cos_samples, sin_samples, next_keys, next_counters], (5, -1))
    for moments in (series, series**2):
        np.testing.assert_allclose(np.corrcoef(moments), np.eye(len(series)), atol=0.01)


def test_both_generators_give_the_same_distribution_of_episodes():
    scenario = open_scenario("paper")
    features = []
    for prefix in (SAMPLED_SCENE_PREFIX, "val-"):
        scenes = scenario.build([f"{prefix}{index}" for index in range(1000)])
        values = scenes.tick_values.reshape(*scenes.agent_params.shape, -1)[:, :5]
        features.append(
            np.hstack([values[..., -1], np.diff(values, 2).std(axis=-1), scenes.agent_params["speed"][:, :5]])
        )
    assert stats.ks_2samp(*features).pvalue.min() > MIN_P_VALUE
