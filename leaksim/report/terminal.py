"""Terminal output of the blocks that have `show_in_terminal` set."""

from collections.abc import Iterable, Sequence

import rich.box
import rich.console
import rich.table
import rich.text

from leaksim.report.blocks import Block, Paragraph, ParagraphStyle, ShellCommand, Table
from leaksim.report.table_layout import group_columns
from leaksim.text_escaping import replace_control_characters

_RICH_STYLES: dict[ParagraphStyle, str] = {
    "plain": "",
    "note": "dim",
    "success": "green",
    "failure": "red",
    "inconclusive": "yellow",
}
_PIPED_WIDTH_CHARACTERS = 130
_COLUMN_PADDING_CHARACTERS = 2
_MAX_MEASURED_CHARACTERS = 200
_MIN_HEADER_WRAP_CHARACTERS = 10


def _sanitize_text(text: str, style: str = "") -> rich.text.Text:
    """Return `text` in the Rich `style`, with control characters replaced and markup parsing disabled."""
    return rich.text.Text(replace_control_characters(text), style=style)


def _style_cell(text: str) -> rich.text.Text:
    first_line, newline, other_lines = text.partition("\n")
    return _sanitize_text(first_line) + _sanitize_text(newline + other_lines, "dim")


def _get_max_line_length(texts: Iterable[object]) -> int:
    return max((len(line) for text in texts for line in str(text).split("\n")), default=0)


def _split_columns(table: Table, max_width: int) -> list[list[int]]:
    """Return groups of column indices of `table` that fit in `max_width` characters. Each has the label columns."""
    column_widths = []
    for header, cells in table.cells.items():
        header_words = str(header).replace("-", "- ").split()
        texts = (str(text)[-_MAX_MEASURED_CHARACTERS:] for text in (*header_words, *cells))
        column_widths.append(_COLUMN_PADDING_CHARACTERS + _get_max_line_length(texts))
    if sum(column_widths[: table.label_column_count]) >= max_width / 2:
        return [list(range(len(column_widths)))]
    return group_columns(column_widths, table.label_column_count, max_width)


def _build_rich_table(table: Table, column_indices: list[int]) -> rich.table.Table:
    rich_table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index in column_indices:
        header = str(table.cells.columns[index])
        if index < table.label_column_count:
            rich_table.add_column(_sanitize_text(header), justify="left", overflow="fold")
        else:
            content_width = _get_max_line_length([*table.cells.iloc[:, index], *header.split()])
            max_width = max(content_width, _MIN_HEADER_WRAP_CHARACTERS)
            rich_table.add_column(_sanitize_text(header), justify="right", overflow="fold", max_width=max_width)
    for row in table.cells.iloc[:, column_indices].to_numpy():
        rich_table.add_row(*(_style_cell(str(cell)) for cell in row))
    return rich_table


def _print_paragraph(console: rich.console.Console, paragraph: Paragraph) -> None:
    style = _RICH_STYLES[paragraph.style]
    if isinstance(paragraph, ShellCommand):
        console.print(_sanitize_text(f"  {paragraph.text}"), end="\n\n", soft_wrap=True)
    elif paragraph.title:
        console.print(_sanitize_text(paragraph.title, f"bold {style}"))
        console.print(_sanitize_text(paragraph.text), end="\n\n")
    else:
        console.print(_sanitize_text(paragraph.text, style))


def _print_table(console: rich.console.Console, table: Table) -> None:
    console.print(_sanitize_text(table.caption, "italic"))
    for column_indices in _split_columns(table, console.width):
        console.print(_build_rich_table(table, column_indices))
        console.print()


def print_page(blocks: Sequence[Block]) -> None:
    """Print the paragraphs and tables in `blocks` that have `show_in_terminal` set."""
    console = rich.console.Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH_CHARACTERS
    for block in blocks:
        if isinstance(block, Paragraph) and block.show_in_terminal:
            _print_paragraph(console, block)
        elif isinstance(block, Table) and block.show_in_terminal:
            _print_table(console, block)
