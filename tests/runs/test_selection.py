"""The size of the batches of a scene selection."""

import numpy as np

from leaksim.rollout import RolloutConfig
from leaksim.runs.selection import SceneSelection
from leaksim.scenes.sources import MAX_BATCH_BYTES
from tests.scenes.logs.drives import make_times
from tests.scenes.logs.tracks import make_table, make_track, open_table


def test_long_scene_beside_a_crowded_scene_does_not_multiply_memory():
    long_scene = make_table(make_track("ego", speed=5, times=make_times(3000, 1.0) + 0.5), scene="long")
    parked = [make_track(f"p{i}", 6.0 * (i % 40), 5 + 3.0 * (i // 40), times=make_times(6, 0.5)) for i in range(1500)]
    crowded_scene = make_table(make_track("ego", speed=5, times=make_times(6, 0.5)), *parked, scene="crowded")
    log = open_table(make_table(long_scene, crowded_scene), split="all")
    for chunk in SceneSelection(log, RolloutConfig.create(log.config), None, 0).split_into_chunks():
        arrays = [value for value in vars(log.build(chunk.names)).values() if isinstance(value, np.ndarray)]
        assert 0 < sum(array.nbytes for array in arrays) < MAX_BATCH_BYTES
