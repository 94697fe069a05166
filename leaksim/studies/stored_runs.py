"""The Python API for reading a run directory."""

from os import PathLike

from leaksim.report.reportable_run import ReportableRun
from leaksim.runs import run_directory


def open_run(directory: str | PathLike[str]) -> ReportableRun:
    """Open the finished run in `directory`. Nothing in it is imported, unpickled or executed."""
    return ReportableRun.from_run(run_directory.open_run(directory))
