"""The adapter for models that take a table of tracks in the world frame."""

import numpy as np
import pytest

from leaksim.errors import PluginError
from leaksim.models import ConstantVelocity, FromTracks, Prediction, wrap_with_validation
from leaksim.plans import constant_acceleration
from leaksim.portable.prediction import compute_mean_positions
from leaksim.rollout import RolloutConfig
from leaksim.scenes import open_source


@pytest.fixture(scope="module")
def inputs():
    """Two scenes in which the ego's frame is rotated and translated from the world's."""
    source = open_source("bend")
    simulator = RolloutConfig.create(source.config).create_simulator(source.build(source.names("val", 2)))
    while np.abs(simulator.history().pose[:, 2]).min() < 0.2:
        simulator.step()
    history = simulator.history()
    return history, constant_acceleration(history, [-2.0, 1.0]).poses(history)


def extrapolate_tracks(tracks, plan):
    times_s = 0.5 * np.arange(1, plan.shape[-2] + 1)[:, None]
    present = tracks[tracks["step"] == tracks["step"].max()]
    positions, velocities = (np.column_stack([present[name] for name in names]) for names in (("x", "y"), ("vx", "vy")))
    return dict(zip(present["track"], positions[:, None] + velocities[:, None] * times_s, strict=True))


@pytest.mark.parametrize("as_frame", [True, False])
def test_world_frame_extrapolation_matches_constant_velocity(inputs, as_frame):
    actual = FromTracks(extrapolate_tracks, as_frame=as_frame).predict(*inputs)
    np.testing.assert_allclose(actual, ConstantVelocity().predict(*inputs), atol=1e-9)


def test_function_receives_the_ego_its_plan_the_map_and_the_seed(inputs):
    history, plans, calls = *inputs, []

    def record_inputs(tracks, plan, vector_map, seed):
        calls.append((tracks.copy(), plan.copy(), vector_map, seed))
        futures = extrapolate_tracks(tracks, plan)
        tracks["x"] += 1.0
        return futures

    FromTracks(record_inputs).predict(history, plans)
    tracks, plan, vector_map, seed = calls[1]
    ego_row = tracks.query("track == 'ego'").iloc[-1]
    np.testing.assert_allclose(ego_row[["x", "y", "time"]].astype(float), [*history.pose[0, :2], history.time[0]])
    assert np.hypot(*(plan[0, :2] - history.pose[0, :2])) == pytest.approx(0.5 * history.speed[0] + 0.125, abs=0.01)
    assert (vector_map, seed, set(tracks["category"])) == (history.maps[0].vector_map, history.seed[0], {"vehicle"})


@pytest.mark.parametrize("joint", [False, True])
def test_modes_and_headings_are_transformed(inputs, joint):
    def predict_modes(tracks, plans):
        return {
            track: Prediction(
                np.tile(future + np.array([[[3.0, 0]], [[-1.0, 0]]]), (len(plans), 1, 1, 1)),
                np.tile([0.25, 0.75], (len(plans), 1)),
                np.zeros((len(plans), 2, 6)),
            )
            for track, future in list(extrapolate_tracks(tracks, plans).items())[:2]  # the others are filled
        }

    prediction = wrap_with_validation(
        FromTracks(predict_modes, batch_plans=True, joint=joint, fill_missing=True)
    ).predict(*inputs)
    assert prediction.is_marginal != joint
    np.testing.assert_allclose(compute_mean_positions(prediction), ConstantVelocity().predict(*inputs), atol=1e-9)
    np.testing.assert_allclose(prediction.headings[:, 0, 0, 0, 0], -inputs[0].pose[:, 2])


def test_missing_track_is_an_error_unless_it_is_filled(inputs):
    with pytest.raises(PluginError, match=r"no future for track .*fill_missing.*val-00000"):
        FromTracks(lambda tracks, plan: {}).predict(*inputs)
    actual = FromTracks(lambda tracks, plan: {}, fill_missing=True).predict(*inputs)
    np.testing.assert_allclose(actual, ConstantVelocity().predict(*inputs), atol=1e-9)


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda tracks, plan: plan, "mapping from track names"),
        (lambda tracks, plan: {7: plan[:, :2]}, "future for 7"),
        (lambda tracks, plan: dict.fromkeys(tracks["track"], plan), "positions of shape"),
        (lambda tracks, plan: dict.fromkeys(tracks["track"], 1.0), "positions of shape"),
    ],
)
def test_invalid_futures_are_rejected(inputs, function, expected_message):
    with pytest.raises(PluginError, match=expected_message):
        FromTracks(function, fill_missing=True).predict(*inputs)
