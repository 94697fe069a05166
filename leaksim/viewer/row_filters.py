"""Selection of a stored run's episodes or readings by the viewer's options."""

import pandas as pd

from leaksim.errors import create_unknown_name_error


def filter_rows(table: pd.DataFrame, **value_by_column: object) -> pd.DataFrame:
    """Return the rows of `table` that match each of `value_by_column` that is not None, or raise `InputError`."""
    for column, requested_value in value_by_column.items():
        if requested_value is not None:
            column_values = table[column].astype("string").fillna("")
            is_match = column_values == str(requested_value)
            if not is_match.any():
                raise create_unknown_name_error(
                    column.replace("_", " "), str(requested_value), filter(None, column_values.unique())
                )
            table = table[is_match]
    return table
