"""`CounterfactualDataset`, against a simulator that is stepped frame by frame."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from leaksim.datasets import PLAN_FAMILIES, CounterfactualDataset
from leaksim.datasets.simulated_logs import simulate_logs
from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.plans import Plans
from leaksim.sim import Simulator
from tests.helpers import create_steady_road


@pytest.fixture(scope="module")
def tracks():
    return pd.concat([simulate_logs("paper", 2, "train"), simulate_logs("paper", 1, "val")])


@pytest.mark.parametrize("scenario", ["paper", "merge"])
def test_windows_equal_the_simulators_histories_and_true_futures(scenario):
    dataset = CounterfactualDataset(scenario, episodes=2, plans=11, seed=3, every=1.5, dtype=np.float64)
    index = 0
    for name in dataset.scene_names:
        simulator = Simulator(dataset.source.build([name], 3), dataset.source.config.takeover_time_s)
        for history, logged in simulator.iterate_logged_frames(1.5):
            window = dataset[index]
            for key in ("ego", "agents", "valid", "size", "ego_size", "speed", "time", "agent_types"):
                np.testing.assert_array_equal(window[key], getattr(history, key)[0])
            plans = dataset._sample_plans(simulator, history, np.arange(1))
            np.testing.assert_array_equal(window["plans"], Plans.concatenate(logged.plans, plans).poses(history)[0])
            np.testing.assert_array_equal(window["futures"][:1], logged.positions[0])
            np.testing.assert_array_equal(window["futures"][1:], simulator.true_futures(plans).positions[0])
            assert window["scene"] == name and window["is_known"].all()
            index += 1
    assert index == len(dataset) == len(list(dataset))


def test_window_depends_only_on_seed_and_index():
    dataset = CounterfactualDataset(episodes=3)
    batch = pickle.loads(pickle.dumps(dataset))[[100, 7, 7, -1]]
    for row, index in enumerate([100, 7, 7, 119]):
        for key, expected in dataset[index].items():
            np.testing.assert_array_equal(batch[key][row], expected)
    assert not np.array_equal(CounterfactualDataset(episodes=3, seed=1)[7]["plans"], dataset[7]["plans"])


@pytest.mark.parametrize("limit", ["scenes.sources.MAX_BATCH_BYTES", "datasets.checkpoints._MAX_CHECKPOINT_BYTES"])
@pytest.mark.parametrize("limit_bytes", [1, 100_000])
def test_windows_do_not_depend_on_the_memory_for_checkpoints(monkeypatch, limit, limit_bytes):
    expected_batch = CounterfactualDataset(episodes=3, every=0.5)[range(237)]
    monkeypatch.setattr(f"leaksim.{limit}", limit_bytes)
    np.testing.assert_equal(CounterfactualDataset(episodes=3, every=0.5)[range(237)], expected_batch)


def test_collation_equals_that_of_plain_dicts():
    windows = CounterfactualDataset(episodes=2).__getitems__([3, 50, 3])
    for window in windows:  # as a user's `collate_fn` might
        window |= {"agents": window["agents"][:2], "weight": torch.ones(2)}
    batch, expected_batch = (torch.utils.data.default_collate(items) for items in (windows, [*map(dict, windows)]))
    assert type(batch) is dict and batch.pop("scene") == expected_batch.pop("scene")
    torch.testing.assert_close(batch, expected_batch, rtol=0, atol=0)


def test_data_loader_workers_give_the_same_batches():
    dataset = CounterfactualDataset(episodes=1, plans=2)
    batches = list(torch.utils.data.DataLoader(dataset, batch_size=16, num_workers=1))
    np.testing.assert_array_equal(torch.cat([batch["futures"] for batch in batches]), dataset[range(40)]["futures"])


def test_plans_rotate_through_the_selected_families():
    lateral_m = CounterfactualDataset(episodes=3, plans=1, families=["left", "right"])[range(120)]["plans"][:, 1, -1, 1]
    assert 0.3 < (lateral_m > 0).mean() < 0.7 and 0.3 < (lateral_m < 0).mean() < 0.7
    plans = CounterfactualDataset(episodes=1, plans=2 * len(PLAN_FAMILIES), families="constant")[0]["plans"]
    assert not plans[:, :, 1].any() and len(np.unique(plans[:, -1, 0])) == len(plans)


def test_log_marks_only_the_targets_that_are_known(tracks):
    for traffic in ("replay", "reactive"):
        dataset = CounterfactualDataset(data=tracks, options=LogOptions(traffic=traffic), families="braking")
        window, names = dataset[10], dataset.get_history([10]).tracks[0].tolist()
        lead, follower = names.index("lead"), names.index("follower")
        assert window["is_known"][0].all() and window["is_known"][:, lead].all()
        assert window["is_unaffected"][lead] and not window["is_unaffected"][follower]
        assert (window["futures"][1:, lead] == window["futures"][0, lead]).all()
        assert window["is_known"][1:, follower].any() == (traffic == "reactive")


def test_splits_share_no_scene(tracks):
    train, val = (CounterfactualDataset(data=tracks, split=split).scene_names for split in ("train", "val"))
    assert (train, val) == (["train-00000", "train-00001"], ["val-00000"])


def test_windows_after_a_crash_of_the_logged_driver_have_no_target():
    scenario = create_steady_road(['{ name = "obstacle", station = 45 }'], seconds=12, extra="drivers.ego.delay = 1.5")
    simulator = Simulator(scenario.build(["train-00000"]), 1.5)
    frame_count = len(list(simulator.iterate_logged_frames()))
    batch = (dataset := CounterfactualDataset(scenario, episodes=1))[range(len(dataset))]
    assert 0 < frame_count < len(dataset)
    np.testing.assert_array_equal(batch["is_known"].any(axis=(1, 2, 3)), np.arange(len(dataset)) < frame_count)


def test_max_agents_keeps_the_nearest_or_pads():
    window = CounterfactualDataset(episodes=1)[5]
    slots = np.sort(np.argsort(np.hypot(*window["agents"][:, -1, :2].T))[:3])
    truncated, padded = (CounterfactualDataset(episodes=1, max_agents=count)[5] for count in (3, 20))
    np.testing.assert_array_equal(truncated["futures"], window["futures"][:, slots])
    np.testing.assert_array_equal(padded["agents"][:12], window["agents"])
    assert padded["is_known"].shape == (9, 20, 6) and not padded["is_known"][:, 12:].any()


def test_saved_files_open_with_numpy_alone(tmp_path):
    dataset = CounterfactualDataset(episodes=1, plans=999)
    dataset.save(tmp_path)
    files = [np.load(path) for path in sorted(tmp_path.iterdir())]
    assert len(files) == 2
    for key, expected in dataset[range(40)].items():
        np.testing.assert_array_equal(np.concatenate([file[key] for file in files]), expected)
    with pytest.raises(InputError, match="not empty"):
        dataset.save(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"families": "swerve"}, "plan family"),
        ({"families": []}, "plan family"),
        ({"split": "test"}, "split"),
        ({"plans": -1}, "plans must be"),
        ({"every": 0.3}, "multiple of 0.5"),
        ({"every": np.inf}, "multiple of 0.5"),
        ({"dtype": np.float16}, "float32 or float64"),
        ({"episodes": 0}, "episodes must be"),
        ({"scenario": create_steady_road(""), "horizon": 40}, "too short for one window"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        CounterfactualDataset(**arguments)


def test_empty_train_split_is_rejected(tracks):
    with pytest.raises(InputError, match="no train scenes"):
        CounterfactualDataset(data=tracks.query("split == 'val'"))
