from itertools import product

import numpy as np
import pytest
import shapely
from scipy.integrate import quad

from leaksim.errors import InputError
from leaksim.scenes.logs.lanelet_map import project_to_utm, read_lanelet_map

# One degree at the origin, in m: the WGS 84 arc times the UTM scale 3 degrees from the central meridian.
METRES_PER_DEGREE = np.array([111_319.49, 110_574.27]) * 1.00098


def write_map(path, ways, lanelets):
    """Write `ways`, each a type and points in m, and `lanelets`, each the index of its left and right way."""
    node_ids = {point: index for index, point in enumerate({point for _, points in ways for point in points})}
    elements = [
        '<node id="{}" lon="{}" lat="{}"/>'.format(index, *(point / METRES_PER_DEGREE))
        for point, index in node_ids.items()
    ]
    for index, (way_type, points) in enumerate(ways):
        references = "".join(f'<nd ref="{node_ids[point]}"/>' for point in points)
        elements.append(f'<way id="{index}">{references}<tag k="type" v="{way_type}"/></way>')
    for left, right in lanelets:
        members = f'<member ref="{left}" role="left"/><member ref="{right}" role="right"/>'
        elements.append(f'<relation>{members}<tag k="type" v="lanelet"/></relation>')
    path.write_text(f"<osm>{''.join(elements)}</osm>")
    return path


def test_projection_matches_the_meridian_arc_and_the_easting_of_the_origin():
    squared_eccentricity = 0.00669437999014
    arc, _ = quad(lambda angle: (1 - squared_eccentricity * np.sin(angle) ** 2) ** -1.5, 0, np.radians(40))
    expected_position = 500_000 - 166_021.443, 0.9996 * 6_378_137 * (1 - squared_eccentricity) * arc
    np.testing.assert_allclose(project_to_utm(np.array([[40.0, 3.0]]))[0], expected_position, rtol=0, atol=0.002)


@pytest.mark.parametrize(("left_step", "right_step"), list(product((1, -1), repeat=2)))
def test_lanes_follow_the_roles_of_their_bounds(tmp_path, left_step, right_step):
    ways = [
        ("line_thin", [(0, 4), (20, 4)][::left_step]),
        ("curbstone", [(0, 0), (5, 0), (20, 0)][::right_step]),
        ("virtual", [(20, 4), (50, 4)]),
        ("virtual", [(20, 0), (50, 0)]),
        ("curbstone", [(0, 8), (20, 8)]),
        ("stop_line", [(19, 0), (19, 4)]),
        ("pedestrian_marking", [(21, 0), (21, 8)]),
        ("pedestrian_marking", [(24, 8), (24, 0)]),
        ("pedestrian_marking", [(45, 8), (45, 0)]),
    ]
    vector_map = read_lanelet_map(write_map(tmp_path / "map.osm", ways, [(0, 1), (2, 3), (0, 4)]))
    expected_endpoints = [[(0, 2), (20, 2)], [(20, 2), (50, 2)], [(20, 6), (0, 6)]]
    np.testing.assert_allclose([lane[[0, -1]] for lane in vector_map.lanes], expected_endpoints, atol=0.01)
    assert vector_map.lane_successors == ((1,), (), ())
    assert [len(lines) for lines in vector_map.get_polylines_by_type().values()] == [3, 1, 2, 1, 1]
    ((outline,),) = vector_map.drivable_areas
    areas_m2 = [shapely.Polygon(ring).area for ring in (outline, vector_map.crosswalks[0])]
    assert areas_m2 == pytest.approx([280, 24], abs=0.1)


def test_malformed_map_is_rejected(tmp_path):
    path = write_map(tmp_path / "map.osm", [("virtual", [(0, 0), (9, 0)])], [(0, 7)])
    with pytest.raises(InputError, match=r"map\.osm cannot be read .*'7'"):
        read_lanelet_map(path)
    path.write_text("<osm>")
    with pytest.raises(InputError, match="line 1"):
        read_lanelet_map(path)
