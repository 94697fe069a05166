import pickle

import numpy as np
import pytest

from leaksim.log_options import LogOptions
from leaksim.portable.enums import AgentType
from leaksim.scenes.logs.preprocessing_stats import PreprocessingStats
from leaksim.scenes.logs.segmentation import split_batch
from tests.scenes.logs.raw_scenes import get_agent_rows, make_raw_tracks, make_times, split_tracks
from tests.scenes.logs.tracks import make_track

TIMES = make_times()
EGO = make_track("ego", speed=8, times=TIMES)


def test_agents_option_keeps_vehicles_and_cyclists():
    others = [make_track(kind.name, 20, 5 + 5 * kind, times=TIMES, agent_type=kind) for kind in AgentType]
    assert len(split_tracks(EGO, *others)[0][0].track_names) == 5
    (clip,), notes = split_tracks(EGO, *others, agents="vehicles")
    assert clip.track_names == ("ego", "CYCLIST", "VEHICLE")
    assert notes.endswith("--agents vehicles: 2")


@pytest.mark.parametrize("offset_m", [0.0, -1.4, 2.0])
@pytest.mark.parametrize("rows", [slice(None), slice(30, 36), slice(50, None, 5)])
def test_duplicate_of_the_ego_is_excluded(offset_m, rows):
    def make_circling_track(name, offset_m, noise_m):
        angle, noise = TIMES / 4, np.random.default_rng(0).normal(0, noise_m, (2, len(TIMES)))
        x, y = 30 * np.sin(angle) + offset_m * np.cos(angle), -30 * np.cos(angle) + offset_m * np.sin(angle)
        return make_track(name, x + noise[0], y + noise[1], heading=angle, times=TIMES)

    (clip,), notes = split_tracks(make_circling_track("ego", 0, 0), make_circling_track("7", offset_m, 0.1)[rows])
    assert clip.track_names == ("ego",)
    assert "duplicate the ego: 1 (7 in s" in notes


def test_id_that_passes_from_a_vehicle_to_the_ego_keeps_the_vehicle():
    (clip,), _ = split_tracks(EGO, make_track("a", 30.0 * (TIMES < 6), speed=8, times=TIMES))
    assert clip.last_rows[:, 0].tolist() == [12, 5.9]


@pytest.mark.parametrize(
    ("x", "y"),
    [(np.maximum(12 - 3 * TIMES, 1.5), 0.0), (6 - TIMES, 0.0), (1 + TIMES, 0.0), (4.0, 0.0), (0.0, 2.0)],
    ids=["crash", "passes through", "leaves", "bumper to bumper", "alongside"],
)
def test_colliding_or_adjacent_vehicle_is_no_duplicate(x, y):
    (clip,), _ = split_tracks(EGO, make_track("a", x, y, speed=8, times=TIMES))
    assert clip.track_names == ("ego", "a")


def test_size_is_the_median_of_the_rows_before_the_takeover():
    lengths_m = np.select([TIMES == 0, TIMES <= 1.5], [3.0, 4.5], 5.5)
    (clip,), notes = split_tracks(EGO, make_track("a", 30, 5, times=TIMES, length=lengths_m))
    assert set(get_agent_rows(clip, 1)[:, 4]) == {4.5}
    assert notes.endswith("initial median: 1")


@pytest.mark.parametrize("is_logged", [False, True])
def test_pedestrian_who_turns_back_is_not_flipped_and_does_not_turn_early(is_logged):
    y = 5 + np.minimum(TIMES, 3) - np.maximum(TIMES - 6, 0)  # stands from 3 to 6 s
    heading = np.where(TIMES <= 6, np.pi / 2, -np.pi / 2) if is_logged else np.nan
    person = make_track("p", 30, y, heading=heading, times=TIMES, agent_type=AgentType.PEDESTRIAN)
    headings = get_agent_rows(split_tracks(EGO, person)[0][0], 1)[:, 3]
    np.testing.assert_allclose(headings[TIMES <= 6], np.pi / 2)
    np.testing.assert_allclose(headings[TIMES > 6.2], -np.pi / 2)


def test_clips_and_summed_statistics_do_not_depend_on_batches():
    rng, scenes = np.random.default_rng(0), []
    for index in range(9):
        x = 20.0 + 9 * (rng.random(len(TIMES)) < 0.03) + 40 * (rng.uniform(0, 12) < TIMES)
        tracks = EGO, make_track("a", x, speed=8, times=TIMES), make_track("b", speed=8, times=TIMES)
        scenes.append([track.assign(scene=f"s{index}", split="val") for track in tracks])
    all_tracks = [track for tracks in scenes for track in tracks]
    clips, stats = split_batch(make_raw_tracks(*all_tracks, notes=("assumed",), note_counts={"n": 9}), LogOptions())
    batches = [make_raw_tracks(*tracks, notes=("assumed",), note_counts={"n": 1}) for tracks in scenes]
    results = [pickle.loads(pickle.dumps(split_batch(batch, LogOptions()))) for batch in batches]
    assert [clip.identity for (clip,), _ in results] == [clip.identity for clip in clips]
    assert sum((stats for _, stats in results), PreprocessingStats()).format_notes() == stats.format_notes()
    assert stats.format_notes()[:2] == ("assumed", "n: 9") and stats.format_notes()[2].endswith("and 3 more)")
