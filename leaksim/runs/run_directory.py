"""A study's result, and reading it from a run directory. docs/runs.md describes the format."""

import io
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.rollout.metrics import METRICS_VERSION
from leaksim.runs.chunk_files import CHUNK_READ_ERRORS
from leaksim.runs.protocol import RUN_FORMAT
from leaksim.runs.table_files import read_run_table
from leaksim.scenes import Source, reopen_source

type Tables = dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Run:
    """The result of a study. Each table is also an attribute: `run.summary`, `run.episodes`.

    Attributes:
        info: the contents of `run.json`.
        tables: the tables by name. A dry run has none.
        directory: the run directory, or None for a run that is only in memory.
        chunk_archives: by key, the contents of the chunk files that a run in memory keeps.
        chunk_prefix: the prefix of its chunks' keys, if it is the view of one scenario of a run.
    """

    info: dict[str, Any]
    tables: Tables = field(default_factory=dict, repr=False)
    directory: Path | None = None
    chunk_archives: dict[str, bytes] = field(default_factory=dict, repr=False)
    chunk_prefix: str = ""

    def _create_chunk_error(self, key: str) -> InputError:
        return InputError(f"{self._get_chunk_path(key)} is missing or damaged, so its episodes cannot be loaded")

    def _get_chunk_path(self, key: str) -> Path:
        return (self.directory or Path()) / "chunks" / Path(f"{self.chunk_prefix}{key}.npz").name

    def find_chunk_array(self, key: str, name: str) -> NDArray[Any] | None:
        """Return the array `name` of the chunk `key`, or None if it has none. Raise `InputError` if unreadable."""
        path = self._get_chunk_path(key)
        try:
            with np.load(
                path if self.directory else io.BytesIO(self.chunk_archives[path.stem]), allow_pickle=False
            ) as arrays:
                return arrays.get(name)
        except CHUNK_READ_ERRORS as error:
            raise self._create_chunk_error(key) from error

    def read_chunk_array(self, key: str, name: str) -> NDArray[Any]:
        """Return the array `name` of the chunk `key`, or raise `InputError`."""
        if (array := self.find_chunk_array(key, name)) is None:
            raise self._create_chunk_error(key)
        return array

    def iterate_chunk_archives(self) -> Iterator[tuple[str, bytes]]:
        """Yield the key and the contents of each chunk file that the run keeps."""
        yield from self.chunk_archives.items()
        for path in (self.directory / "chunks").glob("[!.]*.npz") if self.directory else ():
            yield path.stem, path.read_bytes()

    def get_table(self, name: str) -> pd.DataFrame:
        """Return the table `name`, or raise `InputError`."""
        if name not in self.tables:
            raise InputError(f"{self.directory or 'this run'}: {create_unknown_name_error('table', name, self.tables)}")
        return self.tables[name]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name in vars(self).get("tables", ()):
            return self.tables[name]
        raise AttributeError(f"no table {name!r}; this run has {', '.join(vars(self).get('tables', ()))}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        if self.is_dry_run:
            return f"<{self.info['study']} dry run {self.info['hash']}>"
        return f"<{self.info['study']} run {self.info['hash']} with {len(self.tables)} tables>"

    @property
    def is_dry_run(self) -> bool:
        """Whether the run has only its protocol and its estimated cost."""
        return self.info["status"] == "planned"

    @property
    def notes(self) -> list[str]:
        """One line for each exclusion or assumption."""
        return self.info["notes"]

    @property
    def has_current_metrics(self) -> bool:
        """Whether the run was scored by the current rules. If not, its hash of a log cannot be recomputed."""
        return self.info["protocol"].get("metrics") == METRICS_VERSION

    def open_source(self, data: Any = None) -> Source:
        """Open the run's scenario or log. `data` is the log's current location, if it has moved."""
        if not self.info["source"]:
            raise InputError(f"{self.directory}: a {self.info['study']} run has no scenes")
        source = reopen_source(self.info["source"], data)
        if (
            self.has_current_metrics
            and not source.is_simulated
            and source.identity != self.info["protocol"]["source"]["identity"]
        ):
            raise InputError(
                f"{self.directory}: {source.name} has a different content hash from the one that run.json records"
            )
        return source


def generate_run_path(study: str) -> Path:
    """Return an unused path under `runs/` for a run of `study`."""
    return Path("runs") / f"{study}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


def read_run_info(directory: Path) -> dict[str, Any]:
    """Return the contents of `run.json` in `directory`, or raise `InputError`."""
    path = directory / "run.json"
    try:
        info = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{directory} is not a run directory: it has no run.json") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is corrupt: {error}") from error
    if not {"format", "study", "status", "hash", "protocol", "source", "notes"} <= info.keys():
        raise InputError(f"{path} lacks the keys of a leaksim run")
    if info["format"] != RUN_FORMAT:
        raise InputError(
            f"{path} is in run format {info['format']}, which needs a newer leaksim; this one reads {RUN_FORMAT}"
        )
    return info


def open_run(directory: str | PathLike[str]) -> Run:
    """Open the finished run in `directory`. Nothing in it is imported, unpickled or executed."""
    directory = Path(directory)
    info = read_run_info(directory)
    if info["status"] != "finished":
        cause = info.get("error", "it was interrupted, or is still running")
        raise InputError(
            f"the run in {directory} is not finished ({cause}); the same command with this --out resumes it"
        )
    tables = {
        name: read_run_table(directory / f"{Path(name).name}.csv", schema) for name, schema in info["tables"].items()
    }
    return Run(info, tables, directory)
