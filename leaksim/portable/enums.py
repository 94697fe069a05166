"""The enumerations in a model's input."""

from enum import IntEnum


class AgentType(IntEnum):
    """What kind of road user an agent is."""

    VEHICLE = 0
    PEDESTRIAN = 1
    CYCLIST = 2
    """A bicycle, scooter or motorcycle with its rider."""
    STATIC_OBJECT = 3
    """A barrier, cone, parked bicycle or other obstacle that does not move by itself."""


class MapElementType(IntEnum):
    """What a map polyline represents."""

    LANE_CENTERLINE = 0
    LANE_BOUNDARY = 1
    ROAD_BOUNDARY = 2
    CROSSWALK = 3
    STOP_LINE = 4


class SignalState(IntEnum):
    """What a signal shows to one lane. An arrow counts as its colour."""

    UNKNOWN = 0
    GREEN = 1
    YELLOW = 2
    RED = 3
    FLASHING_YELLOW = 4
    FLASHING_RED = 5
