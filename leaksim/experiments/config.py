"""The options of the sweep and of the three experiments."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from leaksim.options import declare_option
from leaksim.runs.config import (
    ComparedModelsConfig,
    EpisodeConfig,
    ExecutionConfig,
    FloatOrSequence,
    FrameIntervalConfig,
    ModelConfig,
    ModelsLike,
    MultiSourceConfig,
    PluginArguments,
    RiskConfig,
    SamplerConfig,
    Seeds,
    SourceConfig,
)
lazy from leaksim.planning import Planner

type PlannersLike = Planner | str | Sequence[Planner | str] | Mapping[str, Planner | str]

DEFAULT_MODEL_SEEDS = (0, 1, 2)
COMPARED_MODELS = ("causal", "next-step", "whole-plan")
DEFAULT_PROGRESS_LEVEL = 3.0
DEFAULT_POLICY_STEPS = 800
STATE_DRIVERS = ("model", "logged")


@dataclass(frozen=True)
class DoseConfig:
    """Doses."""

    k: FloatOrSequence | None = declare_option(
        (), "The doses (default: 0 1 3): causal + k × (leaky − causal).", type=float
    )
    _: KW_ONLY
    beta: FloatOrSequence | None = declare_option(
        (), "Instead of --k: the doses that give these lead β on train scenes.", type=float
    )
    model: ModelsLike | None = declare_option(
        (),
        "The leaky model (default: whole-plan): a built-in name, a weights file or file.py:Name. "
        "Each model, optionally named as NAME=MODEL, has its own arms.",
    )
    as_seeds: bool = declare_option(False, "Pool the models of --model as training seeds of one model.")
    causal: ModelsLike | None = declare_option(
        (),
        "The causal model (default: causal for a reference network, and otherwise the model's past-only average).",
    )
    causal_args: PluginArguments | None = declare_option((), "KEY=VALUE pairs for --causal's class or factory.")


@dataclass(frozen=True)
class SweepConfig(
    ExecutionConfig, EpisodeConfig, MultiSourceConfig, RiskConfig, SamplerConfig, ModelConfig, DoseConfig
):
    """Arms and planner."""

    _: KW_ONLY
    model_seeds: Seeds = declare_option(DEFAULT_MODEL_SEEDS, "Seeds of the reference networks.", type=int)
    placebo: bool = declare_option(False, "Also evaluate a plan-independent perturbation of each dose's size.")
    baselines: bool = declare_option(True, "Evaluate the arms oracle, constant-velocity, plan-blind and logged.")
    planner: PlannersLike = declare_option(
        ("sampling",),
        "sampling (the paper's), lattice, random, or file.py:Name. Each planner, optionally named as NAME=PLANNER, has "
        "its own arms.",
    )
    planner_args: PluginArguments | None = declare_option(
        (), "KEY=VALUE pairs for every planner, or NAME.KEY=VALUE for the planner NAME."
    )
    headway: FloatOrSequence | None = declare_option(
        (),
        "Time headway in s (default: 1.0 simulated, 0.5 in replay). Several values add an equal-speed table.",
        type=float,
    )


@dataclass(frozen=True)
class ComparisonConfig(ExecutionConfig, EpisodeConfig, SourceConfig, SamplerConfig, ComparedModelsConfig):
    """Models."""

    model: ModelsLike = declare_option(
        COMPARED_MODELS,
        "file.py:Name, package.module:Name, a weights file or a built-in name. Several are compared.",
    )


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(FrameIntervalConfig, ComparisonConfig):
    """Policies."""

    level: float = declare_option(
        DEFAULT_PROGRESS_LEVEL,
        "The progress at which policies are compared: the mean added acceleration in m/s².",
        type=float,
    )
    policy_seeds: Seeds = declare_option(
        (0, 1, 2), "Each seed trains a policy for each of 15 crash penalties.", type=int
    )
    train_episodes: int | None = declare_option(
        None, "Scenes to train on (default: 150 of a scenario, or every train scene of a log).", type=int
    )
    steps: int = declare_option(DEFAULT_POLICY_STEPS, "Batches of 128 windows for each policy.", type=int)
    baselines: bool = declare_option(True, "Also train policies on the ground truth and on constant velocity.")


@dataclass(frozen=True)
class DecisionConfig(FrameIntervalConfig, ComparisonConfig):
    """Decision benchmark."""


@dataclass(frozen=True, kw_only=True)
class SafetyClassificationConfig(ComparisonConfig):
    """Safety classification."""

    driver: str = declare_option(
        "model",
        "The source of the evaluated states: the planner with each model, or the logged driver.",
        choices=STATE_DRIVERS,
    )
    headway: float | None = declare_option(
        None, "Time headway in s that a safe plan keeps (default: 1.0 simulated, 0.5 in replay).", type=float
    )
