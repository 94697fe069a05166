"""Answer the requests in this directory with your world model. Requires Python 3.7 or later and NumPy.

Complete `predict`, then run `python answer.py` in your model's environment. An interrupted run resumes,
and repeats every request whose answer is invalid or outdated.
Once the first scene is answered, run `leaksim score` on this directory and inspect that scene's image in the report.
To test the pipeline without a model, run `python answer.py --stand-in 1` where leaksim is installed.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from leaksim.errors import InputError
from leaksim.sensors.answer_validation import load_answer_arrays, parse_answer
from leaksim.sensors.first_frame import compare_first_frame
from leaksim.sensors.output_conversion import convert_output


def predict(request: dict[str, Any]) -> dict[str, Any]:
    """Run your model once, on request["plan"] from request["scene"] at request["time"], with request["seed"].

    leaksim's docs/sensor-recipes.md has an implementation for each named model. Return the full output, as NumPy
    arrays or torch tensors, under these keys:

    omninwm         depth, semantics and, for odometry, rgb: each (6, 3, 33, H, W), scaled to [-1, 1]
                    intrinsics: the batch's cam_k; camera_to_ego: the batch's ori_cam2ego_all
    vista           rgb (25, 3, H, W) floats in [0, 1], or (25, H, W, 3) uint8
                    boxes: for each of request["frames"], an array (n, 4) of vehicles' x0, y0, x1, y1 in pixels
                    intrinsics (3, 3) for H x W; camera_to_ego (4, 4)
    sparseworld-tc  occ_loc: 4 arrays (n, 3); sem_pred: 4 arrays (n,); label_set: "occ3d" or "openocc"
    dome            logits (10, 200, 200, 16, 18); label_set
    i2-world        labels (6, 200, 200, 16); label_set
    poses           any kind of answer in leaksim's docs/exchange-format.md, at request["times"]
    """
    raise SystemExit(f"complete predict() in {__file__}, or try --stand-in 1")


# The code below needs no changes.


def _read_stand_in_label(path: Path) -> str | None:
    """Return the stand-in's label in the answer file `path`: "" for a real model, None if it is unreadable."""
    try:
        with path.open("rb") as file, np.load(file) as answer:
            return str(answer.get("stand_in", ""))
    except Exception:
        return None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise SystemExit(f"{path} is not a valid file from leaksim export: {error}") from None


def _get_answer_path(directory: Path, request: dict[str, Any]) -> Path:
    return directory / "answers" / f"{request['id']}.npz"


def _write_answer(path: Path, arrays: dict[str, Any]) -> None:
    """Write `arrays` to `path` atomically."""
    path.parent.mkdir(exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    np.savez_compressed(temporary_path, **arrays)
    temporary_path.replace(path)


def _parse_request_answer(arrays: Mapping[str, Any], request: dict[str, Any], truth: dict[str, Any]) -> dict[str, Any]:
    return parse_answer(arrays, request["key"], len(request["frames"]), len(truth["tracks"]))


def _read_truth(directory: Path, request: dict[str, Any]) -> dict[str, Any]:
    return _read_json(directory / "truth" / f"{_get_case_index(request):04d}.json")


def _get_case_index(request: dict[str, Any]) -> int:
    return int(request["id"].split("-")[0])


def _is_logged_request(request: dict[str, Any]) -> bool:
    return bool(request["id"].endswith("-logged"))


class _StoredAnswerStatus(NamedTuple):
    pending_requests: list[dict[str, Any]]
    """The requests that have no valid answer."""
    rejected_case_indices: set[int]
    """The windows whose logged answer contradicts the log. All of their requests are pending."""
    has_confirmed_axes: bool


def _check_stored_answers(
    directory: Path, requests: list[dict[str, Any]], stand_in: str, check_first_frame: bool
) -> _StoredAnswerStatus:
    """Validate the answers in `directory` from the producer `stand_in` to `requests`, each window's logged plan first.

    With `check_first_frame`, they are also compared with the log.
    """
    pending_requests = []
    rejected_case_indices = set()
    has_confirmed_axes = False
    for request in requests:
        path, case_index = _get_answer_path(directory, request), _get_case_index(request)
        if _read_stand_in_label(path) not in (None, stand_in) or not path.exists():
            pending_requests.append(request)
            continue
        truth = _read_truth(directory, request)
        try:
            answer = _parse_request_answer(load_answer_arrays(path), request, truth)
            error_message = "its logged answer is invalid" if case_index in rejected_case_indices else ""
        except InputError as error:
            error_message = str(error)
        if check_first_frame and not error_message and _is_logged_request(request):
            error_message, _, is_confirmed = compare_first_frame(answer, truth)
            has_confirmed_axes |= is_confirmed
            if error_message:
                rejected_case_indices.add(case_index)
        if error_message:
            print(f"{request['id']} will be answered again: {error_message}", file=sys.stderr)
            pending_requests.append(request)
    return _StoredAnswerStatus(pending_requests, rejected_case_indices, has_confirmed_axes)


def answer_all(
    directory: str | Path,
    model: Callable[[dict[str, Any]], dict[str, Any]] = predict,
    part_index: int = 0,
    part_count: int = 1,
    repair: bool = True,
    check_first_frame: bool = True,
) -> None:
    """Answer the requests that have no valid answer. A model's answers replace a stand-in's, never the reverse.

    Each answer is validated as `score` validates it, and the first invalid one stops the run.

    Args:
        directory: the exchange directory that `leaksim export` wrote.
        model: a function like `predict`, or a `leaksim.sensors.StandIn`.
        part_index: the zero-based shard of the windows to answer.
        part_count: the number of shards.
        repair: whether to answer the past-only requests. Vista's are always skipped, because the repair needs depth.
        check_first_frame: whether to stop at an answer whose first frame contradicts the log. After one answer has
            confirmed the axes and the sample, a contradiction is only a warning.
    """
    directory = Path(directory)
    stand_in = getattr(model, "stand_in", "")
    requests = [_read_json(path) for path in directory.glob("requests/[0-9]*.json")]
    if not requests:
        raise SystemExit(f"{directory} has no requests; keep this script in the directory that leaksim export wrote")
    if stand_in and any(_read_stand_in_label(_get_answer_path(directory, request)) == "" for request in requests):
        raise SystemExit(f"{directory} contains a model's answers; export to another directory to use a stand-in")
    if not repair or requests[0]["model"] == "vista":
        requests = [request for request in requests if "past-only" not in request["id"]]
    shard = [request for request in requests if _get_case_index(request) % part_count == part_index]
    shard.sort(key=lambda request: (_get_case_index(request), not _is_logged_request(request), request["id"]))
    pending_requests, rejected_case_indices, has_confirmed_axes = _check_stored_answers(
        directory, shard, stand_in, check_first_frame
    )
    for request_number, request in enumerate(pending_requests, start=1):
        print(f"{request_number} of {len(pending_requests)}: {request['id']}", file=sys.stderr)
        truth = _read_truth(directory, request)
        output = model(dict(request, plan=np.array(request["plan"]), poses=np.array(request["poses"])))
        try:
            arrays: dict[str, Any] = convert_output(request["model"], output, request["frames"])
            del output  # free it before the next call allocates another
            arrays.update(version=request["version"], key=request["key"], stand_in=stand_in)
            answer = _parse_request_answer(arrays, request, truth)
        except ValueError as error:
            raise SystemExit(f"{request['id']}: {error}") from None
        if _is_logged_request(request) and _get_case_index(request) in rejected_case_indices:
            # After an interruption, nothing else would mark the window's other answers as outdated.
            for path in directory.glob(f"answers/{_get_case_index(request):04d}-*.npz"):
                path.unlink()
        _write_answer(_get_answer_path(directory, request), arrays)
        if check_first_frame and _is_logged_request(request):
            comparison = compare_first_frame(answer, truth)
            has_confirmed_axes |= comparison.is_confirmed
            if comparison.error_message:
                message = f"{request['id']}: {comparison.error_message}"
                if not has_confirmed_axes:
                    raise SystemExit(f"{message}; if predict() is correct, pass --no-first-frame-check")
                print(f"warning: {message}", file=sys.stderr)
    print(f"done: answered {len(pending_requests)} requests; now run leaksim score on {directory}", file=sys.stderr)


def _run_command_line() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", type=int, nargs=2, default=(1, 1), metavar=("I", "N"), help="answer shard I of N")
    parser.add_argument("--no-repair", action="store_true", help="skip the past-only requests")
    parser.add_argument("--no-first-frame-check", action="store_true", help="accept answers that contradict the log")
    parser.add_argument("--stand-in", type=float, metavar="BETA", help="use a stand-in with this leak")
    parser.add_argument("--execution", type=float, default=1.0, help="fraction of a plan change the stand-in executes")
    parser.add_argument("--scale", type=float, default=1.0, help="the stand-in's image scale; smaller is faster")
    arguments = parser.parse_args()
    directory = Path(__file__).resolve().parent
    part_number, part_count = arguments.part
    if not 1 <= part_number <= part_count:
        parser.error(f"--part I N requires 1 <= I <= N, got {part_number} {part_count}")
    model: Callable[[dict[str, Any]], dict[str, Any]] = predict
    if arguments.stand_in is not None:
        try:
            from leaksim.sensors import StandIn  # leaksim need not be installed in the model's environment

            model = StandIn(directory, arguments.stand_in, arguments.execution, scale=arguments.scale)
        except (ImportError, ValueError) as error:
            parser.error(f"cannot create the stand-in: {error}")
    answer_all(
        directory, model, part_number - 1, part_count, not arguments.no_repair, not arguments.no_first_frame_check
    )


if __name__ == "__main__":
    _run_command_line()
