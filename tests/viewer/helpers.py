"""Helpers for the viewer's tests."""

from pathlib import Path

from leaksim.rollout import RolloutConfig, run_closed_loop
from leaksim.scenes import open_source
from leaksim.viewer.application import create_session
from leaksim.viewer.config import ViewerConfig

PLUGIN_PATH = Path(__file__).with_name("leak_plugin.py")
PLUGIN_NAME = f"{PLUGIN_PATH}:CountingLeakModel"


def create_computed_session(**options):
    """Return the session for `ViewerConfig(**options)`, after running its pending jobs."""
    session = create_session(ViewerConfig(**options))
    session.run_pending_jobs()
    return session


def create_session_at_start(**options):
    """Return the session of a recording with `options`, which has computed only the decisions up to its start."""
    return create_computed_session(record=Path("unwritten.png"), **options)


def run_first_paper_scene(model):
    """Return the trace of `model` in the viewer's default scene, computed without the viewer."""
    source = open_source()
    return run_closed_loop(source.build(["val-00000"]), RolloutConfig.create(source.config), model)
