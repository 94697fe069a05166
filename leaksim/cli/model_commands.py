"""The commands that check, view and train a model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from leaksim import studies
from leaksim.errors import InputError
from leaksim.options import declare_option, get_field_values
from leaksim.runs.config import PluginConfig, SourceConfig, WindowConfig
from leaksim.studies.config import TrainingConfig
from leaksim.text_escaping import replace_control_characters
from leaksim.viewer.config import ViewerConfig
lazy from leaksim.experiments.sweep_planners import load_planners
lazy from leaksim.models import check_world_model, load_model
lazy from leaksim.models.conformance import ContractCheck
lazy from leaksim.rollout import RolloutConfig
lazy from leaksim.rollout.planner_checks import run_planner_checks
lazy from leaksim.runs.selection import SceneSelection
lazy from leaksim.viewer.application import run_viewer


@dataclass(frozen=True, kw_only=True)
class CheckCommand(SourceConfig, WindowConfig, PluginConfig):
    """Check that a model or planner satisfies its contract, and print a fix for each violation."""

    model: tuple[str, ...] = declare_option(
        (),
        "file.py:Name, package.module:Name, a weights file or a built-in name; or several, optionally as NAME=MODEL.",
    )
    planner: tuple[str, ...] = declare_option((), "Planners, in the same forms.")
    planner_args: tuple[str, ...] = declare_option(
        (), "KEY=VALUE pairs for every planner, or NAME.KEY=VALUE for the planner NAME."
    )

    def _iterate_checks(self) -> Iterator[tuple[str, Iterable[ContractCheck]]]:
        """Yield the name and the checks of each model and planner."""
        (requests, _), source = self.create_model_requests(self.model), self.open_source()
        planners = load_planners(self.planner, self.planner_args)
        for request in requests:
            model = load_model(request, self.create_references(source, self.horizon))
            checks = check_world_model(model, source, history=self.history, horizon=self.horizon, strict=False)
            yield request.name or str(request.model), checks
        if planners:
            rollout_config = RolloutConfig.create(source.config, None, self.history, self.horizon)
            scenes = SceneSelection(source, rollout_config, None, 0).sample_scenes
            for name, loaded in planners.items():
                yield name, run_planner_checks(loaded.planner, scenes, rollout_config)

    def run(self) -> int:
        if not (self.model or self.planner):
            raise InputError("pass --model, --planner or both")
        if self.planner_args and not self.planner:
            raise InputError("--planner-args requires --planner")
        has_failed = False
        for name, checks in self._iterate_checks():
            if len(self.model) + len(self.planner) > 1:
                print(replace_control_characters(f"{name}:"))
            for check in checks:
                line = f"{check.outcome:<9}{check.check}" + (f": {check.detail}" if check.detail else "")
                print(replace_control_characters(line))
                has_failed |= check.outcome == "failed"
        return int(has_failed)


@dataclass(frozen=True)
class ViewCommand(ViewerConfig):
    """Show a model's predictions beside the ground truth, in a window (H shows the key bindings) or a recording."""

    def run(self) -> None:
        run_viewer(self)
        if self.record:
            print(f"wrote {self.record}")


@dataclass(frozen=True)
class TrainCommand(TrainingConfig):
    """Train reference networks, and save them as files that --model accepts."""

    def run(self) -> None:
        table = studies.train(**get_field_values(self, TrainingConfig))
        table = table.rename(columns=lambda name: name.replace("physics_error", "CV error").replace("_", " "))
        print(
            table[[*table.columns.drop("file"), "file"]].to_string(index=False, float_format="{:.3f}".format, na_rep="")
        )
