"""The Python API of `leaksim judged`."""

from leaksim.experiments.config import SafetyClassificationConfig
from leaksim.experiments.safety_classification import build_classification_study
from leaksim.report.reportable_run import ReportableRun
from leaksim.runs.executor import execute_study
from leaksim.studies.signatures import expand_config_parameters


@expand_config_parameters(SafetyClassificationConfig)
def judged(config: SafetyClassificationConfig) -> ReportableRun:
    """Compare each model's safety predictions for the planner's candidates with the ground truth.

    The parameters are the flags of `leaksim judged`.

    Returns:
        A run with the tables `summary` and `states`.
    """
    return ReportableRun.from_run(execute_study(build_classification_study(config), config))
