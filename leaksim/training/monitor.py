"""A quick leak measurement for a training loop."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
import torch

from leaksim.leakage.beta import compute_median_betas, select_readings
from leaksim.leakage.effects import get_known_effect_mask
from leaksim.leakage.probing import ProbeResult, ReadingCollector, query_model
from leaksim.log_options import LogOptions
from leaksim.models import FromTorch, WorldModel
from leaksim.models.validation import ValidatedModel
from leaksim.portable.adapters import configure_for_prediction
from leaksim.rollout import RolloutConfig
from leaksim.runs.config import ScenarioLike
from leaksim.runs.selection import SceneSelection
from leaksim.scenes import Source, open_source
from leaksim.scenes.sources import Split
from leaksim.sim.agent_roles import get_measured_mask
from leaksim.units import DEFAULT_HISTORY_STEPS, DEFAULT_HORIZON_STEPS, FloatArray

_FRAME_INTERVAL_S = 2.0
_TRAFFIC_SEED = 2**40
"""Gives a scenario's scenes other traffic than a dataset or a study with a usual seed has."""
_BETA_METRICS = frozendict(
    beta=("lead", 1, "beta"), follower_beta=("follower", 2, "beta"), true_follower_beta=("follower", 2, "true_beta")
)
"""The relation, the horizon in s and the column of each β."""


@contextmanager
def _fork_random_states() -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch for the block, and then restore them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    cuda_devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(cuda_devices):
            random.seed(0)
            np.random.seed(0)  # noqa: NPY002
            for generator in (torch.default_generator, *(torch.cuda.default_generators[i] for i in cuda_devices)):
                generator.manual_seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _sum_errors(probe: ProbeResult, source: Source) -> FloatArray:
    """Return the sum in m and the count, [2, 2], of the displacement errors and the effect errors of `probe`."""
    assert probe.truth is not None
    history, logged, predicted = probe.history, probe.logged, probe.predicted
    is_scored = logged.valid & (get_measured_mask(history) & ~logged.is_interpolated)[..., None]
    has_known_effect = get_known_effect_mask(history, logged, source.has_true_reactions, source.is_simulated)
    displacement_errors = np.linalg.norm(predicted[:, 0] - logged.positions[:, 0], axis=-1)[is_scored]
    errors = predicted - probe.truth.positions
    effect_errors = np.moveaxis(np.linalg.norm(errors[:, 1:] - errors[:, :1], axis=-1), 1, -1)
    effect_errors = effect_errors[is_scored & has_known_effect[..., None]]
    return np.array([(values.sum(), values.size) for values in (displacement_errors, effect_errors)])


def measure_leak(
    model: WorldModel | torch.nn.Module,
    scenario: ScenarioLike | None = None,
    data: Any = None,
    options: LogOptions | None = None,
    *,
    episodes: int | None = None,
    split: Split = "train",
    history: int = DEFAULT_HISTORY_STEPS,
    horizon: int = DEFAULT_HORIZON_STEPS,
    batch_size: int | None = None,
) -> dict[str, float]:
    """Measure the leak of `model` on the same frames at every call. It gives no verdict and no interval.

    It writes no run, and leaves the global random states and the modes of a module unchanged.

    Args:
        model: a world model, or a module for `FromTorch`.
        scenario: a scenario, by default `paper`. It excludes `data`.
        data: a driving log. Pass an open one, such as a dataset's `source`, to read it only once.
        options: how to read `data`.
        episodes: the number of scenes, by default 20 of a scenario or 100 of a log, where few have a lead.
        split: the split of those. The default keeps the choice of a checkpoint independent of the evaluated scenes.
        history: the number of past states.
        horizon: the number of future steps.
        batch_size: the maximum number of scene-plan pairs in one call.

    Returns:
        `beta`, `follower_beta`, `true_follower_beta`, `effect_error_m`, `ade_m` and `lead_scene_count`. A value that no
        scene measures is NaN.
    """
    is_bare_module = isinstance(model, torch.nn.Module) and not hasattr(model, "predict")
    world_model: Any = FromTorch(model) if is_bare_module else model  # type: ignore[arg-type]
    validated_model, source = ValidatedModel(world_model, batch_size=batch_size), open_source(scenario, data, options)
    rollout_config = RolloutConfig.create(source.config, None, history, horizon).support_models(validated_model)
    episode_count = (20 if source.is_simulated else 100) if episodes is None else episodes
    selection = SceneSelection(source, rollout_config, episode_count, _TRAFFIC_SEED, split=split)
    eval_mode = configure_for_prediction(model, []) if isinstance(model, torch.nn.Module) else nullcontext()
    reading_tables, error_sums = [], np.zeros((2, 2))
    with _fork_random_states(), torch.no_grad(), eval_mode:
        for names in batched(selection.names, selection.chunk_size, strict=False):
            simulator = rollout_config.create_simulator(source.build(names, selection.seed))
            collector = ReadingCollector(list(names), source.has_true_reactions, source.is_simulated)
            for frame, logged in simulator.iterate_logged_frames(_FRAME_INTERVAL_S):
                probe = query_model(validated_model, frame, logged, simulator)
                collector.add_frame(probe, simulator.get_active_episode_indices())
                error_sums += _sum_errors(probe, source)
            reading_tables.append(collector.build_table())
    readings = pd.concat(reading_tables).query("protocol == 'probe'")
    scene_betas = {
        name: compute_median_betas(select_readings(readings, relation, horizon_s))[column].dropna()
        for name, (relation, horizon_s, column) in _BETA_METRICS.items()
    }
    ade_m, effect_error_m = (float(total / count) if count else math.nan for total, count in error_sums)
    return {name: float(betas.median()) for name, betas in scene_betas.items()} | {
        "effect_error_m": effect_error_m,
        "ade_m": ade_m,
        "lead_scene_count": float(len(scene_betas["beta"])),
    }
