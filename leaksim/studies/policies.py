"""The Python API of `leaksim policy`."""

from leaksim.experiments.config import PolicyConfig
from leaksim.experiments.policies import build_policy_study
from leaksim.report.reportable_run import ReportableRun
from leaksim.runs.executor import execute_study
from leaksim.studies.signatures import expand_config_parameters


@expand_config_parameters(PolicyConfig)
def policy(config: PolicyConfig) -> ReportableRun:
    """Train policies on the crashes that each model predicts, and count their true crashes at equal progress.

    The parameters are the flags of `leaksim policy`.

    Returns:
        A run with the tables `summary`, `curves` and `policies`.
    """
    return ReportableRun.from_run(execute_study(build_policy_study(config), config))
