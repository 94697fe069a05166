"""The relation `pedestrian` and the check `pedestrian motion`, with planted faults."""

import numpy as np
import pandas as pd
import pytest

from leaksim.leakage.beta import get_beta_row
from leaksim.log_options import LogOptions
from leaksim.models import ConstantVelocity, Oracle
from leaksim.scenes import Scenario
from leaksim.sim import AgentType, Simulator
from leaksim.sim.agent_roles import ROLE_NAMES, classify_agent_roles
from leaksim.studies import leak

OPTIONS = {"scenario": "crosswalk", "episodes": 8, "every": 2, "closed_loop": False, "search_budget": 0}
TIMES_S = 0.5 * np.arange(1, 7)


class PedestrianLeak:
    """Constant velocity, with each selected pedestrian displaced by `beta` per metre of the ego's progress."""

    def __init__(self, beta, is_standing=False):
        self.beta, self.is_standing = beta, is_standing

    def predict(self, history, plans):
        speeds = np.linalg.norm(history.velocity(), axis=-1)
        is_selected = (history.agent_types == AgentType.PEDESTRIAN) & ((speeds < 0.1) == self.is_standing)
        heading = history.agents[:, :, -1, 2] + self.is_standing * np.pi / 2
        directions = np.stack([np.cos(heading), np.sin(heading)], axis=-1) * is_selected[..., None]
        gain_m = plans[..., 0] - history.speed[:, None, None] * TIMES_S
        shifts = self.beta * gain_m[:, :, None, :, None] * directions[:, None, :, None]
        return ConstantVelocity().predict(history, plans) + shifts


class WaitingPedestrians:
    """The oracle, except that pedestrians stand still under a plan that gains 3 m on constant speed."""

    privileged = True

    def predict(self, history, plans):
        is_faster = plans[:, :, -1, 0] > 3 * history.speed[:, None] + 3
        is_waiting = is_faster[..., None] & (history.agent_types == AgentType.PEDESTRIAN)[:, None]
        current_positions = history.agents[:, None, :, -1:, :2]
        return np.where(is_waiting[..., None, None], current_positions, Oracle().predict(history, plans))


class NoisyPedestrians:
    """Constant velocity, with seeded noise on pedestrians that is independent between plans."""

    def predict(self, history, plans):
        positions = np.array(ConstantVelocity().predict(history, plans))
        for row, plan in np.ndindex(plans.shape[:2]):
            rng = np.random.default_rng([history.seed[row], round(1e6 * np.abs(plans[row, plan]).sum())])
            positions[row, plan, history.agent_types[row] == AgentType.PEDESTRIAN] += 0.15 * rng.normal(size=2)
        return positions


def get_pedestrian_outcome(run):
    return run.checks.set_index("check").loc["pedestrian motion", "outcome"]


@pytest.mark.parametrize("beta", [-0.3, 0.1])
def test_planted_pedestrian_beta_is_recovered(beta):
    run = leak(PedestrianLeak(beta), **OPTIONS)
    for row in run.leak.query("relation == 'pedestrian'").itertuples():
        assert (row.beta, row.true_beta) == pytest.approx((beta, 0))
    assert get_beta_row(run.leak, "probe", "pedestrian", 3).scenes == 8
    assert get_beta_row(run.leak, "probe", "lead", 3).beta == 0
    assert "crossing" not in set(run.leak["relation"])
    assert run.summary["verdict"][0] == "leaks"


@pytest.mark.parametrize("model", [WaitingPedestrians(), PedestrianLeak(0.2, is_standing=True)])
def test_moved_pedestrians_are_a_leak(model):
    summary = leak(model, **OPTIONS).summary.iloc[0]
    assert (summary["verdict"], summary["deciding_check"]) == ("leaks", "pedestrian motion")
    assert "moves pedestrians" in summary["text"]


def test_search_finds_waiting_pedestrians():
    counterexamples = leak(WaitingPedestrians(), **OPTIONS | {"search_budget": 34}).counterexamples
    tracks = counterexamples.query("objective == 'false motion'")["track"]
    assert len(tracks)
    assert tracks.str.contains("north|south").all()


@pytest.mark.parametrize("model", ["oracle", "constant-velocity"])
def test_sound_model_has_no_pedestrian_motion(model):
    check = leak(model, **OPTIONS).checks.set_index("check").loc["pedestrian motion"]
    assert (check["value"], check["scenes"]) == (0, 8)


def test_sampling_noise_on_pedestrians_is_not_a_leak():
    assert get_pedestrian_outcome(leak(NoisyPedestrians(), draws=1, **OPTIONS)) == "inconclusive"


@pytest.mark.parametrize("traffic", ["replay", "reactive"])
def test_pedestrians_in_a_log_are_reported_and_not_judged(tmp_path, traffic):
    rows = ["scene,time,track,x,y,heading,length,width,category"]
    for scene, time_s in np.ndindex(8, 20):
        rows.append(f"s{scene},{time_s / 2},ego,{4 * time_s},0,0,4.5,1.9,car")
        rows.append(f"s{scene},{time_s / 2},lead,{20 + 4 * time_s},0,0,4.5,1.9,car")
        rows.append(f"s{scene},{time_s / 2},walker,{40 + scene + 0.7 * time_s},-3,0,0.7,0.7,pedestrian")
    (path := tmp_path / "log.csv").write_text("\n".join(rows))
    options = LogOptions(traffic=traffic)
    run = leak(PedestrianLeak(-0.3), data=path, options=options, closed_loop=False, search_budget=0)
    row = get_beta_row(run.leak, "probe", "pedestrian", 1)
    assert row.beta == pytest.approx(-0.3)
    assert np.isnan(row.true_beta)
    assert get_pedestrian_outcome(run) == "not tested"
    assert run.summary["verdict"][0] != "leaks"
    assert "The pedestrians' β is -0.30" in run.summary["text"][0]


def test_pedestrian_beta_keeps_its_sign_on_a_turn():
    """The ego turns 36° per second, so at 3 s a faster plan ends further back in the ego frame."""

    class PathLengthLeak:
        def predict(self, history, plans):
            steps = np.diff(plans[..., :2], axis=2, prepend=0.0)
            path_length_m = np.linalg.norm(steps, axis=-1).cumsum(axis=2)
            heading = history.agents[:, None, :, -1:, 2]
            shifts = -0.3 * path_length_m[:, :, None, :, None] * np.stack([np.cos(heading), np.sin(heading)], axis=-1)
            return ConstantVelocity().predict(history, plans) + shifts

    times_s = 0.5 * np.arange(18)
    angles = times_s * 5 / 8
    ego = {"track": "ego", "x": 8 * np.sin(angles), "y": 8 - 8 * np.cos(angles), "heading": angles, "category": "car"}
    walker = {"track": "walker", "x": times_s, "y": -12.0, "heading": 0.0, "category": "pedestrian"}
    tracks = pd.concat(pd.DataFrame(track | {"time": times_s, "length": 4.5, "width": 1.9}) for track in (ego, walker))
    run = leak(PathLengthLeak(), data=tracks, closed_loop=False, search_budget=0)
    np.testing.assert_allclose(run.leak.query("relation == 'pedestrian'")["beta"], -0.3, atol=0.03)


@pytest.mark.parametrize(
    ("agent_type", "expected_role"), [("pedestrian", "pedestrian"), ("static_object", "parked"), ("cyclist", "lead")]
)
def test_role_of_agent_ahead_in_lane_depends_on_type(agent_type, expected_role):
    text = f'drivers.a.desired_speed = 1\nego.driver = "a"\nvehicles = [{{name="b", station=20, type="{agent_type}"}}]'
    simulator = Simulator(Scenario(text).build(["x"]), 2.0)
    assert ROLE_NAMES[classify_agent_roles(simulator.history(), simulator.true_futures())[0, 0]] == expected_role
