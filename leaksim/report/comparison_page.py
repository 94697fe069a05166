"""The page that compares several runs."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from leaksim.errors import InputError
from leaksim.report.blocks import Block, Heading, Paragraph, Plot, Table
from leaksim.report.pages import STUDY_PAGES, flatten_protocol
from leaksim.report.run_labels import RUN_LETTERS
from leaksim.runs.run_directory import Run
lazy from leaksim.report.leak_comparison import build_leak_test_comparison
lazy from leaksim.report.sweep_comparison import build_sweep_comparison

_LEAK_STUDIES = ("leak", "score")
_MAX_PRINTED_SETTINGS = 15


def _build_settings_table(run_by_label: Mapping[str, Run]) -> Table:
    settings = pd.DataFrame(
        {
            label: {"directory": run.directory.name if run.directory else "", **flatten_protocol(run)}
            for label, run in run_by_label.items()
        }
    ).fillna("")
    is_different = (settings.nunique(axis=1) > 1) & ~settings.index.str.endswith(".probe")
    cells = settings[is_different].reset_index(names="setting", allow_duplicates=True)
    return Table("differences", "Settings that differ", cells, show_in_terminal=0 < len(cells) <= _MAX_PRINTED_SETTINGS)


def build_comparison_page(run_by_label: Mapping[str, Run]) -> list[Block]:
    """Build the page that compares the runs in `run_by_label`.

    It lists the settings that differ. Sweeps share their plots and tables, and so do leak tests. Every other run has
    its own section.
    """
    for label, run in run_by_label.items():
        if run.is_dry_run:
            raise InputError(f"the run {label} is a dry run, which has no results to compare")
    blocks: list[Block] = [Heading("Protocol differences"), _build_settings_table(run_by_label)]
    if sweeps := {label: run for label, run in run_by_label.items() if run.info["study"] == "sweep"}:
        blocks += build_sweep_comparison(sweeps)
    if leak_tests := {label: run for label, run in run_by_label.items() if run.info["study"] in _LEAK_STUDIES}:
        blocks += build_leak_test_comparison(leak_tests)
    for letter, (label, run) in zip(RUN_LETTERS, run_by_label.items(), strict=False):
        study_page = STUDY_PAGES.get(run.info["study"])
        if study_page and label not in sweeps and label not in leak_tests:
            blocks += [
                Heading(f"{label}: {study_page.title}"),
                Paragraph(f"Results of {label}.", "note", show_in_terminal=True),
            ]
            blocks += [
                replace(block, file_stem=f"{letter}_{block.file_stem}") if isinstance(block, Table | Plot) else block
                for block in study_page.build_results(run)
            ]
        blocks += [Paragraph(note, "note", title=label) for note in run.notes]
    return blocks
