"""The plans and predictions of single decisions, which chunk files store so that they are shown without the model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leaksim.errors import InputError
from leaksim.plans import Plans
from leaksim.portable.prediction import ModelOutput, Prediction, map_output, to_prediction
from leaksim.runs.run_directory import Run
from leaksim.storage import compute_hash
from leaksim.units import BoolArray, RecordArray


def format_decision_name(scene: str, time_s: float, variant: str = "") -> str:
    """Return the array name of the decision in `scene` at `time_s`. `variant` distinguishes several at that time."""
    return f"decision-{compute_hash(str(scene), f'{time_s:.1f}', variant)}"


@dataclass(frozen=True)
class StoredDecision:
    """One decision in one scene.

    Attributes:
        plans: [1, P, T] the candidates.
        prediction: the model's output for them, with at least as many slots as the scene's `History`.
        chosen_index: the index of the executed plan.
        is_safe: [P] the planner's verdicts, or None if they are those of the built-in safety check on `prediction`.
    """

    plans: Plans
    prediction: ModelOutput
    chosen_index: int = 0
    is_safe: BoolArray | None = None

    @classmethod
    def from_batch(cls, plans: Plans, prediction: ModelOutput, scene_index: int, plan_indices: list[int]) -> Self:
        """Copy the plans `plan_indices` of the scene `scene_index` from the batch `plans` and its `prediction`."""
        cells = np.ix_([scene_index], plan_indices)
        return cls(
            Plans(plans.progress[cells], plans.offset[cells]), map_output(prediction, lambda array: array[cells])
        )

    def to_record(self) -> RecordArray:
        """Return the decision as one record of numeric fields."""
        modes = to_prediction(self.prediction)
        optional_arrays = {"probabilities": modes.probabilities, "headings": modes.headings, "is_safe": self.is_safe}
        arrays = {
            "progress": self.plans.progress,
            "offset": self.plans.offset,
            "chosen_index": np.array(self.chosen_index),
            "positions": modes.positions.astype(np.float32),
            **{name: array for name, array in optional_arrays.items() if array is not None},
        }
        return np.array(tuple(arrays.values()), [(name, array.dtype, array.shape) for name, array in arrays.items()])

    @classmethod
    def from_record(cls, record: RecordArray) -> Self:
        """Invert `to_record` for `record`."""
        arrays = {name: record[name].copy() for name in record.dtype.names or ()}
        prediction = Prediction(arrays["positions"].astype(float), arrays.get("probabilities"), arrays.get("headings"))
        plans = Plans(arrays["progress"], arrays["offset"])
        return cls(plans, prediction, int(arrays["chosen_index"]), arrays.get("is_safe"))

    def get_prediction(self, slot_count: int) -> Prediction:
        """Return the prediction for the first `slot_count` slots, without the padding of its batch."""
        return to_prediction(self.prediction).map_arrays(
            lambda array: array[:, :, :, :slot_count] if array.ndim > 3 else array
        )


def load_stored_decision(run: Run, chunk_key: str, name: str) -> StoredDecision | None:
    """Return the decision `name` in the chunk `chunk_key` of `run`, or None if that chunk does not store it."""
    record = run.find_chunk_array(chunk_key, name)
    try:
        return None if record is None else StoredDecision.from_record(record)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{run.directory}: the array {name} in the chunk {chunk_key} is damaged") from error
