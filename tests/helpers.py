"""A world model with a known leak, and small scenarios, shared by the test packages."""

import numpy as np

from leaksim.models import ConstantVelocity
from leaksim.plans import constant_acceleration
from leaksim.scenes import Scenario, open_scenario
from leaksim.sim import Simulator


class PlantedLeakModel:
    """Shifts each lead along its own heading, by `beta` × the plan's path length in excess of constant speed.

    `by_scene` varies β between scenes by -1, 0 or +1 times its value, according to the last digit of the scene's
    name. The model shares no arithmetic with the leak test, which uses the ego's displacement.
    """

    def __init__(self, beta, by_scene=0.0):
        self.beta = beta
        self.by_scene = by_scene

    def predict(self, history, plans):
        displacements = np.diff(plans[..., :2], axis=2, prepend=np.zeros_like(plans[:, :, :1, :2]))
        path_length = np.cumsum(np.linalg.norm(displacements, axis=-1), axis=2)
        constant_speed_progress = constant_acceleration(history, [0.0], horizon=plans.shape[2]).progress
        poses = history.agents[:, :, -1]
        is_lead = (poses[..., 0] > 0) & (np.abs(poses[..., 1]) <= 1.5)
        direction = np.stack([np.cos(poses[..., 2]), np.sin(poses[..., 2])], axis=-1) * is_lead[..., None]
        beta = self.beta
        if self.by_scene:
            beta = beta + self.by_scene * np.array([int(name[-1]) % 3 - 1 for name in history.scenes])
        shift = (path_length - constant_speed_progress) * np.reshape(beta, (-1, 1, 1))
        return ConstantVelocity().predict(history, plans) + shift[:, :, None, :, None] * direction[:, None, :, None]


def create_paper_simulator(episodes=6, **settings):
    """Create a simulator of the first `episodes` val scenes of `paper`. `settings` are keywords of `Simulator`."""
    source = open_scenario("paper")
    return Simulator(source.build(source.names("val", episodes)), 2.0, **settings)


def create_steady_road(vehicles, speed=10, seconds=10, extra=""):
    """Create a noise-free scenario in which the ego and every scripted vehicle keep a constant speed.

    Args:
        vehicles: an inline TOML table for each vehicle. The script `same` targets `speed`, and `fast` 6 m/s more.
        speed: the ego's speed in m/s.
        seconds: the scene's duration.
        extra: TOML to append.
    """
    return Scenario(
        f"""
        seconds = {seconds}
        planner.takeover = 1.5
        drivers.ego.desired_speed = {speed}
        drivers.ego.noise = 0
        drivers.ego.headway = 0
        drivers.ego.standstill_gap = 0
        drivers.ego.acceleration = 0.1
        drivers.ego.braking = 10
        scripts.same = {{ target_speed = {speed} }}
        scripts.fast = {{ target_speed = {speed + 6} }}
        ego = {{ driver = "ego", speed = {speed} }}
        vehicles = [{", ".join(vehicles)}]
        {extra}
        """
    )
