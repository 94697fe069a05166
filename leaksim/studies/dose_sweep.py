"""The Python API of `leaksim sweep`."""

from leaksim.experiments.config import SweepConfig
from leaksim.experiments.dose_sweep import build_sweep_study
from leaksim.report.reportable_run import ReportableRun
from leaksim.runs.executor import execute_study
from leaksim.studies.signatures import expand_config_parameters


@expand_config_parameters(SweepConfig)
def sweep(config: SweepConfig) -> ReportableRun:
    """Run the same episodes in closed loop under each dose of leak.

    The parameters are the flags of `leaksim sweep`.

    Returns:
        A run with the tables `summary`, `episodes`, `events` and `trajectories`. It also has `differences` for several
        models or planners, and `equal_speed` for several headways.
    """
    return ReportableRun.from_run(execute_study(build_sweep_study(config), config))
