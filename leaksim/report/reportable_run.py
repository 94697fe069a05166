"""The run that the Python API returns: a study's result together with its report."""

from dataclasses import fields
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Self

import pandas as pd
lazy from matplotlib.figure import Figure

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.report.blocks import Plot
from leaksim.report.files import write_run_report
from leaksim.report.pages import build_run_page
from leaksim.report.stored_images import store_stills
from leaksim.runs.run_directory import Run
from leaksim.runs.run_writer import store_run
lazy from leaksim.experiments.trajectories import load_trajectories
lazy from leaksim.report.notebook import render_run_summary
lazy from leaksim.report.plotting import create_figure


class ReportableRun(Run):
    """The result of a study. Each table is also an attribute: `run.summary`, `run.episodes`.

    A notebook displays it as its verdict or findings, its main table and its main figure, and a dry run as its cost
    and protocol.
    """

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Return an instance that shares the contents of `run`."""
        return cls(*(getattr(run, field.name) for field in fields(Run)))

    @cached_property
    def trajectories(self) -> pd.DataFrame:
        """A sweep's table of the ego's state at each decision. It is loaded on first use, and is not in `tables`."""
        if self.info["study"] != "sweep":
            raise AttributeError("trajectories")  # `__getattr__` then lists the run's tables
        return load_trajectories(self)

    def get_table(self, name: str) -> pd.DataFrame:
        return self.trajectories if (name, self.info["study"]) == ("trajectories", "sweep") else super().get_table(name)

    def _build_plots(self) -> dict[str, Plot]:
        return {
            block.file_stem: block for block in build_run_page(self, include_images=False) if isinstance(block, Plot)
        }

    def list_figures(self) -> list[str]:
        """Return the names of the report's figures, which are those of its PNG files without the extension."""
        return list(self._build_plots())

    def draw_figure(self, name: str) -> Figure:
        """Draw the report's figure `name` into a new Matplotlib figure, which pyplot does not manage.

        The backend and `rcParams` are left unchanged, and a style that was set at run time is ignored.
        """
        if self.is_dry_run:
            raise InputError(f"a dry run has no figures; run the study without dry_run to draw {name!r}")
        if name not in (plot_by_name := self._build_plots()):
            raise create_unknown_name_error("figure", str(name), plot_by_name)
        return create_figure(plot_by_name[name])

    def save(self, out: str | PathLike[str]) -> Self:
        """Write the run's tables and report to the directory `out`, and return the stored run.

        Other results in `out` are never overwritten. Only the commands add `findings.md` and the images of `score`.
        """
        stored_run = self.from_run(store_run(self, out))
        store_stills(stored_run)
        write_run_report(stored_run, build_run_page(stored_run), Path(out))
        return stored_run

    def _repr_html_(self) -> str:
        return render_run_summary(self)
