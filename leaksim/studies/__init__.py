"""The Python API: one function per command, which returns DataFrames. Each is imported on first use."""

lazy from leaksim.report.reportable_run import ReportableRun as Run
lazy from leaksim.studies.decisions import decide
lazy from leaksim.studies.dose_sweep import sweep
lazy from leaksim.studies.exporting import export
lazy from leaksim.studies.leak_test import leak
lazy from leaksim.studies.policies import policy
lazy from leaksim.studies.reproduction import reproduce
lazy from leaksim.studies.safety_classification import judged
lazy from leaksim.studies.scoring import score_answers, score_readouts
lazy from leaksim.studies.simulated_logs import logs
lazy from leaksim.studies.stored_runs import open_run
lazy from leaksim.studies.surveying import survey
lazy from leaksim.studies.training import train

__all__ = [
    "Run",
    "decide",
    "export",
    "judged",
    "leak",
    "logs",
    "open_run",
    "policy",
    "reproduce",
    "score_answers",
    "score_readouts",
    "survey",
    "sweep",
    "train",
]
