"""The Python API of `leaksim decide`."""

from leaksim.experiments.config import DecisionConfig
from leaksim.experiments.decisions import build_decision_study
from leaksim.report.reportable_run import ReportableRun
from leaksim.runs.executor import execute_study
from leaksim.studies.signatures import expand_config_parameters


@expand_config_parameters(DecisionConfig)
def decide(config: DecisionConfig) -> ReportableRun:
    """Score each model as a safety check for plans that are faster than the logged one.

    The parameters are the flags of `leaksim decide`.

    Returns:
        A run with the tables `summary`, `curves` and `windows`.
    """
    return ReportableRun.from_run(execute_study(build_decision_study(config), config))
