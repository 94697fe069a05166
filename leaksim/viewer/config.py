"""The options of the viewer."""

import math
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from leaksim.errors import InputError
from leaksim.options import declare_option, declare_positional
from leaksim.runs.config import (
    CONTINUATION_CHOICES,
    REPAIR_CHOICES,
    PluginArguments,
    PluginConfig,
    RiskConfig,
    SourceConfig,
    WindowConfig,
)
from leaksim.units import DECISION_DT_S
lazy from leaksim.models.dose import MAX_K
lazy from leaksim.models.registry import ModelLike

# A `type` statement is evaluated on demand, so `--help` does not import the model registry.
type OptionalModel = ModelLike | None

ZOOM_RANGE = (0.1, 8.0)
_WIDTH_RANGE_PX = (640, 7680)
_HEIGHT_RANGE_PX = (400, 4320)
_RECORDING_DURATION_RANGE_S = (DECISION_DT_S / 5, 3600.0)


@dataclass(frozen=True)
class _ReplayConfig:
    """Replay of a stored run."""

    run_directory: Path | None = declare_positional(
        "RUN_DIR",
        "A run directory: replay a sweep's episodes, or show a leak test's readings, worst first.",
        None,
        nargs="?",
        type=Path,
    )
    _: KW_ONLY
    arm: str | None = declare_option(None, "Show only this arm, such as k=3, or this model of a leak test.")
    event: int | None = declare_option(
        None,
        "Open at this event of the first episode, numbered from 1 by time, or at this reading (default: the worst).",
        type=int,
    )


@dataclass(frozen=True, kw_only=True)
class ViewerConfig(RiskConfig, WindowConfig, PluginConfig, SourceConfig, _ReplayConfig):
    """Scene, models, display and recording."""

    scene: str | None = declare_option(None, "The first scene, by name or index. In a replay, a filter.")
    seed: int | None = declare_option(None, "Seed of a scenario's traffic (default: 0).", type=int)
    k: tuple[float, ...] = declare_option((), "The dose (default: 1), or two doses side by side.", type=float)
    repair: str | None = declare_option(None, "Show the model with and without this repair.", choices=REPAIR_CHOICES)
    continuation: str | None = declare_option(
        None,
        "The continuation that g-computation substitutes for future plan steps (default: learned).",
        choices=CONTINUATION_CHOICES,
    )
    model: OptionalModel = declare_option(
        None, "The leaky model (default: whole-plan): a built-in name, a weights file or file.py:Name."
    )
    causal: OptionalModel = declare_option(
        None,
        "The causal model (default: causal for a reference network, and otherwise the model's past-only average).",
    )
    causal_args: PluginArguments = declare_option((), "KEY=VALUE pairs for --causal's class or factory.")
    model_seed: int | None = declare_option(
        None, "Seed of the reference networks (default: 0). In a replay, a filter.", type=int
    )
    planner: str | None = declare_option(None, "sampling (the default), lattice, random or file.py:Name.")
    planner_args: PluginArguments = declare_option((), "KEY=VALUE pairs for the planner.")
    headway: float | None = declare_option(None, "Time headway in s (default: the scenario's or log's).", type=float)
    start: float | None = declare_option(
        None, "Start time in the scene, in s (default: at a run's event, or else 0).", type=float
    )
    point: float | None = declare_option(
        None,
        "Show the prediction for the candidate nearest to this acceleration in m/s², not the chosen one.",
        type=float,
    )
    tour: bool = declare_option(False, "Pause periodically, and select faster and slower candidates in turn.")
    ghosts: str | None = declare_option(
        None,
        "The agents whose future boxes are drawn (default: ahead in a scenario, all in a log).",
        choices=("ahead", "all"),
    )
    zoom: float = declare_option(1.0, "Magnification, 0.1 to 8.", type=float)
    strips: bool = declare_option(True, "Plot speed, gap and time to collision below the road.")
    size: tuple[int, int] = declare_option((1280, 720), "Width and height in pixels.", type=int, nargs=2)
    record: Path | None = declare_option(None, "Write a .gif, .mp4 or .png file, and open no window.", type=Path)
    seconds: float | None = declare_option(
        None,
        "Duration of the recording in s (default: around a run's event, or else to the end of the scene).",
        type=float,
    )
    fps: int = declare_option(20, "Frame rate of the recording, 10 to 50.", type=int)
    overwrite: bool = declare_option(False, "Allow --record to replace an existing file.")

    def validate(self) -> None:
        """Raise `InputError` if an option is out of range or conflicts with another."""
        bounded_options = [
            *(("--k", k, -MAX_K, MAX_K) for k in self.k),
            ("--start", self.start, 0, math.inf),
            ("--point", self.point, -10, 10),
            ("--zoom", self.zoom, *ZOOM_RANGE),
            ("--seconds", self.seconds, *_RECORDING_DURATION_RANGE_S),
            ("--fps", self.fps, 10, 50),
            ("the width in --size", self.size[0], *_WIDTH_RANGE_PX),
            ("the height in --size", self.size[1], *_HEIGHT_RANGE_PX),
        ]
        for flag, value, minimum, maximum in bounded_options:
            if value is not None and not minimum <= value <= maximum:
                raise InputError(f"{flag} must be between {minimum:g} and {maximum:g}, not {value:g}")
        if (panel_count := len(self.k) + bool(self.repair)) > 2:
            raise InputError(
                f"the viewer has at most two panels, not {panel_count}; pass two values to --k, or one and --repair"
            )
        if self.event is not None and not self.run_directory:
            raise InputError(f"--event {self.event} selects an event of a stored run, and requires RUN_DIR")
        if self.event is not None and self.start is not None:
            raise InputError("pass --event or --start, not both")
        if self.seconds is not None and not self.record:
            raise InputError(f"--seconds {self.seconds:g} sets the duration of a recording, and requires --record")
        if self.record and self.record.is_file() and not self.overwrite:
            raise InputError(f"--record {self.record} already exists; pass a new path, or --overwrite")
