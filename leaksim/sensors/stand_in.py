"""Stand-ins for the released models: synthetic output with a known leak, a known execution and noise.

The output formats are implemented independently of the scorer, so an error in one cannot cancel the same error in
the other.
"""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from leaksim.errors import InputError, create_unknown_name_error
from leaksim.sensors.box_rendering import OCC3D_CAR, OCC3D_FREE, ROAD_ID, SKY_ID, RayCaster, voxelize_boxes
from leaksim.sensors.cases import CrashCase
from leaksim.sensors.exchange import ExchangeRequest, open_exchange
from leaksim.sensors.stand_in_artifacts import ARTIFACT_NAMES, CAR_CLASS, FrameArtifacts, remove_boxes
from leaksim.sensors.stand_in_scene import StandInFrame, StandInScene, convert_to_complex, decode_plan
from leaksim.units import FloatArray, IntArray

type _FramesByIndex = dict[int, tuple[StandInFrame, FrameArtifacts]]
"""Frames and their artifacts, by their index in the model's output."""

_IMAGE_SHAPES = {"omninwm": (448, 800), "vista": (576, 1024)}
_GRID_FRAME_COUNTS = {"sparseworld-tc": 4, "dome": 10, "i2-world": 6}
_OUTPUT_TIMINGS = {"omninwm": (0, 12), "vista": (0, 12), "sparseworld-tc": (0, 1), "dome": (3, 2), "i2-world": (-1, 2)}
"""The index of the current time in each model's output, and its frame rate in Hz."""
_CAMERA_YAWS_RAD = np.radians([55, 0, -55, -110, 180, 110])
_FRONT_CAMERA_INDEX = 1
_SEMANTIC_COLORS = np.array([(135, 206, 235), (0, 207, 191), (255, 158, 0), (0, 0, 0)], np.float32) / 127.5 - 1
"""OmniNWM's color of each pixel class, in [-1, 1]."""
_CLASS_ALBEDOS = np.array([(0.7, 0.85, 1.0), (0.8, 0.8, 0.8), (0.45, 0.6, 1.0), (1.0, 0.9, 0.8)], np.float32)


def _create_ray_caster(yaw_rad: float, image_shape: tuple[int, int]) -> RayCaster:
    """Create a camera with `yaw_rad` and `image_shape`, whose mounting and field of view resemble those of nuScenes."""
    height, width = image_shape
    cos, sin = np.cos(yaw_rad), np.sin(yaw_rad)
    focal_length = 0.79 * width
    intrinsics = np.array([[focal_length, 0, 0.51 * width], [0, focal_length, 0.546 * height], [0, 0, 1]])
    ego_from_camera = np.array(
        [[sin, 0, cos, 1.1 + 0.6 * cos], [-cos, 0, sin, 0.6 * sin], [0, -1, 0, 1.51], [0, 0, 0, 1]]
    )
    return RayCaster(intrinsics, ego_from_camera, image_shape)


def _classify_pixels(instance_ids: IntArray, vehicle_count: int) -> IntArray:
    """Return the pixel class [H, W] of `instance_ids` [H, W]. Boxes below `vehicle_count` are cars."""
    return np.digitize(instance_ids, [ROAD_ID, 0, vehicle_count])


class _View(NamedTuple):
    depth: FloatArray
    """[H, W] in m."""
    instance_ids: IntArray
    """[H, W] from `cast_rays`."""
    rgb: FloatArray | None
    """[H, W, 3] in [0, 1], if it was requested."""


def _render_view(
    camera: RayCaster, case: CrashCase, frame: StandInFrame, artifacts: FrameArtifacts, has_rgb: bool
) -> _View:
    """Render `frame` of `case` through `camera`, with the flicker and fading of `artifacts`, in color if `has_rgb`."""

    def render_boxes(boxes: FloatArray) -> _View:
        depth, instance_ids = camera.cast_rays(boxes)
        if not has_rgb:
            return _View(depth, instance_ids, None)
        brightness = camera.compute_brightness(boxes, frame.axle_pose, depth, instance_ids)
        albedos = _CLASS_ALBEDOS[_classify_pixels(instance_ids, len(case.track_ids))]
        return _View(depth, instance_ids, albedos * brightness.astype(np.float32)[..., None])

    view = render_boxes(artifacts.boxes)
    if artifacts.lead_opacity < 1:
        is_faded = artifacts.sample_fade_mask(camera.image_shape)
        background = render_boxes(remove_boxes(artifacts.boxes, case.lead_index))
        for image, background_image in zip(view, background, strict=True):
            if image is not None and background_image is not None:
                image[is_faded] = background_image[is_faded]
    if view.rgb is not None:
        artifacts.corrupt_rgb(view.rgb)
    return view


class StandIn:
    """A function that answers requests in the exported model's format, by rendering the logged future.

    For plain poses it returns tracks.

    Args:
        directory: the exchange directory.
        beta: the displacement of the vehicles ahead per meter of the ego's shift from the log, -1 to 3.
        execution: the fraction of the commanded deviation from the log that the ego executes, 0 to 1.
        noise: the noise level, 0 to 4. At 1, 20% of voxels become free, 0.5% of voxels or pixels become vehicles,
            and the standard deviation is 1% for depth, 1 pixel for boxes and 0.03 m for tracks.
        scale: the image size relative to the model's, 0.1 to 1.
        artifacts: the artifacts of generated output to add to `noise`: any of "lens", "speckle", "holes", "flicker",
            "depth-noise", "fade" and "fade-on-collision". Tracks have none.

    Attributes:
        stand_in: the label that answer scripts read from this attribute and store in each answer.
    """

    def __init__(
        self,
        directory: str | Path,
        beta: float,
        execution: float = 1.0,
        noise: float = 1.0,
        scale: float = 1.0,
        artifacts: str | Collection[str] = (),
    ) -> None:
        for name, value, min_value, max_value in (
            ("beta", beta, -1, 3),
            ("execution", execution, 0, 1),
            ("noise", noise, 0, 4),
            ("scale", scale, 0.1, 1),
        ):
            if not min_value <= value <= max_value:
                raise InputError(f"a stand-in's {name} must be {min_value:g} to {max_value:g}, not {value:g}")
        self.exchange = open_exchange(directory)
        self.artifacts = sorted({artifacts} if isinstance(artifacts, str) else set(artifacts))
        for name in self.artifacts:
            if name not in ARTIFACT_NAMES:
                raise create_unknown_name_error("artifact", name, ARTIFACT_NAMES)
        if self.artifacts and self.exchange.manifest.model not in _OUTPUT_TIMINGS:
            raise InputError(f"artifacts need occupancy or video, but {directory} was exported without --for")
        self.beta = beta
        self.execution = execution
        self.noise = noise
        parameter_text = f"beta {beta:g}, execution {execution:g}"
        if (noise, scale) != (1, 1):
            parameter_text += f", noise {noise:g}, scale {scale:g}"
        if self.artifacts:
            parameter_text += f", artifacts {' + '.join(self.artifacts)}"
        self.stand_in = f"stand-in ({parameter_text})"
        height, width = _IMAGE_SHAPES.get(self.exchange.manifest.model, (0, 0))
        self._image_shape = round(height * scale), round(width * scale)

    @cached_property
    def _cameras(self) -> list[RayCaster]:
        return [_create_ray_caster(yaw_rad, self._image_shape) for yaw_rad in _CAMERA_YAWS_RAD]

    def __call__(self, request: ExchangeRequest) -> dict[str, Any]:
        """Return the model's full output for `request`. Frames and cameras that are not stored are left blank."""
        model_name = request["model"]
        case = self.exchange.read_case(int(request["id"].split("-")[0]))
        scene = StandInScene(case)
        current_index, frame_rate_hz = _OUTPUT_TIMINGS.get(model_name) or (0, 1 / request["plan_times"][1])
        times_s = (np.array(request["frames"]) - current_index) / frame_rate_hz
        plan_positions, plan_headings = decode_plan(model_name, np.array(request["plan"]), scene.get_road_heading)
        plan_rate_hz = 2 if model_name == "vista" else frame_rate_hz
        plan_times_s = np.arange(len(plan_positions)) / plan_rate_hz
        positions = CubicSpline(plan_times_s, plan_positions)(times_s)
        headings = np.interp(times_s, plan_times_s, np.unwrap(plan_headings))
        frames: _FramesByIndex = {}
        for frame_index, time_s, position, heading in zip(request["frames"], times_s, positions, headings, strict=True):
            frame = scene.simulate_frame(time_s, position, heading, self.beta, self.execution)
            frames[frame_index] = frame, FrameArtifacts(self.artifacts, case, frame, request["key"])
        rng = np.random.default_rng(list(request["key"].encode()))
        vehicle_count = len(case.track_ids)
        if model_name == "omninwm":
            return self._render_omninwm(frames, case, rng)
        if model_name == "vista":
            return self._render_vista(frames, case, rng)
        if model_name in _GRID_FRAME_COUNTS:
            return self._render_occupancy(model_name, frames, case, rng)
        local_centers = np.array([convert_to_complex(frame.boxes[:vehicle_count]) for frame, _ in frames.values()]).T
        centers = positions + local_centers * np.exp(1j * headings)
        tracks = np.stack([centers.real, centers.imag], axis=-1)
        return {"tracks": tracks + rng.normal(0, 0.03 * self.noise, tracks.shape)}

    def _render_occupancy(
        self, model_name: str, frames: _FramesByIndex, case: CrashCase, rng: np.random.Generator
    ) -> dict[str, Any]:
        grids = np.full((_GRID_FRAME_COUNTS[model_name], 200, 200, 16), OCC3D_FREE, np.uint8)
        vehicle_count = len(case.track_ids)
        for frame_index, (_, artifacts) in frames.items():
            artifacts.jitter_vehicles()
            grids[frame_index] = voxelize_boxes(artifacts.boxes, vehicle_count)
            if artifacts.lead_opacity < 1:
                background = voxelize_boxes(remove_boxes(artifacts.boxes, case.lead_index), vehicle_count)
                np.copyto(grids[frame_index], background, where=artifacts.sample_fade_mask(background.shape))
            artifacts.corrupt_grid(grids[frame_index])
            uniform_sample = rng.random(grids.shape[1:], np.float32)
            grids[frame_index][uniform_sample < 0.2 * self.noise] = OCC3D_FREE
            grids[frame_index][uniform_sample > 1 - 0.005 * self.noise] = OCC3D_CAR
        if model_name == "sparseworld-tc":
            return {
                "occ_loc": [np.argwhere(grid != OCC3D_FREE) for grid in grids],
                "sem_pred": [grid[grid != OCC3D_FREE] for grid in grids],
                "label_set": "occ3d",
            }
        if model_name == "dome":
            return {"logits": np.eye(18, dtype=np.int8).take(grids, axis=0), "label_set": "occ3d"}
        return {"labels": grids, "label_set": "occ3d"}

    def _render_omninwm(self, frames: _FramesByIndex, case: CrashCase, rng: np.random.Generator) -> dict[str, Any]:
        depths, semantics, rgb = (np.zeros((6, 3, 33, *self._image_shape), np.float32) for _ in range(3))
        for frame_index, (frame, artifacts) in frames.items():
            for camera_index, camera in enumerate(self._cameras[:3]):
                depth, instance_ids, image = _render_view(
                    camera, case, frame, artifacts, has_rgb=camera_index == _FRONT_CAMERA_INDEX
                )
                pixel_classes = _classify_pixels(instance_ids, len(case.track_ids))
                artifacts.corrupt_view(depth, pixel_classes)
                if image is not None:
                    rgb[camera_index, :, frame_index] = np.moveaxis(2 * image - 1, -1, 0)
                pixel_classes[rng.random(self._image_shape, np.float32) < 0.005 * self.noise] = CAR_CLASS
                depth *= 1 + 0.01 * self.noise * rng.standard_normal(self._image_shape, np.float32)
                depths[camera_index, :, frame_index] = np.minimum(depth / 50 - 1, 1)
                semantics[camera_index, :, frame_index] = _SEMANTIC_COLORS.T[:, pixel_classes]
        return {
            "depth": depths,
            "semantics": semantics,
            "rgb": rgb,
            "intrinsics": np.array([camera.intrinsics for camera in self._cameras]),
            "camera_to_ego": np.array([camera.ego_from_camera for camera in self._cameras]),
        }

    def _render_vista(self, frames: _FramesByIndex, case: CrashCase, rng: np.random.Generator) -> dict[str, Any]:
        camera = self._cameras[_FRONT_CAMERA_INDEX]
        rgb = np.zeros((25, *self._image_shape, 3), np.uint8)
        detections = [np.zeros((0, 4))] * 25
        vehicle_count = len(case.track_ids)
        for frame_index, (frame, artifacts) in frames.items():
            _, instance_ids, image = _render_view(camera, case, frame, artifacts, has_rgb=True)
            assert image is not None
            pixel_noise = 2 * self.noise * rng.standard_normal((*self._image_shape, 1), np.float32)
            rgb[frame_index] = (255 * image + pixel_noise).clip(0, 255)
            boxes = camera.project_boxes(artifacts.boxes[:vehicle_count])
            # Subtracting SKY_ID, the smallest instance id, makes every id a valid bin.
            pixel_counts = np.bincount(instance_ids.ravel() - SKY_ID, minlength=vehicle_count - SKY_ID)
            visible_areas = pixel_counts[-SKY_ID : vehicle_count - SKY_ID]
            boxes = boxes[visible_areas > np.maximum(0.3 * np.prod(boxes[:, 2:] - boxes[:, :2], axis=1), 30)]
            boxes = artifacts.corrupt_detections(boxes, self._image_shape)
            # The first frame is identical under every plan, so the detector's error must be too.
            box_rng = rng if frame_index else np.random.default_rng(vehicle_count)
            box_noise = box_rng.normal(0, self.noise * self._image_shape[1] / 1024, boxes.shape)
            detections[frame_index] = np.sort((boxes + box_noise).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        return {
            "rgb": rgb,
            "boxes": detections,
            "intrinsics": camera.intrinsics,
            "camera_to_ego": camera.ego_from_camera,
        }
