"""Map the category names of public data sets to `AgentType`.

Names are compared without regard to case or separators. In a dotted name, such as nuScenes' `vehicle.bus.rigid`, the
longest known prefix applies.
"""

import re
from collections.abc import Callable, Container

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from leaksim.errors import InputError
from leaksim.portable.enums import AgentType
from leaksim.units import BoolArray, IntArray

_NAMES_BY_TYPE = {
    AgentType.VEHICLE: """
        vehicle veh car auto automobile passenger_car sedan suv van minivan pickup pickup_truck taxi truck lorry
        box_truck truck_cab truck_bus semi semi_truck tractor bus school_bus articulated_bus coach minibus trailer
        semi_trailer caravan vehicular_trailer message_board_trailer traffic_light_trailer regular_vehicle
        large_vehicle medium_vehicle heavy_vehicle other_vehicle railed_vehicle on_road_vehicle tram train
        construction_vehicle emergency emergency_vehicle ambulance fire_truck police_car ego ego_vehicle av
    """,
    AgentType.PEDESTRIAN: """
        pedestrian ped person people human walker adult child person_sitting pedestrian_bicycle official_signaler
        construction_worker police_officer stroller wheelchair animal dog
    """,
    AgentType.CYCLIST: """
        cyclist bicycle bicyclist bike biker cycle e_bike tricycle tricyclist motorcycle motorcyclist motorbike moped
        scooter e_scooter rider two_wheeler wheeled_device wheeled_rider vehicle.bicycle vehicle.motorcycle
    """,
    AgentType.STATIC_OBJECT: """
        static static_object movable_object generic_object object obstacle barrier bollard cone traffic_cone barrel
        construction construction_cone construction_barrel debris pushable_pullable pole czone_sign
        mobile_pedestrian_crossing_sign riderless_bicycle parked_bicycle misc other unknown
    """,
}
_NON_OBSTACLE_NAMES = """
    bicycle_rack static_object.bicycle_rack sign stop_sign traffic_sign traffic_light background noise dont_care
"""
_TWO_WHEELER_BY_RIDER = {"BICYCLIST": "BICYCLE", "MOTORCYCLIST": "MOTORCYCLE", "WHEELED_RIDER": "WHEELED_DEVICE"}
"""Argoverse 2 sensor logs give each rider a box that overlaps the two-wheeler's. These are compared with their case,
because the forecasting set's lower-case `motorcyclist` is the only box of its road user."""


def _normalize_category(category: str) -> str:
    """Return `category` in lower case, without Waymo's `TYPE_` prefix, whitespace, `_`, `-` or `/`."""
    return re.sub(r"[\s_/-]", "", category.strip().lower().removeprefix("type_"))


_NON_OBSTACLE_KEYS = frozenset(map(_normalize_category, _NON_OBSTACLE_NAMES.split()))
_TYPE_BY_KEY = {
    "": AgentType.VEHICLE,
    **dict.fromkeys(_NON_OBSTACLE_KEYS, AgentType.STATIC_OBJECT),
    **{_normalize_category(name): type_ for type_, names in _NAMES_BY_TYPE.items() for name in names.split()},
}


def classify_category(category: str) -> AgentType | None:
    """Return the agent type of `category`, or None if the name is unknown. The empty name is a vehicle.

    An excluded category also has a type, so test `is_category_excluded` separately.
    """
    key = _normalize_category(category)
    while key not in _TYPE_BY_KEY and "." in key.lstrip("."):
        key = key.rpartition(".")[0]
    return _TYPE_BY_KEY.get(key)


def is_category_excluded(category: str, log_categories: Container[str] | None = None) -> bool:
    """Return whether the boxes of `category` are not obstacles, or duplicate the box of another track.

    A rider is a duplicate unless `log_categories`, all categories of its log, is given and lacks its two-wheeler.
    """
    if two_wheeler := _TWO_WHEELER_BY_RIDER.get(category.strip()):
        return log_categories is None or two_wheeler in log_categories
    return _normalize_category(category) in _NON_OBSTACLE_KEYS


def classify_rows(
    categories: pd.Series | NDArray[np.object_], describe_unknown: Callable[[int], str]
) -> tuple[IntArray, BoolArray]:
    """Return the `AgentType` [R] of each of `categories` [R], and the mask [R] of those that are excluded.

    An unknown category raises `InputError`, with the message that `describe_unknown` returns for its first index.
    """
    category_indices, unique_categories = pd.factorize(categories)
    agent_types = [classify_category(category) for category in unique_categories]
    if None in agent_types:
        raise InputError(describe_unknown(int(np.argmax(category_indices == agent_types.index(None)))))
    is_excluded = np.array([is_category_excluded(category) for category in unique_categories], dtype=bool)
    return np.array(agent_types, dtype=np.int8)[category_indices], is_excluded[category_indices]
