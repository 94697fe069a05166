"""Loading of a sweep's stored episodes, so that they can be replayed exactly as they were scored."""

import numpy as np
import pandas as pd

from leaksim.errors import InputError
from leaksim.rollout import RolloutConfig
from leaksim.runs.arms import format_chunk_key
from leaksim.runs.run_directory import Run
from leaksim.scenes import SceneBatch, Source
from leaksim.units import DEFAULT_MAX_RISK, FloatArray


def get_rollout_config(run: Run, source: Source, arm_name: str | None = None) -> RolloutConfig:
    """Return the rollout config on `source` of the arm `arm_name` in the sweep `run`, by default the first arm."""
    protocol = run.info["protocol"]
    headway_s = next(entry["headway"] for entry in protocol["arms"] if arm_name in (None, entry["arm"]))
    if headway_s is None:  # the logged driver's brakes are classified at the lowest headway
        headway_s = min(protocol["headway"])
    return RolloutConfig.create(
        source.config, headway_s, protocol["history"], protocol["horizon"], protocol.get("max_risk", DEFAULT_MAX_RISK)
    )


def locate_episode(run: Run, arm: str, model_seed: int | None, scene: str) -> tuple[str, int]:
    """Return the key of the chunk of `run` that has the episode of `arm`, `model_seed` and `scene`, and its row."""
    protocol = run.info["protocol"]
    model_seed = None if pd.isna(model_seed) else model_seed
    arm_keys = [(entry["arm"], entry["model_seed"]) for entry in protocol["arms"]]
    scene_names = run.episodes["scene"].iloc[: protocol["episodes"]].tolist()
    if (arm, model_seed) not in arm_keys or scene not in scene_names:
        raise InputError(
            f"{run.directory or 'this run'} has no stored episode for scene {scene}, arm {arm}, model seed {model_seed}"
        )
    chunk_index, episode_index = divmod(scene_names.index(scene), protocol["chunk"])
    return format_chunk_key(arm_keys.index((arm, model_seed)), chunk_index), episode_index


def load_stored_episode(
    run: Run, source: Source, arm: str, model_seed: int | None, scene: str
) -> tuple[SceneBatch, FloatArray]:
    """Load one episode of a sweep.

    Args:
        run: the sweep, or the view of one of its scenarios.
        source: the sweep's scenario or log.
        arm: the arm's name.
        model_seed: the arm's model seed; None or NA if it has none.
        scene: the scene's name.

    Returns:
        The scene, and the first step [D, 2] of the plan chosen at each decision, as (progress, offset) in m. The steps
        are NaN where the logged driver controlled the ego, and after the episode ended.
    """
    chunk_key, episode_index = locate_episode(run, arm, model_seed, scene)
    chunk_steps = run.read_chunk_array(chunk_key, "moves")
    if episode_index >= len(chunk_steps):
        raise InputError(f"{run.directory}: a chunk file is damaged, so the episode {scene} cannot be replayed")
    scenes = source.build([scene], run.info["protocol"]["seed"])
    if not run.has_current_metrics:  # its episodes continued past the end of the known road
        scenes.road_end_stations[:] = np.inf
    return scenes, chunk_steps[episode_index]
