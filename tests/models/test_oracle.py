"""The oracle, and access to the simulator."""

import numpy as np
import pytest

from leaksim.errors import PluginError
from leaksim.models import Dose, Oracle, bind_simulator, wrap_with_validation
from tests.helpers import create_paper_simulator
from tests.models.helpers import create_model_inputs


def test_only_privileged_model_can_access_simulator():
    simulator = create_paper_simulator(4)
    history, plans = create_model_inputs()

    class OracleWrapper:
        def predict(self, history, plans):
            return Oracle().predict(history, plans)

    with pytest.raises(PluginError, match="privileged"):
        bind_simulator(OracleWrapper(), simulator).predict(history, plans)
    with pytest.raises(PluginError, match="privileged"):  # the other side of a dose does not inherit the privilege
        bind_simulator(Dose(Oracle(), wrap_with_validation(OracleWrapper()), 1), simulator).predict(history, plans)
    OracleWrapper.privileged = True
    actual = bind_simulator(wrap_with_validation(OracleWrapper()), simulator).predict(history, plans)
    np.testing.assert_array_equal(actual, bind_simulator(Oracle(), simulator).predict(history, plans))
