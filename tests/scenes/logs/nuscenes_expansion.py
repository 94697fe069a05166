"""A small nuScenes map expansion file with the irregularities of the released ones."""

import json

import numpy as np

from leaksim.scenes.logs.nuscenes_map import open_maps

LOCATION = "boston-seaport"
PATH_SHAPES = ("LSL", "LSR", "RSL", "RSR", "LRL", "RLR")
_EMPTY_TABLES = ("road_segment", "road_block", "walkway", "carpark_area", "traffic_light")


def make_dubins_path(start_pose, shape, radius, segment_lengths):
    """Return a path record. Its end pose is computed by rotating about each arc's centre in the complex plane."""
    position, heading = complex(*start_pose[:2]), start_pose[2]
    for letter, length in zip(shape, segment_lengths, strict=True):
        if letter == "S":
            position += length * np.exp(1j * heading)
            continue
        signed_radius = radius if letter == "L" else -radius
        center = position + 1j * signed_radius * np.exp(1j * heading)
        position = center + (position - center) * np.exp(1j * length / signed_radius)
        heading += length / signed_radius
    return {
        "start_pose": start_pose,
        "end_pose": [position.real, position.imag, heading],
        "shape": shape,
        "radius": radius,
        "segment_length": segment_lengths,
    }


def make_expansion(seed=0):
    """Return a version 1.3 map: a road north along x = 100 with an island, and random lanes far from it."""
    rng = np.random.default_rng(seed)
    expansion = {name: [] for name in ("node", "line", "polygon", *_EMPTY_TABLES)}

    def add_nodes(*points):
        nodes = [
            {"token": f"node{len(expansion['node']) + index}", "x": x, "y": y} for index, (x, y) in enumerate(points)
        ]
        expansion["node"] += nodes
        return [node["token"] for node in nodes]

    def add_rectangle(left, bottom, right, top):
        return add_nodes((left, bottom), (right, bottom), (right, top), (left, top))

    for token, bounds, holes in (
        (None, (90, -50, 110, 40), [add_rectangle(92, 10, 95, 20), []]),
        ("north", (90, 40, 110, 200), []),
        ("crossing", (90, 30, 110, 34), []),
        ("stop", (98, 27, 102, 28), []),
    ):
        holes = [{"node_tokens": tokens} for tokens in holes]
        expansion["polygon"].append({"token": token, "exterior_node_tokens": add_rectangle(*bounds), "holes": holes})
    for token, points in (("left", [(98, -50), (98, 200)]), ("right", [(102, -50), (102, 200)]), ("empty", [])):
        expansion["line"].append({"token": token, "node_tokens": add_nodes(*points)})
    paths_by_token = {"north": [make_dubins_path([100, -50, np.pi / 2], "LSR", 999.999, [0, 250, 0])]}
    for index, shape in enumerate(PATH_SHAPES * 4):
        pose, paths = [*rng.uniform(1000, 2000, 2), rng.uniform(-np.pi, np.pi)], []
        for _ in range(1 + index // 6):
            lengths = rng.uniform(1, 12, 3) * rng.permutation([1, 1, rng.choice([1, 1e-6])])
            paths.append(make_dubins_path(pose, shape, rng.uniform(2.5, 60), lengths.tolist()))
            pose = paths[-1]["end_pose"]
        paths_by_token[f"lane{index}"] = paths
    tokens = list(paths_by_token)
    lane_fields = {"polygon_token": "north", "left_lane_divider_segments": [], "right_lane_divider_segments": []}
    return expansion | {
        "version": "1.3",
        "canvas_edge": [2500, 2500],
        "drivable_area": [{"token": "area", "polygon_tokens": [None, "north"]}],
        "lane": [{"token": token} | lane_fields for token in tokens[:10]],
        "lane_connector": [{"token": token, "polygon_token": "north"} for token in tokens[10:]],
        "ped_crossing": [{"token": "crossing", "polygon_token": "crossing"}],
        "stop_line": [{"token": "stop", "polygon_token": "stop", "stop_line_type": "YIELD"}],
        "road_divider": [{"token": "left", "line_token": "left"}],
        "lane_divider": [{"token": token, "line_token": token} for token in ("right", "empty")],
        "arcline_path_3": dict(reversed(paths_by_token.items())),
        "connectivity": {
            token: {"incoming": [], "outgoing": [*rng.choice(tokens[1:], index % 3).tolist(), "removed"]}
            for index, token in enumerate(tokens)
        },
    }


def write_expansion(root, expansion, directory="maps/expansion"):
    path = root / directory / f"{LOCATION}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(expansion))
    return path


def read_expansion(root, expansion):
    write_expansion(root, expansion)
    return open_maps(root, [LOCATION])[0][LOCATION].vector_map
