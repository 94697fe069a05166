"""The options of the leak test."""

from dataclasses import dataclass

from leaksim.options import declare_option
from leaksim.runs.config import (
    ComparedModelsConfig,
    EpisodeConfig,
    ExecutionConfig,
    FrameIntervalConfig,
    MultiSourceConfig,
    SamplerConfig,
)


@dataclass(frozen=True, kw_only=True)
class CheckConfig:
    """Checks."""

    search_budget: int = declare_option(
        128, "Model queries per scene for the search for the worst plan. With 0, no model passes.", type=int
    )
    closed_loop: bool = declare_option(
        True, "Count a planner's crashes with the model. Without this check, no model passes."
    )


@dataclass(frozen=True)
class LeakConfig(
    ExecutionConfig,
    CheckConfig,
    FrameIntervalConfig,
    EpisodeConfig,
    MultiSourceConfig,
    SamplerConfig,
    ComparedModelsConfig,
):
    """Leak test."""
