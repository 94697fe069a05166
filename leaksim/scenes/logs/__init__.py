"""Driving logs: nuScenes, Waymo, Argoverse 2, INTERACTION and track tables, replayed as scenes."""

from leaksim.scenes.logs.conversion import read_tracks, write_track_table
from leaksim.scenes.logs.loading import open_log
from leaksim.scenes.logs.source import Log

__all__ = ["Log", "open_log", "read_tracks", "write_track_table"]
