"""Report files: one self-contained HTML page, PNG and PDF plots, and LaTeX tables."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from leaksim.errors import InputError
from leaksim.report.blocks import Block, Plot, PngImage, Table
from leaksim.report.html_rendering import render_html
from leaksim.report.latex import format_latex_files
from leaksim.report.pages import build_run_page, format_subtitle, get_study_page
from leaksim.report.run_labels import RunArgument, open_labelled_runs
from leaksim.runs.run_directory import Run, generate_run_path
from leaksim.runs.table_files import write_run_table
from leaksim.storage import write_atomically
lazy from leaksim.report.comparison_page import build_comparison_page
lazy from leaksim.report.plotting import render_plot

_PAIRED_TABLE_NAMES = ("sweep_differences", "leak_differences")


def _write_report_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _write_page(blocks: Sequence[Block], title: str, subtitle: str, output_directory: Path) -> Path:
    """Write `blocks`, under `title` and `subtitle`, to `output_directory` as `report.html` and one PNG per plot.

    Return the path of `report.html`.
    """
    rendered_blocks: list[Block] = []
    for block in blocks:
        if isinstance(block, Plot):
            png = render_plot(block, "png")
            _write_report_file(output_directory / f"{block.file_stem}.png", png)
            rendered_blocks.append(PngImage(block.caption, png))
        else:
            rendered_blocks.append(block)
    html_path = output_directory / "report.html"
    _write_report_file(html_path, render_html("report", rendered_blocks, title, subtitle).encode())
    return html_path


def _delete_latex_files(print_directory: Path, file_stem: str) -> None:
    """Delete the files of the table `file_stem` that an earlier report wrote to `print_directory`."""
    for path in (print_directory / f"{file_stem}.tex", *print_directory.glob(f"{file_stem}-part[0-9]*.tex")):
        path.unlink(missing_ok=True)


def _write_print_files(blocks: Sequence[Block], print_directory: Path) -> None:
    """Write the PDF file of each plot and the LaTeX files of each table in `blocks` to `print_directory`."""
    for block in blocks:
        if isinstance(block, Plot):
            _write_report_file(print_directory / f"{block.file_stem}.pdf", render_plot(block, "pdf"))
        elif isinstance(block, Table):
            _delete_latex_files(print_directory, block.file_stem)
            for file_name, text in format_latex_files(block).items():
                _write_report_file(print_directory / file_name, text.encode())


def write_run_report(run: Run, blocks: Sequence[Block], output_directory: Path) -> Path:
    """Write `blocks`, the page of `run`, to `output_directory` as HTML and PNG. Return the path of `report.html`."""
    return _write_page(blocks, get_study_page(run).title, format_subtitle(run), output_directory)


def _write_comparison_tables(blocks: Sequence[Block], output_directory: Path) -> None:
    """Write the CSV files of `blocks` to `output_directory`, and delete the differences of an earlier comparison."""
    for name in _PAIRED_TABLE_NAMES:
        (output_directory / f"{name}.csv").unlink(missing_ok=True)
        _delete_latex_files(output_directory / "print", name)
    for block in blocks:
        if isinstance(block, Table) and block.csv_table is not None:
            write_run_table(output_directory / f"{block.file_stem}.csv", block.csv_table)


def write_report(runs: Sequence[RunArgument], out: str | PathLike[str] | None) -> tuple[Path, list[Block]]:
    """Write the report of `runs` to `out`, as `report` does. Return the path of `report.html` and its blocks."""
    run_by_label = open_labelled_runs(runs)
    first_run, *other_runs = run_by_label.values()
    run_directory = None if other_runs else first_run.directory
    output_directory = Path(out) if out else run_directory or generate_run_path("report")
    if (output_directory / "run.json").exists() and not (run_directory and output_directory.samefile(run_directory)):
        raise InputError(
            f"output directory {output_directory} holds a run with its own report; pass another directory to --out"
        )
    if other_runs:
        blocks = build_comparison_page(run_by_label)
        _write_comparison_tables(blocks, output_directory)
        title = f"Comparison of {len(run_by_label)} runs"
        html_path = _write_page(blocks, title, " · ".join(run_by_label), output_directory)
    else:
        blocks = build_run_page(first_run)
        html_path = write_run_report(first_run, blocks, output_directory)
    _write_print_files(blocks, output_directory / "print")
    return html_path, blocks


def report(*runs: RunArgument, out: str | PathLike[str] | None = None) -> Path:
    """Write the report of one run, or a comparison of several, with LaTeX tables and PDF plots in `print/`.

    Args:
        runs: runs, the paths of their directories, or mappings from labels to either. Sweeps and leak tests are paired
            with the first earlier one that met the same scenes.
        out: the output directory. The default is the run directory for one stored run, and otherwise a new one.

    Returns:
        The path of `report.html`.
    """
    return write_report(runs, out)[0]
