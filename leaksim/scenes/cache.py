"""A bounded cache of built scenes."""

from collections.abc import Sequence
from typing import Any

from leaksim.scenes.batch import SceneBatch
from leaksim.scenes.sources import Source

_MAX_CACHE_BYTES = 500_000_000


class SceneCache:
    """Builds scenes of `source` with `seed`, and keeps the first 500 MB of them. A copy or a pickle starts empty."""

    def __init__(self, source: Source, seed: int = 0) -> None:
        self._source, self._seed = source, seed
        self._scenes: dict[str, SceneBatch] = {}
        self._size_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return SceneCache, (self._source, self._seed)

    def build(self, names: Sequence[str]) -> SceneBatch:
        """Return a new batch of the scenes `names`, which may repeat."""
        scene_by_name = {name: self._load_scene(name) for name in dict.fromkeys(names)}
        return SceneBatch.concatenate([scene_by_name[name] for name in names])

    def _load_scene(self, name: str) -> SceneBatch:
        if name in self._scenes:
            return self._scenes[name]
        scene = self._source.build([name], self._seed)
        if self._size_bytes < _MAX_CACHE_BYTES:
            self._scenes[name] = scene
            self._size_bytes += sum(array.nbytes for array in vars(scene).values())
        return scene
