"""The architectures of the reference networks, which differ in plan look-ahead and in decoding."""

import re

import msgspec

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.units import DEFAULT_HORIZON_STEPS

NETWORKS = ("mlp", "transformer")
REFERENCE_MODELS = ("causal", "next-step", "whole-plan", "plan-blind")


class Architecture(msgspec.Struct, frozen=True):
    """The architecture of one reference network, as stored in its weights file.

    Attributes:
        name: the network's name.
        lookahead: the number of plan steps in its input, after the step from which it predicts.
        is_one_shot: whether one forward pass predicts all steps. Otherwise it is autoregressive. Stored as `at_once`.
        horizon: the number of states in a plan.
    """

    name: str
    lookahead: int
    is_one_shot: bool = msgspec.field(name="at_once")
    horizon: int

    @property
    def steps_per_pass(self) -> int:
        """The number of steps that one forward pass predicts."""
        return self.horizon if self.is_one_shot else 1

    def check_horizon(self, horizon: int) -> None:
        """Raise `InputError` unless a network with this architecture can predict `horizon` steps."""
        if self.is_one_shot and horizon != self.horizon:
            raise InputError(f"{self.name} was trained with a horizon of {self.horizon} steps, not {horizon}")


def get_architecture(name: str, horizon: int = DEFAULT_HORIZON_STEPS) -> Architecture:
    """Return the architecture of a reference network.

    Args:
        name: one of `REFERENCE_MODELS`, `continuation`, or `lookahead-N`, which is autoregressive with a look-ahead
            of N steps. `lookahead-0` and `lookahead-1` resolve to `causal` and `next-step`.
        horizon: the number of states in a plan.
    """
    if match := re.fullmatch(r"lookahead-(-?\d+)", name):
        lookahead = int(match[1])
        if not 0 <= lookahead <= horizon:
            raise InputError(f"the look-ahead of {name} must be 0 to {horizon} steps, not {lookahead}")
        if lookahead < 2:
            return get_architecture(REFERENCE_MODELS[lookahead], horizon)
        return Architecture(name, lookahead, is_one_shot=False, horizon=horizon)
    lookahead_and_one_shot_by_name = {
        "causal": (0, False),
        "next-step": (1, False),
        "whole-plan": (horizon, True),
        "plan-blind": (0, True),
        "continuation": (0, True),
    }
    if name not in lookahead_and_one_shot_by_name:
        raise create_unknown_name_error("reference model", name, lookahead_and_one_shot_by_name)
    return Architecture(name, *lookahead_and_one_shot_by_name[name], horizon)
