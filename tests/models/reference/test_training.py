"""Training of the reference networks."""

from pathlib import Path

import pytest

from leaksim.studies import train
from tests.models.helpers import PAPER_REFERENCES


def test_retraining_reproduces_held_out_loss_of_shipped_weights():
    shipped, retrained = PAPER_REFERENCES.get("whole-plan"), PAPER_REFERENCES.fit("whole-plan")
    assert retrained.metadata.held_out_loss == pytest.approx(shipped.metadata.held_out_loss, rel=0.03)


def test_train_writes_loadable_weights_files(tmp_path):
    table = train("whole-plan", lookahead=2, counterfactual=False, episodes=20, steps=30, out=tmp_path, progress=False)
    assert table["model"].tolist() == ["whole-plan", "lookahead-2"]
    assert table["error"].notna().all()
    assert all(Path(file).parent == tmp_path for file in table["file"])
