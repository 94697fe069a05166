"""The shared Matplotlib style, legend layout, and rendering of a plot to bytes."""

import io
import math
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Literal

import matplotlib as mpl
from matplotlib import rcsetup
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from leaksim.report.blocks import Plot

SERIES_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F", "#000000")
"""The Okabe-Ito palette, which is colorblind-safe."""
MAX_SUBPLOT_COLUMNS = 3
"""The number of columns at which a grid with one subplot per model wraps."""

_SERIES_MARKERS = "osD^vP*X"
_MAX_LEGEND_COLUMNS = 6
_LEGEND_CHARACTERS_PER_INCH = 15
_LEGEND_HANDLE_CHARACTERS = 6
_LEGEND_ROW_INCHES = 0.2
_RC_PARAMS = {
    "axes.prop_cycle": rcsetup.cycler(color=SERIES_COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # dollar signs in a model name are not mathtext
    "text.usetex": False,
}


def get_series_color(index: int) -> str:
    """Return the color of the data series `index`."""
    return SERIES_COLORS[index % len(SERIES_COLORS)]


def get_series_marker(index: int) -> str:
    """Return the marker of the data series `index`. Series that share a color get different markers."""
    return _SERIES_MARKERS[(index + index // len(SERIES_COLORS)) % len(_SERIES_MARKERS)]


def _truncate_left(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else "…" + text[1 - max_length :]


def truncate_label(label: str, max_length: int = 40) -> str:
    """Truncate `label` to `max_length` characters from the left, since paths differ at their end.

    A prefix `NAME: `, such as a run's label, is kept, and takes up to half of the length.
    """
    if label.startswith("_"):  # Matplotlib omits such a label from a legend
        label = f" {label}"
    if len(label) <= max_length:
        return label
    name, separator, rest = label.partition(": ")
    if separator:
        prefix = _truncate_left(name, max_length // 2) + separator
        return prefix + _truncate_left(rest, max_length - len(prefix))
    return _truncate_left(label, max_length)


def compute_subplot_grid(subplot_count: int) -> tuple[int, int]:
    """Return the numbers of rows and columns of a grid for `subplot_count` subplots."""
    return (subplot_count - 1) // MAX_SUBPLOT_COLUMNS + 1, min(subplot_count, MAX_SUBPLOT_COLUMNS)


def _count_legend_columns(labels: Collection[str], figure_width_inches: float) -> int:
    entry_width = max(map(len, labels)) + _LEGEND_HANDLE_CHARACTERS
    available_columns = int(_LEGEND_CHARACTERS_PER_INCH * figure_width_inches) // entry_width
    return max(min(_MAX_LEGEND_COLUMNS, len(labels), available_columns), 1)


def estimate_legend_height(labels: Collection[str], figure_width_inches: float) -> float:
    """Return the height in inches of the shared legend of `labels`, in a figure of `figure_width_inches`."""
    return _LEGEND_ROW_INCHES * math.ceil(len(labels) / _count_legend_columns(labels, figure_width_inches))


def add_shared_legend(figure: Figure) -> None:
    """Add one legend below `figure`, with each distinct label of its axes."""
    handle_by_label = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not handle_by_label:
        return
    column_count = _count_legend_columns(handle_by_label, figure.get_figwidth())
    figure.legend(handle_by_label.values(), handle_by_label.keys(), loc="outside lower center", ncols=column_count)


@contextmanager
def _apply_report_style() -> Iterator[None]:
    """Apply the report's style inside the block, and then restore the caller's `rcParams`."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rc_file_defaults()  # a style that the caller has set, such as a dark one, does not affect the report
        mpl.rcParams.update(_RC_PARAMS)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may have characters that the font lacks
        yield


def _encode_figure(figure: Figure, file_format: Literal["png", "pdf"]) -> bytes:
    buffer = io.BytesIO()
    with _apply_report_style():
        figure.savefig(buffer, format=file_format, metadata={"CreationDate": None} if file_format == "pdf" else None)
    return buffer.getvalue()


class _DisplayableFigure(Figure):
    """A figure that a notebook displays even if pyplot has not loaded the inline backend."""

    def _repr_png_(self) -> bytes:
        return _encode_figure(self, "png")


def create_figure(plot: Plot) -> Figure:
    """Draw `plot` into a new figure. The backend, `rcParams` and pyplot's figures are left unchanged."""
    with _apply_report_style():
        layout_engine = ConstrainedLayoutEngine()
        figure = _DisplayableFigure(figsize=plot.size_inches, dpi=140, layout=layout_engine)
        plot.draw(figure)
        layout_engine.execute(figure)  # this also creates the ticks, while the style applies
    return figure


def render_plot(plot: Plot, file_format: Literal["png", "pdf"]) -> bytes:
    """Draw `plot` and return it encoded in `file_format`."""
    figure = create_figure(plot)
    with _apply_report_style():  # the argument None selects the engine from `rcParams`
        figure.set_layout_engine(None)  # otherwise savefig computes the layout two more times
    return _encode_figure(figure, file_format)
