import sys
from functools import partial
from types import ModuleType
from typing import get_protocol_members

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.portable.vector_map import LazyMap, VectorMap
from leaksim.scenes.logs import open_log, read_tracks, registry, write_track_table
from leaksim.scenes.logs.raw_tracks import RawTracks
from tests.scenes.logs.tracks import make_table, make_track


@pytest.fixture
def toy_log_path(tmp_path, monkeypatch):
    """A log in a registered toy format: a `.toy` file with the ego's speed, and a `.map` file with one lane line."""

    def find_inputs(path):
        return [path] if path.suffix == ".toy" else []

    def read_inputs(input_paths, source_name, options):
        for path in input_paths:
            ego = make_track("ego", speed=float(path.read_text()))
            frame = make_table(
                ego, scene=path.stem, split="", category="", location="", sample_token="", z=np.nan, agent_type=0
            )
            yield RawTracks(
                frame, source_name, 1.0, maps={path.stem: LazyMap(partial(read_map, path.with_suffix(".map")), "toy")}
            )

    def read_map(map_path):
        return VectorMap(lane_boundaries=(np.loadtxt(map_path),))

    reader = ModuleType("toy_reader")
    reader.FORMAT_DESCRIPTION = "a toy log (*.toy)"
    reader.find_inputs, reader.read_inputs = find_inputs, read_inputs
    monkeypatch.setitem(sys.modules, "toy_reader", reader)
    monkeypatch.setattr(registry, "READER_MODULES", ("toy_reader", *registry.READER_MODULES))
    (tmp_path / "drive.toy").write_text("8")
    (tmp_path / "drive.map").write_text("0 2\n80 2\n")
    return tmp_path / "drive.toy"


def test_registered_reader_provides_tracks_and_map(toy_log_path):
    log = open_log(toy_log_path)
    assert (log.names("val"), log.rear_axle) == (["drive"], 1.0)
    assert log.build(["drive"]).tick_values[0, -1] == pytest.approx(80)
    assert [line.tolist() for line in log.get_map("drive").lane_boundaries] == [[[0, 2], [80, 2]]]
    write_track_table(read_tracks(toy_log_path), toy_log_path.with_suffix(".csv"))
    assert open_log(toy_log_path.with_suffix(".csv")).build(["drive"]).tick_values[0, -1] == pytest.approx(80)


def test_registered_reader_rejects_track_table_options(toy_log_path):
    with pytest.raises(InputError, match="--time-unit applies only to track tables"):
        open_log(toy_log_path, LogOptions(time_unit="ms"))


def test_unsupported_format_error_lists_every_reader(toy_log_path):
    with pytest.raises(InputError, match=r"expected a toy log .* nuScenes root .* Argoverse 2 .* track table"):
        open_log(toy_log_path.parent)


@pytest.mark.parametrize("module_name", registry.READER_MODULES)
def test_builtin_reader_implements_interface(module_name):
    reader = registry.load_reader(module_name)
    assert isinstance(reader.FORMAT_DESCRIPTION, str)
    protocol = registry.StreamedReader if registry.is_streamed(module_name) else registry.LogReader
    assert all(hasattr(reader, name) for name in get_protocol_members(protocol))
