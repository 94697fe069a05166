"""The options of the reproduction."""

from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import Path

lazy import pandas as pd

from leaksim.experiments.config import DEFAULT_MODEL_SEEDS
from leaksim.log_options import LOG_FORMATS_HELP, LogOptions
from leaksim.options import declare_option
from leaksim.runs.config import NETWORK_CHOICES, ExecutionConfig, NetworkConfig, Seeds

type UnopenedLog = str | PathLike[str] | pd.DataFrame


@dataclass(frozen=True)
class ReproductionConfig(ExecutionConfig, NetworkConfig):
    """Data and sample sizes."""

    data: UnopenedLog | None = declare_option(
        None,
        f"Driving logs to evaluate in addition to the simulator: {LOG_FORMATS_HELP}.",
        type=Path,
    )
    options: LogOptions | None = field(default_factory=LogOptions)
    _: KW_ONLY
    network: str = declare_option(
        "transformer",
        "The network that decides the checks for which transformer weights ship. The MLP always runs; mlp is faster.",
        choices=NETWORK_CHOICES,
    )
    model_seeds: Seeds = declare_option(DEFAULT_MODEL_SEEDS, "Seeds of the reference networks.", type=int)
    episodes: int | None = declare_option(
        None, "Scenes to evaluate (default: 150 of a scenario, or all of a log).", type=int
    )
    train_episodes: int | None = declare_option(
        None,
        "Training scenes for networks and policies. Lower it, and --steps, only for a smoke test.",
        type=int,
    )
    steps: int | None = declare_option(
        None, "Training batches for each network (default: 6,000) and each policy (at most 800).", type=int
    )
