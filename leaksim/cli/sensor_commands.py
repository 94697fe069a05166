"""The commands for occupancy and video models."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from leaksim import studies
from leaksim.options import declare_option, declare_positional, get_field_values
from leaksim.studies.config import ExportConfig
lazy from leaksim.cli.output import finalize_run
lazy from leaksim.leakage.checks import MIN_VERDICT_SCENES
lazy from leaksim.leakage.gate import check_max_beta
lazy from leaksim.report.sensor_figures import ReadingRenderer
lazy from leaksim.sensors.exporting import describe_cost


@dataclass(frozen=True)
class ExportCommand(ExportConfig):
    """Write requests for an occupancy or video model, and a script that answers them in its environment."""

    def run(self) -> None:
        exchange = studies.export(**get_field_values(self, ExportConfig))
        manifest = exchange.manifest
        scene_count = len({exchange.read_case(case_index).scene for case_index in range(len(exchange))})
        quoted_directory, quoted_script_path = (
            shlex.quote(str(self.out)),
            shlex.quote(str(Path(self.out) / "answer.py")),
        )
        print(f"{quoted_directory} contains requests for {manifest.model} on {scene_count} scenes of {manifest.source}")
        print(describe_cost(exchange))
        for note in manifest.notes:
            print(f"note: {note}")
        if manifest.skipped_scene_count:
            print(f"{manifest.skipped_scene_count} other scenes had no usable crash with a lead inside the horizon")
        if self.model and not manifest.has_sample_tokens:
            print("these scenes have no sample tokens: to run a released model, export from a nuScenes root")
        if scene_count < MIN_VERDICT_SCENES:
            print(f"a verdict requires at least {MIN_VERDICT_SCENES} scenes, and only {scene_count} were exported")
        print(
            f"next: complete predict() in {quoted_script_path} and run it in your model's environment, "
            "or first try a stand-in"
        )
        print(f"  python {quoted_script_path} --stand-in 1\n  leaksim score {quoted_directory}")


@dataclass(frozen=True)
class ScoreCommand:
    """Compute the leak table and verdict for a model's answers to `leaksim export`, or for a readout file."""

    path: Path = declare_positional(
        "PATH",
        "A directory that `leaksim export` wrote, with some or all answers, or a CSV file with the columns scene, "
        "vehicle, relation, plan, ego_s, vehicle_s and optionally ego_s_commanded.",
        type=Path,
    )
    out: Path | None = declare_option(None, "The run directory (default: a new one under runs/).", type=Path)
    max_beta: float | None = declare_option(
        None, "Exit with status 1 unless the confidence interval of the lead's β is within ± this value.", type=float
    )

    def run(self) -> int:
        check_max_beta(self.max_beta)
        if not self.path.is_dir():
            return finalize_run(studies.score_readouts(self.path), self.out, self.max_beta)
        run = studies.score_answers(self.path, renderer := ReadingRenderer())
        return finalize_run(run, self.out, self.max_beta, renderer.png_by_caption)
