"""Run reports: tables and plots as HTML, terminal output, LaTeX and PDF."""

from leaksim.report.files import report

__all__ = ["report"]
