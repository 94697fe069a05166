"""The observation: one flat vector per episode, in the ego frame. docs/environments.md lists its entries."""

import numpy as np

from leaksim.geometry.frames import rotate_to_frame
from leaksim.geometry.routes import find_segment, interpolate_pose
from leaksim.jit import kernel
from leaksim.units import FloatArray, IntArray, Record, RecordArray

EGO_FEATURE_COUNT = 13
NEIGHBOUR_FEATURE_COUNT = 9
OBSERVATION_BOUND = 10.0
"""Every entry is clipped to ± this value."""
_OBSERVATION_RANGE_M = 100.0
"""The maximum centre-to-centre distance of an observed neighbour."""
_LONGITUDINAL_SCALE = 1 / 50
"""The normalisation factor of longitudinal distances."""
_DEFAULT_SCALE = 1 / 10
"""The normalisation factor of all other lengths, speeds and accelerations."""
_WAYPOINT_COUNT = 3
_WAYPOINT_SPACING_M = 20.0


def count_features(neighbour_count: int) -> int:
    """Return the length of an observation with `neighbour_count` neighbours."""
    return EGO_FEATURE_COUNT + neighbour_count * NEIGHBOUR_FEATURE_COUNT


@kernel
def _find_nearest_neighbours(
    agent_states: RecordArray, neighbour_indices: IntArray, squared_distances: FloatArray
) -> int:
    """Insertion-sort the nearest `agent_states` into `neighbour_indices` and `squared_distances`; return the count."""
    ego = agent_states[0]
    capacity = len(neighbour_indices)
    neighbour_count = 0
    max_squared_distance = _OBSERVATION_RANGE_M * _OBSERVATION_RANGE_M
    for i in range(1, len(agent_states) if capacity else 0):
        state = agent_states[i]
        squared_distance = (state.x - ego.x) ** 2 + (state.y - ego.y) ** 2
        if squared_distance < max_squared_distance and state.is_present and not state.is_dropped:
            neighbour_count = min(neighbour_count + 1, capacity)
            rank = neighbour_count - 1
            while rank > 0 and squared_distances[rank - 1] > squared_distance:
                neighbour_indices[rank] = neighbour_indices[rank - 1]
                squared_distances[rank] = squared_distances[rank - 1]
                rank -= 1
            neighbour_indices[rank], squared_distances[rank] = i, squared_distance
            if neighbour_count == capacity:
                max_squared_distance = squared_distances[neighbour_count - 1]
    return neighbour_count


@kernel
def _rotate_and_scale(ego: Record, x: float, y: float, x_scale: float, y_scale: float) -> tuple[float, float]:
    """Rotate the world-frame vector (`x`, `y`) into the frame of `ego`, and scale it by (`x_scale`, `y_scale`)."""
    longitudinal, lateral = rotate_to_frame(x, y, ego.cos, ego.sin)
    return longitudinal * x_scale, lateral * y_scale


@kernel
def write_observation(
    agent_states: RecordArray,
    agent_params: RecordArray,
    path_points: FloatArray,
    neighbour_indices: IntArray,
    squared_distances: FloatArray,
    observation: FloatArray,
) -> None:
    """Compute one episode's observation.

    Args:
        agent_states: [N] of `AGENT_STATE_DTYPE`, the ego first.
        agent_params: [N] of `AGENT_PARAMS_DTYPE`.
        path_points: [M, 6] the scene's paths.
        neighbour_indices: scratch buffer with one entry per observed neighbour.
        squared_distances: scratch buffer of the same length.
        observation: output array [D]. The entries of absent neighbours are 0.
    """
    ego, ego_params = agent_states[0], agent_params[0]
    observation[0] = ego.speed * _DEFAULT_SCALE
    observation[1] = ego_params.desired_speed * _DEFAULT_SCALE
    observation[2] = ego.acceleration * _DEFAULT_SCALE
    observation[3] = ego.offset * _DEFAULT_SCALE
    observation[4] = ego.yaw
    observation[5] = min(max(ego.gap, 0.0), _OBSERVATION_RANGE_M) * _LONGITUDINAL_SCALE
    observation[6] = (ego.gap_speed - ego.speed) * _DEFAULT_SCALE if ego.gap < _OBSERVATION_RANGE_M else 0.0

    route = path_points[ego_params.path_start : ego_params.path_stop]
    segment = ego.segment
    for waypoint_index in range(_WAYPOINT_COUNT):
        station = ego.station + (waypoint_index + 1) * _WAYPOINT_SPACING_M
        segment = find_segment(route, station, segment)
        x, y, _, _, _ = interpolate_pose(route, segment, station, 0.0)
        observation[7 + 2 * waypoint_index], observation[8 + 2 * waypoint_index] = _rotate_and_scale(
            ego, x - ego.x, y - ego.y, _LONGITUDINAL_SCALE, _DEFAULT_SCALE
        )

    neighbour_count = _find_nearest_neighbours(agent_states, neighbour_indices, squared_distances)
    for rank in range(neighbour_count):
        state, params = agent_states[neighbour_indices[rank]], agent_params[neighbour_indices[rank]]
        features = observation[EGO_FEATURE_COUNT + rank * NEIGHBOUR_FEATURE_COUNT :]
        features[0] = 1.0  # presence flag
        features[1], features[2] = _rotate_and_scale(
            ego, state.x - ego.x, state.y - ego.y, _LONGITUDINAL_SCALE, _DEFAULT_SCALE
        )
        features[3], features[4] = _rotate_and_scale(
            ego, state.vx - ego.vx, state.vy - ego.vy, _DEFAULT_SCALE, _DEFAULT_SCALE
        )
        features[5], features[6] = _rotate_and_scale(ego, state.cos, state.sin, 1.0, 1.0)
        features[7], features[8] = params.length * _DEFAULT_SCALE, params.width * _DEFAULT_SCALE

    written_count = EGO_FEATURE_COUNT + neighbour_count * NEIGHBOUR_FEATURE_COUNT
    bound = np.float32(OBSERVATION_BOUND)
    for i in range(len(observation)):
        observation[i] = min(max(observation[i], -bound), bound) if i < written_count else np.float32(0.0)


@kernel
def write_observations(
    agent_states: RecordArray,
    agent_params: RecordArray,
    path_points: FloatArray,
    neighbour_indices: IntArray,
    squared_distances: FloatArray,
    observations: FloatArray,
) -> None:
    """Apply `write_observation` to B episodes. Every argument except the scratch buffers has a leading axis B."""
    for row in range(len(observations)):
        write_observation(
            agent_states[row],
            agent_params[row],
            path_points[row],
            neighbour_indices,
            squared_distances,
            observations[row],
        )
