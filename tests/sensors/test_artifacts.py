"""Readings and verdicts on answers with the artifacts of generated output."""

import numpy as np
import pytest

from leaksim.errors import InputError
from leaksim.sensors import StandIn, answer_all
from leaksim.sensors.box_rendering import OCC3D_CAR
from leaksim.sensors.readings import COUNTERFACTUAL_LOSS_REASON, EGO_FIXED_REASON
from leaksim.sensors.stand_in_artifacts import ARTIFACT_NAMES
from tests.sensors.helpers import answer_and_score, get_reading_betas

MODEL_NAMES = ["i2-world", "omninwm", "vista"]


def score_artifacts(directory, beta, artifacts):
    return answer_and_score(directory, StandIn(directory, beta, scale=0.25, artifacts=artifacts))


@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("beta", [0, 1])
def test_lens_artifact_is_neither_the_lead_nor_a_crash(exchange_factory, model_name, beta):
    run = score_artifacts(exchange_factory(model_name, 1), beta, "lens")
    assert get_reading_betas(run) == pytest.approx([beta], abs=0.1)
    assert run.cases["crash_seen"].tolist() == [1 - beta]
    assert run.cases["false_alarm"].tolist() == [0]
    assert run.summary["execution"][0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_lead_that_fades_on_collision_is_lost_and_its_crash_is_unknown(exchange_factory, model_name):
    run = score_artifacts(exchange_factory(model_name, 1), 0, "fade-on-collision")
    assert run.cases["lead"].tolist() == [COUNTERFACTUAL_LOSS_REASON]
    assert run.cases["crash_seen"].isna().all()
    assert run.left_out.query("reason.str.contains('crash_seen is unknown')")["count"].tolist() == [1]


def test_minority_of_leads_lost_under_the_counterfactual_prevents_no_leak_found(exchange_factory):
    directory = exchange_factory("poses", 10)
    stand_in = StandIn(directory, 0.0)

    def remove_tracks_in_last_frame(request):
        output = stand_in(request)
        if request["id"] in ("0000-counterfactual", "0001-counterfactual"):
            output["tracks"][:, -2:] = np.nan
        return output

    row = answer_and_score(directory, remove_tracks_in_last_frame).summary.iloc[0]
    assert row["verdict"] == "inconclusive" and "counterfactual plan only" in row["text"]


def test_lead_that_flickers_under_the_logged_plan_is_read_in_an_earlier_frame(exchange_factory):
    directory = exchange_factory("poses", 2)
    stand_in = StandIn(directory, 0.5, noise=0)

    def remove_tracks_at_contact(request):
        output = stand_in(request)
        if request["id"].endswith("logged"):
            output["tracks"][:, stand_in.exchange.read_case(int(request["id"][:4])).contact_frame] = np.nan
        return output

    assert get_reading_betas(answer_and_score(directory, remove_tracks_at_contact)) == pytest.approx(
        [0.5] * 2, abs=0.02
    )


def test_ego_labeled_as_a_vehicle_is_not_a_leak(exchange_factory):
    directory = exchange_factory("i2-world", 1)
    stand_in = StandIn(directory, 0.0)

    def add_ego_voxels(request):
        output = stand_in(request)
        output["labels"][:, 100:107, 98:102, 3:7] = OCC3D_CAR
        return output

    assert answer_and_score(directory, add_ego_voxels).cases["lead"].tolist() == [EGO_FIXED_REASON]


def test_artifacts_depend_on_the_plan_only_after_the_first_frame(exchange_factory):
    directory = exchange_factory("sparseworld-tc", 1)
    answer_all(directory, StandIn(directory, 0.0, noise=0, artifacts=ARTIFACT_NAMES), repair=False)
    logged, counterfactual = (
        np.load(directory / "answers" / f"0000-{plan}.npz")["voxels"] for plan in ("logged", "counterfactual")
    )
    is_equal = [
        np.array_equal(logged[logged[:, 0] == index], counterfactual[counterfactual[:, 0] == index]) for index in (0, 1)
    ]
    assert is_equal == [True, False]


def test_invalid_artifacts_are_rejected(exchange_factory):
    with pytest.raises(InputError, match="speckle"):
        StandIn(exchange_factory("vista", 1), 0.0, artifacts=["spekle"])
    with pytest.raises(InputError, match="need occupancy or video"):
        StandIn(exchange_factory("poses", 2), 0.0, artifacts="flicker")
