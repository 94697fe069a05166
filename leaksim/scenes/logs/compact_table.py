"""A table held as packed records with dictionary-encoded text, and regrouped into batches of whole scenes."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leaksim.scenes.table_cells import TableChunk
from leaksim.units import IntArray, RecordArray

ROWS_PER_BATCH = 200_000
"""A batch has fewer rows than this plus the rows of its last scene."""


class CompactTable:
    """The rows of `chunks`, at 8 bytes for each number and 1 to 4 bytes for each text cell."""

    def __init__(self, chunks: Iterable[TableChunk]) -> None:
        self.records: list[RecordArray] = []
        """The rows of each chunk, with a field for each column that is present. Text is an index into `names`."""
        self.has_timestamps = False
        codes_by_column: dict[str, dict[str, int]] = {}
        for chunk in chunks:
            arrays = chunk.columns | {"line": chunk.columns["line"].astype(np.uint32)}
            for name, column in chunk.columns.items():
                if isinstance(column, pd.Categorical):
                    code_by_name = codes_by_column.setdefault(name, {})
                    column = column.remove_unused_categories()
                    codes = [code_by_name.setdefault(value, len(code_by_name)) for value in column.categories]
                    arrays[name] = np.array(codes, dtype=np.min_scalar_type(len(code_by_name)))[column.codes]
            self.records.append(np.asarray(np.rec.fromarrays(list(arrays.values()), names=list(arrays))))
            self.has_timestamps = chunk.has_timestamps
        self.names: dict[str, NDArray[np.object_]] = {
            name: np.array(list(code_by_name), dtype=object) for name, code_by_name in codes_by_column.items()
        }
        """The distinct values of each text column that is present."""

    def count_rows(self, column: str) -> IntArray:
        """Return the number of rows that have each of `names[column]`."""
        row_counts = np.zeros(len(self.names[column]), dtype=np.int64)
        for records in self.records:
            row_counts += np.bincount(records[column], minlength=len(row_counts))
        return row_counts

    def pop_scene_batches(self) -> Iterator[RecordArray]:
        """Yield batches of whole scenes in order of scene name, and release each batch's rows. Empties `records`."""
        if "scene" in self.names:
            order = np.argsort(self.names["scene"])
            row_counts = self.count_rows("scene")[order]
            batch_by_scene = np.empty(len(order), dtype=np.int16)
            batch_by_scene[order] = (np.cumsum(row_counts) - row_counts) // ROWS_PER_BATCH
        parts_by_batch: dict[int, list[RecordArray]] = {}
        while self.records:
            records = self.records.pop(0)
            batch_indices = batch_by_scene[records["scene"]] if "scene" in self.names else np.zeros(len(records))
            for batch_index in np.unique(batch_indices):
                parts_by_batch.setdefault(batch_index, []).append(records[batch_indices == batch_index])
        for batch_index in sorted(parts_by_batch):
            yield np.concatenate(parts_by_batch.pop(batch_index))
