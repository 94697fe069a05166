"""The Python API of `leaksim data`."""

from typing import Any

from leaksim.log_options import LogOptions
from leaksim.scenes.logs import Log, open_log
from leaksim.scenes.logs.survey import Survey, survey_log


def survey(data: Any, options: LogOptions | None = None) -> Survey:
    """Summarize the contents of a driving log.

    Args:
        data: an open `Log`, or anything that `open_log` accepts.
        options: the options for reading the log and selecting its scenes.
    """
    return survey_log(data if isinstance(data, Log) else open_log(data, options or LogOptions()))
