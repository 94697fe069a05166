"""The overhead of `--model-python` for one call.

python benchmarks/model_process.py [PYTHON]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import measure_min_time

from leaksim.models.plugins import Plugin
from leaksim.plans import ACCELERATIONS, constant_acceleration
from leaksim.portable.history import ARRAY_FIELDS
from leaksim.scenes import open_source
from leaksim.sim import Simulator

_MODEL_SOURCE = """
import numpy as np

class Model:
    def predict(self, history, plans):
        return np.ones((*plans.shape[:2], history.valid.shape[1], plans.shape[2], 2))
"""


def main() -> None:
    print("| Scenes × agents, 11 plans | Arrays, MB | In process, ms | Own interpreter, ms |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "model.py")).write_text(_MODEL_SOURCE)
        plugins = [
            Plugin(f"{path}:Model", "predict", python=python) for python in (None, [*sys.argv, sys.executable][1])
        ]
        for scenario, scene_count in (("paper", 1), ("paper", 50), ("dense", 50), ("dense", 500)):
            source = open_source(scenario)
            history = Simulator(source.build(source.names("val", scene_count)), 2.0).history()
            plans = constant_acceleration(history, ACCELERATIONS).poses(history)
            arrays = plans, plugins[0].predict(history, plans), *(getattr(history, name) for name in ARRAY_FIELDS)
            times_ms = [1e3 * measure_min_time(partial(plugin.predict, history, plans), 10, 10) for plugin in plugins]
            size_mb = sum(array.nbytes for array in arrays) / 1e6
            print(
                f"| {scene_count} × {history.valid.shape[1]} | {size_mb:.2f} | {times_ms[0]:.2f} | {times_ms[1]:.2f} |"
            )


if __name__ == "__main__":
    main()
