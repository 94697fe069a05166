"""The metadata of a clip, which a log holds instead of its rows."""

import msgspec

from leaksim.portable.vector_map import compute_arc_lengths
from leaksim.scenes.logs.clips import ROW_POSITION, ROW_TIME, Clip, compute_tick_range
from leaksim.scenes.logs.ego_route import MAX_LANE_EXTENSION_M, ROUTE_POINT_SPACING_M

_BYTES_PER_TICK_VALUE = 9  # a float64 and its mask
_BYTES_PER_PATH_POINT = 48
_BYTES_PER_AGENT = 5000  # its parameters and state, and its slice of the prediction array


class ClipInfo(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A clip without its rows. `Clip` documents the fields that it shares."""

    name: str
    scene: str
    split: str
    location: str
    identity: str
    rear_axle_offset_m: float
    last_tick: int
    size_bytes: int
    """The approximate memory that the clip needs in a running batch."""
    has_lead: bool | None
    """Whether the ego has a lead vehicle at some decision, or None if that was not computed."""


def describe_clip(clip: Clip, has_lead: bool | None = None) -> ClipInfo:
    """Return the metadata of `clip`, with the given `has_lead`."""
    end_times_s = clip.last_rows[:, ROW_TIME]
    first_ticks, last_ticks = compute_tick_range(clip.first_rows[:, ROW_TIME], end_times_s, end_times_s[0])
    agent_count = len(clip.track_names)
    route_length_m = compute_arc_lengths(clip.ego_rows[:, ROW_POSITION])[-1] + MAX_LANE_EXTENSION_M
    point_count = len(clip.rows) - len(clip.ego_rows) + 2 * agent_count + route_length_m / ROUTE_POINT_SPACING_M
    size_bytes = (
        _BYTES_PER_TICK_VALUE * (last_ticks - first_ticks + 1).sum()
        + _BYTES_PER_PATH_POINT * point_count
        + _BYTES_PER_AGENT * agent_count
    )
    return ClipInfo(
        name=clip.name,
        scene=clip.scene,
        split=clip.split,
        location=clip.location,
        identity=clip.identity,
        rear_axle_offset_m=clip.rear_axle_offset_m,
        last_tick=int(last_ticks[0]),
        size_bytes=int(size_bytes),
        has_lead=has_lead,
    )
