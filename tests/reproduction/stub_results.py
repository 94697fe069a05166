"""A stub for `ResultTables`, with values that the test sets."""

import numpy as np

from leaksim.reproduction.result_tables import ResultTables
from leaksim.stats.resampling import compute_ratio, create_missing_estimate


class StubResultTables(ResultTables):
    """Returns each of `values` with a confidence interval of about ±0.5%, and NaN for any other statistic.

    A key of `values` is the statistic's name followed by its arguments, separated by spaces. A key that also
    has the horizon, the seed or the suffix `corridor` takes precedence.
    """

    def __init__(self, dataset, values):
        self.dataset = dataset
        self.values = values

    def _create_estimate(self, *key_parts):
        key = " ".join(str(part) for part in key_parts if part is not None)
        resample_count = len(create_missing_estimate()) - 1
        relative_noise = np.random.default_rng(list(key.encode())).uniform(-0.005, 0.005, resample_count)
        return self.values.get(key, np.nan) * (1 + np.r_[0, relative_noise])

    def get_closed_loop_seeds(self):
        return [0, 1, 2]

    def get_log_coupling(self, horizon_s=1.0):
        return self.values["coupling"]

    def estimate_beta(self, model, role="lead", horizon_s=1.0, column="beta"):
        if horizon_s and f"{column} {model} {horizon_s:g} s" in self.values and role == "lead":
            return self._create_estimate(column, model, f"{horizon_s:g} s")
        return self._create_estimate(column, model, None if role == "lead" else role, None if horizon_s else "crash")

    def estimate_family_beta(self, model, family, horizon_s):
        return self._create_estimate("beta", model, family)

    def apply_corridor_rule(self):
        corridor_values = {
            key.removesuffix(" corridor"): value for key, value in self.values.items() if "corridor" in key
        }
        return StubResultTables(self.dataset, self.values | corridor_values)

    def estimate_ade(self, model):
        return self._create_estimate("ade", model)

    def estimate_crash_recall(self, model):
        return self._create_estimate("crash_recall", model)

    def estimate_metric(self, metric, arm, headway_s=None, seed=None):
        return self._create_estimate(metric, arm, seed if f"{metric} {arm} {seed}" in self.values else None)

    def estimate_metric_ratio(self, metric, arm, baseline_arm="k=0", seed=None):
        return compute_ratio(*(self.estimate_metric(metric, name, seed=seed) for name in (arm, baseline_arm)))

    def estimate_metric_difference(self, metric, arm, baseline_arm="k=0", headway_s=None):
        return self.estimate_metric(metric, arm) - self.estimate_metric(metric, baseline_arm)

    def estimate_policy_crash_rate(self, model):
        return self._create_estimate("policy_crash_rate", model)

    def estimate_benchmark_gain(self, model):
        return self._create_estimate("gain", model)

    def estimate_benchmark_crash_recall(self, model):
        return self._create_estimate("benchmark_crash_recall", model)

    def estimate_judged_safe_fraction(self, model, acceleration):
        return self._create_estimate("judged_safe", acceleration)
