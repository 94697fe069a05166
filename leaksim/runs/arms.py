"""Arms: the models that a study evaluates, each with the labels of its rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from leaksim.models import References, WorldModel
from leaksim.models.protocol import is_builtin_model
from leaksim.models.spec import ModelSpec, build_model


@dataclass(frozen=True)
class Arm:
    """One model with one model seed.

    Attributes:
        name: the value of the `arm` or `model` column.
        spec: the description of `model`.
        model: the model, or None for the logged driver.
        model_seed: the value of the `model_seed` column, or None if the model has no seeds.
        headway: the planner's time headway in s, in a sweep.
        dose_model: the name of the dose's model, in a sweep that compares several. Otherwise it is empty.
        planner_name: the name of the planner, in a sweep that compares several. Otherwise it is empty.
    """

    name: str
    spec: ModelSpec
    model: WorldModel | None
    model_seed: int | None = None
    headway: float = math.nan
    dose_model: str = ""
    planner_name: str = ""

    @property
    def name_with_seed(self) -> str:
        """The name in tables that have no `model_seed` column."""
        return self.name if self.model_seed is None else f"{self.name} (seed {self.model_seed})"

    def get_model(self) -> WorldModel:
        """Return the model. The arm must not be the logged driver."""
        assert self.model is not None
        return self.model


def build_arm(spec: ModelSpec, references: References, model_seed: int | None = None, name: str = "") -> Arm:
    """Build the arm for `spec` with networks from `references`. `name` defaults to the spec's label.

    `model_seed` is the seed that tables show.
    """
    return Arm(name or spec.label, spec, build_model(spec, references), model_seed)


def are_arms_builtin(arms: Sequence[Arm]) -> bool:
    """Return whether none of `arms` runs a user's code."""
    return all(is_builtin_model(arm.model) for arm in arms if arm.model)


def format_chunk_key(arm_index: int, chunk_index: int) -> str:
    """Return the key of the job of `arm_index` on `chunk_index`, which names its chunk file in stored runs."""
    return f"{arm_index}-{chunk_index}"


def create_arm_jobs(arms: Sequence[Arm], chunks: Sequence[Any]) -> dict[str, tuple[int, Any]]:
    """Return a job (arm index, chunk) by key for each of `arms` and `chunks`. Jobs on one chunk are consecutive."""
    return {
        format_chunk_key(arm_index, chunk_index): (arm_index, chunk)
        for chunk_index, chunk in enumerate(chunks)
        for arm_index in range(len(arms))
    }


def add_arm_labels(table: pd.DataFrame, labels: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Sort `table` by its column `arm_index`, and replace that with the columns of `labels`, one mapping per arm."""
    table = table.sort_values("arm_index", kind="stable", ignore_index=True)
    label_table = pd.DataFrame(labels).astype({"model_seed": "Int64"})
    return pd.concat([label_table.iloc[table.pop("arm_index")].reset_index(drop=True), table], axis=1)
