import itertools

import numpy as np
import pytest

from leaksim.render import theme

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB
COLOR_DEFICIENCY_MATRICES = {
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def simulate_color_deficiency(color, deficiency):
    linear_rgb = (np.array(color) / 255) ** 2.2
    return 255 * np.clip(COLOR_DEFICIENCY_MATRICES[deficiency] @ linear_rgb, 0, 1) ** (1 / 2.2)


@pytest.mark.parametrize("deficiency", COLOR_DEFICIENCY_MATRICES)
def test_colors_are_distinguishable_under_color_vision_deficiency(deficiency):
    road_colors = (
        theme.EGO_COLOR,
        theme.AGENT_COLOR,
        theme.PREDICTION_COLOR,
        theme.GROUND_TRUTH_COLOR,
        theme.ROAD_COLOR,
        theme.VULNERABLE_AGENT_COLOR,
    )
    marker_shapes, marker_colors, _ = zip(*theme.SAFETY_MARKERS.values(), strict=True)
    assert len(set(marker_shapes)) == 4
    for first, second in [*itertools.combinations(road_colors, 2), *itertools.combinations(marker_colors, 2)]:
        difference = simulate_color_deficiency(first, deficiency) - simulate_color_deficiency(second, deficiency)
        assert np.linalg.norm(difference) > 50, (first, second)
