import json

import numpy as np
import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.portable.enums import AgentType
from leaksim.scenes import csv_reader, reopen_source
from leaksim.scenes.logs import compact_table, read_tracks, write_track_table
from tests.scenes.logs.tracks import make_table, make_table_with_ego, make_track, open_table


def test_column_mapping_and_units_preserve_log_identity(tmp_path):
    frame = make_table()
    converted = frame.assign(
        time=frame["time"] * 1000 + 1.7e12 + 123,
        heading=np.degrees(frame["heading"]),
        track=frame["track"].replace("ego", "AV"),
    ).rename(columns={"time": "Stamp", "x": "east"})
    pd.concat([converted, converted[:5]]).sample(frac=1, random_state=0).to_csv(
        tmp_path / "t.csv", sep=";", decimal=","
    )
    options = {"columns": ["time=stamp", "x=East"], "time_unit": "ms", "angle_unit": "deg", "ego": "av"}
    log = open_table(tmp_path / "t.csv", **options)
    assert log.identity == open_table(frame).identity
    description = json.loads(json.dumps(log.to_json_dict()))
    assert reopen_source(description).options == log.options


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (make_track("AV"), {}, "no track 'ego'; pass the ego's track name to --ego .*'AV'.*--each-ego"),
        (make_table(), {"ego": "lead"}, "rename that track"),
    ],
)
def test_missing_or_ambiguous_ego_track_is_rejected(csv_opener, frame, options, message):
    with pytest.raises(InputError, match=message):
        csv_opener(frame, options)


def make_categorized_table(*categories):
    tracks = (make_track(f"{index}", 9, 4 + 3 * index, category=name) for index, name in enumerate(categories))
    return make_table_with_ego(*tracks)


def get_types_by_track(log):
    (clip,) = log.load_clips(list(log.clips))
    return {track: AgentType(code).name for track, code in zip(clip.track_names, clip.agent_types, strict=True)}


def test_road_users_are_typed_and_non_obstacles_are_excluded():
    frame = make_categorized_table("Pedestrian", "movable_object.barrier", "bicycle", "", "traffic light")
    frame.loc[frame["track"] == "ego", "category"] = "robotaxi"
    log = open_table(frame)
    expected = {"ego": "VEHICLE", "0": "PEDESTRIAN", "1": "STATIC_OBJECT", "2": "CYCLIST", "3": "VEHICLE"}
    assert get_types_by_track(log) == expected
    assert "boxes excluded by category: 21 (traffic light 21)" in log.notes


def test_rider_is_excluded_only_if_the_table_has_its_two_wheeler(tmp_path):
    frame = make_categorized_table("MOTORCYCLIST", "BICYCLIST", "BICYCLE")
    write_track_table(read_tracks(frame), tmp_path / "out.csv")
    for data in (frame, tmp_path / "out.csv"):
        assert get_types_by_track(open_table(data)) == {"ego": "VEHICLE", "0": "CYCLIST", "2": "CYCLIST"}


def test_unknown_categories_require_a_mapping_that_survives_conversion(tmp_path):
    frame = make_categorized_table("forklift", 2, "car", "bicycle")
    with pytest.raises(InputError, match="row 21: unknown category 'forklift', '2'; pass --categories"):
        open_table(frame)
    frame.to_csv(tmp_path / "in.csv")
    pairs = ["Forklift=vehicle", "2=pedestrian", "car=exclude", "bicycle=static_object"]
    assert main(["data", str(tmp_path / "in.csv"), "--to", str(tmp_path / "out.csv"), "--categories", *pairs]) == 0
    expected = {"ego": "VEHICLE", "0": "VEHICLE", "1": "PEDESTRIAN", "3": "STATIC_OBJECT"}
    assert get_types_by_track(open_table(tmp_path / "out.csv")) == expected


@pytest.mark.parametrize(
    ("pairs", "message"), [(["a"], "takes pairs"), (["a=walker"], "unknown type"), (["a=vehicle", "A=cyclist"], "both")]
)
def test_invalid_category_mapping_is_rejected(pairs, message):
    with pytest.raises(InputError, match=message):
        open_table(make_table(), categories=pairs)


def test_only_vehicles_require_sizes():
    person = make_track("p", 9, 4, category="pedestrian", heading=np.nan, length=0.0, width=np.nan)
    person.loc[3, "width"] = 0.5
    sizes = read_tracks(make_table_with_ego(person)).query("track == 'p'")[["length", "width"]]
    assert sizes.drop_duplicates().to_numpy().tolist() == [[0.7, 0.5]]
    with pytest.raises(InputError, match=r"row 21 .* length has no value"):
        open_table(make_table_with_ego(make_track("car", 9, 4, length=np.nan)))


def test_scene_defaults_to_the_file_name_but_may_not_be_partly_empty(csv_opener):
    frame = make_table()
    assert csv_opener(frame.drop(columns="scene"), {}).names("val") == ["t"]
    frame.loc[5, "scene"] = ""
    with pytest.raises(InputError, match="line 7: scene has no value"):
        csv_opener(frame, {})


def test_invalid_z_is_ignored(csv_opener):
    assert csv_opener(make_table(z="top,left"), {}).identity == open_table(make_table()).identity
    assert set(read_tracks(make_table(z=1.5))["z"]) == {1.5}


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(csv_reader, "ROWS_PER_CHUNK", 37)
    monkeypatch.setattr(compact_table, "ROWS_PER_BATCH", 100)


@pytest.mark.parametrize(
    "convert_times",
    [
        lambda times: times,
        lambda times: times.dt.tz_localize("Asia/Tokyo"),
        lambda times: times.astype(object),
        lambda times: times - times.min(),
        lambda times: (times - times.min()).astype(str),
        lambda times: (times - pd.Timedelta(hours=1)).dt.strftime("%H:%M:%S.%f"),
        *(
            lambda times, pattern=pattern: times.dt.strftime(pattern)
            for pattern in (
                "%Y-%m-%dT%H:%M:%S.%f+02:00",
                "%d.%m.%Y %H:%M:%S,%f",
                "%m/%d/%y %I:%M:%S.%f %p",
                "%d %b %Y %H:%M:%S.%f",
            )
        ),
    ],
)
def test_datetimes_across_midnight_equal_seconds(small_batches, convert_times):
    frame = make_table()
    times = pd.Timestamp("2026-03-12 23:59:55.1") + pd.to_timedelta(frame["time"], unit="s")
    assert open_table(frame.assign(time=convert_times(times))).identity == open_table(frame).identity


def test_day_month_order_is_rejected_only_if_it_changes_an_interval(small_batches):
    frame = make_table()

    def open_with_start(start):
        times = pd.Timestamp(start) + pd.to_timedelta(frame["time"], unit="s")
        return open_table(frame.assign(time=times.dt.strftime("%d/%m/%Y %H:%M:%S.%f")))

    assert open_with_start("2026-03-01 12:00:00").identity == open_table(frame).identity
    with pytest.raises(InputError, match=r"row 10: time is '02/03/2026.*ambiguous"):
        open_with_start("2026-03-01 23:59:55")


def test_batching_and_row_order_do_not_change_the_log(tmp_path, request):
    frame = pd.concat([make_table(scene=f"s{index}") for index in range(12)])
    expected = open_table(frame)
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "in.csv")
    request.getfixturevalue("small_batches")
    assert main(["data", str(tmp_path / "in.csv"), "--to", str(tmp_path / "out.csv.gz")]) == 0
    log = open_table(tmp_path / "in.csv")
    assert (log.identity, log.notes) == (expected.identity, expected.notes)
    assert open_table(tmp_path / "out.csv.gz").identity == expected.identity
    assert any(note.startswith(f"{len(log.training_names)} of 12 scenes are not evaluated") for note in log.notes)
    assert not open_table(frame, split="all").notes


@pytest.mark.parametrize("line_index", [37, 38, 39])
@pytest.mark.parametrize(("suffix", "message"), [("x", "width is"), (",1", "the row has more cells")])
def test_errors_near_a_chunk_boundary_have_the_line_number(small_batches, tmp_path, line_index, suffix, message):
    lines = make_table().to_csv(index=False).splitlines()
    lines[line_index] += suffix
    (tmp_path / "t.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=f"line {line_index + 1}: {message}"):
        open_table(tmp_path / "t.csv")
