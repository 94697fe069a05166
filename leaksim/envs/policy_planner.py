"""`PolicyPlanner`: a policy that was trained in an environment, as a planner."""

from typing import Any

import numpy as np
lazy import torch

from leaksim.envs.actions import convert_actions_to_controls, convert_controls_to_plans
from leaksim.envs.config import parse_env_settings
from leaksim.envs.observation import EGO_FEATURE_COUNT, NEIGHBOUR_FEATURE_COUNT, count_features, write_observations
from leaksim.errors import InputError
from leaksim.geometry import transform_from_frame
from leaksim.models import WorldModel
from leaksim.planning import Decision, LatticeSampler, Task, judge
from leaksim.plans import Plans
from leaksim.scenes.batch import AGENT_PARAMS_DTYPE
from leaksim.sim import History
from leaksim.sim.state import AGENT_STATE_DTYPE
from leaksim.units import FloatArray, IntArray


def _parse_neighbour_count(neighbours: int | None) -> int:
    return parse_env_settings({} if neighbours is None else {"neighbours": neighbours}).neighbour_count


def compute_observations(history: History, task: Task, neighbours: int | None = None) -> FloatArray:
    """Return the environments' observations [B, D] of `history` and `task`. `neighbours` is their setting."""
    if (measurements := task.measurements) is None:
        raise InputError("task.measurements is None; use the task that a sweep or env.act() passes to plan()")
    neighbour_count = _parse_neighbour_count(neighbours)
    poses = np.hstack([history.pose[:, None], transform_from_frame(history.agents[:, :, -1], history.pose)])
    velocities = np.hstack([measurements.ego_velocity[:, None], measurements.agent_velocities])
    sizes = np.hstack([history.ego_size[:, None], history.size])
    states, params = np.zeros(poses.shape[:2], AGENT_STATE_DTYPE), np.zeros(poses.shape[:2], AGENT_PARAMS_DTYPE)
    states["x"], states["y"] = poses[..., 0], poses[..., 1]
    states["cos"], states["sin"] = np.cos(poses[..., 2]), np.sin(poses[..., 2])
    states["vx"], states["vy"] = velocities[..., 0], velocities[..., 1]
    states["is_present"][:, 1:] = history.valid[:, :, -1]
    params["length"], params["width"] = sizes[..., 0], sizes[..., 1]
    egos, ego_params = states[:, 0], params[:, 0]
    egos["station"], egos["offset"], egos["speed"] = history.station, history.offset, history.speed
    egos["acceleration"], egos["yaw"] = measurements.ego_acceleration, measurements.ego_yaw
    egos["gap"], egos["gap_speed"] = measurements.lead_gap, measurements.lead_speed
    ego_params["desired_speed"], ego_params["path_stop"] = task.desired_speed, history.route.shape[1]
    observations = np.empty((len(history), count_features(neighbour_count)), np.float32)
    scratch_buffers = np.zeros(neighbour_count, np.int64), np.zeros(neighbour_count)
    write_observations(states, params, np.ascontiguousarray(history.route), *scratch_buffers, observations)
    return observations


class PolicyPlanner:
    """Executes the action that `policy` selects for the environments' observation, whatever the world model predicts.

    Its plan is that action, held over the horizon. The other candidates are the sampling planner's. They are never
    selected, and are checked against the model so that `no_safe_plan` means what it does for that planner.

    Args:
        policy: a stable-baselines3 model, or a function from observations [B, D] to continuous actions [B, 2] or
            discrete actions [B].
        neighbours: the environment's setting in training. The default is that of a model's observation space, or 8.
        deterministic: if false, a model samples its action, seeded by `history.seed`.
        name: the planner's name in tables and messages.
    """

    def __init__(
        self, policy: Any, neighbours: int | None = None, deterministic: bool = True, name: str = "policy"
    ) -> None:
        self._is_function = not hasattr(policy, "predict")
        if isinstance(policy, type) or (self._is_function and not callable(policy)):
            raise InputError(f"policy must be a stable-baselines3 model or a function of observations, not {policy!r}")
        if self._is_function and not deterministic:
            raise InputError("deterministic=False requires a stable-baselines3 model, not a function")
        shape = getattr(getattr(policy, "observation_space", None), "shape", None)
        if neighbours is None and shape:
            neighbours = max((shape[-1] - EGO_FEATURE_COUNT) // NEIGHBOUR_FEATURE_COUNT, 0)
        self.neighbour_count = _parse_neighbour_count(neighbours)
        if shape and shape != (feature_count := count_features(self.neighbour_count),):
            raise InputError(
                f"policy takes observations of shape {shape}, but neighbours={neighbours} gives ({feature_count},)"
            )
        self._normalizer = policy.get_vec_normalize_env() if hasattr(policy, "get_vec_normalize_env") else None
        # A model's network can be pickled for workers, unlike its environments and its logger.
        self._policy = policy.policy if hasattr(getattr(policy, "policy", None), "predict") else policy
        self.deterministic = deterministic
        self.name = name

    def plan(self, model: WorldModel, history: History, task: Task) -> Decision:
        """Return the policy's plan for `history` and `task` as candidate 0. `model` determines only `Decision.safe`."""
        actions = self._select_actions(compute_observations(history, task, self.neighbour_count), history.seed)
        is_discrete = actions.ndim == 1 and actions.dtype.kind in "iu"
        controls = convert_actions_to_controls(actions, is_discrete, (len(history),))
        if not (is_finite := np.isfinite(controls).all(axis=1)).all():
            row = int(is_finite.argmin())
            raise InputError(f"an action must be finite, not {controls[row].tolist()} in scene {history.scenes[row]}")
        offset_ranges_m = np.full((len(history), 2), task.offsets, float)
        policy_plans = convert_controls_to_plans(controls, history, offset_ranges_m, task.horizon)
        plans = Plans.concatenate(policy_plans, LatticeSampler()(history, task))
        return Decision(plans, np.zeros(len(history), np.int64), judge(model, history, plans, task).passes)

    def _select_actions(self, observations: FloatArray, seeds: IntArray) -> FloatArray:
        """Return the policy's actions for `observations` [B, D]. `seeds` [B] determine those that it samples."""
        if self._is_function:
            return np.asarray(self._policy(observations))
        if self._normalizer is not None:
            observations = self._normalizer.normalize_obs(observations)
        if self.deterministic:
            return np.asarray(self._policy.predict(observations, deterministic=True)[0])
        actions = []
        with torch.random.fork_rng():
            for observation, seed in zip(observations, seeds.tolist(), strict=True):
                torch.manual_seed(seed)
                actions.append(self._policy.predict(observation, deterministic=False)[0])
        return np.array(actions)
