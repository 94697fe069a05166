"""Models and planners that workers cannot import, like those of a notebook cell."""

import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.studies import sweep

CELL = """
import torch
from leaksim.models import FromTorch
from leaksim.planning import SamplingPlanner
lazy import fractions

class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(0.1))

    def forward(self, ego, agents, valid, size, plan):
        if not plan.isfinite().all():
            print(fractions)  # never reached, so the lazy import is unresolved when the class is pickled
        return agents[:, :, -1:, :2] + SCALE * self.weight * plan[:, None, :, :2]

class CellPlanner:
    def plan(self, model, history, task):
        return SamplingPlanner().plan(model, history, task)

model, planner = FromTorch(Network()), CellPlanner()
"""


def run_cell(scale, **keywords):
    namespace = {"__name__": "__main__", "SCALE": scale}
    exec(CELL, namespace)
    return sweep(1, model=namespace["model"], planner=namespace["planner"], baselines=False, episodes=2, **keywords)


def test_cell_definitions_run_on_workers_and_are_verified_after_redefinition(tmp_path):
    run = run_cell(1, chunk=1, workers=2, out=tmp_path)
    pd.testing.assert_frame_equal(run.episodes, run_cell(1, chunk=1).episodes, check_dtype=False)
    assert run_cell(1, chunk=1, out=tmp_path).info == run.info
    with pytest.raises(InputError, match="different output fingerprint"):
        run_cell(2, chunk=1, out=tmp_path)
