"""The planners of a sweep: their names, arguments, checks and protocol entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.models.protocol import get_display_name
from leaksim.models.requests import group_arguments, split_names, to_plugin_arguments
from leaksim.planning import Planner, load_planner
from leaksim.planning.sampling import is_builtin_planner
from leaksim.portable.arguments import convert_arguments
from leaksim.rollout.planner_checks import enforce_planner_contract
from leaksim.runs.arm_loading import create_unique_name
from leaksim.runs.selection import SceneSelection


@dataclass(frozen=True)
class LoadedPlanner:
    """A `planner`, and the `arguments` with which it was loaded."""

    planner: Planner
    arguments: dict[str, Any]


def load_planners(planners: Any, arguments: Mapping[str, Any] | Sequence[str] | None) -> dict[str, LoadedPlanner]:
    """Load `planners`, the value of `--planner`, and return them by unique name.

    `arguments` are for every planner, or as `NAME.KEY` for one. A built-in planner has its own name by default.
    """
    named_planners = split_names(planners, "--planner")
    names = [name or (planner if isinstance(planner, str) else "") for name, planner in named_planners]
    arguments_by_name = group_arguments(to_plugin_arguments(arguments), names)
    for name in arguments_by_name.keys() - {"", *names}:
        error = create_unknown_name_error("planner name", name, filter(None, names))
        raise InputError(f"--planner-args: {error}; name a planner as NAME=file.py:Name")
    loaded_by_name: dict[str, LoadedPlanner] = {}
    for index, (given_name, planner) in enumerate(named_planners):
        own_arguments = arguments_by_name.get("", {}) | arguments_by_name.get(names[index], {})
        if not isinstance(planner, str):
            own_arguments = arguments_by_name.get(given_name, {}) if given_name or len(names) == 1 else {}
            if own_arguments:
                raise InputError(f"planner_args cannot be passed to the planner object {get_display_name(planner)}")
        loaded = load_planner(planner, own_arguments)
        used_names = {*loaded_by_name, *(name for name, _ in named_planners)}
        name = given_name or create_unique_name(get_display_name(loaded), index, used_names)
        loaded_by_name[name] = LoadedPlanner(loaded, own_arguments)
    return loaded_by_name


def check_and_describe_planners(planners: dict[str, LoadedPlanner], selection: SceneSelection) -> dict[str, Any]:
    """Check each user's planner in `planners` on `selection`. Return the protocol entry `planner`, or `planners`."""
    entries = {}
    for name, loaded in planners.items():
        if not is_builtin_planner(loaded.planner):
            enforce_planner_contract(loaded.planner, selection.sample_scenes, selection.rollout_config)
        entries[name] = {"name": get_display_name(loaded.planner), "arguments": convert_arguments(loaded.arguments)}
        entries[name] |= selection.fingerprint_planner(loaded.planner)
    return {"planners": entries} if len(entries) > 1 else {"planner": entries.popitem()[1]}
