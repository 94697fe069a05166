import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.log_options import LogOptions
from leaksim.scenes.logs import open_log
from tests.scenes.logs.tracks import make_table, make_track, open_table


@pytest.mark.parametrize(
    "options",
    [{"split": "vall"}, {"columns": ["tim=t"]}, {"columns": ["time"]}, {"columns": ["x=a", "x=a"]}, {"scenes": []}],
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError):
        LogOptions(**options)


def test_unsupported_data_is_rejected(tmp_path):
    for data, message in [
        (tmp_path / "x", "no such file or directory"),
        (tmp_path, "expected a nuScenes root"),
        (3, "not int"),
    ]:
        with pytest.raises(InputError, match=message):
            open_log(data)


@pytest.mark.parametrize(
    ("options", "expected_val", "expected_train"),
    [
        ({}, "cd", "ab"),
        ({"location": "Singapore"}, "c", "ab"),
        ({"has_lead": True}, "c", "ab"),
        ({"traffic": "reactive"}, "cd", "ab"),
        ({"scenes": ["d", "a"]}, "ad", "b"),
        ({"split": "all", "location": "singapore"}, "c", "ab"),
    ],
)
def test_options_select_val_and_train_scenes(four_scene_table, options, expected_val, expected_train):
    log, default_log = open_table(four_scene_table, **options), open_table(four_scene_table)
    assert (log.names("val"), log.names("train")) == (list(expected_val), list(expected_train))
    assert (log.training_hash == default_log.training_hash) == (expected_train == "ab")
    assert (log.identity == default_log.identity) == (not options)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (make_table(), {"scenes": "t"}, "unknown scene 't'"),
        (make_table(location="boston"), {"location": "paris"}, "their locations are boston"),
        (make_track("ego"), {"has_lead": True}, "no selected scene has a lead"),
        (pd.concat([make_table(), make_table(scene="t")]).assign(split="train"), {}, "no val scenes; pass --split all"),
    ],
)
def test_empty_selection_is_rejected(csv_opener, frame, options, message):
    with pytest.raises(InputError, match=message):
        csv_opener(frame, options)
