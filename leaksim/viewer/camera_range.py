"""The distance ahead of the ego that the camera must show for a panel."""

import numpy as np

from leaksim.units import DECISION_DT_S
from leaksim.viewer.drawing.view_state import PanelState

_MIN_SCENARIO_RANGE_M = 40.0
_MIN_LOG_RANGE_M = 56.0
"""Logs have more agents beside the ego."""
_MAX_AGENT_RANGE_M = 130.0
"""The largest range that an agent can require."""


def compute_required_range(panel: PanelState, lookahead_s: float, is_simulated: bool, has_event: bool) -> float:
    """Compute the forward range in m that contains the plans of `panel` and its lead's future box at `lookahead_s`.

    The minimum depends on whether the scene `is_simulated`. If it `has_event`, the event's agent replaces the lead, and
    the range also contains it now and as predicted under the highlighted plan.
    """
    min_range_m = _MIN_SCENARIO_RANGE_M if is_simulated else _MIN_LOG_RANGE_M
    ego_range_m = max(min_range_m, 20.0 + (lookahead_s + DECISION_DT_S) * panel.traffic.speeds[0])
    if (overlay := panel.overlay) is None or (lead_index := overlay.lead_index) is None:
        return ego_range_m
    horizon_index = overlay.get_horizon_index(lookahead_s)
    lead_range_m = np.hypot(*overlay.ground_truth_positions[overlay.chosen_index, lead_index, horizon_index]) + 24.0
    if has_event:
        predicted_x = overlay.predicted_positions[panel.highlighted_index, lead_index, horizon_index, 0]
        x, y, _ = overlay.agent_poses[lead_index]
        # The camera shows about a quarter of its forward range behind the ego, and a fifth to each side.
        lead_range_m = max(lead_range_m, predicted_x + 12.0, 4 * (4.0 - x), 5 * (abs(y) + 11.0))
    return float(max(ego_range_m, min(lead_range_m, _MAX_AGENT_RANGE_M)))
