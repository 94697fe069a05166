"""The summary of a run that a notebook displays."""

from collections.abc import Iterator

from leaksim.report.blocks import Block, Paragraph, Plot, PngImage, Table
from leaksim.report.html_rendering import render_html
from leaksim.report.pages import build_run_page, format_subtitle, get_study_page
from leaksim.report.plotting import render_plot
from leaksim.runs.run_directory import Run


def _select_summary_blocks(page: list[Block], main_plot_name: str) -> Iterator[Block]:
    """Yield the summary of `page`: its findings, its first table, one plot, and its remarks.

    The findings are the paragraphs before that table, and the remarks are the later ones that the terminal shows.
    The plot is `main_plot_name` if `page` has it, and otherwise the first.
    """
    table_index = next(index for index, block in enumerate(page) if isinstance(block, Table))
    yield from (block for block in page[:table_index] if isinstance(block, Paragraph))
    yield page[table_index]
    if plots := [block for block in page if isinstance(block, Plot)]:
        main_plot = next((plot for plot in plots if plot.file_stem == main_plot_name), plots[0])
        yield PngImage(main_plot.caption, render_plot(main_plot, "png"))
    yield from (block for block in page[table_index:] if isinstance(block, Paragraph) and block.show_in_terminal)


def render_run_summary(run: Run) -> str:
    """Return an HTML fragment with the verdict or findings, the main table and the main figure of `run`."""
    study_page = get_study_page(run)
    blocks = list(_select_summary_blocks(build_run_page(run, include_images=False), study_page.main_plot_name))
    return render_html("notebook", blocks, study_page.title, format_subtitle(run))
