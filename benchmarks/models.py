"""Benchmarks of one dose's closed-loop rollout, of training, and of one planner decision.

The baseline of the first two approximates the paper's scripts: a standard transformer of the paper's size on random
inputs. Only the row for leaksim's transformer compares equal networks.
"""

import tempfile
import time
import warnings
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from measure import BenchmarkResult, measure_min_time, print_results

from leaksim.experiments import closed_loop_study
from leaksim.experiments.decision_recording import DecisionRecorder
from leaksim.models import Dose, References, load_dose_models
from leaksim.planning import SamplingPlanner
from leaksim.portable.prediction import ModelOutput
from leaksim.rollout import RolloutConfig, compute_episode_metrics, query_planner, run_closed_loop
from leaksim.runs import run_writer, workers
from leaksim.scenes import open_scenario
from leaksim.sim import History
from leaksim.studies import sweep
from leaksim.units import FloatArray

EMBEDDING_SIZE = 128
TOKEN_COUNT = 25
RELEASE_PAIR_COUNT = 150_020


def create_baseline_transformer(batch_size: int) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    """Return the network, `batch_size` random inputs, and a padding mask that leaves five or six valid tokens."""
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(EMBEDDING_SIZE, 4, 256, batch_first=True)
    padding_mask = torch.arange(TOKEN_COUNT) >= torch.randint(5, 7, (batch_size, 1))
    return torch.nn.TransformerEncoder(layer, 3), torch.randn(batch_size, TOKEN_COUNT, EMBEDDING_SIZE), padding_mask


def benchmark_doses() -> list[BenchmarkResult]:
    network, tokens, padding_mask = create_baseline_transformer(150 * 11)
    network.eval()

    def run_baseline_decision() -> None:
        with torch.inference_mode(), warnings.catch_warnings(action="ignore"):  # torch warns about nested tensors
            for _ in range(7):
                network(tokens, src_key_padding_mask=padding_mask)

    baseline_s = 80 * measure_min_time(run_baseline_decision, repeat_count=2)
    source = open_scenario("paper")

    def run_episodes(network_name: str) -> None:
        model = Dose(*load_dose_models(None, None, References(source, network=network_name)), 0.5)
        scenes = source.build(source.names("val", 150))
        compute_episode_metrics(run_closed_loop(scenes, RolloutConfig.create(source.config), model))

    transformer_s = measure_min_time(partial(run_episodes, "transformer"), repeat_count=1)
    rollout_s = measure_min_time(partial(run_episodes, "mlp"))
    sweep_s = measure_min_time(lambda: sweep(0.5, model_seeds=0, baselines=False, workers=1, progress=False))
    same_network_result = BenchmarkResult(
        "One dose, 150 episodes, the same transformer",
        "the transformer stand-in",
        baseline_s / transformer_s,
        required=4,
        goal=10,
        detail=f"{transformer_s:.1f} s against {baseline_s:.0f} s",
    )
    mlp_result = BenchmarkResult(
        "One dose, 150 episodes, the MLP",
        "the transformer stand-in",
        baseline_s / rollout_s,
        required=200,
        goal=300,
        detail=(
            f"{rollout_s:.2f} s against {baseline_s:.0f} s. `sweep`, which adds β and intervals, takes "
            f"{sweep_s:.2f} s: {baseline_s / sweep_s:.0f} ×"
        ),
    )
    return [same_network_result, mlp_result]


class CountingModel:
    """A user's model that wraps `whole-plan`, and counts its calls and scene-plan pairs."""

    def __init__(self) -> None:
        self.network = References(open_scenario("paper")).get("whole-plan")
        self.call_count = self.pair_count = 0

    def predict(self, history: History, plans: FloatArray) -> ModelOutput:
        self.call_count += 1
        self.pair_count += plans.shape[0] * plans.shape[1]
        return self.network.predict(history, plans)


def benchmark_query_count() -> BenchmarkResult:
    sweep(1, model=(model := CountingModel()), baselines=False, progress=False)
    return BenchmarkResult(
        "Scene-plan pairs that a plug-in is asked for in `sweep(k=1, baselines=False)`",
        f"release 0.1.0's {RELEASE_PAIR_COUNT:,}",
        RELEASE_PAIR_COUNT / model.pair_count,
        required=2,
        goal=4,
        detail=f"{model.pair_count:,} pairs in {model.call_count:,} calls",
    )


def benchmark_diagnosis_overhead() -> BenchmarkResult:
    """Time a default sweep's events, trajectories and stored predictions, with `events.csv` and all chunk encoding."""
    durations_s = []

    def time_calls(module: ModuleType | type, name: str) -> Any:
        function = getattr(module, name)

        def call_and_time(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            if name != "write_run_table" or arguments[0].stem == "events":
                durations_s.append(time.perf_counter() - start)
            return result

        return mock.patch.object(module, name, call_and_time)

    sweep(episodes=5, progress=False)  # warm-up
    with ExitStack() as stack:
        for name in ("tabulate_events", "pack_trajectories", "select_stored_decisions"):
            stack.enter_context(time_calls(closed_loop_study, name))
        for name in ("add_decision", "build_records"):
            stack.enter_context(time_calls(DecisionRecorder, name))
        stack.enter_context(time_calls(workers, "serialize_result"))
        stack.enter_context(time_calls(run_writer, "write_run_table"))
        output_directory, start = stack.enter_context(tempfile.TemporaryDirectory()), time.perf_counter()
        sweep(out=output_directory, workers=1, progress=False)
        added_s, other_s = sum(durations_s), time.perf_counter() - start - sum(durations_s)
    workload = "Time that events, trajectories and stored predictions add to `sweep()`"
    detail = f"{added_s:.1f} s on top of {other_s:.1f} s"
    return BenchmarkResult(workload, "", 100 * added_s / other_s, "%", 10, lower_is_better=True, detail=detail)


def benchmark_training() -> BenchmarkResult:
    network, tokens, padding_mask = create_baseline_transformer(256)
    optimizer = torch.optim.AdamW(network.parameters())

    def run_baseline_step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.huber_loss(network(tokens, src_key_padding_mask=padding_mask), tokens).backward()
        optimizer.step()

    baseline_s = 20_000 * measure_min_time(run_baseline_step)
    References(open_scenario("paper"), progress=False, episodes=2, steps=2).fit("whole-plan")  # warm-up
    times_s = []
    for name in ("causal", "whole-plan"):  # each fit simulates its own 1,200 training episodes
        start = time.perf_counter()
        References(open_scenario("paper"), progress=False).fit(name)
        times_s.append(time.perf_counter() - start)
    training_s = max(times_s)
    return BenchmarkResult(
        "Training one reference model",
        "20,000 steps of the stand-in",
        baseline_s / training_s,
        required=500,
        goal=1000,
        detail=f"{training_s:.1f} s, logs included, against {baseline_s:,.0f} s",
    )


def benchmark_decision_latency() -> BenchmarkResult:
    source = open_scenario("paper")
    planner = SamplingPlanner()
    rollout_config = RolloutConfig.create(source.config)
    simulator = rollout_config.create_simulator(source.build(source.names("val", 1)))
    latencies_ms = {}
    for name in ("causal", "whole-plan"):
        run_decision = partial(query_planner, simulator, References(source).get(name), planner, rollout_config)
        latencies_ms[name] = 1e3 * measure_min_time(run_decision, call_count=200)
    return BenchmarkResult(
        "One decision, one scene",
        "",
        max(latencies_ms.values()),
        "ms",
        required=3,
        goal=1,
        lower_is_better=True,
        detail=", ".join(f"{name} {latency_ms:.2f} ms" for name, latency_ms in latencies_ms.items()),
    )


def run_benchmarks() -> list[BenchmarkResult]:
    torch.set_num_threads(1)
    return [
        *benchmark_doses(),
        benchmark_query_count(),
        benchmark_diagnosis_overhead(),
        benchmark_training(),
        benchmark_decision_latency(),
    ]


if __name__ == "__main__":
    print_results(run_benchmarks())
