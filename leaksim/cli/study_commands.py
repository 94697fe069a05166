"""The commands that run a study into a run directory."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from leaksim import studies
from leaksim.errors import InputError, import_extra
from leaksim.experiments.config import DecisionConfig, PolicyConfig, SafetyClassificationConfig, SweepConfig
from leaksim.leakage.config import LeakConfig
from leaksim.options import declare_option, get_field_values
from leaksim.reproduction.config import ReproductionConfig
from leaksim.runs.config import ExecutionConfig
lazy from leaksim.cli.output import finalize_run
lazy from leaksim.leakage.gate import check_max_beta
lazy from leaksim.log_options import LogOptions
lazy from leaksim.report.reproduction_page import write_findings
lazy from leaksim.report.stored_images import store_stills
lazy from leaksim.runs.run_directory import Run, generate_run_path


@dataclass(frozen=True, kw_only=True)
class _StudyCommand(ExecutionConfig):
    """Cluster."""

    scheduler: str | None = declare_option(None, "The address of a Dask scheduler to run on, instead of --workers.")

    def call_study(self, study_function: Callable[..., Run], config_class: type, **overrides: Any) -> Run:
        """Call `study_function` with this command's values for the fields of `config_class`, and `overrides`."""
        keywords = get_field_values(self, config_class) | overrides
        keywords["out"] = self.out or generate_run_path(study_function.__name__)
        with ExitStack() as stack:
            if self.scheduler and not self.dry_run:
                if self.workers:
                    raise InputError("pass --workers or --scheduler, not both")
                client = stack.enter_context(
                    import_extra("distributed", "cluster").Client(self.scheduler, set_as_default=False)
                )
                keywords["executor"] = client.get_executor(pure=False)
            return study_function(**keywords)


@dataclass(frozen=True, kw_only=True)
class LeakCommand(_StudyCommand, LeakConfig):
    """Measure how much the plan displaces a model's predictions of other agents, and report a verdict."""

    max_beta: float | None = declare_option(
        None,
        "Exit with status 1 unless the verdict is 'no leak found', with this as the limit of the lead's |β|.",
        type=float,
    )

    def run(self) -> int:
        check_max_beta(self.max_beta)
        return finalize_run(self.call_study(studies.leak, LeakConfig), max_beta=self.max_beta)


@dataclass(frozen=True)
class SweepCommand(_StudyCommand, SweepConfig):
    """Run the same episodes under several doses of plan leak, and report each dose's effect on a planner."""

    def run(self) -> int:
        sources = list(self.open_sources().values())  # opened once, for the sweep and for its images
        run = self.call_study(studies.sweep, SweepConfig, scenario=sources, data=None, options=LogOptions())
        store_stills(run, sources[0])
        return finalize_run(run)


@dataclass(frozen=True)
class PolicyCommand(_StudyCommand, PolicyConfig):
    """Train policies on the crashes that a model predicts, and count their true crashes at equal progress."""

    def run(self) -> int:
        return finalize_run(self.call_study(studies.policy, PolicyConfig))


@dataclass(frozen=True)
class DecideCommand(_StudyCommand, DecisionConfig):
    """Score a model as a safety check for faster plans, against constant velocity and a scene-blind planner."""

    def run(self) -> int:
        return finalize_run(self.call_study(studies.decide, DecisionConfig))


@dataclass(frozen=True)
class JudgedCommand(_StudyCommand, SafetyClassificationConfig):
    """For each candidate acceleration, compare the predicted and ground-truth fractions of safe states."""

    def run(self) -> int:
        return finalize_run(self.call_study(studies.judged, SafetyClassificationConfig))


@dataclass(frozen=True)
class ReproduceCommand(_StudyCommand, ReproductionConfig):
    """Run the paper's experiments, report a verdict for each of its 13 claims, and run three ablations."""

    def run(self) -> int:
        run = self.call_study(studies.reproduce, ReproductionConfig)
        if run.directory:
            write_findings(run, run.directory / "findings.md")
        return finalize_run(run)
