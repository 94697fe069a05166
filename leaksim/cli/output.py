"""The terminal output and the report files of a completed run."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from leaksim.leakage.gate import list_gate_failures
from leaksim.report.files import write_run_report
from leaksim.report.pages import build_run_page, format_cost
from leaksim.report.stored_images import store_report_images
from leaksim.report.terminal import print_page
from leaksim.runs.run_directory import Run, generate_run_path
from leaksim.runs.run_writer import store_run
from leaksim.text_escaping import replace_control_characters


def _print_dry_run(run: Run) -> None:
    print(
        replace_control_characters(
            "\n".join([json.dumps(run.info["protocol"], indent=1, ensure_ascii=False), *run.notes])
        )
    )
    print(f"protocol hash: {run.info['hash']}")
    print(f"estimated cost: {format_cost(run)}")


def finalize_run(
    run: Run,
    out: Path | None = None,
    max_beta: float | None = None,
    png_by_caption: Mapping[str, bytes] | None = None,
) -> int:
    """Save `run` if necessary, print its summary, write its report and apply the `max_beta` gate.

    Args:
        run: a finished run or a dry run.
        out: the output directory for an unsaved run, by default a new one.
        max_beta: the limit of the gate, or None for no gate.
        png_by_caption: the images for the report.

    Returns:
        The exit status: 1 if the gate fails, and otherwise 0.
    """
    if run.is_dry_run:
        _print_dry_run(run)
        return 0
    run = run if run.directory else store_run(run, out or generate_run_path(run.info["study"]))
    assert run.directory
    if png_by_caption:
        store_report_images(run, png_by_caption)
    report_path = write_run_report(run, page := build_run_page(run), run.directory)
    print_page(page)
    report_path = report_path.relative_to(Path.cwd()) if report_path.is_relative_to(Path.cwd()) else report_path
    print(f"wrote {report_path}, with the tables and figures in the same directory")
    gate_failures = [] if max_beta is None else list_gate_failures(run, max_beta)
    if gate_failures:
        print(replace_control_characters(f"--max-beta is not met: {'; '.join(gate_failures)}"), file=sys.stderr)
    return int(bool(gate_failures))
