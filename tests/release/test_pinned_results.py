"""The current code gives the results that release 0.1.0 gave."""

import io

import pandas as pd
import pytest

from tests.release.pinned import EXPECTED, PINNED_RESULTS


@pytest.mark.parametrize("name", PINNED_RESULTS)
def test_result_matches_release(name):
    expected = pd.read_csv(EXPECTED / f"{name}.csv")
    actual = pd.read_csv(io.StringIO(PINNED_RESULTS[name]().to_csv(index=False)))
    # The tolerance covers float32 rounding in the networks, and the logs' rounding to 0.1 mm.
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, rtol=0, atol=2e-4)
