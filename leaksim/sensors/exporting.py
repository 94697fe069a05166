"""Export of the requests for an external model: the search for windows, and the cost of answering them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.scenes import Source
from leaksim.scenes.logs.clips import MIN_CLIP_DURATION_S
from leaksim.scenes.logs.nuscenes_cameras import read_cameras
from leaksim.scenes.logs.source import Log
from leaksim.sensors.camera_predictions import DepthPrediction
from leaksim.sensors.case_building import build_crash_case, build_probe_case, get_rear_axle_m
from leaksim.sensors.cases import CRASH_PROTOCOL, PLANS_BY_PROTOCOL, PROBE_PROTOCOL
from leaksim.sensors.conventions import GENERIC_POSE_CONVENTION, VIDEO_MODEL_NAMES, PlanConvention, get_convention
from leaksim.sensors.exchange import Exchange, ExportedCase, write_exchange
from leaksim.sensors.predictions import OccupancyPrediction
from leaksim.sensors.sample_tokens import (
    KEY_FRAME_TOLERANCE_S,
    SampleList,
    get_sample_fields,
    locate_samples,
    trim_scene_start,
)
from leaksim.sensors.window_selection import (
    Window,
    is_paper_window_spaced,
    iterate_scene_windows,
    meets_paper_rule,
    select_probe_windows,
)

MAX_EXPORTED_SCENES, MAX_EXPORTED_CASES = 2000, 10_000
DEFAULT_PROBE_WINDOWS, DEFAULT_VIDEO_PROBE_WINDOWS = 4, 1
OMNINWM_MINUTES_PER_CALL = 12
"""On an 80 GB GPU, at the released settings."""
_SELECTION_NAMES = ("readable", "paper")


@dataclass(frozen=True)
class _CaseSelector:
    """Selects and builds the cases of `source`. `export_requests` documents the other fields."""

    source: Source
    seed: int
    convention: PlanConvention
    probe_window_count: int
    uses_paper_rule: bool

    def iterate_cases(self, scene_names: list[str], is_first_only: bool = False) -> Iterator[list[ExportedCase]]:
        """Yield the cases of each of `scene_names`, or [] if it has no usable crash.

        With `is_first_only`, only a scene's first decision is considered.
        """
        for scene, windows in iterate_scene_windows(
            self.source,
            scene_names,
            self.seed,
            self.convention,
            uses_paper_rule=self.uses_paper_rule,
            is_first_only=is_first_only,
        ):
            needs_all_samples = self.convention.name == "dome"
            fields_by_time = {
                window.time_s: get_sample_fields(self.source, scene, window.time_s, needs_all_samples)
                for window in windows
            }
            key_frame_windows = [window for window in windows if fields_by_time[window.time_s] is not None]
            if cases := self._build_crash_cases(key_frame_windows):
                for window in select_probe_windows(key_frame_windows, self.probe_window_count):
                    if probe_case := build_probe_case(window, self.convention, self.source.rear_axle):
                        cases.append(probe_case)
            for exported in cases:
                for request in exported.requests:
                    request.update(fields_by_time[exported.case.time_s] or {})
            yield cases

    def _build_crash_cases(self, windows: list[Window]) -> list[ExportedCase]:
        """Return the crash cases that the selection rule takes from `windows`, which are of one scene."""
        rear_axle_m = self.source.rear_axle
        if not self.uses_paper_rule:
            for window in sorted(windows, key=Window.get_sort_key):
                if case := build_crash_case(window, self.convention, rear_axle_m, OccupancyPrediction.min_ego_shift_m):
                    return [case]
            return []
        prediction_type = DepthPrediction if self.convention.name in VIDEO_MODEL_NAMES else OccupancyPrediction
        selected_windows: list[Window] = []
        cases = []
        for window in windows:
            if (
                is_paper_window_spaced(window, selected_windows)
                and meets_paper_rule(window, get_rear_axle_m(window, rear_axle_m))
                and (case := build_crash_case(window, self.convention, rear_axle_m, prediction_type.min_ego_shift_m))
            ):
                selected_windows.append(window)
                cases.append(case)
        return cases


def _search_scenes(selector: _CaseSelector, max_scene_count: int) -> tuple[list[ExportedCase], int]:
    """Return the cases of up to `max_scene_count` scenes, and the number of scenes without a usable crash."""
    source = selector.source
    scene_names = source.names("val", source.get_default_episode_count(150 + 3 * max_scene_count))
    if selector.uses_paper_rule:
        np.random.default_rng(abs(selector.seed)).shuffle(scene_names)
    exported_cases: list[ExportedCase] = []
    scene_count = skipped_count = 0
    for cases in selector.iterate_cases(scene_names):
        exported_cases += cases
        scene_count += bool(cases)
        skipped_count += not cases
        if scene_count == max_scene_count:
            break
    if not exported_cases:
        hint = "" if source.is_simulated else "; try --split all"
        raise InputError(
            f"none of {len(scene_names)} scenes of {source.name} has a lead that the ego could hit within "
            f"{selector.convention.frame_times_s[-1]:.3g} s{hint}"
        )
    return exported_cases, skipped_count


def _build_listed_cases(selector: _CaseSelector, samples: SampleList) -> tuple[list[ExportedCase], list[str]]:
    """Return the cases that start at `samples`, and a note for each reason that left some of them out."""
    log, history_s = selector.source, selector.source.config.takeover_time_s
    exported_cases = []
    skipped_tokens: dict[str, list[str]] = {}
    for token, (scene, time_s) in locate_samples(log, samples).items():
        assert isinstance(log, Log)  # only a log has sample tokens
        start_s = max(time_s - history_s, 0.0)
        duration_s = log.get_key_frames(scene)[0][-1] - start_s
        if time_s < history_s - KEY_FRAME_TOLERANCE_S or duration_s < MIN_CLIP_DURATION_S:
            skipped_tokens.setdefault("too close to the start or the end of their scene", []).append(token)
            continue
        trimmed_log = trim_scene_start(log, scene, start_s)
        (cases,) = replace(selector, source=trimmed_log).iterate_cases([scene], is_first_only=True)
        if not cases:
            skipped_tokens.setdefault("without a usable crash under the selection rule", []).append(token)
        for exported in cases:
            case = msgspec.structs.replace(exported.case, time_s=round(start_s + history_s, 6))
            exported_cases.append(exported._replace(case=case))
    notes = [f"samples not exported, {reason}: {' '.join(tokens)}" for reason, tokens in skipped_tokens.items()]
    if not exported_cases:
        raise InputError("; ".join(notes))
    return exported_cases, notes


def _add_cameras(exported_cases: Sequence[ExportedCase], source: Source, model_name: str) -> list[str]:
    """Add `cameras` to the requests of `exported_cases` if `model_name` has no loader for the tokens of `source`.

    Returns:
        A note if Vista's requests lack their image.
    """
    requests = [request for exported in exported_cases for request in exported.requests if "sample_token" in request]
    if not requests or model_name not in ("vista", GENERIC_POSE_CONVENTION):
        return []
    tokens = {request["sample_token"] for request in requests}
    cameras = read_cameras(Path(source.path), tokens) if isinstance(source, Log) and source.path else {}
    for request in requests:
        request["cameras"] = cameras.get(request["sample_token"], {})
    missing_count = sum("CAM_FRONT" not in cameras.get(token, {}) for token in tokens)
    if model_name == "vista" and missing_count:
        return [f"{missing_count} of {len(tokens)} samples have no CAM_FRONT in sample_data.json, which Vista requires"]
    return []


def export_requests(
    directory: str | PathLike[str],
    model_name: str | None,
    source: Source,
    *,
    episodes: int,
    seed: int,
    rate: float | None,
    horizon: float | None,
    probe_windows: int | None,
    selection: str,
    samples: SampleList | None,
) -> Exchange:
    """Write an exchange directory for scenes in which a counterfactual plan crashes within the model's horizon.

    Args:
        directory: the output directory.
        model_name: a key of `CONVENTIONS`, or None for plain poses.
        source: the scenario or log, whose validation split is searched.
        episodes: the maximum number of scenes to export.
        seed: the seed with which the scenes are built.
        rate: the frame rate in Hz of plain poses, or None for 2 Hz.
        horizon: the horizon in s of plain poses, or None for 3 s.
        probe_windows: the number of probe windows per scene, or None for the model's default.
        selection: the rule that selects crash windows, "readable" or "paper".
        samples: the sample tokens to export instead of searching `episodes` scenes, or None.
    """
    convention = get_convention(model_name, rate, horizon)
    if not 1 <= episodes <= MAX_EXPORTED_SCENES:
        raise InputError(f"--episodes must be 1 to {MAX_EXPORTED_SCENES:,}, not {episodes}")
    if selection not in _SELECTION_NAMES:
        raise create_unknown_name_error("selection", selection, _SELECTION_NAMES)
    if probe_windows is None:
        default_count = DEFAULT_VIDEO_PROBE_WINDOWS if model_name in VIDEO_MODEL_NAMES else DEFAULT_PROBE_WINDOWS
        probe_windows = 0 if selection == "paper" else default_count
    if probe_windows < 0:
        raise InputError(f"--probe-windows must be 0 or more, not {probe_windows}")
    selector = _CaseSelector(source, seed, convention, probe_windows, uses_paper_rule=selection == "paper")
    notes, skipped_count = [*source.notes], 0
    if samples is None:
        exported_cases, skipped_count = _search_scenes(selector, episodes)
    else:
        exported_cases, sample_notes = _build_listed_cases(selector, samples)
        notes += sample_notes
    if len(exported_cases) > MAX_EXPORTED_CASES:
        raise InputError(
            f"the export has {len(exported_cases):,} windows, over the limit of {MAX_EXPORTED_CASES:,}; "
            "lower --episodes or --probe-windows"
        )
    exported_cases.sort(key=lambda exported: exported.protocol != CRASH_PROTOCOL)
    notes += _add_cameras(exported_cases, source, convention.name)
    return write_exchange(Path(directory), exported_cases, convention.name, source.name, notes, skipped_count)


def describe_cost(exchange: Exchange) -> str:
    """Return a line on the number of model calls that the answer script makes for `exchange`."""
    case_counts = Counter(map(exchange.get_protocol, range(len(exchange))))
    crash_call_count = 2 * case_counts[CRASH_PROTOCOL]
    repair_call_count = 0 if exchange.manifest.model == "vista" else crash_call_count
    probe_call_count = len(PLANS_BY_PROTOCOL[PROBE_PROTOCOL]) * case_counts[PROBE_PROTOCOL]
    call_count = crash_call_count + repair_call_count + probe_call_count
    text = (
        f"cost: {call_count} model calls ({crash_call_count} for crashes, {repair_call_count} for the repair, "
        f"{probe_call_count} for probes)"
    )
    if exchange.manifest.model != "omninwm":
        return text
    hours = call_count * OMNINWM_MINUTES_PER_CALL / 60
    return f"{text}, or {hours:.1f} GPU hours at {OMNINWM_MINUTES_PER_CALL} minutes per call"
