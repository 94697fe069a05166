"""Validation of the environments' keyword settings. docs/environments.md documents each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from leaksim.envs.transition import DEFAULT_REWARD_WEIGHTS
from leaksim.errors import InputError, create_unknown_name_error
from leaksim.options import validate_integer
from leaksim.sim.simulator import MAX_SEQUENCE_STEPS
from leaksim.units import DECISION_DT_S, DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS

ENV_METADATA: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": round(1 / DECISION_DT_S)}
_MAX_NEIGHBOUR_COUNT = 1000
_ACTION_TYPES = ("continuous", "discrete")
_SETTING_NAMES = ("actions", "reward", "neighbours", "history", "horizon", "render_mode")


@dataclass(frozen=True)
class EnvConfig:
    """The validated settings of a single or vector environment."""

    neighbour_count: int
    history_steps: int
    horizon_steps: int
    is_discrete: bool
    reward_weights: tuple[float, ...]
    """One weight per reward term, in the order of `DEFAULT_REWARD_WEIGHTS`."""
    render_mode: str | None


def parse_env_settings(settings: Mapping[str, Any]) -> EnvConfig:
    """Validate the keyword `settings` of `gymnasium.make`, and apply the defaults."""
    for name in settings:
        if name not in _SETTING_NAMES:
            raise create_unknown_name_error("setting", name, _SETTING_NAMES)
    action_type = settings.get("actions", "continuous")
    if action_type not in _ACTION_TYPES:
        raise create_unknown_name_error("action type", str(action_type), _ACTION_TYPES)
    render_mode = settings.get("render_mode")
    if render_mode not in (None, *ENV_METADATA["render_modes"]):
        raise create_unknown_name_error("render mode", str(render_mode), ENV_METADATA["render_modes"])
    return EnvConfig(
        neighbour_count=validate_integer(settings.get("neighbours", 8), "neighbours", 0, _MAX_NEIGHBOUR_COUNT),
        history_steps=validate_integer(
            settings.get("history", DEFAULT_HISTORY_STEPS), "history", 2, MAX_SEQUENCE_STEPS
        ),
        horizon_steps=validate_integer(
            settings.get("horizon", DEFAULT_HORIZON_STEPS), "horizon", 1, MAX_SEQUENCE_STEPS
        ),
        is_discrete=action_type == "discrete",
        reward_weights=_parse_reward_weights(settings.get("reward", {})),
        render_mode=render_mode,
    )


def _parse_reward_weights(reward: Mapping[str, float]) -> tuple[float, ...]:
    """Return the weight of every reward term, with the defaults overridden by `reward`."""
    if not isinstance(reward, Mapping):
        raise InputError(f"reward must map terms to weights, as in {{'crash': 50}}, not {reward!r}")
    for term, weight in reward.items():
        if term not in DEFAULT_REWARD_WEIGHTS:
            raise create_unknown_name_error("reward term", str(term), DEFAULT_REWARD_WEIGHTS)
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise InputError(f"reward[{term!r}] must be finite and non-negative, not {weight!r}")
    return tuple({**DEFAULT_REWARD_WEIGHTS, **reward}.values())
