"""The Python API of `leaksim score`."""

import functools
from collections.abc import Callable

from leaksim.leakage import readouts
from leaksim.report.reportable_run import ReportableRun
from leaksim.runs.run_directory import Run
from leaksim.sensors import scoring


def _add_report[**Parameters](function: Callable[Parameters, Run]) -> Callable[Parameters, ReportableRun]:
    """Return a function with the parameters and docstring of `function`, which returns a `ReportableRun`."""

    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"))  # pickle needs this module's name
    def call_function(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> ReportableRun:
        return ReportableRun.from_run(function(*arguments, **keywords))

    return call_function


score_answers = _add_report(scoring.score_answers)
score_readouts = _add_report(readouts.score_readouts)
