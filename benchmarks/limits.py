"""Print the closed-loop harm of a planted fault near each check's limit, in `paper`.

python benchmarks/limits.py
"""

from dataclasses import dataclass, replace

import pandas as pd
from model_population import Fault, KinematicModel

from leaksim.leakage.verdict import format_measurement, read_checks, select_worst_check
from leaksim.models import ConstantVelocity, WorldModel
from leaksim.rollout import RolloutConfig, run_closed_loop
from leaksim.rollout.metrics import compute_episode_metrics
from leaksim.scenes import open_source
from leaksim.sim import History
from leaksim.studies import leak
from leaksim.units import FloatArray

BASE_MODEL = KinematicModel()


@dataclass(frozen=True)
class ScaledReaction:
    """The base model with its follower's reaction multiplied by `gain`."""

    gain: float

    def predict(self, history: History, plans: FloatArray) -> FloatArray:
        baseline = ConstantVelocity().predict(history, plans)
        return baseline + self.gain * (BASE_MODEL.predict(history, plans) - baseline)


def plant_lead_fault(effect: str, strength: float, scene_fraction: float) -> KinematicModel:
    """Return the base model with `effect` on the lead, at `strength`, in `scene_fraction` of the scenes."""
    return replace(BASE_MODEL, fault=Fault("lead", effect, strength, scene_fraction=scene_fraction))


CASES: list[tuple[str, WorldModel, tuple[str, ...]]] = [
    ("None", BASE_MODEL, ()),
    ("β = 0.15", replace(BASE_MODEL, beta=0.15), ("beta",)),
    ("β = 1", replace(BASE_MODEL, beta=1.0), ("beta",)),
    ("β = 3 in 5% of scenes", plant_lead_fault("with-shift", 3.0, 0.05), ("false motion", "worst plan", "closed loop")),
    ("β = 3 in 10% of scenes", plant_lead_fault("with-shift", 3.0, 0.1), ("hidden crashes",)),
    ("No lead in 5% of scenes", plant_lead_fault("disappear", 1.0, 0.05), ("accepted crashes",)),
    ("No lead in 50% of scenes", plant_lead_fault("disappear", 1.0, 0.5), ("crashes seen",)),
    ("Reaction × 0", ScaledReaction(0.0), ("under-reaction",)),
    ("Reaction × 0.65", ScaledReaction(0.65), ("under-reaction",)),
    ("Reaction × 2.6", ScaledReaction(2.6), ("over-reaction",)),
    ("0.12 m of noise per plan", replace(BASE_MODEL, plan_noise_m=0.12), ("noise",)),
]
"""The description of each fault, its model, and the checks whose values are shown."""


def main() -> None:
    source = open_source("paper")
    scenes = source.build(source.names("val"))
    print(
        "| Planted fault | Checks | At-fault crashes | Other crashes | Hard brakes per minute |\n|---|---|---|---|---|"
    )
    for description, model, check_names in CASES:
        checks = read_checks(leak(model, draws=1, progress=False).checks) if check_names else []
        worst = (select_worst_check([item for item in checks if item[1].check == name])[1] for name in check_names)
        values = ", ".join(f"{check.check} {format_measurement(check).split()[0]}" for check in worst)
        trace = run_closed_loop(scenes, RolloutConfig.create(source.config), model)
        means = pd.DataFrame(compute_episode_metrics(trace)).mean()
        crashes = f"{means['crash_at_fault']:.1%} | {means['crash_other']:.1%}"
        print(f"| {description} | {values} | {crashes} | {60 * means['hard_brakes'] / means['seconds']:.1f} |")


if __name__ == "__main__":
    main()
