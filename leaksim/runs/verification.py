"""Verification that the models and the planner of a finished or resumed run are the ones that started it.

The fingerprints in the protocol cover one frame of two scenes. The entry `verification` of `run.json` adds the hashes
of each plug-in's files, and fingerprints of its outputs throughout the run's scenes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leaksim.models import WorldModel, bind_simulator
from leaksim.models.conformance import select_checked_frame
from leaksim.models.plugins import Plugin
from leaksim.models.protocol import get_display_name
from leaksim.models.validation import iterate_user_models
from leaksim.planning import Planner
from leaksim.planning.sampling import is_builtin_planner
from leaksim.plans import constant_acceleration
from leaksim.portable.file_hashes import hash_file
from leaksim.portable.prediction import compute_mean_positions
from leaksim.runs.fingerprints import fingerprint_decision, fingerprint_predictions
from leaksim.runs.protocol import FINGERPRINT_TOLERANCE_M, are_fingerprints_equal
from leaksim.runs.selection import SceneSelection
from leaksim.units import TICKS_PER_DECISION

MAX_VERIFIED_SCENES = 200
VERIFIED_FRAME_COUNT = 4
_ACCELERATION_GROUPS_MPS2 = ((-8.0, -6.0, -4.0), (-3.0, -2.0, -1.0, 0.0), (1.0, 2.0, 3.0, 4.0))
"""Each scene and frame is queried with one of each group, so that together they cover the planner's candidates."""
_NOISE_TOLERANCE_FACTOR = 10.0


@dataclass(frozen=True)
class UserCode:
    """A user's model or planner `target`, its `label` in messages, and the scenes of `selection` that it runs on."""

    label: str
    target: Any
    selection: SceneSelection
    is_planner: bool = False

    @property
    def plugin(self) -> Plugin | None:
        """The plug-in, or None for an object that was passed from Python."""
        target = self.target if self.is_planner else self.target.model
        return target if isinstance(target, Plugin) else None

    def measure_noise(self) -> float:
        """Return the RMS difference in m between two predictions for the same input, as from GPU kernels."""
        if self.is_planner:
            return 0.0
        simulator = self.selection.create_sample_simulator()
        history, model = select_checked_frame(simulator).take(slice(-2, None)), bind_simulator(self.target, simulator)
        poses = constant_acceleration(history, (-3.0, 2.0), horizon=simulator.horizon).poses(history)
        first, second = (compute_mean_positions(model.predict(history, poses)) for _ in range(2))
        return float(np.sqrt(np.square(first - second).mean()))

    def fingerprint_outputs(self) -> list[float]:
        """Fingerprint its outputs at evenly spaced frames of the logged drives of evenly spaced scenes."""
        selection, fingerprint = self.selection, []
        names = selection.names[:: -(-len(selection.names) // MAX_VERIFIED_SCENES)]
        for start_index in range(0, len(names), selection.chunk_size):
            scenes = selection.source.build(names[start_index : start_index + selection.chunk_size], selection.seed)
            simulator = selection.rollout_config.create_simulator(scenes)
            last_step = (
                simulator.state.episodes["end_tick"].max() - simulator.first_decision_tick
            ) // TICKS_PER_DECISION
            verified_steps = np.linspace(0, last_step, 2 * VERIFIED_FRAME_COUNT + 1).astype(int)[1::2]
            for step in range(verified_steps[-1] + 1):
                if not len(simulator.get_active_episode_indices()):
                    break
                if step in verified_steps and self.is_planner:
                    fingerprint += fingerprint_decision(self.target, simulator, selection.rollout_config)
                elif step in verified_steps:
                    offsets = 0.0, max(selection.source.config.offsets, key=abs), 0.0
                    indices = simulator.get_active_episode_indices() + np.searchsorted(verified_steps, step)
                    groups = [np.take(group, indices, mode="wrap") for group in _ACCELERATION_GROUPS_MPS2]
                    fingerprint += fingerprint_predictions(self.target, simulator, np.column_stack(groups), offsets)
                simulator.step()
        return fingerprint


def list_user_code(
    selection: SceneSelection, models: Iterable[WorldModel | None], planners: Iterable[Planner] = ()
) -> list[UserCode]:
    """Return each distinct user's model inside `models`, and each of `planners` not built in, on `selection`."""
    user_models = {
        id(user_model.model): user_model
        for model in models
        if model is not None
        for user_model in iterate_user_models(model)
    }
    entries = [UserCode(f"model {model.name}", model, selection) for model in user_models.values()]
    return entries + [
        UserCode(f"planner {get_display_name(planner)}", planner, selection, is_planner=True)
        for planner in planners
        if not is_builtin_planner(planner)
    ]


def compute_fingerprint_tolerance(user_code: Sequence[UserCode]) -> float:
    """Return the difference in m within which fingerprints of `user_code` are equal, given its nondeterminism."""
    return max([FINGERPRINT_TOLERANCE_M, *(_NOISE_TOLERANCE_FACTOR * code.measure_noise() for code in user_code)])


def create_verification(user_code: Sequence[UserCode]) -> list[dict[str, Any]]:
    """Return the entry `verification` of `run.json` for `user_code`."""
    return [
        {
            "label": code.label,
            "fingerprint": code.fingerprint_outputs(),
            "files": code.plugin.get_file_hashes() if code.plugin else {},
        }
        for code in user_code
    ]


def describe_changes(
    user_code: Sequence[UserCode], verification: list[dict[str, Any]], stored_info: dict[str, Any], tolerance_m: float
) -> Iterator[str]:
    """Yield a phrase for each change of `user_code`, whose `verification` is current, since the run `stored_info`.

    Fingerprints may differ by `tolerance_m`.
    """
    stored_verification = stored_info.get("verification", [])
    if len(stored_verification) != len(verification):
        yield "it has no record of these models and this planner"
        return
    for code, entry, stored_entry in zip(user_code, verification, stored_verification, strict=True):
        for path, stored_hash in stored_entry["files"].items() if code.plugin else ():
            assert code.plugin
            if stored_hash != (entry["files"].get(path) or hash_file(code.plugin.directory / path)):
                yield f"the file {path} of {code.label} has changed"
        if not are_fingerprints_equal(entry["fingerprint"], stored_entry["fingerprint"], tolerance_m):
            yield f"{code.label} gives different outputs on the run's scenes"


def add_imported_files(user_code: Sequence[UserCode], verification: list[dict[str, Any]]) -> None:
    """Add to `verification` the files that the plug-ins of `user_code` imported only during the run."""
    for code, entry in zip(user_code, verification, strict=True):
        if code.plugin:
            entry["files"] |= code.plugin.get_file_hashes()
