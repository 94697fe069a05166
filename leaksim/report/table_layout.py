"""Division of a table into parts that fit a page, and the line breaks in their cells."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched, chain, product
from typing import NamedTuple

from leaksim.report.blocks import Table

type Cell = tuple[str, ...]
"""The lines of a cell. A leading space marks an indented line."""


class Font(NamedTuple):
    """A size of Computer Modern. `width_scale` is the width of its characters relative to those at 8 pt."""

    size_pt: float
    line_height_pt: float
    width_scale: float


class TablePart(NamedTuple):
    """The `rows` of one part, of which the first is the header, and the table's `column_indices` that they hold."""

    column_indices: list[int]
    rows: list[list[Cell]]


class TableLayout(NamedTuple):
    """A table in `font`. Each of its `parts` fits a page."""

    font: Font
    parts: list[TablePart]

    @property
    def height_pt(self) -> float:
        """The height of all parts, one below the other."""
        return sum(_count_lines(part.rows) * self.font.line_height_pt + _RULES_HEIGHT_PT for part in self.parts)


PAGE_WIDTH_PT, PAGE_HEIGHT_PT = 345.0, 525.0
"""The text area of LaTeX's article class at 10 pt, less 25 pt of height for a caption."""
COLUMN_GAP_PT = 6.0
_RULES_HEIGHT_PT = 20.0
"""The height of a part's three rules, and of the space before the next part."""
_FONTS = (Font(8, 9.5, 1.0), Font(7, 8, 0.945))
_WIDTH_BY_CHARACTER = {
    character: width_pt
    for characters, width_pt in {
        ".,:;[]il!'": 2.4,
        " -fj": 2.85,
        "()Irst": 3.4,
        "0123456789acegoz/²³": 4.26,
        "bdhknpquvxy": 4.75,
        "m%#": 7.1,
        "MW@…∞": 10.0,
    }.items()
    for character in characters
}
"""Upper bounds of the widths in pt at 8 pt. Other characters are at most `_DEFAULT_WIDTH_PT` wide."""
_DEFAULT_WIDTH_PT, _INDENT_WIDTH_PT = 6.7, 8.5
_WRAP_WIDTHS_PT = (240.0, 160.0, 115.0, 95.0, 80.0, 70.0, 62.0, 40.0)
_MIN_WORD_SPLIT_WIDTH_PT = 80.0
_MAX_CELL_LINES = 20
_WORD_PATTERN = re.compile(r"\[[^\[\]]{1,20}\]\S? *|\S+?(?:(?<=[a-z]{2})[-_./](?=\w)|[-_./](?=[a-z]{3})| +|$)")
"""An interval, or the text up to a space or a separator inside a name. A line can break after each match."""


def group_columns(widths: Sequence[float], label_column_count: int, max_width: float) -> list[list[int]]:
    """Return groups of the indices of `widths` that fit in `max_width`. Each has the first `label_column_count`."""
    label_indices = list(range(label_column_count))
    groups = [label_indices.copy()]
    for next_index in range(label_column_count, len(widths)):
        if groups[-1] != label_indices and sum(widths[index] for index in (*groups[-1], next_index)) > max_width:
            groups.append(label_indices.copy())
        groups[-1].append(next_index)
    return groups


@lru_cache(maxsize=10_000)
def _measure_width(line: str) -> float:
    text_width_pt = sum(_WIDTH_BY_CHARACTER.get(character, _DEFAULT_WIDTH_PT) for character in line.strip())
    return text_width_pt + _INDENT_WIDTH_PT * line.startswith(" ")


def _wrap_text(text: str, max_width_pt: float) -> Cell:
    """Break `text` into lines of `max_width_pt`. A word that is wider is split only if it is very long."""
    indent, lines = " " * text.startswith(" "), [""]
    for word in _WORD_PATTERN.findall(" ".join(text.split())):
        is_too_long = _measure_width(word) > max(max_width_pt, _MIN_WORD_SPLIT_WIDTH_PT)
        for piece in word if is_too_long else [word]:
            if lines[-1] and piece != " " and _measure_width(indent + lines[-1] + piece) > max_width_pt:
                lines.append("")
            lines[-1] += piece
    return tuple(indent + line.rstrip() for line in lines)


def _measure_column(cells: Sequence[Cell]) -> float:
    return max((_measure_width(line) for cell in cells for line in cell), default=0.0)


def _wrap_column(header: str, texts: Sequence[str], max_width_pt: float) -> list[Cell]:
    """Wrap `texts` to `max_width_pt`, and `header` to their width or a minimum. The header is the first cell."""
    cells = [_wrap_text(text, max_width_pt) for text in texts]
    header_width_pt = max(_measure_column(cells), min(max_width_pt, _MIN_WORD_SPLIT_WIDTH_PT))
    return [_wrap_text(header, header_width_pt), *cells]


def _count_lines(rows: Sequence[Sequence[Cell]]) -> int:
    return sum(max(map(len, row)) for row in rows)


def _split_tall_row(row: Sequence[Cell]) -> Iterator[list[Cell]]:
    """Yield `row` as rows of at most `_MAX_CELL_LINES` lines."""
    for line_indices in batched(range(_count_lines([row])), _MAX_CELL_LINES, strict=False):
        yield [cell[line_indices[0] : line_indices[-1] + 1] or ("",) for cell in row]


def _split_rows(columns: Sequence[Sequence[Cell]], max_line_count: float) -> list[list[list[Cell]]]:
    """Divide the rows of `columns` into parts of `max_line_count` lines, each of which starts with the header."""
    header, *body = map(list, zip(*columns, strict=True))
    parts = [[header]]
    for row in chain.from_iterable(map(_split_tall_row, body)):
        parts[-1].append(row)
        if len(rows := parts[-1]) > 2 and _count_lines(rows) > max_line_count:
            # An indented row qualifies the row above it, so they stay together.
            start_indices = [index for index in range(2, len(rows)) if not rows[index][0][0].startswith(" ")]
            split_index = max(start_indices, default=len(rows) - 1)
            parts[-1:] = rows[:split_index], [header, *rows[split_index:]]
    return parts


def _lay_out_columns(columns: Sequence[list[Cell]], label_column_count: int, font: Font) -> TableLayout | None:
    """Divide `columns` into parts in `font` that repeat the first `label_column_count`; None if one is too wide."""
    widths_pt = [font.width_scale * _measure_column(column) + COLUMN_GAP_PT for column in columns]
    max_width_pt = PAGE_WIDTH_PT + COLUMN_GAP_PT  # the outer columns have no outer gap
    groups = group_columns(widths_pt, label_column_count, max_width_pt)
    if any(sum(widths_pt[index] for index in group) > max_width_pt for group in groups):
        return None
    max_line_count = (PAGE_HEIGHT_PT - _RULES_HEIGHT_PT) / font.line_height_pt
    parts = [
        TablePart(group, rows)
        for group in groups
        for rows in _split_rows([columns[index] for index in group], max_line_count)
    ]
    return TableLayout(font, parts)


def lay_out_table(table: Table) -> TableLayout:
    """Return the shortest layout of `table`, in the smaller font only if that fits all of it on one page.

    Each part repeats the header, and as many of the label columns as leave room for another column.
    """
    texts = [(str(header), [str(cell) for cell in cells]) for header, cells in table.cells.items()]
    columns_by_width = {width: [_wrap_column(*column, width) for column in texts] for width in _WRAP_WIDTHS_PT}
    split_index = table.label_column_count
    wrappings = [
        label_columns[:split_index] + value_columns[split_index:]
        for label_columns, value_columns in product(columns_by_width.values(), repeat=2)
    ]

    def find_shortest_layout(font: Font) -> TableLayout:
        layouts_by_label_count = (
            [layout for columns in wrappings if (layout := _lay_out_columns(columns, label_count, font))]
            for label_count in range(table.label_column_count, -1, -1)
        )
        return min(next(filter(None, layouts_by_label_count)), key=lambda layout: layout.height_pt)

    layouts = []
    for font in _FONTS:
        layouts.append(find_shortest_layout(font))
        if layouts[-1].height_pt <= PAGE_HEIGHT_PT:
            return layouts[-1]
    return layouts[0]
