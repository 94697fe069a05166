"""A driving log as a `Source` of scenes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.log_options import LogOptions
from leaksim.portable.vector_map import VectorMap
from leaksim.scenes.batch import SceneBatch
from leaksim.scenes.logs.clip_info import ClipInfo
from leaksim.scenes.logs.clips import LOG_TAKEOVER_TIME_S, ROW_TIME, Clip
from leaksim.scenes.logs.resampling import resample_clip
from leaksim.scenes.sources import SceneConfig, Split
from leaksim.units import DECISION_DT_S, FloatArray


class ClipStore(Protocol):
    """Provides the rows of a log's clips. It must be picklable."""

    def load_clips(self, infos: Sequence[ClipInfo]) -> list[Clip]:
        """Return the clips that `infos` describe."""

    def create_subset(self, infos: Sequence[ClipInfo]) -> ClipStore:
        """Return a store of only the clips that `infos` describe."""


class InMemoryClips(dict[str, Clip]):
    """A `ClipStore` that holds each clip by name."""

    def load_clips(self, infos: Sequence[ClipInfo]) -> list[Clip]:
        return [self[info.name] for info in infos]

    def create_subset(self, infos: Sequence[ClipInfo]) -> InMemoryClips:
        return InMemoryClips({info.name: self[info.name] for info in infos})


@dataclass(frozen=True, repr=False, eq=False)
class Log:
    """A `Source` of logged scenes, created by `open_log`. `Source` documents the members that it declares."""

    name: str
    path: str | None
    """The absolute path of the input, or None for a DataFrame."""
    options: LogOptions
    clips: dict[str, ClipInfo]
    """The metadata of every replayable clip that was read, by name, selected or not."""
    clip_store: ClipStore
    evaluation_names: tuple[str, ...]
    """The names of the clips to evaluate."""
    training_names: tuple[str, ...]
    """The names of the clips to train on."""
    identity: str
    training_hash: str
    rear_axle: float
    """Distance in m from the ego's box centre back to its rear axle."""
    notes: tuple[str, ...]
    is_simulated = False
    training_window_interval_s = DECISION_DT_S

    def __repr__(self) -> str:
        evaluation_count, training_count = len(self.evaluation_names), len(self.training_names)
        return f"<Log {self.name}: {evaluation_count} evaluation scenes, {training_count} training scenes>"

    @property
    def config(self) -> SceneConfig:
        return SceneConfig(
            takeover_time_s=LOG_TAKEOVER_TIME_S, headway=0.5, has_reactive_agents=self.options.traffic == "reactive"
        )

    @property
    def has_true_reactions(self) -> bool:
        return self.config.has_reactive_agents

    @property
    def has_train_scenes(self) -> bool:
        return bool(self.training_names)

    def names(self, split: Split, episodes: int | None = None) -> list[str]:
        """Return the first `episodes` (default: all) scene names of `split`: "train" to train on, "val" to evaluate."""
        if split not in ("train", "val"):
            raise create_unknown_name_error("split", split, ("train", "val"))
        if episodes is not None and episodes < 1:
            raise InputError(f"episodes must be 1 or more, not {episodes}")
        if split == "train" and not self.training_names:
            if any(clip.split == "train" for clip in self.clips.values()) and len(self.clips) > 1:
                problem = "every train scene is evaluated; select fewer with --split or --scenes"
            else:
                problem = "it has no train scenes; add some, with train as their split column or directory name"
            raise InputError(f"no model can be trained on {self.name}: {problem}, or pass a trained one to --model")
        if split == "val" and not self.evaluation_names:
            raise InputError(f"{self.path or 'the DataFrame'} {describe_empty_split(self.options)}")
        return list((self.training_names if split == "train" else self.evaluation_names)[:episodes])

    def build(self, names: Sequence[str], seed: int = 0) -> SceneBatch:
        """Build the scenes `names`. `seed` changes only the seeds that are passed to models and planners."""
        if not len(names):
            raise InputError("names is empty; expected at least one scene to build")
        is_reactive = self.config.has_reactive_agents
        scenes = [resample_clip(clip, is_reactive=is_reactive, seed=int(seed)) for clip in self.load_clips(names)]
        return SceneBatch.concatenate(scenes)

    def load_clips(self, names: Sequence[str]) -> list[Clip]:
        """Return the rows of the clips `names`. A streamed log reads them from its files on every call."""
        return self.clip_store.load_clips([self._get_clip_info(name) for name in names])

    def create_subset(self, names: Sequence[str]) -> Log:
        """Return a copy that contains only the clips `names`, all of them as scenes to evaluate."""
        clips = {name: self._get_clip_info(name) for name in names}
        clip_store = self.clip_store.create_subset(list(clips.values()))
        return replace(self, clips=clips, clip_store=clip_store, evaluation_names=tuple(clips), training_names=())

    def to_json_dict(self) -> dict[str, Any]:
        """Return the JSON values `data` and `options`, from which `reopen_source` reopens the log."""
        options = {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self.options).items()
        }
        return {"data": self.path, "options": options}

    def get_default_episode_count(self, simulated_count: int) -> None:
        return None

    def get_last_tick(self, name: str) -> int:
        return self._get_clip_info(name).last_tick

    def estimate_scene_size_bytes(self, name: str) -> int:
        return self._get_clip_info(name).size_bytes

    def get_map(self, name: str) -> VectorMap | None:
        """Read the map of the scene `name` in the world frame, or return None if it has none."""
        lazy_map = self.load_clips([name])[0].map
        return lazy_map.vector_map if lazy_map else None

    def get_key_frames(self, name: str) -> tuple[FloatArray, tuple[str, ...]]:
        """Return the ego's logged times in the scene `name`, in s from tick 0, and their sample tokens or ""."""
        (clip,) = self.load_clips([name])
        return clip.ego_rows[:, ROW_TIME].copy(), clip.sample_tokens

    def _get_clip_info(self, name: str) -> ClipInfo:
        if name not in self.clips:
            raise create_unknown_name_error("scene", name, self.clips)
        return self.clips[name]


def describe_empty_split(options: LogOptions) -> str:
    """Return the end of the message for a log that has no scene in `options.split`."""
    return f"has no {options.split} scenes; pass --split all, or select scenes with --scenes"
