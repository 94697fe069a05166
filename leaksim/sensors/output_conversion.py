"""Conversion of each named model's raw output to the arrays of an answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from leaksim.errors import InputError
from leaksim.sensors.answer_validation import (
    DEPTH_STEPS_PER_M,
    MISSING_LABEL_SET_MESSAGE,
    get_checked_array,
    get_required,
)

OMNINWM_PALETTE = [
    (0, 0, 0),  # object
    (0, 207, 191),  # road
    (135, 206, 235),  # sky
    (255, 158, 0),  # car
    (0, 0, 230),  # person
    (255, 61, 99),  # bicycle
    (192, 192, 192),  # lane
    (75, 0, 75),  # sidewalk
    (0, 175, 0),  # vegetation
]
OMNINWM_CAMERA_INDICES = [1, 0, 2]  # the front camera, then the two adjacent ones
MAX_OUT_OF_RANGE_FRACTION = 0.01
"""The fraction of an image's values that may be NaN or beyond ±1.5. A decoder's output is not clamped to ±1."""


def _convert_tensors(value: Any) -> Any:
    """Return `value` with every torch tensor in it as a NumPy array. NumPy has no bfloat16, so it becomes float32."""
    if isinstance(value, Mapping):
        return {key: _convert_tensors(element) for key, element in value.items()}
    if isinstance(value, (list, tuple)):
        return [_convert_tensors(element) for element in value]
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy()


def _select_ragged_frames(
    output: Mapping[str, Any], name: str, frame_count: int, frame_indices: list[int]
) -> list[Any]:
    """Return the arrays for `frame_indices` of `output[name]`, which has either those or all `frame_count` arrays."""
    frame_arrays = get_required(output, name)
    if len(frame_arrays) == frame_count:
        return [frame_arrays[frame_index] for frame_index in frame_indices]
    if len(frame_arrays) != len(frame_indices):
        raise InputError(
            f"{name} has {len(frame_arrays)} arrays, expected {frame_count}, "
            f"or {len(frame_indices)} for the requested frames"
        )
    return list(frame_arrays)


def _concatenate_with_frame_index(frame_arrays: list[Any], name: str, width: int) -> np.ndarray:
    """Concatenate `frame_arrays`, each (n, `width`), into (M, 1 + `width`) with the frame index first.

    `name` identifies the array in error messages.
    """
    if any(np.size(frame_array) and np.shape(frame_array)[1:] != (width,) for frame_array in frame_arrays):
        raise InputError(f"{name} must contain an array (n, {width}) for each frame")
    return np.concatenate(
        [
            np.insert(np.reshape(frame_array, (-1, width)), 0, frame_index, axis=1)
            for frame_index, frame_array in enumerate(frame_arrays)
        ]
    )


def _select_omninwm_images(
    output: Mapping[str, Any], name: str, camera_indices: list[int], frame_indices: list[int]
) -> np.ndarray:
    """Return OmniNWM's `output[name]` at `frame_indices` and `camera_indices`: [F, C, 3, H, W], about 0 to 1."""
    all_images = get_checked_array(output, name, 6, 3, 33, None, None)
    images = np.array(
        [[all_images[camera, :, frame_index] for camera in camera_indices] for frame_index in frame_indices],
        dtype=np.float32,
    )
    out_of_range_fraction = 1 - np.count_nonzero(np.abs(images) <= 1.5) / images.size
    if out_of_range_fraction > MAX_OUT_OF_RANGE_FRACTION or not (images < 0).any():
        raise InputError(f"{name} must be scaled to [-1, 1], but ranges from {images.min():g} to {images.max():g}")
    images[~np.isfinite(images)] = -1
    return (images + 1) / 2


def _select_omninwm_calibration(output: Mapping[str, Any], name: str, size: int) -> np.ndarray:
    """Return [6, `size`, `size`] from `output[name]`, which may have the loader's batch axis and frame axis."""
    matrices = np.asarray(get_required(output, name))
    if matrices.shape in ((6, 33, size, size), (1, 6, 33, size, size)):
        return matrices.reshape(6, 33, size, size)[:, 0]
    return get_checked_array(output, name, 6, size, size)


def _select_vista_rgb(output: Mapping[str, Any], frame_indices: list[int]) -> np.ndarray:
    """Return `output["rgb"]` at `frame_indices`, as uint8 [F, H, W, 3]."""
    if np.shape(get_required(output, "rgb"))[1:2] == (3,):
        rgb = np.moveaxis(get_checked_array(output, "rgb", 25, 3, None, None)[frame_indices], 1, -1)
    else:
        rgb = get_checked_array(output, "rgb", 25, None, None, 3)[frame_indices]
    if rgb.dtype.kind != "f":
        return rgb
    if not 0 <= rgb.min() <= rgb.max() <= 1:
        raise InputError(f"rgb must be uint8 or floats in [0, 1], but ranges from {rgb.min():g} to {rgb.max():g}")
    return np.rint(255 * rgb).astype(np.uint8)


def _convert_omninwm_output(output: Mapping[str, Any], frame_indices: list[int]) -> dict[str, Any]:
    camera_indices = OMNINWM_CAMERA_INDICES
    palette = np.array(OMNINWM_PALETTE, dtype=np.float32) / 255
    # The nearest palette color c to a pixel p maximizes p . c - |c|^2 / 2.
    labels = [
        (np.moveaxis(images, 1, -1) @ palette.T - (palette**2).sum(axis=1) / 2).argmax(axis=-1).astype(np.uint8)
        for images in _select_omninwm_images(output, "semantics", camera_indices, frame_indices).clip(0, 1)
    ]
    answer = {
        "depth": 100 * _select_omninwm_images(output, "depth", camera_indices, frame_indices).mean(axis=2).clip(0, 1),
        "labels": labels,
        "label_set": "omninwm",
        "intrinsics": _select_omninwm_calibration(output, "intrinsics", 3)[camera_indices],
        "camera_to_ego": _select_omninwm_calibration(output, "camera_to_ego", 4)[camera_indices],
    }
    if "rgb" in output:
        rgb = _select_omninwm_images(output, "rgb", camera_indices[:1], frame_indices)[:, 0].clip(0, 1)
        answer["rgb"] = np.moveaxis(np.rint(255 * rgb).astype(np.uint8), 1, -1)
    return answer


def _quantize_answer(answer: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return `answer` as arrays, with labels as uint8 and depth as uint16, where 0 means unknown."""
    arrays = {name: np.asarray(array_like) for name, array_like in answer.items()}
    for name, array in arrays.items():
        if array.dtype == object:
            raise InputError(f"{name} must be a numeric array, not of dtype object")
        if name in ("labels", "occupancy", "voxel_labels"):
            if "label_set" not in arrays and "vehicle_labels" not in arrays:
                raise InputError(MISSING_LABEL_SET_MESSAGE)
            arrays[name] = array.astype(np.uint8, copy=False)
            if array.dtype != np.uint8 and (arrays[name] != array).any():
                raise InputError(f"{name} must be integers from 0 to 255")
        elif name == "depth":
            if array.dtype.kind != "f":
                raise InputError(f"depth must be floats in meters, not {array.dtype}")
            is_known = (array > 0) & (array < 255)
            arrays[name] = np.where(is_known, np.rint(DEPTH_STEPS_PER_M * array), 0).astype(np.uint16)
    return arrays


def convert_output(model_name: str, output: dict[str, Any], frame_indices: list[int]) -> dict[str, np.ndarray]:
    """Convert the `frame_indices` of the full `output` of `model_name` to an answer's arrays, or raise InputError."""
    if not isinstance(output, Mapping):
        raise InputError(f"the output must be a dict of arrays, not {type(output).__name__}")
    output = _convert_tensors(output)
    answer: dict[str, Any] = {name: output[name] for name in ("label_set", "vehicle_labels") if name in output}
    if model_name == "omninwm":
        answer = _convert_omninwm_output(output, frame_indices)
    elif model_name == "vista":
        answer["rgb"] = _select_vista_rgb(output, frame_indices)
        answer["boxes"] = _concatenate_with_frame_index(
            _select_ragged_frames(output, "boxes", 25, frame_indices), "boxes", 4
        )
        answer["intrinsics"] = [get_checked_array(output, "intrinsics", 3, 3)]
        answer["camera_to_ego"] = [get_checked_array(output, "camera_to_ego", 4, 4)]
    elif model_name == "sparseworld-tc":
        voxel_indices = _select_ragged_frames(output, "occ_loc", 4, frame_indices)
        answer["voxels"] = _concatenate_with_frame_index(voxel_indices, "occ_loc", 3).astype(np.int32)
        answer["voxel_labels"] = np.concatenate(_select_ragged_frames(output, "sem_pred", 4, frame_indices))
    elif model_name == "dome":
        logits = get_checked_array(output, "logits", 10, 200, 200, 16, None)
        if any(np.isnan(logits[frame_index].max()) for frame_index in frame_indices):
            raise InputError("logits contain NaN")
        answer["occupancy"] = [logits[frame_index].argmax(axis=-1).astype(np.uint8) for frame_index in frame_indices]
    elif model_name == "i2-world":
        answer["occupancy"] = get_checked_array(output, "labels", 6, 200, 200, 16)[frame_indices]
    else:
        answer = dict(output)
    return _quantize_answer(answer)
