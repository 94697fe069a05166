"""Single-core step time of the environments, against libsumo and highway-env: `python benchmarks/stepping.py`.

libsumo simulates 50 IDM vehicles on four lanes at 0.1 s per tick, and no positions are queried while it steps. It also
evaluates lane changes, tests every pair of vehicles in a lane for collision, and maintains routes. highway-env also
evaluates lane changes, steers each vehicle with a bicycle model, and tests all pairs for collision. leaksim does none
of that: it tests only the ego for collision. However, it gives each driver a reaction delay and noise, computes time to
collision at every tick, and computes an observation and a reward at every step.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from measure import BenchmarkResult, Timer, measure_interleaved, measure_min_time, print_results
lazy import libsumo
lazy import sumo

from leaksim.plans import constant_acceleration
from leaksim.units import DEFAULT_HORIZON_STEPS, SIM_DT_S, TICKS_PER_DECISION

ENV_ID = "leaksim:leaksim/Sim-v0"
VEHICLE_COUNT = 50
VEHICLE_TICKS_PER_STEP = (VEHICLE_COUNT + 1) * TICKS_PER_DECISION
"""The workload of one step of leaksim or highway-env, which simulate the ego in addition to `VEHICLE_COUNT`."""
LANE_COUNT = 4
CANDIDATE_COUNT = 15
VECTOR_ENV_COUNT = 256
FIRST_STEP_CODE = f"""
import gymnasium as gym
env = gym.make("{ENV_ID}")
env.reset(seed=0)
env.step(env.action_space.sample())
"""


@contextmanager
def start_sumo(directory: Path) -> Iterator[str]:
    """Start libsumo with its files in `directory`, and yield the path of a state saved after 10 s.

    The traffic matches `dense`, on a straight road that is too long for any vehicle to leave.
    """
    node_path, edge_path, network_path, route_path = (
        directory / f"road.{suffix}.xml" for suffix in ("nod", "edg", "net", "rou")
    )
    node_path.write_text('<nodes><node id="a" x="0" y="0"/><node id="b" x="100000" y="0"/></nodes>')
    edge_path.write_text(f'<edges><edge id="road" from="a" to="b" numLanes="{LANE_COUNT}" speed="20"/></edges>')
    netconvert = Path(sumo.SUMO_HOME) / "bin" / "netconvert"
    subprocess.run([netconvert, "-n", node_path, "-e", edge_path, "-o", network_path], check=True, capture_output=True)
    vehicles_xml = "".join(
        f'<vehicle id="{i}" type="idm" route="r" depart="0" departLane="{i % LANE_COUNT}" '
        f'departPos="{600 - 40 * (i // LANE_COUNT)}" departSpeed="15"/>'
        for i in range(VEHICLE_COUNT)
    )
    route_path.write_text(
        '<routes><vType id="idm" carFollowModel="IDM" length="4.5"/><route id="r" edges="road"/>'
        f"{vehicles_xml}</routes>"
    )
    libsumo.start(
        ["sumo", "-n", str(network_path), "-r", str(route_path), "--step-length", str(SIM_DT_S), "--no-step-log"]
    )
    try:
        libsumo.simulationStep(10.0)
        state_path = str(directory / "state.xml")
        libsumo.simulation.saveState(state_path)
        yield state_path
        assert libsumo.vehicle.getIDCount() == VEHICLE_COUNT
    finally:
        libsumo.close()


def measure_sumo_vehicle_tick(state_path: str, tick_count: int = 400) -> float:
    """Return libsumo's time in s per vehicle-tick, over `tick_count` ticks (about one episode) from `state_path`."""
    libsumo.simulation.loadState(state_path)
    start = time.perf_counter()
    for _ in range(tick_count):
        libsumo.simulationStep()
    return (time.perf_counter() - start) / (tick_count * VEHICLE_COUNT)


def run_sumo_rollouts(state_path: str) -> None:
    """Emulate `true_futures`: roll out each candidate from `state_path`, and query all positions at each step."""
    for acceleration in np.linspace(-4, 2, CANDIDATE_COUNT):
        libsumo.simulation.loadState(state_path)
        libsumo.vehicle.setAcceleration("25", acceleration, DEFAULT_HORIZON_STEPS * TICKS_PER_DECISION * SIM_DT_S)
        vehicle_ids = libsumo.vehicle.getIDList()
        for _ in range(DEFAULT_HORIZON_STEPS):
            for _ in range(TICKS_PER_DECISION):
                libsumo.simulationStep()
            for vehicle_id in vehicle_ids:
                libsumo.vehicle.getPosition(vehicle_id)


def create_step_timer(env: gym.Env[Any, Any], step_count: int, include_resets: bool = True) -> Timer:
    """Return a timer of the mean step of `env` over `step_count` random actions. `include_resets` also times resets."""
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(step_count)]
    env.reset(seed=0)
    env.step(actions[0])

    def measure_step_time() -> float:
        start = time.perf_counter()
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                reset_start = time.perf_counter()
                env.reset()
                if not include_resets:
                    start += time.perf_counter() - reset_start
        return (time.perf_counter() - start) / step_count

    return measure_step_time


def create_vector_step_timer(step_count: int, include_resets: bool) -> Timer:
    """Return a timer of the vector environment's mean step per environment, over `step_count` random actions.

    `include_resets` also times resets.
    """
    envs = gym.make_vec(ENV_ID, VECTOR_ENV_COUNT, autoreset_mode="NextStep" if include_resets else "Disabled")
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(step_count)]
    envs.reset(seed=0)

    def measure_step_time() -> float:
        total_s = 0.0
        env_step_count = step_count * VECTOR_ENV_COUNT
        for action in actions:
            start = time.perf_counter()
            _, _, terminated, truncated, _ = envs.step(action)
            total_s += time.perf_counter() - start
            done_mask = terminated | truncated
            if include_resets:
                env_step_count -= int(np.count_nonzero(done_mask))  # an autoreset does not count as a step
            elif done_mask.any():
                envs.reset(options={"reset_mask": done_mask})
        return total_s / env_step_count

    return measure_step_time


def measure_highway_vehicle_tick() -> float:
    """Return highway-env's time in s per vehicle-tick."""
    config = {
        "vehicles_count": VEHICLE_COUNT,
        "lanes_count": LANE_COUNT,
        "simulation_frequency": 10,
        "policy_frequency": 2,
    }
    timer = create_step_timer(gym.make("highway_env:highway-v0", config=config), 12)
    return min(timer() for _ in range(3)) / VEHICLE_TICKS_PER_STEP


def benchmark_against_other_simulators() -> list[BenchmarkResult]:
    step_env = gym.make(ENV_ID, scenario="dense")
    rollout_env: Any = gym.make(ENV_ID, scenario="dense").unwrapped
    rollout_env.reset(seed=0)
    plans = constant_acceleration(rollout_env.history(), np.linspace(-4, 2, CANDIDATE_COUNT))
    with tempfile.TemporaryDirectory() as directory, start_sumo(Path(directory)) as state_path:
        step_s, sumo_tick_s, rollout_s, sumo_rollout_s = measure_interleaved(
            create_step_timer(step_env, 4000),
            partial(measure_sumo_vehicle_tick, state_path),
            partial(measure_min_time, partial(rollout_env.true_futures, plans), repeat_count=1, call_count=50),
            partial(measure_min_time, partial(run_sumo_rollouts, state_path), repeat_count=1),
            round_count=20,
        )
    tick_s = step_s / VEHICLE_TICKS_PER_STEP
    highway_tick_s = measure_highway_vehicle_tick()
    step_workload = "`env.step` on `dense`, random actions, resets included"
    return [
        BenchmarkResult(
            f"`true_futures` on `dense`, {CANDIDATE_COUNT} candidates",
            "libsumo, reloading its state for each",
            sumo_rollout_s / rollout_s,
            required=30,
            goal=60,
            detail=f"{rollout_s * 1e3:.2f} ms against {sumo_rollout_s * 1e3:.0f} ms",
        ),
        BenchmarkResult(
            step_workload,
            "libsumo",
            sumo_tick_s / tick_s,
            required=20,
            goal=40,
            detail=(
                f"{1 / tick_s:,.0f} against {1 / sumo_tick_s:,.0f} vehicle-ticks a second; {step_s * 1e6:.1f} µs a step"
            ),
        ),
        BenchmarkResult(
            step_workload,
            "highway-env",
            highway_tick_s / tick_s,
            required=1000,
            detail=f"{1 / highway_tick_s:,.0f} vehicle-ticks a second",
        ),
    ]


def benchmark_vector_against_single() -> list[BenchmarkResult]:
    """Compare the vector and single environments, with and without resets.

    With resets, a round must span full episodes. Without them, shorter rounds are more likely to run while the machine
    is idle.
    """
    workload = f"The vector environment on `paper`, {VECTOR_ENV_COUNT} at once, for each environment step"
    rows = []
    for include_resets, step_count, required, goal in ((False, 40, None, None), (True, 160, 5, 10)):
        single_s, vector_s = measure_interleaved(
            create_step_timer(gym.make(ENV_ID), 50 * step_count, include_resets),
            create_vector_step_timer(step_count, include_resets),
            round_count=3200 // step_count,
        )
        rows.append(
            BenchmarkResult(
                f"{workload}, resets {'included' if include_resets else 'apart'}",
                "the single environment",
                single_s / vector_s,
                required=required,
                goal=goal,
                detail=f"{vector_s * 1e6:.2f} µs against {single_s * 1e6:.1f} µs",
            )
        )
    return rows


def benchmark_first_step() -> BenchmarkResult:
    run_process = partial(subprocess.run, [sys.executable, "-c", FIRST_STEP_CODE], check=True)
    time_s = measure_min_time(run_process, repeat_count=3)
    workload = "Import, `gym.make` and a first step, warm"
    return BenchmarkResult(workload, "", time_s, "s", required=1.5, goal=1, lower_is_better=True)


def run_benchmarks() -> list[BenchmarkResult]:
    return [*benchmark_against_other_simulators(), *benchmark_vector_against_single(), benchmark_first_step()]


if __name__ == "__main__":
    print_results(run_benchmarks())
