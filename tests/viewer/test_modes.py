"""The viewer with a model that has several modes and its own rate."""

import numpy as np

from leaksim.studies import sweep
from leaksim.viewer.config import ViewerConfig
from leaksim.viewer.event_loop import render_frames
from leaksim.viewer.replay import create_replay_playlist
from tests.models.helpers import EXAMPLE_PLUGIN_DIRECTORY
from tests.models.multimodal import ShiftedModesModel
from tests.viewer.helpers import create_session_at_start


def render_first_frame(probabilities):
    model = ShiftedModesModel([[0, 0], [-7, 0]], probabilities)
    model.dt_s = 0.1
    session = create_session_at_start(model=model)
    frame = next(render_frames(session, (1280, 720), 20, 1)).copy()
    return session.timelines[0].steps[0].overlay, frame


def test_most_probable_mode_is_the_prediction_and_the_other_is_drawn():
    overlay, frame = render_first_frame([0.3, 0.7])
    np.testing.assert_allclose(
        (overlay.alternative_positions[:, 0] - overlay.predicted_positions)[..., 0], 7, atol=1e-4
    )
    np.testing.assert_allclose(overlay.mode_probabilities[0, :, 0], [0.7, 0.3])
    _, frame_without_mode = render_first_frame([0.0, 1.0])
    assert (frame != frame_without_mode).any(axis=-1).sum() > 500


def test_named_model_selects_its_arms_in_a_replay(tmp_path):
    spec = f"{EXAMPLE_PLUGIN_DIRECTORY}/follow_the_plan.py:FollowThePlan"
    options = {"model_args": ["a.beta=3", "b.beta=0"], "episodes": 1, "baselines": False, "progress": False}
    sweep(1, model={"a": spec, "b": spec}, out=tmp_path, **options)
    playlist = create_replay_playlist(ViewerConfig(tmp_path, model=f"b={spec}", model_args=["b.beta=0"]))
    assert playlist.load_episode(0).title.startswith("1 of 1 · b: k=1")
