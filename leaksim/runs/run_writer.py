"""Writing of a run directory: its lock, its status, and the check that it holds no other run."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import filelock

from leaksim.errors import InputError
from leaksim.runs.protocol import FINGERPRINT_TOLERANCE_M, describe_differences
from leaksim.runs.run_directory import Run, Tables, open_run, read_run_info
from leaksim.runs.table_files import encode_run_table, write_run_table
from leaksim.storage import write_atomically


@dataclass
class RunDirectory:
    """A run directory whose lock this process holds, and the current contents of its `run.json`."""

    path: Path
    info: dict[str, Any]

    @property
    def chunk_directory(self) -> Path:
        return self.path / "chunks"

    def write_chunk(self, key: str, archive: bytes) -> None:
        """Write `archive` as the chunk file of the job `key`."""
        with write_atomically(self.chunk_directory / f"{key}.npz") as temporary_path:
            temporary_path.write_bytes(archive)

    def set_status(self, status: str, **entries: Any) -> None:
        """Write `run.json` with `status` and the additional `entries`."""
        self.info = {name: value for name, value in self.info.items() if name != "error"} | {
            "status": status,
            **entries,
        }
        with write_atomically(self.path / "run.json") as temporary_path:
            temporary_path.write_text(json.dumps(self.info, indent=1, ensure_ascii=False) + "\n", "utf-8")

    def write_results(self, tables: Tables, keep_chunks: bool = False) -> Run:
        """Write `tables`, mark the run as finished, and delete the chunk files unless `keep_chunks`."""
        schemas = {name: write_run_table(self.path / f"{name}.csv", table) for name, table in tables.items()}
        self.set_status("finished", tables=schemas)
        if not keep_chunks:
            shutil.rmtree(self.chunk_directory, ignore_errors=True)
        return open_run(self.path)


@contextmanager
def lock_run_directory(
    path: Path,
    info: dict[str, Any],
    describe_code_changes: Callable[[dict[str, Any]], Iterable[str]] = lambda _: (),
    tolerance_m: float = FINGERPRINT_TOLERANCE_M,
) -> Iterator[RunDirectory]:
    """Lock `path`, which must be new, empty, or hold the run that `info` describes. Any other is left unchanged.

    `describe_code_changes` takes a stored `run.json`, and returns what has changed in the user's code since that run.
    Fingerprints may differ by `tolerance_m`.
    """
    unrelated_paths = (file for file in path.glob("*") if not file.name.endswith((".lock", ".run.json")))
    if path.is_file() or (not (path / "run.json").exists() and any(unrelated_paths)):
        raise InputError(
            f"output directory {path} is not empty and has no run.json; pass a new or empty directory to --out"
        )
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(f"another process is writing the run in {path}") from error
    with lock:
        run_directory = RunDirectory(path, info)
        if (path / "run.json").exists():
            stored_info = read_run_info(path)
            if stored_info["status"] == "finished" or any(run_directory.chunk_directory.glob("[!.]*")):
                if differences := list(
                    describe_differences(stored_info["protocol"], info["protocol"], "", tolerance_m)
                ):
                    raise InputError(
                        f"{path} contains a run with a different protocol: {'; '.join(differences[:4])}. "
                        "Pass a new directory to --out"
                    )
                if changes := list(describe_code_changes(stored_info)):
                    raise InputError(
                        f"{path} contains a run of other code or weights: {'; '.join(changes[:4])}. "
                        "Pass a new directory to --out"
                    )
                run_directory.info = (
                    stored_info if stored_info["status"] == "finished" else stored_info | {"source": info["source"]}
                )
        if run_directory.info["status"] != "finished":
            run_directory.set_status("running")
        yield run_directory


def store_run(run: Run, out: str | PathLike[str]) -> Run:
    """Write the tables and chunks of `run` to the directory `out`, and return the stored run.

    A run from memory has no entry `verification`, so a study of a user's code cannot reuse that directory.
    """
    if run.is_dry_run:
        raise InputError("a dry run has no results to save")
    with lock_run_directory(Path(out), run.info | {"status": "planned"}) as run_directory:
        if run_directory.info["status"] != "finished":
            shutil.rmtree(run_directory.chunk_directory, ignore_errors=True)
            for key, archive in run.iterate_chunk_archives():
                run_directory.write_chunk(key, archive)
            return run_directory.write_results(run.tables, keep_chunks=True)
        # Two versions of a model can have the same fingerprint, and therefore the same protocol.
        schemas = {name: encode_run_table(table)[1] for name, table in run.tables.items()}
        if run_directory.info["tables"] not in (schemas, run.info.get("tables")):  # 0.1.0 wrote no checksums
            raise InputError(f"{out} contains a run with the same protocol but other results; save to a new directory")
        return open_run(out)
