"""The description of one evaluated model: a base model or a dose, with an optional repair."""

from dataclasses import dataclass

from leaksim.models.dose import Dose, Placebo
from leaksim.models.protocol import WorldModel, get_display_name
from leaksim.models.reference.store import References
from leaksim.models.registry import ModelLike, load_dose_models, load_model, repaired
from leaksim.plans import ACCELERATIONS

NO_REPAIR = "none"
"""The value of the `repair` column for a model that is not repaired."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The input of `build_model`. Labels are derived from it, and are never parsed.

    Attributes:
        model: the model, or the leaky side of a dose: a name for `load_model`, or a loaded model.
        causal: the causal side of a dose, in the same forms. It defaults as in `load_dose_models`.
        seed: the seed of every reference network that is needed.
        k: the dose, or None for `model` itself.
        target_beta: the β for which `k` was calibrated. It replaces k in the label.
        is_placebo: whether to build the placebo of the dose.
        repair: one of `REPAIRS`, or `NO_REPAIR`.
        continuation: the continuation of g-computation, `learned` or `fixed`.
    """

    model: ModelLike = "whole-plan"
    causal: ModelLike | None = None
    seed: int = 0
    k: float | None = None
    target_beta: float | None = None
    is_placebo: bool = False
    repair: str = NO_REPAIR
    continuation: str = "learned"

    @property
    def dose_label(self) -> str:
        """`k=1` or `beta=0.5`, or an empty string if this is not a dose."""
        if self.target_beta is not None:
            return f"beta={self.target_beta:g}"
        return "" if self.k is None else f"k={self.k:g}"

    @property
    def label(self) -> str:
        """The name in tables, such as `oracle`, `placebo k=1` or `k=1 + past-only`."""
        base_label = self.dose_label or (self.model if isinstance(self.model, str) else get_display_name(self.model))
        return format_label(f"placebo {base_label}" if self.is_placebo else base_label, self.repair)

    @property
    def is_zero_dose(self) -> bool:
        """Whether this is the unrepaired dose 0, which is the denominator of a sweep's ratios."""
        dose_level = self.k if self.target_beta is None else self.target_beta
        return dose_level == 0 and self.repair == NO_REPAIR and not self.is_placebo


def format_label(model_name: str, repair: str) -> str:
    """Return the label of the model `model_name` under `repair`."""
    return model_name if repair == NO_REPAIR else f"{model_name} + {repair}"


def build_model(spec: ModelSpec, references: References) -> WorldModel:
    """Build the model that `spec` describes, with reference networks from `references`."""
    model: WorldModel
    if spec.k is None:
        model = load_model(spec.model, references, spec.seed)
    else:
        causal, leaky = load_dose_models(spec.model, spec.causal, references, spec.seed)
        model = Placebo(causal, leaky, spec.k, ACCELERATIONS) if spec.is_placebo else Dose(causal, leaky, spec.k)
    if spec.repair == NO_REPAIR:
        return model
    return repaired(model, spec.repair, references, spec.seed, spec.continuation)
