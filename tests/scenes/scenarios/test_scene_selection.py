import pickle

import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes import open_source
from leaksim.studies import reproduce, sweep


def test_selected_scenes_have_the_results_that_they_have_in_a_whole_run():
    options = {"model": "constant-velocity", "baselines": False, "workers": 1, "progress": False}
    selected = sweep(1, options=LogOptions(scenes=("val-00002", "val-00000")), **options).episodes
    expected = sweep(1, episodes=3, **options).episodes.iloc[[2, 0]].reset_index(drop=True)
    pd.testing.assert_frame_equal(selected, expected)


def test_selection_survives_pickling_and_leaves_the_train_split():
    source = pickle.loads(pickle.dumps(open_source(options=LogOptions(scenes=("val-123456",)))))
    assert (source.names("val"), source.names("train", 1)) == (["val-123456"], ["train-00000"])


@pytest.mark.parametrize("name", ["val-12", "val-000012", "train-00001", "scene-0099"])
def test_unknown_scene_is_rejected(name):
    with pytest.raises(InputError, match=f"unknown scene '{name}'"):
        open_source(options=LogOptions(scenes=(name,)))


def test_reproduction_rejects_scenes_without_a_log():
    with pytest.raises(InputError, match="--scenes"):
        reproduce(options=LogOptions(scenes=("val-00000",)), dry_run=True)
