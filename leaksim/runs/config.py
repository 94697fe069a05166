"""The groups of options that studies share. Each field is a Python keyword, a flag and a protocol entry."""

import math
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

from leaksim.errors import InputError
from leaksim.log_options import LOG_FORMATS_HELP, LogOptions
from leaksim.options import declare_option, to_list, to_seed_list, to_unique_list
from leaksim.units import DECISION_DT_S, DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS, DEFAULT_MAX_RISK
lazy from leaksim.models.reference.store import References
lazy from leaksim.models.registry import ModelLike, ModelRequest
lazy from leaksim.models.requests import check_recipients, create_requests, split_names, to_plugin_arguments
lazy from leaksim.portable.arguments import convert_arguments
lazy from leaksim.runs.arms import Arm
lazy from leaksim.scenes import Source, open_source
lazy from leaksim.scenes.scenarios.source import list_builtin_scenarios

# A `type` statement is evaluated on demand, so `--help` does not import the modules that these name.
type ModelsLike = ModelLike | Arm | Sequence[ModelLike | Arm] | Mapping[str, ModelLike]
type Interpreters = str | PathLike[str] | Sequence[str] | Mapping[str, str | PathLike[str]]
type ScenarioLike = str | PathLike[str] | Source
type FloatOrSequence = float | Sequence[float]
type Seeds = int | Sequence[int]
type PluginArguments = Mapping[str, Any] | Sequence[str]

ALL_SCENARIOS = "all"
"""The value of `scenario` that selects every built-in scenario."""
REPAIR_CHOICES = ("past-only", "g-computation")
NETWORK_CHOICES = ("mlp", "transformer")
CONTINUATION_CHOICES = ("learned", "fixed")


@dataclass(frozen=True)
class SourceConfig:
    """Source of the scenes."""

    scenario: ScenarioLike | None = declare_option(None, "A built-in scenario (default: paper) or a TOML file.")
    data: Any = declare_option(None, f"Driving logs to replay instead of --scenario: {LOG_FORMATS_HELP}.", type=Path)
    _: KW_ONLY
    options: LogOptions = field(default_factory=LogOptions)

    def open_source(self) -> Source:
        """Open the scenario or log."""
        return open_source(self.scenario, self.data, self.options)


@dataclass(frozen=True)
class MultiSourceConfig(SourceConfig):
    """A source that may be several scenarios."""

    scenario: Any = declare_option(
        None, f"Built-in scenarios (default: paper), TOML files, or {ALL_SCENARIOS} for every built-in one.", nargs="+"
    )

    def open_sources(self) -> dict[str, Source]:
        """Open each scenario, or the log, and return them by name."""
        scenarios = [
            scenario
            for value in to_list(self.scenario) or [None]
            for scenario in (list_builtin_scenarios() if value == ALL_SCENARIOS else [value])
        ]
        sources = [open_source(scenario, self.data, self.options) for scenario in scenarios]
        return dict(zip(to_unique_list([source.name for source in sources], "--scenario"), sources, strict=True))


@dataclass(frozen=True, kw_only=True)
class WindowConfig:
    """Length of a model's input and output."""

    history: int = declare_option(
        DEFAULT_HISTORY_STEPS, "Number of states, 0.5 s apart, that a model receives.", type=int
    )
    horizon: int = declare_option(
        DEFAULT_HORIZON_STEPS, "Number of states, 0.5 s apart, that a model predicts.", type=int
    )


@dataclass(frozen=True, kw_only=True)
class EpisodeConfig(WindowConfig):
    """Episodes."""

    episodes: int | None = declare_option(
        None, "Number of episodes (default: 150 of a scenario, or every evaluation scene of a log).", type=int
    )
    seed: int = declare_option(0, "Seed of the traffic.", type=int)
    chunk: int | None = declare_option(
        None,
        "Number of episodes that are stepped and saved together (default: 50, or 150 for built-in models in a "
        "scenario). Lower it for a slow model.",
        type=int,
    )


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """Reference networks."""

    network: str = declare_option(
        "mlp", "The reference models' network: a small MLP, or the paper's transformer.", choices=NETWORK_CHOICES
    )
    device: str = declare_option("cpu", "The torch device of a reference transformer, such as cuda.")


@dataclass(frozen=True, kw_only=True)
class PluginConfig(NetworkConfig):
    """Model plug-in."""

    model_args: PluginArguments | None = declare_option(
        (), "KEY=VALUE pairs for the class or factory of every plug-in, or NAME.KEY=VALUE for the model NAME."
    )
    model_python: Interpreters | None = declare_option(
        (),
        "Run plug-ins in this interpreter or environment, which needs only Python 3.8 and NumPy. NAME=PATH sets that "
        "of the model NAME.",
    )
    model_timeout: float | None = declare_option(None, "Stop if one call to the model exceeds this, in s.", type=float)
    batch_size: int | None = declare_option(None, "Maximum scene-plan pairs in one call to the model.", type=int)

    def create_references(self, source: Source, horizon: int, progress: bool = True) -> References:
        """Return the store of the reference networks of `source`. `horizon` and `progress` are as for `References`."""
        return References(source, horizon, progress, network=self.network, device=self.device)

    def create_model_requests(
        self, models: Any, causal_models: Any = None, causal_args: PluginArguments | None = None
    ) -> tuple[list[ModelRequest], list[ModelRequest]]:
        """Return the requests for `models`, and for the `causal_models` of a dose, which take `causal_args`."""
        pythons = split_names(self.model_python, "--model-python")
        if [name for name, _ in pythons].count("") > 1:
            raise InputError("--model-python takes one PATH, and NAME=PATH for each model that needs another")
        named_models = [*split_names(models, "--model"), *split_names(causal_models, "--causal")]
        check_recipients([name for name, _ in pythons], named_models, "--model-python")
        return (
            create_requests(models, self.model_args, pythons, self.batch_size, self.model_timeout),
            create_requests(causal_models, causal_args, pythons, self.batch_size, self.model_timeout, "--causal"),
        )


@dataclass(frozen=True, kw_only=True)
class RiskConfig:
    """Models with several modes."""

    max_risk: float = declare_option(
        DEFAULT_MAX_RISK, "The highest probability of a violation with which a plan counts as safe.", type=float
    )


@dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """Stochastic models."""

    draws: int | None = declare_option(
        None,
        "Average each prediction of your model over this many seeds (default: the required number if its draws differ "
        "between plans, up to 32).",
        type=int,
    )


@dataclass(frozen=True, kw_only=True)
class ModelConfig(PluginConfig):
    """Seeds and repairs."""

    model_seeds: Seeds = declare_option((0,), "Seeds of the reference networks.", type=int)
    repair: str | Sequence[str] = declare_option(
        (), "Also evaluate these repairs.", choices=REPAIR_CHOICES, may_be_empty=True
    )
    continuation: str = declare_option(
        "learned", "The plans that g-computation substitutes for the plan's future.", choices=CONTINUATION_CHOICES
    )

    def get_model_seeds(self) -> list[int]:
        """Return `model_seeds` as a validated list."""
        return to_seed_list(self.model_seeds, "--model-seeds")

    def get_repairs(self) -> list[str]:
        """Return `repair` as a validated list."""
        return to_unique_list(self.repair, "--repair")


@dataclass(frozen=True)
class ComparedModelsConfig(ModelConfig):
    """Models."""

    model: ModelsLike = declare_option(
        ("whole-plan",),
        "file.py:Name, package.module:Name, a weights file, or one of causal, next-step, whole-plan, plan-blind, "
        "constant-velocity and oracle. Several models, optionally named as NAME=MODEL, are compared in one run.",
    )


@dataclass(frozen=True, kw_only=True)
class FrameIntervalConfig:
    """Sampling of the logged drive."""

    every: float = declare_option(1.0, "Seconds between the evaluated frames. Raise it for a slow model.", type=float)

    def get_frame_interval(self) -> float:
        """Return `every`, in s. Raises `InputError` unless it is a positive multiple of the decision interval."""
        if not (DECISION_DT_S <= self.every < math.inf and self.every % DECISION_DT_S == 0):
            raise InputError(f"--every must be a multiple of {DECISION_DT_S:g} s, not {self.every}")
        return float(self.every)


@dataclass(frozen=True, kw_only=True)
class ExecutionConfig:
    """Execution and output."""

    out: str | PathLike[str] | None = declare_option(
        None,
        "The run directory (default: a new one under runs/). The same command with the same directory resumes.",
        type=Path,
    )
    label: str | None = declare_option(None, "The run's name in its report, and in a comparison of runs.")
    workers: int | None = declare_option(
        None, "Number of worker processes (default: one for a plug-in, and up to eight for built-in models).", type=int
    )
    dry_run: bool = declare_option(False, "Print the protocol, its hash and the estimated cost, and exit.")
    executor: Executor | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.out is not None:  # a model may change the working directory
            object.__setattr__(self, "out", Path(self.out).absolute())


def build_protocol_entries(config: ModelConfig, omit: Collection[str] = ()) -> dict[str, Any]:
    """Return the protocol entries of `config`: every field that can change the result, except those in `omit`.

    The source, episodes, models and draws are omitted, because the protocol identifies those by their content.
    """
    group_classes = (SourceConfig, EpisodeConfig, SamplerConfig, ExecutionConfig)
    content_identified_fields = {option.name for group_class in group_classes for option in fields(group_class)}
    calling_options = "batch_size", "model_python", "model_timeout", "device"
    omitted_names = {*content_identified_fields, *calling_options, "model", "model_seeds", "repair", *omit}
    entries = {
        option.name: getattr(config, option.name) for option in fields(config) if option.name not in omitted_names
    }
    arguments = {
        name: convert_arguments(to_plugin_arguments(option_value))
        for name, option_value in entries.items()
        if name.endswith("_args")
    }
    return entries | arguments | {"repairs": config.get_repairs()}
