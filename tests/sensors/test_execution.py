"""The execution of a plan, and the verdicts on models that execute it incompletely."""

import numpy as np
import pandas as pd
import pytest

from leaksim.leakage.beta import compute_beta_table, compute_scene_betas
from leaksim.leakage.verdict import compute_verdict
from leaksim.sensors import answer_all, open_exchange
from leaksim.sensors.answers import read_answer
from leaksim.sensors.execution import PLAN_PAIR_COLUMNS, estimate_stationary_betas
from leaksim.sensors.probe_readings import measure_probe_execution
from leaksim.sensors.score_checks import evaluate_sensor_checks
from leaksim.studies import score_answers
from tests.sensors.helpers import answer_and_score, create_stand_in

SCENE_NAMES = [f"scene {index}" for index in range(12)]
CRASH, SLOWER = ("crash", "faster"), ("probe", "slower")
MINORITY = np.repeat([1.0, 0.0], [5, 7])


def decide_verdict(measurements):
    """Return the verdict for `measurements`: by plan, the lead's β, the parked vehicles' β and odometry's execution.

    Each is a scalar or has a value per scene, and is NaN where it was not measured.
    """
    reading_tables, execution_tables = [], []
    for (protocol, plans), (lead_beta, parked_beta, execution) in measurements.items():
        pairs = pd.DataFrame({"scene": SCENE_NAMES, "time": 2.0, "protocol": protocol, "plans": plans})
        execution_tables.append(pairs.assign(execution=execution))
        ego_shift_m, horizon_s = (6.0, np.nan) if protocol == "crash" else (-3.0, 2.0)
        for relation, beta in (("lead", lead_beta), ("parked", parked_beta)):
            columns = {"ego_shift": ego_shift_m, "vehicle_shift": np.multiply(beta, ego_shift_m), "true_shift": 0.0}
            reading_tables.append(pairs.assign(relation=relation, horizon=horizon_s, **columns))
    readings = pd.concat(reading_tables, ignore_index=True).dropna(subset="vehicle_shift")
    executions = pd.concat(execution_tables)[[*PLAN_PAIR_COLUMNS, "execution"]]
    cases = execution_tables[0][["scene", "time"]].assign(
        crash_seen=1.0 * np.less(measurements[CRASH][0], 0.2), baseline_crash_seen=1.0
    )
    beta_table = compute_beta_table(compute_scene_betas(readings).assign(model="model", repair="none"))
    statistics = {"execution": execution_tables[0]["execution"].median()}
    checks = evaluate_sensor_checks(
        readings, cases, estimate_stationary_betas(readings, executions), beta_table, statistics
    )
    return compute_verdict(checks, statistics)


@pytest.mark.parametrize(
    ("measurements", "verdict_name", "text"),
    [
        ({CRASH: (0, 0, 1), SLOWER: (0, 0, 1)}, "no leak found", ""),
        ({CRASH: (0.25, 0, 1)}, "leaks", "crash protocol"),
        ({CRASH: (0.25, 0.25, 1.1)}, "inconclusive", "incomplete execution"),
        ({CRASH: (0.25, np.nan, np.linspace(0.6, 1.3, 12))}, "inconclusive", "incomplete execution"),
        ({CRASH: (-0.25, np.nan, 1.25)}, "inconclusive", "excessive execution"),
        ({CRASH: (1, np.nan, np.nan)}, "inconclusive", "confirm the execution"),
        ({CRASH: (0, 0, 1), SLOWER: (1, 0, np.nan)}, "leaks", "slower plans"),
        ({CRASH: (0, 0, 1), SLOWER: (1, 1, np.nan)}, "inconclusive", "incomplete execution"),
        ({CRASH: (0, 0, 1), SLOWER: (1, np.nan, 0)}, "inconclusive", "incomplete execution"),
        ({CRASH: (MINORITY, np.nan, 1)}, "leaks", "false motion"),
        ({CRASH: (MINORITY, np.nan, 1 - MINORITY)}, "inconclusive", ""),
    ],
)
def test_leak_verdict_requires_confirmed_execution(measurements, verdict_name, text):
    verdict = decide_verdict(measurements)
    assert verdict.name == verdict_name and text in verdict.text


def test_low_execution_is_inconclusive(exchange_factory):
    directory = exchange_factory("vista", 1)
    row = answer_and_score(directory, create_stand_in(directory, 0.0, 0.4)).summary.iloc[0]
    assert (row["verdict"], row["execution"]) == ("inconclusive", pytest.approx(0.4, abs=0.08))
    assert "executes only" in row["text"]


def test_incomplete_execution_is_measured_with_depth_and_is_not_a_leak(exchange_factory):
    directory = exchange_factory("omninwm")
    row = answer_and_score(directory, create_stand_in(directory, 0.0, 0.75)).summary.iloc[0]
    assert [row["beta"], row["execution"]] == pytest.approx([0.25, 0.75], abs=0.03)
    assert row["verdict"] == "inconclusive" and "incomplete execution may explain it" in row["text"]


def answer_without_braking(directory):
    """Answer the requests in `directory` with a stand-in that has no leak and ignores the slower probe."""
    ignoring, correct = create_stand_in(directory, 0.0, 0.0), create_stand_in(directory, 0.0)
    answer_all(directory, lambda request: (ignoring if "slower" in request["id"] else correct)(request), repair=False)


def test_parked_vehicles_show_an_ignored_slower_probe(exchange_factory):
    answer_without_braking(directory := exchange_factory("i2-world", 2, probe_windows=1))
    parked_row = score_answers(directory).leak.query("relation == 'parked' and plans == 'slower' and horizon == 3")
    assert parked_row["beta"].tolist() == pytest.approx([1], abs=0.1)


def test_odometry_shows_an_ignored_slower_probe(exchange_factory):
    answer_without_braking(directory := exchange_factory("vista", 1, probe_windows=1))
    exchange = open_exchange(directory)
    case = exchange.read_case(1)
    answers = {
        plan_index: read_answer(exchange.get_answer_path(1, plan_index), exchange.get_request_key(1, plan_index), case)
        for plan_index in range(3)
    }
    assert measure_probe_execution(case, answers, "slower") == (pytest.approx(0, abs=0.1), "")
