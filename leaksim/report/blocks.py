"""Page elements. A page is a list of blocks, which every output format renders. No text contains markup."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import pandas as pd
lazy from matplotlib.figure import Figure

type DrawFunction = Callable[[Figure], None]
"""An alias, so that defining `Plot` does not import Matplotlib."""
type ParagraphStyle = Literal["plain", "note", "success", "failure", "inconclusive"]
"""The CSS class of a paragraph, which also selects its terminal color."""


@dataclass(frozen=True)
class Heading:
    """A section heading."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """A paragraph with an optional bold title."""

    text: str
    style: ParagraphStyle = "plain"
    _: KW_ONLY
    title: str = ""
    show_in_terminal: bool = False


@dataclass(frozen=True)
class ShellCommand(Paragraph):
    """A command to copy. It is never wrapped."""


@dataclass(frozen=True)
class Table:
    """A table of formatted cells.

    Attributes:
        file_stem: the name of the LaTeX file, without its extension. It must not contain user input.
        caption: the text above the table.
        cells: strings. A cell's second line, such as a confidence interval, is set smaller. The index is not shown.
        label_column_count: the number of leading columns that hold labels and are left-aligned.
        show_in_terminal: whether the terminal output includes the table.
        is_collapsed: whether the HTML page hides the table until the reader expands it.
        csv_table: the unrounded values, which are written beside the report as a CSV file, if no run stores them.
    """

    file_stem: str
    caption: str
    cells: pd.DataFrame
    _: KW_ONLY
    label_column_count: int = 1
    show_in_terminal: bool = False
    is_collapsed: bool = False
    csv_table: pd.DataFrame | None = None


@dataclass(frozen=True)
class Plot:
    """A Matplotlib figure that is drawn when the page is written.

    Attributes:
        file_stem: the name of the PNG and PDF files, without the extension. It must not contain user input.
        caption: the text below the figure.
        draw: the function that draws into an empty figure.
        size_inches: the width and height.
    """

    file_stem: str
    caption: str
    draw: DrawFunction
    size_inches: tuple[float, float] = (9.0, 3.4)


@dataclass(frozen=True)
class PngImage:
    """An encoded PNG image with its caption."""

    caption: str
    png: bytes


type Block = Heading | Paragraph | Table | Plot | PngImage
