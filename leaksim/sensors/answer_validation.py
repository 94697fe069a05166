"""Loading and validation of answer files, shared by `score` and the answer script. Nothing is unpickled."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.sensors.labels import LABEL_SETS, LabelSet

SUPPORTED_EXCHANGE_VERSIONS = (1, 2)
DEPTH_STEPS_PER_M = 256
OCC3D_GRID_SHAPE = (200, 200, 16)
MAX_ANSWER_BYTES = 2**30
"""Limit on the uncompressed size. An OmniNWM answer has about 60 MB."""
MISSING_LABEL_SET_MESSAGE = (
    "vehicle labels are not specified; add label_set (occ3d, openocc, omninwm) or vehicle_labels"
)
_DTYPE_KINDS = {"text": "U", "integers": "iu", "numbers": "iuf"}


def load_answer_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of the answer file `path`."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_answer_size(sum(member.file_size for member in archive.infolist()))
            return {
                Path(name).stem: np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, MemoryError) as error:
        if "allow_pickle" in str(error):
            raise InputError("the file contains pickled objects, which are never loaded; save plain arrays") from None
        raise InputError(f"the file is truncated or not an .npz file ({error}); run answer.py again") from None


def _check_answer_size(size_bytes: int) -> None:
    if size_bytes > MAX_ANSWER_BYTES:
        raise InputError(
            f"the uncompressed size exceeds {MAX_ANSWER_BYTES:,} bytes; store fewer cameras or smaller images"
        )


def get_required(arrays: Mapping[str, Any], name: str) -> Any:
    """Return `arrays[name]`, or raise `InputError` if it is missing."""
    if name not in arrays:
        raise InputError(f"the required key {name!r} is missing")
    return arrays[name]


def get_checked_array(arrays: Mapping[str, Any], name: str, *shape: int | None) -> np.ndarray:
    """Return `arrays[name]`; raise `InputError` if it is missing or lacks `shape`, in which None matches any size."""
    array = np.asarray(get_required(arrays, name))
    if array.ndim != len(shape) or any(size not in (None, array.shape[axis]) for axis, size in enumerate(shape)):
        raise InputError(f"{name} has shape {array.shape}, expected {str(shape).replace('None', 'any')}")
    return array


def _get_typed_array(arrays: Mapping[str, Any], name: str, element_type: str, *shape: int | None) -> np.ndarray:
    """Return `arrays[name]`, checked against `shape` and `element_type`, a key of `_DTYPE_KINDS`."""
    array = get_checked_array(arrays, name, *shape)
    if array.dtype.kind not in _DTYPE_KINDS[element_type] and array.size:
        raise InputError(f"{name} must contain {element_type}, not {array.dtype}")
    return array


def _parse_label_set(arrays: Mapping[str, Any], labels: np.ndarray) -> LabelSet:
    """Return the label set that `arrays` declares, and check that `labels` are in its range."""
    if "vehicle_labels" in arrays:
        name = "8-bit"
        label_set = LabelSet(tuple(_get_typed_array(arrays, "vehicle_labels", "integers", None).tolist()))
    elif "label_set" not in arrays:
        raise InputError(MISSING_LABEL_SET_MESSAGE)
    else:
        name = str(_get_typed_array(arrays, "label_set", "text")).strip().lower()
        if name not in LABEL_SETS:
            raise create_unknown_name_error("label_set", name, LABEL_SETS)
        label_set = LABEL_SETS[name]
    max_label = label_set.label_count - 1
    if labels.size and not 0 <= labels.min() <= labels.max() <= max_label:
        raise InputError(f"labels range from {labels.min()} to {labels.max()}, but {name} labels are 0 to {max_label}")
    return label_set


def _check_most_common_label(labels: np.ndarray, label_set: LabelSet) -> None:
    """Reject dense `labels` [F, 200, 200, 16] whose mode is a vehicle in `label_set` or another set's free label."""
    most_common_label = np.bincount(labels[:, ::4, ::4].ravel().astype(np.uint8)).argmax()
    matching_set_names = [name for name, other_set in LABEL_SETS.items() if other_set.free_label == most_common_label]
    if most_common_label in label_set.vehicle_labels or (
        matching_set_names and label_set.free_label not in (None, most_common_label)
    ):
        label_description = f"free space in {matching_set_names[0]}" if matching_set_names else "a vehicle"
        raise InputError(
            f"the most common voxel label is {most_common_label}, which is {label_description}; check label_set"
        )


def parse_occupancy(arrays: Mapping[str, Any], frame_count: int) -> tuple[np.ndarray, LabelSet]:
    """Return the labels [`frame_count`, 200, 200, 16] and the label set of the dense or sparse answer `arrays`."""
    shape = (frame_count, *OCC3D_GRID_SHAPE)
    if "occupancy" in arrays:
        labels = _get_typed_array(arrays, "occupancy", "integers", *shape)
        label_set = _parse_label_set(arrays, labels)
        _check_most_common_label(labels, label_set)
        return labels, label_set
    voxels = _get_typed_array(arrays, "voxels", "integers", None, 4).astype(np.int64)
    voxel_labels = _get_typed_array(arrays, "voxel_labels", "integers", len(voxels))
    label_set = _parse_label_set(arrays, voxel_labels)
    if ((voxels < 0) | (voxels >= shape)).any():
        raise InputError(f"voxels must be frame, x, y and z indices within {shape}")
    labels = np.full(shape, label_set.free_label or 255, np.uint8)
    labels[tuple(voxels.T)] = voxel_labels
    return labels, label_set


def _parse_cameras(arrays: Mapping[str, Any], camera_count: int, height: int, width: int) -> dict[str, Any]:
    intrinsics = _get_typed_array(arrays, "intrinsics", "numbers", camera_count, 3, 3).astype(float)
    ego_from_camera = _get_typed_array(arrays, "camera_to_ego", "numbers", camera_count, 4, 4).astype(float)
    if not (np.isfinite(intrinsics).all() and np.isfinite(ego_from_camera).all()):
        raise InputError("intrinsics and camera_to_ego must be finite")
    if min(height, width) < 32:
        raise InputError(f"images are {height} x {width}; each side must be at least 32 pixels")
    is_centered = np.abs(intrinsics[:, :2, 2] / (width, height) - 0.5) < 0.25
    focal_lengths = intrinsics[:, [0, 1], [0, 1]]
    if not (is_centered.all() and (focal_lengths > 1).all() and (intrinsics[:, 2, 2] == 1).all()):
        raise InputError(f"intrinsics do not match the image size {height} x {width}; scale them with the image")
    rotations = ego_from_camera[:, :3, :3]
    if np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max() > 0.01 or (rotations[:, 2, 1] > -0.7).any():
        raise InputError("camera_to_ego must rotate x right, y down, z forward into x forward, y left, z up")
    camera_height_m = ego_from_camera[:, 2, 3].min()
    if camera_height_m < 0.2:
        raise InputError(
            f"camera_to_ego gives a camera height of {camera_height_m:g} m, below 0.2 m; "
            "in OmniNWM use ori_cam2ego_all, not cam2ego"
        )
    if rotations[0, 0, 2] < 0.7:
        raise InputError("the first camera in camera_to_ego must face forward")
    return {"intrinsics": intrinsics, "camera_to_ego": ego_from_camera, "image_shape": (height, width)}


def _parse_rgb(arrays: Mapping[str, Any], frame_count: int, height: int | None, width: int | None) -> np.ndarray:
    rgb = _get_typed_array(arrays, "rgb", "numbers", frame_count, height, width, 3)
    if rgb.dtype != np.uint8:
        raise InputError(f"rgb must be uint8, from 0 to 255, not {rgb.dtype}")
    return rgb


def _parse_depth_answer(arrays: Mapping[str, Any], frame_count: int) -> dict[str, Any]:
    depth = _get_typed_array(arrays, "depth", "numbers", frame_count, None, None, None)
    if depth.dtype != np.uint16 or not depth.size:
        raise InputError(
            f"depth must be non-empty uint16 in units of 1/{DEPTH_STEPS_PER_M} m, not {depth.dtype} {depth.shape}"
        )
    _, camera_count, height, width = depth.shape
    labels = _get_typed_array(arrays, "labels", "integers", *depth.shape)
    rgb = _parse_rgb(arrays, frame_count, height, width) if "rgb" in arrays else None
    cameras = _parse_cameras(arrays, camera_count, height, width)
    return {"depth": depth, "labels": labels, "rgb": rgb, "label_set": _parse_label_set(arrays, labels), **cameras}


def _parse_video_answer(arrays: Mapping[str, Any], frame_count: int) -> dict[str, Any]:
    rgb = _parse_rgb(arrays, frame_count, None, None)
    boxes = _get_typed_array(arrays, "boxes", "numbers", None, 5)
    cameras = _parse_cameras(arrays, 1, *rgb.shape[1:3])
    if not (np.isin(boxes[:, 0], range(len(rgb))).all() and (boxes[:, 3:] >= boxes[:, 1:3]).all()):
        raise InputError(f"each row of boxes must be a frame from 0 to {len(rgb) - 1}, then x0, y0, x1, y1 in pixels")
    if len(boxes) and boxes[:, 1:].max() <= 1.5:
        raise InputError("boxes must be in pixels, not normalized coordinates")
    return {"boxes": boxes.astype(float), "rgb": rgb, **cameras}


def parse_answer(arrays: Mapping[str, Any], expected_key: str, frame_count: int, vehicle_count: int) -> dict[str, Any]:
    """Validate an answer, and return its content.

    Args:
        arrays: the arrays of an answer file.
        expected_key: the `key` of its request.
        frame_count: the number of frames that the request asks for.
        vehicle_count: the number of vehicles in the truth file.

    Returns:
        The validated arrays by name, with exactly one of `tracks`, `occupancy`, `depth` and `boxes`. Sparse occupancy
        becomes dense, `label_set` is a `LabelSet`, and `stand_in` is "" for a real model.
    """
    version = _get_typed_array(arrays, "version", "integers")
    if version not in SUPPORTED_EXCHANGE_VERSIONS:
        raise InputError(f"the file has format version {version}; expected one of {SUPPORTED_EXCHANGE_VERSIONS}")
    key = str(_get_typed_array(arrays, "key", "text"))
    if key != expected_key:
        raise InputError(f"key {key!r} belongs to another request, expected {expected_key!r}; run answer.py again")
    _check_answer_size(sum(np.asarray(array).nbytes for array in arrays.values()))
    kind_names = ("tracks", "occupancy", "voxels", "depth", "boxes")
    if sum(name in arrays for name in kind_names) != 1:
        raise InputError(f"expected exactly one of {', '.join(kind_names)}, found {', '.join(arrays)}")
    answer: dict[str, Any] = {}
    if "tracks" in arrays:
        answer["tracks"] = _get_typed_array(arrays, "tracks", "numbers", vehicle_count, frame_count, 2).astype(float)
        if (np.abs(answer["tracks"]) > 1000).any():
            raise InputError(
                "tracks exceed 1 km; give them relative to the ego's current rear axle, not in the map frame"
            )
    elif "depth" in arrays:
        answer = _parse_depth_answer(arrays, frame_count)
    elif "boxes" in arrays:
        answer = _parse_video_answer(arrays, frame_count)
    else:
        answer["occupancy"], answer["label_set"] = parse_occupancy(arrays, frame_count)
    answer["stand_in"] = str(_get_typed_array(arrays, "stand_in", "text")) if "stand_in" in arrays else ""
    return answer
