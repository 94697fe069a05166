import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.scenes.logs import open_log
from leaksim.scenes.logs.clips import LOG_TAKEOVER_TIME_S
from leaksim.scenes.logs.logged_motion import detect_lead_at_decisions
from tests.scenes.logs.tracks import compute_logged_poses, make_table, open_table


def test_empty_train_split_error_suggests_model_flag(four_scene_table):
    with pytest.raises(InputError, match=r"every train scene is evaluated.*--model"):
        open_table(four_scene_table, split="all").names("train")
    single_scene_log = open_table(make_table(split="train"))
    assert single_scene_log.names("val") == ["s"]
    with pytest.raises(InputError, match=r"no train scenes.*--model"):
        single_scene_log.names("train")


def test_training_on_scenes_that_the_lead_filter_rejects_has_a_note(four_scene_table):
    frame = four_scene_table.assign(split=four_scene_table["split"].mask(four_scene_table["scene"] == "d", "train"))
    log = open_table(frame, split="all", has_lead=True)
    assert log.names("train") == ["d"]
    assert "training scenes mostly have no lead" in log.notes[-1]
    assert open_table(frame, has_lead=True).notes == ()


def test_pickled_subset_builds_same_scene_without_importing_pandas(four_scene_table, tmp_path):
    log = open_table(four_scene_table)
    (tmp_path / "log").write_bytes(pickle.dumps(log.create_subset(["c"])))
    code = (
        "import pickle, sys; scene = pickle.load(open(sys.argv[1], 'rb')).build(['c'], 3); "
        "print(scene.seeds[0], scene.tick_values.sum(), 'pandas' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "log"], text=True).split()
    scene = log.build(["d", "c"], 3).take([1])
    assert output == [str(scene.seeds[0]), str(scene.tick_values.sum()), "False"]
    assert scene.seeds[0] != log.build(["c"], 4).seeds[0]


def test_long_path_and_many_short_tracks_do_not_multiply():
    times_s = np.arange(1201) / 2
    ego = pd.DataFrame({"track": "ego", "time": times_s, "x": 10 * times_s, "y": 0.0})
    # Each other vehicle exists for 1 s. Only the one at 100 s is in the ego's lane.
    others = [
        ego[index : index + 3].assign(track=f"v{index}", x=ego["x"] + 20, y=0.0 if index == 200 else 8.0)
        for index in range(0, 1200, 4)
    ]
    log = open_log(pd.concat([ego, *others]).assign(scene="s", heading=0.0, length=4.5, width=1.9))
    scene = log.build(["s"])
    detect_lead_at_decisions(scene)  # loads the kernels
    tracemalloc.start()
    has_lead, (poses, is_valid) = detect_lead_at_decisions(scene), compute_logged_poses(scene, np.array([1000]))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (LOG_TAKEOVER_TIME_S + np.flatnonzero(has_lead) / 2).tolist() == [100, 100.5, 101]
    np.testing.assert_allclose(poses[is_valid], [[1000, 0, 0], [1020, 0, 0]], atol=1e-6)
    assert peak_bytes < 1e6  # padding every path to the ego's takes 87 MB
