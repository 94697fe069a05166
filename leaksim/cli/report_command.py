"""The command `report`."""

from dataclasses import dataclass
from pathlib import Path

from leaksim.options import declare_option, declare_positional
lazy from leaksim.report.files import write_report
lazy from leaksim.report.terminal import print_page


@dataclass(frozen=True)
class ReportCommand:
    """Rebuild a run's report, or compare several runs. It also writes LaTeX tables and PDF figures."""

    runs: tuple[str, ...] = declare_positional(
        "RUN_DIR", "Run directories, each with an optional label: LABEL=RUN_DIR. The first is the reference.", nargs="+"
    )
    out: Path | None = declare_option(
        None, "The output directory (default: RUN_DIR, or a new directory for multiple runs).", type=Path
    )

    def run(self) -> None:
        report_path, blocks = write_report(self.runs, self.out)
        print_page(blocks)
        print(f"wrote {report_path}, and LaTeX and PDF files in {report_path.parent / 'print'}")
