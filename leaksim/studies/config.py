"""The options of the commands that write files without creating a run directory."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, MISSING, dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

from leaksim.options import declare_option
from leaksim.runs.config import NetworkConfig, ScenarioLike, Seeds, SourceConfig
from leaksim.units import DEFAULT_HORIZON_STEPS


@dataclass(frozen=True)
class _ArchitectureConfig:
    """Architectures."""

    model: str | Sequence[str] = declare_option(
        (), "Any of causal, next-step, whole-plan, plan-blind and continuation (default: the first four)."
    )


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(NetworkConfig, SourceConfig, _ArchitectureConfig):
    """Training."""

    lookahead: int | Sequence[int] = declare_option(
        (),
        "Autoregressive networks conditioned on this many steps of the plan: 0 is causal, 1 is next-step.",
        type=int,
        may_be_empty=True,
    )
    counterfactual: bool = declare_option(
        False, "After training, fine-tune on modified plans, with the logged future as the target."
    )
    model_seeds: Seeds = declare_option(
        (0,), "Training seeds. One network is trained per architecture and seed.", type=int
    )
    episodes: int | None = declare_option(
        None, "Number of training scenes (default: 1,200 of a scenario, or all of a log).", type=int
    )
    steps: int | None = declare_option(
        None,
        "Number of training steps, of 512 agents for an MLP and 256 scenes for a transformer (default: 6,000).",
        type=int,
    )
    horizon: int = declare_option(DEFAULT_HORIZON_STEPS, "Number of predicted states, 0.5 s apart.", type=int)
    out: str | PathLike[str] = declare_option("weights", "The output directory.", type=Path)
    progress: bool = True


@dataclass(frozen=True)
class _ExportTargetConfig:
    """Output."""

    out: str | PathLike[str] = declare_option(MISSING, "The output directory, which must be new.", type=Path)
    model: str | None = declare_option(
        None,
        "Write plans in this model's convention (default: plain poses, for any other model).",
        flag="--for",
        choices=("omninwm", "vista", "sparseworld-tc", "dome", "i2-world"),
    )


@dataclass(frozen=True)
class ExportConfig(SourceConfig, _ExportTargetConfig):
    """Requests."""

    _: KW_ONLY
    episodes: int = declare_option(
        20, "Maximum number of scenes to export. A crash requires four model calls, two for the repair.", type=int
    )
    probe_windows: int | None = declare_option(
        None,
        "Times per scene at which the probes are exported, for three model calls each "
        "(default: 4; 1 for omninwm and vista; 0 with --selection paper).",
        type=int,
    )
    selection: Literal["readable", "paper"] = declare_option(
        "readable",
        "The rule that selects crashes: each scene's most readable one, or the rule of the paper's video test.",
        choices=("readable", "paper"),
    )
    samples: str | PathLike[str] | Sequence[str] | None = declare_option(
        None, "A text file of nuScenes sample tokens. Exports each of them, regardless of --episodes.", type=Path
    )
    seed: int = declare_option(0, "Seed of the traffic, and of the seeds that the model receives.", type=int)
    rate: float | None = declare_option(
        None, "Frame rate of plain poses in Hz (default: 2). Odometry requires 4 or more.", type=float
    )
    horizon: float | None = declare_option(None, "Horizon of plain poses in s (default: 3).", type=float)


@dataclass(frozen=True)
class SimulatedLogsConfig:
    """Episodes."""

    scenario: ScenarioLike | None = declare_option(None, "A built-in scenario (default: paper) or a TOML file.")
    episodes: int | None = declare_option(None, "Number of episodes (default: 1,200 for train, 150 for val).", type=int)
    split: Literal["train", "val"] = declare_option(
        "train", "leak and sweep never evaluate train episodes.", choices=("train", "val")
    )
    seed: int = declare_option(0, "Seed of the traffic.", type=int)
    jitter: bool = declare_option(
        False, "Sample frames 0.4 to 0.6 s apart, as nuScenes does. The table contains their actual timestamps."
    )
