"""The Python API of `leaksim logs`."""

import pandas as pd

from leaksim.datasets.simulated_logs import simulate_logs
from leaksim.studies.config import SimulatedLogsConfig
from leaksim.studies.signatures import expand_config_parameters


@expand_config_parameters(SimulatedLogsConfig)
def logs(config: SimulatedLogsConfig) -> pd.DataFrame:
    """Return simulated driving as a track table at 2 Hz, for training a model where the ground truth is known.

    The parameters are the flags of `leaksim logs`.
    """
    return simulate_logs(config.scenario, config.episodes, config.split, config.seed, config.jitter)
