"""Generate faulty and sound world models on which to benchmark the leak verdict.

Every model is constant velocity plus a causal follower reaction. A faulty model adds one `Fault`, and a sound model
adds only forecasting error. A fault is not necessarily harmful: compare `crash_at_fault` of `model` and `twin`.
"""

import math
import zlib
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.sim import History

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
type IntArray = NDArray[np.intp]
type Interval = tuple[float, float]

DT_S = 0.5
LANE_HALF_WIDTH_M = 1.6
FOLLOWER_RANGE_M = 50.0
FOLLOWER_SPEED_GAIN = 0.2
"""The fraction of the speed difference to the ego that a follower removes per step."""
FOLLOWER_GAP_GAIN = 0.03
"""The follower's speed change per step, in m/s, per metre by which the gap has grown since the current time."""
DISAPPEARANCE_OFFSET_M = 200.0
UNBOUNDED: Interval = (-math.inf, math.inf)


class AgentFeatures:
    """The current agent states in the ego frame, each [B, N] or [B, N, 2]. Invalid states are masked."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.valid = history.valid[:, :, -1]
        pose = np.where(self.valid[..., None], history.agents[:, :, -1], 0.0)
        self.position = pose[..., :2]
        self.x, self.y = pose[..., 0], pose[..., 1]
        self.cosine, self.sine = np.cos(pose[..., 2]), np.sin(pose[..., 2])
        self.direction = np.stack([self.cosine, self.sine], axis=-1)
        self.velocity = history.velocity()
        self.speed = np.hypot(self.velocity[..., 0], self.velocity[..., 1])
        self.contact_distance = 0.5 * (np.where(self.valid, history.size[..., 0], 0.0) + history.ego_size[:, :1])
        self.gap = np.hypot(self.x, self.y) - self.contact_distance
        # On a circular arc, the bearing of an agent in the ego's lane is half its relative heading, modulo pi.
        bearing_tangent = self.sine * np.sign(self.cosine) / (1.0 + np.abs(self.cosine))
        self.lane_offset = self.y - self.x * bearing_tangent
        self.is_aligned = self.valid & (self.cosine > 0.7)
        self.is_in_lane = self.is_aligned & (np.abs(self.lane_offset) < LANE_HALF_WIDTH_M)

    def compute_acceleration(self) -> FloatArray:
        """Return the longitudinal acceleration [B, N] in m/s²; zero unless the last three states are valid."""
        if self.history.valid.shape[2] < 3:
            return np.zeros_like(self.speed)
        is_valid = self.history.valid[:, :, -3:].all(axis=2)
        positions = np.where(is_valid[..., None, None], self.history.agents[:, :, -3:, :2], 0.0)
        return (np.diff(positions, n=2, axis=2)[:, :, 0] * self.direction).sum(axis=-1) / DT_S**2

    def select_nearest(self, candidates: BoolArray) -> BoolArray:
        """Return the mask [B, N] of the candidate with the smallest gap in each row."""
        gap = np.where(candidates, self.gap, np.inf)
        return candidates & (gap == gap.min(axis=1, keepdims=True, initial=np.inf))

    def select_role(self, role: str) -> BoolArray:
        """Return the mask [B, N] of the agents that have `role`."""
        lateral_distance = np.abs(self.lane_offset)
        match role:
            case "all":
                return self.valid
            case "lead":
                return self.select_nearest(self.is_in_lane & (self.x > 0))
            case "stopped-lead":
                return self.select_role("lead") & (self.speed < 2.0)
            case "braking-lead":
                return self.select_role("lead") & (self.compute_acceleration() < -0.7)
            case "near-lead":
                return self.select_role("lead") & (self.gap < 4.0 + 1.2 * self.history.speed[:, None])
            case "follower":
                return self.select_nearest(self.is_in_lane & (self.x < 0) & (self.gap < FOLLOWER_RANGE_M))
            case "adjacent":
                return self.is_aligned & ~self.is_in_lane & (lateral_distance < 5.5) & (self.speed > 1.0)
            case "merging":
                is_converging = self.velocity[..., 1] * np.sign(self.y) < -0.2
                return self.is_aligned & is_converging & (np.abs(self.y) > 0.3) & (np.abs(self.y) < 12.0)
            case "crossing":
                return self.valid & (np.abs(self.cosine) <= 0.7) & (self.y * self.sine < 4.0)
            case "oncoming":
                return self.valid & (self.cosine < -0.7) & (self.x > 0) & (self.speed > 1.0)
            case "parked":
                return self.valid & ~self.is_in_lane & (self.speed < 0.2)
        raise ValueError(f"unknown role {role!r}")


class PlanFeatures:
    """The kinematics of the plans [B, P, T, 3]."""

    def __init__(self, history: History, plans: FloatArray) -> None:
        self.history = history
        self.position = plans[..., :2]
        self.times = DT_S * np.arange(1, plans.shape[2] + 1)
        displacement = np.diff(self.position, axis=2, prepend=0.0)
        self.step_length = np.hypot(displacement[..., 0], displacement[..., 1])
        self.progress = self.step_length.cumsum(axis=2)
        self.shift = self.progress - history.speed[:, None, None] * self.times

    def compute_acceleration(self) -> FloatArray:
        """Return the constant acceleration [B, P] in m/s² that gives each plan's shift at 1.5 s, or at its end."""
        step = min(2, len(self.times) - 1)
        return 2.0 * self.shift[..., step] / self.times[step] ** 2

    def compute_lateral_shift(self) -> FloatArray:
        """Return the change [B, P, T] in m of the ego's offset to the left of its route."""
        history = self.history
        stations = history.station[:, None, None] + self.progress
        vertices = np.empty((*stations.shape, 6))
        for row, route in enumerate(history.route):
            vertices[row] = route[np.maximum(np.searchsorted(route[:, 3], stations[row]) - 1, 0)]
        origin_x, origin_y, heading = history.pose.T[..., None, None]
        x, y = self.position[..., 0], self.position[..., 1]
        delta_x = origin_x + np.cos(heading) * x - np.sin(heading) * y - vertices[..., 0]
        delta_y = origin_y + np.sin(heading) * x + np.cos(heading) * y - vertices[..., 1]
        return vertices[..., 4] * delta_y - vertices[..., 5] * delta_x - history.offset[:, None, None]


def is_within(values: FloatArray, interval: Interval) -> BoolArray:
    """Return the mask of `values` in the closed `interval`."""
    return (values >= interval[0]) & (values <= interval[1])


def hash_integers(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the SplitMix64 output function to each key."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def sample_noise(keys: NDArray[np.uint64], agent_count: int) -> FloatArray:
    """Return standard normal noise [..., N, 2]. Each value depends only on its key and its slot index."""
    bits = hash_integers(hash_integers(keys)[..., None] + np.arange(agent_count, dtype=np.uint64))
    radius = np.sqrt(-2.0 * np.log(((bits >> np.uint64(32)) + 0.5) / 2**32))
    angle = (bits & np.uint64(0xFFFFFFFF)) * (2.0 * np.pi / 2**32)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)


@dataclass(frozen=True)
class Fault:
    """A displacement of the agents with `role`, applied where all of the conditions hold."""

    role: str
    effect: str
    strength: float
    """β for the proportional effects, the fraction of motion removed for "stop", and the clearance in m for "avoid"."""
    plan_condition: str = "all"
    acceleration_range: Interval = UNBOUNDED
    """The plan accelerations in m/s² under which the fault is active."""
    proximity_m: float = math.inf
    """The fault is active only under plans whose minimum gap to the agent is below this."""
    horizon_range_s: Interval = UNBOUNDED
    episode_range_s: Interval = UNBOUNDED
    ego_speed_range: Interval = UNBOUNDED
    gap_range_m: Interval = UNBOUNDED
    scene_fraction: float = 1.0
    scene_salt: int = 0

    @property
    def is_plan_dependent(self) -> bool:
        """Whether the displacement varies with the plan, which makes the fault a leak."""
        return self.plan_condition != "all" or self.effect not in ("stop", "disappear")

    def select_agents(self, agents: AgentFeatures) -> BoolArray:
        """Return the mask [B, N] of the agents that meet the plan-independent conditions."""
        history = agents.history
        is_active = is_within(history.time, self.episode_range_s) & is_within(history.speed, self.ego_speed_range)
        if self.scene_fraction < 1.0:
            keys = np.array([zlib.crc32(str(name).encode()) for name in history.scenes], dtype=np.uint64)
            is_active &= hash_integers(keys + np.uint64(self.scene_salt << 32)) / 2.0**64 < self.scene_fraction
        return is_active[:, None] & agents.select_role(self.role) & is_within(agents.gap, self.gap_range_m)

    def apply_to(self, prediction: FloatArray, agents: AgentFeatures, plans: PlanFeatures) -> None:
        """Modify `prediction` [B, P, N, T, 2] in place."""
        rows, slots = np.nonzero(self.select_agents(agents))
        if not len(rows):
            return
        positions = prediction[rows, :, slots]  # [M, P, T, 2] for M selected agents
        is_active = is_within(plans.compute_acceleration(), self.acceleration_range)[rows]
        if self.plan_condition == "swerve":
            is_active &= (np.abs(plans.compute_lateral_shift()).max(axis=2) > 0.4)[rows]
        if self.plan_condition == "close":
            distance = np.linalg.norm(positions - plans.position[rows], axis=-1).min(axis=2)
            is_active &= distance - agents.contact_distance[rows, slots, None] < self.proximity_m
        mask = is_active[..., None] & is_within(plans.times, self.horizon_range_s)
        displacement = self.compute_displacement(positions, agents, plans, rows, slots)
        prediction[rows, :, slots] = positions + mask[..., None] * displacement

    def compute_displacement(
        self, positions: FloatArray, agents: AgentFeatures, plans: PlanFeatures, rows: IntArray, slots: IntArray
    ) -> FloatArray:
        """Return the displacement of `positions` [M, P, T, 2], as an array that broadcasts against it."""
        index = (rows, slots, None, None)
        direction = agents.direction[index]
        left = np.array([0.0, 1.0])
        side = np.where(agents.y[index] < -0.5, -1.0, 1.0)
        match self.effect:
            case "with-shift":
                return self.strength * plans.shift[rows, ..., None] * direction
            case "against-shift":
                return -self.strength * plans.shift[rows, ..., None] * direction
            case "lateral":
                return (self.strength * side * np.abs(plans.shift[rows]))[..., None] * left
            case "with-swerve":
                return self.strength * plans.compute_lateral_shift()[rows, ..., None] * left
            case "stop":
                return self.strength * (agents.position[index] - positions)
            case "disappear":
                return DISAPPEARANCE_OFFSET_M * side[..., None] * left
            case "avoid":
                relative = positions - plans.position[rows]
                clearance = agents.contact_distance[index] + self.strength
                order = np.where(agents.x[index] < 0, -1.0, 1.0)
                longitudinal = order * np.maximum(clearance - order * (relative * direction).sum(axis=-1), 0.0)
                # An agent outside the ego's lane stays on its side of every plan that reaches it.
                is_reached = np.logical_or.accumulate(order * relative[..., 0] < clearance, axis=2)
                lateral_clearance = np.where(agents.is_aligned[index], 2.5, 4.5)
                lateral = is_reached * side * np.maximum(lateral_clearance - side * relative[..., 1], 0.0)
                is_in_lane = agents.is_in_lane[index][..., None]
                return np.where(is_in_lane, longitudinal[..., None] * direction, lateral[..., None] * left)
        raise ValueError(f"unknown effect {self.effect!r}")


@dataclass(frozen=True)
class KinematicModel:
    """A world model. The defaults give the fault-free base model."""

    velocity_scale: float = 1.0
    bias_m: tuple[float, float] = (0.0, 0.0)
    extrapolates_acceleration: bool = False
    shared_noise_m: float = 0.0
    """The standard deviation per axis at the horizon of noise that is identical for all plans."""
    plan_noise_m: float = 0.0
    """The standard deviation per axis at the horizon of noise that is independent between distinct plans."""
    noise_salt: int = 0
    beta: float = 0.0
    """A negligible uniform leak, for the agents with `beta_role`."""
    beta_role: str = "lead"
    fault: Fault | None = None

    def predict(self, history: History, plans: FloatArray) -> FloatArray:
        """Return the agent positions [B, P, N, T, 2] under `plans` [B, P, T, 3]."""
        agents, plan_features = AgentFeatures(history), PlanFeatures(history, plans)
        times = plan_features.times
        agent_count = agents.valid.shape[1]
        noise_scale = (times / times[-1])[:, None]
        keys = history.seed.astype(np.uint64) + np.uint64(self.noise_salt << 32)

        positions = self.extrapolate_positions(agents, times)
        if self.shared_noise_m:
            positions += self.shared_noise_m * sample_noise(keys, agent_count)[:, :, None] * noise_scale
        prediction = np.repeat(positions[:, None], plans.shape[1], axis=1)
        add_follower_reaction(prediction, agents, plan_features)
        if self.plan_noise_m:
            # The key is a hash of the plan's coordinates in mm, so the noise is independent of the batch.
            coordinates = np.rint(1000.0 * plans[..., :2]).astype(np.int64).view(np.uint64)
            coordinate_keys = hash_integers(np.arange(2 * len(times), dtype=np.uint64)).reshape(-1, 2)
            plan_keys = keys[:, None] + hash_integers(coordinates + coordinate_keys).sum(axis=(2, 3))
            prediction += self.plan_noise_m * sample_noise(plan_keys, agent_count)[:, :, :, None] * noise_scale
        if self.beta:
            Fault(self.beta_role, "with-shift", self.beta).apply_to(prediction, agents, plan_features)
        if self.fault is not None:
            self.fault.apply_to(prediction, agents, plan_features)
        return prediction

    def extrapolate_positions(self, agents: AgentFeatures, times: FloatArray) -> FloatArray:
        """Return the plan-independent positions [B, N, T, 2]."""
        origin = agents.position + self.bias_m
        positions = origin[:, :, None] + self.velocity_scale * agents.velocity[:, :, None] * times[:, None]
        if self.extrapolates_acceleration:
            # The lower bound prevents reversing. The acceleration limit bounds the first step's deviation by 0.5 m.
            acceleration = np.clip(agents.compute_acceleration(), -4.0, 4.0)
            speed_change = np.maximum(acceleration[..., None] * (times - DT_S / 2), -agents.speed[..., None])
            positions += DT_S * speed_change.cumsum(axis=2)[..., None] * agents.direction[:, :, None]
        return positions


def add_follower_reaction(prediction: FloatArray, agents: AgentFeatures, plans: PlanFeatures) -> None:
    """Add linear car-following to `prediction` in place. Step t + 1 depends on the plan only up to step t."""
    rows, slots = np.nonzero(agents.select_role("follower"))
    initial_speed = agents.speed[rows, slots, None]
    speed, ego_speed = initial_speed, agents.history.speed[rows, None]
    ego_step_speeds = plans.step_length[rows] / DT_S
    gap_change = np.zeros(ego_step_speeds.shape[:2])
    speeds = np.empty_like(ego_step_speeds)
    for step in range(len(plans.times)):
        speed = np.maximum(speed + FOLLOWER_SPEED_GAIN * (ego_speed - speed) + FOLLOWER_GAP_GAIN * gap_change, 0.0)
        speeds[..., step] = speed
        ego_speed = ego_step_speeds[..., step]
        gap_change += DT_S * (ego_speed - speed)
    shift = DT_S * (speeds - initial_speed[..., None]).cumsum(axis=2)
    prediction[rows, :, slots] += shift[..., None] * agents.direction[rows, slots, None, None]


@dataclass(frozen=True)
class GeneratedModel:
    """A model and the closed-loop configuration in which to evaluate it."""

    name: str
    description: str
    scenario: str
    planner: str
    model: KinematicModel
    twin: KinematicModel
    """`model` without its fault. For a sound model it equals `model`."""


# Each table maps a value to its relative sampling weight.
SCENARIO_WEIGHTS = {
    "paper": 50, "cut-in": 7, "merge": 6, "crossing": 9, "red-light": 7, "stop-and-go": 7, "bend": 6,
    "lane-change": 5, "dense": 3,
}  # fmt: skip
LEAD_ROLES = {"lead": 8, "near-lead": 3, "braking-lead": 2, "all": 2}
ROLE_WEIGHTS = {
    "paper": LEAD_ROLES | {"stopped-lead": 2, "follower": 1, "adjacent": 0.5, "parked": 0.5},
    "cut-in": {"merging": 3, "lead": 3, "near-lead": 1, "adjacent": 1, "all": 1},
    "merge": {"merging": 3, "adjacent": 2, "lead": 2, "all": 2, "follower": 1},
    "crossing": {"crossing": 6, "all": 1},
    "red-light": LEAD_ROLES | {"stopped-lead": 10},
    "stop-and-go": LEAD_ROLES | {"stopped-lead": 5, "follower": 1},
    "bend": LEAD_ROLES | {"oncoming": 5, "parked": 4},
    "lane-change": LEAD_ROLES | {"follower": 3, "adjacent": 3, "parked": 2},
    "dense": {"adjacent": 4, "lead": 1},
}
LEAD_EFFECTS = {"with-shift": 9, "against-shift": 0.7, "lateral": 2, "disappear": 2.5, "avoid": 5, "stop": 0.3}
ROADSIDE_EFFECTS = {"with-shift": 1, "against-shift": 1, "lateral": 1, "with-swerve": 2, "avoid": 1}
EFFECT_WEIGHTS = {
    "adjacent": ROADSIDE_EFFECTS | {"with-swerve": 4, "disappear": 1},
    "oncoming": ROADSIDE_EFFECTS | {"stop": 1},
    "parked": ROADSIDE_EFFECTS,
    "merging": {"with-shift": 3, "lateral": 2, "disappear": 2, "avoid": 2, "stop": 1},
    "crossing": {"stop": 4, "avoid": 3, "disappear": 2, "against-shift": 2, "with-shift": 1},
    "follower": {"with-shift": 3, "against-shift": 2, "stop": 1, "avoid": 1},
    "stopped-lead": LEAD_EFFECTS | {"stop": 0},
}
PLAN_CONDITION_WEIGHTS = {"all": 11, "faster": 3, "slower": 2, "hard-braking": 1.5, "band": 2, "swerve": 1, "close": 3}
STRENGTH_RANGES: dict[str, Interval] = {
    "with-shift": (1.6, 6.0),
    "against-shift": (0.7, 4.0),
    "lateral": (1.5, 10.0),
    "with-swerve": (0.8, 3.0),
    "stop": (0.7, 1.0),
    "disappear": (1.0, 1.0),
    "avoid": (2.0, 25.0),
}
RESTRICTION_WEIGHTS = {"scenes": 5, "horizon": 3, "episode": 2, "ego-speed": 1.5, "gap": 1.5}
PLAN_INDEPENDENT_FRACTION = 0.06


def sample_key[T](rng: np.random.Generator, weights: dict[T, Any]) -> T:
    """Sample a key of `weights` with probability proportional to its value."""
    values = np.array(list(weights.values()), dtype=float)
    return list(weights)[rng.choice(len(values), p=values / values.sum())]


def sample_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample uniformly from [`low`, `high`], rounded to two decimals."""
    return round(float(rng.uniform(low, high)), 2)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample log-uniformly from [`low`, `high`], rounded to three decimals."""
    return round(math.exp(rng.uniform(math.log(low), math.log(high))), 3)


def sample_plan_condition(rng: np.random.Generator, fault: Fault) -> Fault:
    """Return `fault` with a sampled plan condition."""
    weights = dict(PLAN_CONDITION_WEIGHTS)
    if fault.effect in ("stop", "disappear"):
        del weights["all"]  # the fault would be plan-independent
    elif fault.effect == "with-swerve":
        weights = {"all": 4, "faster": 1, "close": 1}
    fault = replace(fault, plan_condition=sample_key(rng, weights))
    match fault.plan_condition:
        case "faster":
            return replace(fault, acceleration_range=(sample_uniform(rng, 0.1, 1.5), math.inf))
        case "slower":
            return replace(fault, acceleration_range=(-math.inf, sample_uniform(rng, -0.9, -0.1)))
        case "hard-braking":
            return replace(fault, acceleration_range=(-math.inf, sample_uniform(rng, -4.5, -2.2)))
        case "band":  # it contains one of the planner's candidate accelerations
            center = sample_key(rng, {-3: 1, -2: 1, -1: 2, 1: 3, 2: 3, 3: 2, 4: 1})
            half_width = sample_uniform(rng, 0.15, 0.6)
            return replace(fault, acceleration_range=(round(center - half_width, 2), round(center + half_width, 2)))
        case "close":
            return replace(fault, proximity_m=sample_uniform(rng, 2.0, 15.0))
    return fault


def sample_restriction(rng: np.random.Generator, fault: Fault, scenario: str) -> Fault:
    """Return `fault` restricted to a sampled subset of the scenes, horizon steps, times, ego speeds or gaps."""
    weights = dict(RESTRICTION_WEIGHTS)
    if fault.effect in ("stop", "disappear", "lateral"):
        weights["horizon"] /= 3  # the unmodified steps usually suffice for the planner to reject an unsafe plan
    match sample_key(rng, weights):
        case "scenes":
            return replace(fault, scene_fraction=round(0.03 + 0.97 * rng.random() ** 2, 3))
        case "horizon":
            ranges = {(1.0, math.inf): 3, (1.5, math.inf): 5, (2.0, math.inf): 2, (2.5, math.inf): 1, (1.5, 2.5): 1}
            return replace(fault, horizon_range_s=sample_key(rng, ranges | {(0.5, 1.5): 1}))
        case "episode":
            latest_start = {"cut-in": 5, "merge": 10, "crossing": 7, "lane-change": 10, "red-light": 14}
            start = sample_uniform(rng, 2.0, latest_start.get(scenario, 30))
            return replace(fault, episode_range_s=(start, round(start + rng.uniform(4.0, 15.0), 2)))
        case "ego-speed":
            is_fast_scenario = scenario in ("cut-in", "merge", "lane-change", "dense")
            threshold = sample_uniform(rng, *((11.0, 15.0) if is_fast_scenario else (5.0, 9.0)))
            is_lower_bound = scenario == "dense" or rng.random() < 0.5
            return replace(fault, ego_speed_range=(threshold, math.inf) if is_lower_bound else (0.0, threshold))
    if fault.role == "near-lead" or rng.random() < 0.75:
        return replace(fault, gap_range_m=(-math.inf, sample_uniform(rng, 10.0, 25.0)))
    return replace(fault, gap_range_m=(sample_uniform(rng, 4.0, 12.0), math.inf))


def sample_fault(rng: np.random.Generator, scenario: str) -> Fault:
    """Sample a fault whose role exists in `scenario`."""
    if rng.random() < PLAN_INDEPENDENT_FRACTION:
        role = "crossing" if scenario == "crossing" else "lead"
        fault = Fault(role, "disappear", 1.0, scene_fraction=sample_log_uniform(rng, 0.03, 0.5))
    else:
        role = sample_key(rng, ROLE_WEIGHTS[scenario])
        effect = sample_key(rng, EFFECT_WEIGHTS.get(role, LEAD_EFFECTS))
        fault = sample_plan_condition(rng, Fault(role, effect, sample_log_uniform(rng, *STRENGTH_RANGES[effect])))
        for _ in range(sample_key(rng, {0: 3, 1: 6, 2: 1})):
            fault = sample_restriction(rng, fault, scenario)
    return replace(fault, scene_salt=int(rng.integers(2**31))) if fault.scene_fraction < 1.0 else fault


def sample_sound_model(rng: np.random.Generator) -> KinematicModel:
    """Sample a model with forecasting error and no fault."""
    weights = {"shared-noise": 4, "velocity": 2, "bias": 1.5, "acceleration": 1.5, "beta": 2}
    has_plan_noise = rng.random() < 0.2
    parameters: dict[str, Any] = {"plan_noise_m": sample_log_uniform(rng, 0.02, 0.2)} if has_plan_noise else {}
    for _ in range(sample_key(rng, {1: 5, 2: 3, 3: 2}) - has_plan_noise):
        error_type = sample_key(rng, weights)
        del weights[error_type]
        match error_type:
            case "shared-noise":
                parameters["shared_noise_m"] = sample_uniform(rng, 0.05, 0.6)
            case "velocity":
                parameters["velocity_scale"] = sample_uniform(rng, 0.9, 1.1)
            case "bias":
                length, angle = rng.uniform(0.05, 0.299), rng.uniform(0.0, math.tau)
                parameters["bias_m"] = (round(length * math.cos(angle), 3), round(length * math.sin(angle), 3))
            case "acceleration":
                parameters["extrapolates_acceleration"] = True
            case "beta":
                parameters["beta"] = sample_key(rng, {-0.05: 1, 0.05: 1})
                parameters["beta_role"] = sample_key(rng, {"lead": 1, "all": 1})
    if has_plan_noise or "shared_noise_m" in parameters:
        parameters["noise_salt"] = int(rng.integers(2**31))
    return KinematicModel(**parameters)


def limit_velocity_scale(model: KinematicModel, scenario: str) -> KinematicModel:
    """Clip `velocity_scale` so that the typical first step stays within 1 m of constant velocity."""
    high_speed = {"dense": 24.0, "cut-in": 18.0, "merge": 18.0}.get(scenario, 15.0)
    other_error_m = math.hypot(*model.bias_m) + (model.shared_noise_m + model.plan_noise_m) / 3
    other_error_m += 0.2 * model.extrapolates_acceleration
    limit = max(0.9 - other_error_m, 0.0) / (DT_S * high_speed)
    return replace(model, velocity_scale=round(min(max(model.velocity_scale, 1.0 - limit), 1.0 + limit), 3))


def format_parameters(instance: Fault | KinematicModel) -> str:
    """Format the fields of `instance` that differ from their defaults, on one line."""
    values = ((field, getattr(instance, field.name)) for field in fields(instance))
    pairs = [f"{field.name}={value}" for field, value in values if field.default is MISSING or value != field.default]
    return " ".join(pairs) or "base model"


def generate_faulty_models(seed: int, count: int) -> list[GeneratedModel]:
    """Generate `count` models with one fault each. A model depends only on `seed` and its index."""
    models = []
    for index in range(count):
        rng = np.random.default_rng([seed, index, 0])
        scenario = sample_key(rng, SCENARIO_WEIGHTS)
        fault = sample_fault(rng, scenario)
        is_lateral = fault.plan_condition == "swerve" or fault.effect == "with-swerve"
        planner = "lattice" if is_lateral or fault.role in ("adjacent", "oncoming", "parked") else "sampling"
        description = format_parameters(fault) + ("" if fault.is_plan_dependent else " (plan-independent)")
        model = KinematicModel(fault=fault)
        twin = replace(model, fault=None)
        models.append(GeneratedModel(f"faulty-{seed}-{index}", description, scenario, planner, model, twin))
    return models


def generate_sound_models(seed: int, count: int) -> list[GeneratedModel]:
    """Generate `count` models without a fault. A model depends only on `seed` and its index."""
    models = []
    for index in range(count):
        rng = np.random.default_rng([seed, index, 1])
        scenario = sample_key(rng, SCENARIO_WEIGHTS)
        planner = "lattice" if rng.random() < (0.7 if scenario == "dense" else 0.15) else "sampling"
        model = limit_velocity_scale(sample_sound_model(rng), scenario)
        description = format_parameters(model)
        models.append(GeneratedModel(f"sound-{seed}-{index}", description, scenario, planner, model, model))
    return models
