"""Conversion of answer files to the predictions that scoring queries."""

from pathlib import Path
from typing import Any

from leaksim.errors import prefix_errors
from leaksim.sensors.answer_validation import load_answer_arrays, parse_answer
from leaksim.sensors.camera_predictions import DepthPrediction, VideoPrediction
from leaksim.sensors.cases import CrashCase
from leaksim.sensors.pinhole import PinholeCamera
from leaksim.sensors.predictions import OccupancyPrediction, SensorPrediction, TrackPrediction

type ParsedAnswer = dict[str, Any]
"""The result of `parse_answer`."""


def read_answer(path: Path, expected_key: str, case: CrashCase) -> ParsedAnswer:
    """Read and validate the answer file `path` for `case`. Its request key must equal `expected_key`."""
    with prefix_errors(str(path)):
        return parse_answer(load_answer_arrays(path), expected_key, case.frame_count, len(case.track_ids))


def create_prediction(answer: ParsedAnswer, case: CrashCase, plan_index: int) -> SensorPrediction:
    """Return the prediction of `answer`, which is for plan `plan_index` of `case`. The arrays are not copied."""
    if "tracks" in answer:
        return TrackPrediction(case, plan_index, answer["tracks"])
    if "occupancy" in answer:
        return OccupancyPrediction(case, plan_index, answer["occupancy"], answer["label_set"])
    cameras = [
        PinholeCamera(*matrices, answer["image_shape"])
        for matrices in zip(answer["intrinsics"], answer["camera_to_ego"], strict=True)
    ]
    if "boxes" in answer:
        return VideoPrediction(case, plan_index, answer["rgb"], answer["boxes"], cameras[0])
    return DepthPrediction(
        case, plan_index, answer["depth"], answer["labels"], answer["rgb"], cameras, answer["label_set"]
    )
