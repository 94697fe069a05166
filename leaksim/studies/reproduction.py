"""The Python API of `leaksim reproduce`."""

from dataclasses import replace

import loky

from leaksim.errors import InputError
from leaksim.report.reportable_run import ReportableRun
from leaksim.reproduction.config import ReproductionConfig
from leaksim.reproduction.study import build_reproduction_study
from leaksim.runs.executor import execute_study
from leaksim.runs.workers import MAX_DEFAULT_WORKERS
from leaksim.studies.signatures import expand_config_parameters


@expand_config_parameters(ReproductionConfig)
def reproduce(config: ReproductionConfig) -> ReportableRun:
    """Test the paper's claims in the simulator, and also on the logs in `data` if it is set.

    The parameters are the flags of `leaksim reproduce`.

    Returns:
        A run with the tables `claims`, `checks` and `answers`, and one or two for each question and experiment.
    """
    if config.options and config.options.scenes and config.data is None:
        raise InputError("the claims are tested on fixed scenes of the scenarios, so --scenes requires --data")
    if config.workers is None and config.executor is None:
        config = replace(config, workers=min(loky.cpu_count(), MAX_DEFAULT_WORKERS))
    return ReportableRun.from_run(execute_study(build_reproduction_study(config), config))
