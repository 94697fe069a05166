import numpy as np
import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.portable.enums import AgentType
from leaksim.portable.vector_map import LazyMap, VectorMap
from leaksim.scenes.logs import open_log, read_tracks, track_table, write_track_table
from leaksim.scenes.signals import SignalLog
from leaksim.studies.surveying import survey
from tests.scenes.logs.raw_scenes import make_raw_tracks
from tests.scenes.logs.tracks import KEY_FRAME_TIMES_S, make_table, make_track, open_table


def test_survey_matches_known_scene_statistics():
    jittered_times = KEY_FRAME_TIMES_S + 0.1 * (KEY_FRAME_TIMES_S == 3)
    frame = make_table(
        make_track("ego", speed=8, times=jittered_times),
        make_track("lead", 20, speed=8, times=np.delete(KEY_FRAME_TIMES_S, [5, 9])),
        make_track("parked", 40, -4),
        make_track("appears_overlapping", 41, 1, times=KEY_FRAME_TIMES_S[10:]),
        make_track("overlaps_later", 70, 1.9),
    )
    row = survey(frame).scenes.iloc[0]
    count_columns = ["vehicles", "parked", "gaps", "first_frame_overlaps", "overlaps"]
    assert row[count_columns].tolist() == [4, 3, 2, 1, 2]
    float_columns = ["rate_hz", "shortest_step", "longest_step", "uneven_steps", "lead_share", "ego_metres"]
    assert row[float_columns].tolist() == pytest.approx([2, 0.4, 0.6, 0.1, 1, 80])


def test_survey_counts_agent_types_signals_and_maps(monkeypatch):
    others = [
        make_track(f"{kind}-{i}", 9 * i, 5 + 5 * kind, agent_type=kind) for kind in AgentType for i in range(kind + 1)
    ]
    signal_log = SignalLog(np.zeros(1), np.zeros((5, 1), np.uint8), (np.eye(2),) * 5)
    raw_tracks = make_raw_tracks(
        make_track("ego", speed=8), *others, maps={"s": LazyMap(VectorMap, "map")}, signal_logs={"s": signal_log}
    )
    monkeypatch.setattr(track_table, "read_inputs", lambda *arguments: [raw_tracks])
    result = survey(__file__)
    columns = ["vehicles", "pedestrians", "cyclists", "static_objects", "signals", "parked", "at_a_time"]
    assert result.summary.loc[0, [*columns, "with_map"]].tolist() == [1, 2, 3, 4, 5, 1, 1, 1]
    assert result.scenes["has_map"].tolist() == [True]


def test_log_without_val_scenes_can_be_surveyed():
    frame = pd.concat([make_table(split="train").assign(scene=name) for name in "ab"])
    result = survey(frame)
    assert result.summary[["use", "scenes"]].to_numpy().tolist() == [["fitted on", 2]]
    assert "no val scenes" in result.notes[-1]
    with pytest.raises(InputError, match="no val scenes"):
        open_table(frame).names("val")


def test_data_command_reports_and_converts_without_overwriting(four_scene_table, tmp_path, capsys):
    def run_data_command(*args, expected_status=0):
        assert main(["data", str(tmp_path / "in.csv"), *map(str, args)]) == expected_status
        return "".join(capsys.readouterr())

    write_track_table(four_scene_table, tmp_path / "in.csv")
    assert ["with", "a", "lead", "1", "2"] in map(
        str.split, run_data_command("--to", tmp_path / "all.csv.gz").splitlines()
    )
    assert open_log(tmp_path / "all.csv.gz").identity == open_log(four_scene_table).identity
    assert "singapore-onenorth" in run_data_command("--each", "--scenes", "a", "--to", tmp_path / "a.csv")
    assert set(read_tracks(tmp_path / "a.csv")["scene"]) == {"a"}
    assert "exists" in run_data_command("--to", tmp_path / "in.csv", expected_status=2)


def test_survey_of_real_nuscenes_track_table(data_directory):
    log = open_log(data_directory / "nuscenes_tracks.csv.gz")
    assert len(log.names("val")) == 138
    result = survey(log.create_subset(log.names("val") + log.names("train")[::10]))
    assert result.summary["overlaps"].sum() == 0
    assert "missing headings imputed: 968" in result.notes
