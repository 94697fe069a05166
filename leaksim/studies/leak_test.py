"""The Python API of `leaksim leak`."""

from leaksim.leakage.config import LeakConfig
from leaksim.leakage.study import build_leak_study
from leaksim.report.reportable_run import ReportableRun
from leaksim.runs.executor import execute_study
from leaksim.studies.signatures import expand_config_parameters


@expand_config_parameters(LeakConfig)
def leak(config: LeakConfig) -> ReportableRun:
    """Check each model against the ground truth, before and after each repair, and report a verdict.

    The parameters are the flags of `leaksim leak`.

    Returns:
        A run with the tables `summary`, `checks` and `leak`, and the others that docs/leak-test.md lists.
    """
    return ReportableRun.from_run(execute_study(build_leak_study(config), config))
