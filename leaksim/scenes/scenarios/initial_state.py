"""Kernels that sample an episode's parameters and initial positions."""

from leaksim.geometry.boxes import Box, compute_box_gap
from leaksim.geometry.routes import find_segment, interpolate_pose
from leaksim.jit import kernel
from leaksim.scenes.batch import Behavior
from leaksim.scenes.scenarios.compiled import TARGET_SHARED_VARIABLES
from leaksim.units import FloatArray, Record, RecordArray

_MIN_SCATTER_GAP_M = 0.5
"""The minimum bumper gap between vehicles scattered over a station range."""
SAMPLES_PER_RULE = 2
"""Uniform samples per sampling rule: bias, then scale."""


@kernel
def scale_to_range(uniform_sample: float, bounds: FloatArray) -> float:
    """Map `uniform_sample` from U(0, 1) to U(`bounds`)."""
    return bounds[0] + uniform_sample * (bounds[1] - bounds[0])


@kernel
def apply_sampling_rules(
    rules: RecordArray, uniform_samples: FloatArray, targets: tuple[FloatArray, FloatArray, FloatArray]
) -> None:
    """Evaluate `rules` in order, and write each value into `targets`, flat arrays indexed by `TARGET_*`."""
    for rule_index in range(len(rules)):
        rule = rules[rule_index]
        sample_index = SAMPLES_PER_RULE * rule_index
        value = scale_to_range(uniform_samples[sample_index], rule.bias)
        if rule.variable_index >= 0:
            scale = scale_to_range(uniform_samples[sample_index + 1], rule.scale)
            value += targets[TARGET_SHARED_VARIABLES][rule.variable_index] * scale
        targets[rule.target][rule.element_index] = value


@kernel
def _compute_min_spacing(group: RecordArray, index: int) -> float:
    """Compute the minimum centre distance in m between the agents `index - 1` and `index` of `group`."""
    return 0.5 * (group[index - 1].length + group[index].length) + _MIN_SCATTER_GAP_M


@kernel
def _scatter_group(group: RecordArray, min_station: float, max_station: float) -> None:
    """Sort the stations of `group` and space them apart, so that they are uniform conditional on no overlap."""
    total_spacing = 0.0
    for i in range(1, len(group)):
        total_spacing += _compute_min_spacing(group, i)
        for j in range(i, 0, -1):
            if group[j].station < group[j - 1].station:
                group[j].station, group[j - 1].station = group[j - 1].station, group[j].station
    if total_spacing > max_station - min_station:  # the group cannot fit: force an overlap, which the caller reports
        for i in range(len(group)):
            group[i].station = min_station
        return
    scale = 1.0 - total_spacing / (max_station - min_station)
    cumulative_spacing = 0.0
    for i in range(len(group)):
        if i > 0:
            cumulative_spacing += _compute_min_spacing(group, i)
        group[i].station = min_station + (group[i].station - min_station) * scale + cumulative_spacing


@kernel
def _compute_initial_box(params: Record, path_points: FloatArray) -> Box:
    route = path_points[params.path_start : params.path_stop]
    segment = find_segment(route, params.station, 0)
    x, y, _, cos, sin = interpolate_pose(route, segment, params.station, params.offset)
    return x, y, cos, sin, 0.5 * params.length, 0.5 * params.width


@kernel
def initialize_agents(
    agent_params: RecordArray, generator_params: RecordArray, path_points: FloatArray, bounding_squares: FloatArray
) -> tuple[int, int]:
    """Resolve each agent's initial station and whether it yields.

    Return the indices of the first two agents that overlap, or (-1, -1). `bounding_squares` [N, 3] is a scratch
    buffer for the broad phase of the overlap test: centre x, centre y and half side in m.
    """
    for i in range(len(agent_params)):
        params, spec = agent_params[i], generator_params[i]
        if spec.scatter_count:
            group = agent_params[i : i + spec.scatter_count]
            _scatter_group(group, spec.scatter_min_station_m, spec.scatter_max_station_m)
        if spec.anchor_index >= 0:
            anchor = agent_params[spec.anchor_index]
            centre_distance = spec.anchor_gap_m + 0.5 * (anchor.length + params.length)
            params.station = anchor.station + spec.anchor_direction * centre_distance
        if params.behavior == Behavior.IDM and spec.uniform_sample >= spec.yield_probability:
            params.foresight = 0.0
        box = _compute_initial_box(params, path_points)
        x, y, _, _, half_length, half_width = box
        bounding_squares[i, 0], bounding_squares[i, 1], bounding_squares[i, 2] = x, y, half_length + half_width
        for j in range(i):
            chebyshev_distance = max(abs(x - bounding_squares[j, 0]), abs(y - bounding_squares[j, 1]))
            may_overlap = chebyshev_distance <= bounding_squares[i, 2] + bounding_squares[j, 2]
            if may_overlap and compute_box_gap(box, _compute_initial_box(agent_params[j], path_points)) == 0.0:
                return i, j
    return -1, -1
