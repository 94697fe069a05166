"""The time steps and defaults that all packages share, and the array type aliases."""

import sys
from typing import Any

import numpy as np

SIM_DT_S = 0.1
"""The duration of one tick of the engine."""
TICKS_PER_DECISION = 5
DECISION_DT_S = 0.5
"""The time between two decisions, and between two states of a history, plan or prediction."""
DEFAULT_HISTORY_STEPS = 4
"""The number of states in a history, including the current one."""
DEFAULT_HORIZON_STEPS = 6
"""The number of states in a plan. The first is one step ahead."""
DEFAULT_MAX_RISK = 0.05
"""The default limit on the probability that a plan violates the safety check."""

if sys.version_info >= (3, 15):
    from numpy.typing import NDArray

    FloatArray = NDArray[np.floating[Any]]
    IntArray = NDArray[np.integer[Any]]
    BoolArray = NDArray[np.bool_]
    ObjectArray = NDArray[np.object_]
    RecordArray = NDArray[Any]
    """An array with a structured dtype."""
else:  # a model's own interpreter, whose NumPy may have no generic types
    FloatArray = IntArray = BoolArray = ObjectArray = RecordArray = np.ndarray
Record = Any
"""One element of a `RecordArray`. Inside a kernel it is a reference, and its fields are attributes."""
