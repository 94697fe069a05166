"""The interface that scenarios and driving logs share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from leaksim.portable.vector_map import VectorMap
from leaksim.scenes.batch import SceneBatch
from leaksim.units import FloatArray

Split = Literal["train", "val"]
MAX_BATCH_BYTES = 100_000_000


def get_cluster_name(scene_name: str) -> str:
    """Return the prefix `<recording>@<block start>s` of a clip's `scene_name`, or else `scene_name` itself."""
    match = re.match(r"(.*?@\d+s)#", scene_name)
    return match[1] if match else scene_name


@dataclass(frozen=True)
class SceneConfig:
    """The planner settings that all scenes of a source share."""

    takeover_time_s: float
    """Scene time in s at which the planner takes over from the logged driver."""
    headway: float
    """The planner's default time headway, in s."""
    has_reactive_agents: bool
    """Whether any agent can react to the ego. If none can, the planner skips its rear check."""
    offsets: tuple[float, float] = (-1.0, 1.0)
    """The ego's minimum (right) and maximum (left) lateral offset from its route, in m."""
    max_lateral_deviation_m: float = 6.0
    """The maximum lateral deviation in m of a vehicle from its current course within the horizon."""


@runtime_checkable
class Source(Protocol):
    """A provider of scenes: a `Scenario` or a `Log`. It must be picklable."""

    @property
    def name(self) -> str:
        """A short name for tables."""

    @property
    def identity(self) -> str:
        """A hash of everything that determines its scenes."""

    @property
    def training_hash(self) -> str:
        """A hash of everything that determines its train scenes under the logged driver."""

    @property
    def is_simulated(self) -> bool:
        """Whether it generates any number of scenes, as opposed to replaying a fixed set."""

    @property
    def has_true_reactions(self) -> bool:
        """Whether the reaction of every agent to a changed ego plan is known."""

    @property
    def has_train_scenes(self) -> bool:
        """Whether `names("train")` has any scene to return."""

    @property
    def training_window_interval_s(self) -> float:
        """Time in s between the training windows that are taken from one scene."""

    @property
    def rear_axle(self) -> float | None:
        """Distance in m from the ego's box centre to its rear axle, or None if the source defines none."""

    @property
    def config(self) -> SceneConfig:
        """The planner settings that all of its scenes share."""

    @property
    def notes(self) -> tuple[str, ...]:
        """One line for each kind of data that was excluded or interpolated."""

    def names(self, split: Split, episodes: int | None = None) -> list[str]:
        """Return the names of the first `episodes` scenes of `split`, by default the source's default count.

        Raises `InputError` if the split is empty.
        """

    def get_default_episode_count(self, simulated_count: int) -> int | None:
        """Return `episodes` for `names`: `simulated_count` for a scenario, and None (all scenes) for a log."""

    def build(self, names: Sequence[str], seed: int = 0) -> SceneBatch:
        """Build the scenes `names`. Each depends only on its name and `seed`."""

    def get_last_tick(self, name: str) -> int:
        """Return the index of the last tick of the scene `name`, without building it."""

    def estimate_scene_size_bytes(self, name: str) -> int:
        """Return the approximate size in bytes of the scene `name` in a `SceneBatch`, without building it."""

    def get_map(self, name: str) -> VectorMap | None:
        """Return the map of the scene `name` in the world frame, or None if it has none."""

    def get_key_frames(self, name: str) -> tuple[FloatArray, tuple[str, ...]]:
        """Return the times in s at which the ego of scene `name` was logged, and their sample tokens or ""."""

    def create_subset(self, names: Sequence[str]) -> Source:
        """Return a source that can build at least `names`, and is cheap to pickle for a worker."""

    def to_json_dict(self) -> dict[str, Any]:
        """Return the JSON data from which `reopen_source` reopens this source."""


def limit_batch_size(source: Source, names: Sequence[str], batch_size: int) -> int:
    """Return `batch_size`, reduced so that a batch of the largest of `names` in `source` fits `MAX_BATCH_BYTES`.

    A batch is padded to its largest scene.
    """
    max_size_bytes = max(map(source.estimate_scene_size_bytes, names[:1] if source.is_simulated else names))
    return max(min(batch_size, MAX_BATCH_BYTES // max_size_bytes), 1)
