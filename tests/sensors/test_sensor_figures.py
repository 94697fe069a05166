"""The report's figures of vehicle readings."""

import numpy as np
import pytest
from PIL import Image

from leaksim.cli import main
from leaksim.sensors import answer_all
from tests.sensors.helpers import create_stand_in

ESTIMATED_MARKER_RGB = (230, 0, 126)


@pytest.mark.parametrize("model_name", ["omninwm", "vista", "i2-world"])
def test_estimated_marker_is_drawn_on_the_vehicle(exchange_factory, model_name, tmp_path):
    directory = exchange_factory(model_name, 1)
    answer_all(directory, create_stand_in(directory, 1.0))
    assert main(["score", str(directory), "--out", str(tmp_path)]) == 0
    figure = np.array(Image.open(tmp_path / "pictures" / "000.png"))
    tile = figure[26:290, 488:968].astype(int)  # the lead under the counterfactual plan
    rows, columns = np.nonzero((tile == ESTIMATED_MARKER_RGB).all(axis=-1))
    red, _, blue = tile[round(rows.mean()), round(columns.mean()) + 8]
    if model_name == "vista":  # the stand-in renders vehicles blue, and only labeled pixels are tinted orange
        assert blue > 1.5 * red
    else:
        assert red > blue + 60
