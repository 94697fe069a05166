"""Visual odometry on a generated video, from ORB features matched between consecutive frames."""

from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from leaksim.errors import import_extra
from leaksim.sensors.pinhole import ImageArray, PinholeCamera
from leaksim.units import BoolArray, FloatArray, IntArray

MAX_ORB_FEATURES = 1500
MIN_FEATURE_MATCHES = 15
MAX_FEATURE_DEPTH_M = 50.0
"""More distant features barely constrain the translation."""
ROAD_RANGE_M = (3.0, 25.0)
"""Longitudinal extent, ahead of the camera, of the bird's-eye view (BEV) of the road that is used without depth."""
ROAD_HALF_WIDTH_M = 8.0
ROAD_PIXEL_SIZE_M = 0.05
_MAX_REPROJECTION_ERROR_PX = 2.5
_PNP_REFINEMENT_COUNT = 3
"""Each refinement selects the inliers again, which removes their dependence on the RANSAC sample."""
_FIXED_MATCH_DISTANCE_PX = 2.0
"""A match that moves less may be fixed to the image. This allows for the localization error of ORB."""
_COVERAGE_CELL_SIZE_PX = 20
# The `odometry` column of the `cases` table stores these two values.
DARK_FRAME_REASON = "a frame is too dark"
FEW_MATCHES_REASON = "too few still features match"


@dataclass(frozen=True)
class VideoFrame:
    """The input of odometry for one frame."""

    rgb: ImageArray
    static_mask: BoolArray
    """[H, W] pixels that show no moving object."""
    depth: FloatArray | None = None
    """[H, W] in m. If None, the scale comes from the camera's height above a flat road."""


@dataclass(frozen=True)
class OdometryResult:
    """The ego motion estimated from a video."""

    distances_m: FloatArray
    """[F] the sum of the forward translations since the first frame. NaN from the first failed frame on."""
    failure_reason: str = ""
    """Empty on success."""


@dataclass(frozen=True)
class _OrbFeatures:
    pixels: FloatArray
    """[M, 2]"""
    points: FloatArray
    """[M, 3] in the ego frame."""
    descriptors: NDArray[np.uint8]


def _import_opencv() -> ModuleType:
    return import_extra("cv2", "video")


def _detect_keypoints(gray: ImageArray, mask: BoolArray) -> tuple[FloatArray, NDArray[np.uint8]]:
    """Return the pixels [M, 2] and descriptors of the ORB keypoints of `gray` in the interior of `mask`."""
    cv2 = _import_opencv()
    eroded_mask = cv2.erode(mask.astype(np.uint8) * 255, np.ones((5, 5), np.uint8))
    orb = cv2.ORB_create(MAX_ORB_FEATURES, edgeThreshold=16, patchSize=21, fastThreshold=10)
    keypoints, descriptors = orb.detectAndCompute(gray, eroded_mask)
    return np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2), descriptors


def _detect_depth_features(
    gray: ImageArray, static_mask: BoolArray, depth: FloatArray, camera: PinholeCamera
) -> _OrbFeatures:
    usable_mask = static_mask & (depth > 0) & (depth < MAX_FEATURE_DEPTH_M)
    pixels, descriptors = _detect_keypoints(gray, _import_opencv().medianBlur(usable_mask.astype(np.uint8), 3) > 0)
    columns, rows = np.rint(pixels).astype(int).T
    return _OrbFeatures(pixels, camera.unproject_pixels(pixels, depth[rows, columns]), descriptors)


def _detect_road_features(gray: ImageArray, static_mask: BoolArray, camera: PinholeCamera) -> _OrbFeatures:
    """Detect features in a BEV of the road, in which the ego motion is a rigid transform at metric scale.

    Args:
        gray: [H, W] the grayscale image.
        static_mask: [H, W] the pixels that show no moving object.
        camera: the camera that defines the homography to the road plane.
    """
    cv2 = _import_opencv()
    near_m, far_m = ROAD_RANGE_M
    top_m = camera.ego_from_camera[0, 3] + far_m
    left_m = camera.ego_from_camera[1, 3] + ROAD_HALF_WIDTH_M
    ego_from_bev = np.array([[0, -ROAD_PIXEL_SIZE_M, top_m], [-ROAD_PIXEL_SIZE_M, 0, left_m], [0, 0, 0], [0, 0, 1]])
    image_from_bev = camera.intrinsics @ np.linalg.inv(camera.ego_from_camera)[:3] @ ego_from_bev
    bev_size = round(2 * ROAD_HALF_WIDTH_M / ROAD_PIXEL_SIZE_M), round((far_m - near_m) / ROAD_PIXEL_SIZE_M)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    bev_image = cv2.warpPerspective(gray, image_from_bev, bev_size, flags=flags)
    bev_mask = cv2.warpPerspective(static_mask.astype(np.uint8), image_from_bev, bev_size, flags=flags)
    pixels, descriptors = _detect_keypoints(bev_image, cv2.erode(bev_mask, np.ones((9, 9), np.uint8)) > 0)
    return _OrbFeatures(pixels, pixels @ ego_from_bev[:3, :2].T + ego_from_bev[:3, 2], descriptors)


def _match_features(previous_features: _OrbFeatures, current_features: _OrbFeatures) -> tuple[IntArray, IntArray]:
    """Return the indices into `previous_features` and `current_features` of matches that pass Lowe's ratio test."""
    cv2 = _import_opencv()
    nearest_pairs = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(
        previous_features.descriptors, current_features.descriptors, k=2
    )
    matches = [
        (best_match.queryIdx, best_match.trainIdx)
        for best_match, second_match in nearest_pairs
        if best_match.distance < 0.85 * second_match.distance
    ]
    previous_indices, current_indices = np.array(matches, dtype=int).reshape(-1, 2).T
    return previous_indices, current_indices


def _count_covered_cells(pixels: FloatArray) -> int:
    return len(np.unique(pixels // _COVERAGE_CELL_SIZE_PX, axis=0))


def _get_overlay_mask(previous_pixels: FloatArray, current_pixels: FloatArray, all_pixels: FloatArray) -> BoolArray:
    """Return the mask [M] of the matches from `previous_pixels` to `current_pixels` [M, 2] that are fixed to the lens.

    A lens patch or a hood matches perfectly, so it can outvote the scene. Matches that do not move show a stationary
    camera only if they cover half of the area of `all_pixels` [K, 2], the previous frame's features.
    """
    is_fixed = np.linalg.norm(current_pixels - previous_pixels, axis=1) < _FIXED_MATCH_DISTANCE_PX
    is_stationary = 2 * _count_covered_cells(previous_pixels[is_fixed]) >= _count_covered_cells(all_pixels)
    return is_fixed & (not is_stationary)


def _solve_pnp_translation(
    points: FloatArray, pixels: FloatArray, is_candidate: BoolArray, camera: PinholeCamera
) -> FloatArray | None:
    """Return the ego translation [2] from the previous `points` [M, 3] and their `pixels` [M, 2] in `camera`.

    RANSAC uses the matches `is_candidate` [M]. The refinement uses every match that agrees with its result, because
    the candidates lack the distant features that barely move.
    """
    cv2 = _import_opencv()
    succeeded, rotation, translation, inliers = cv2.solvePnPRansac(
        points[is_candidate],
        pixels[is_candidate],
        camera.intrinsics,
        None,
        iterationsCount=500,
        reprojectionError=_MAX_REPROJECTION_ERROR_PX,
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not succeeded or len(inliers) < MIN_FEATURE_MATCHES:
        return None
    inliers = np.flatnonzero(is_candidate)[inliers.ravel()]
    for _ in range(_PNP_REFINEMENT_COUNT):
        rotation, translation = cv2.solvePnPRefineLM(
            points[inliers], pixels[inliers], camera.intrinsics, None, rotation, translation
        )
        projected_pixels = cv2.projectPoints(points, rotation, translation, camera.intrinsics, None)[0][:, 0]
        inliers = np.flatnonzero(np.linalg.norm(projected_pixels - pixels, axis=1) < _MAX_REPROJECTION_ERROR_PX)
        if len(inliers) < MIN_FEATURE_MATCHES:
            return None
    camera_from_previous = np.vstack([np.hstack([cv2.Rodrigues(rotation)[0], translation]), [0, 0, 0, 1]])
    return np.linalg.inv(camera.ego_from_camera @ camera_from_previous)[:2, 3]


def _solve_planar_translation(previous_points: FloatArray, current_points: FloatArray) -> FloatArray | None:
    """Return the ego translation [2] by a RANSAC similarity fit of `current_points` to `previous_points` [M, 3]."""
    previous_xy, current_xy = np.ascontiguousarray(previous_points[:, :2]), np.ascontiguousarray(current_points[:, :2])
    similarity, inlier_mask = _import_opencv().estimateAffinePartial2D(
        current_xy, previous_xy, ransacReprojThreshold=0.15, maxIters=5000
    )
    if similarity is None or inlier_mask.sum() < MIN_FEATURE_MATCHES:
        return None
    scale = np.hypot(*similarity[:, 0])
    if abs(scale - 1) > 0.1:
        return None
    is_inlier = inlier_mask.ravel() > 0
    rotation = similarity[:, :2] / scale
    return np.median(previous_xy[is_inlier] - current_xy[is_inlier] @ rotation.T, axis=0)


def _estimate_translation(
    previous_features: _OrbFeatures | None, current_features: _OrbFeatures, camera: PinholeCamera, has_depth: bool
) -> FloatArray | None:
    """Return the ego translation [2] in m between two frames, or None on failure.

    Args:
        previous_features: the previous frame's features, or None in the first frame.
        current_features: the current frame's features.
        camera: the camera of both frames.
        has_depth: whether the features have measured depth. Otherwise they lie on the road plane.
    """
    if len(current_features.pixels) < MIN_FEATURE_MATCHES:
        return None
    if previous_features is None:
        return np.zeros(2)
    previous_indices, current_indices = _match_features(previous_features, current_features)
    previous_points, current_pixels = (
        previous_features.points[previous_indices],
        current_features.pixels[current_indices],
    )
    is_scene = ~_get_overlay_mask(previous_features.pixels[previous_indices], current_pixels, previous_features.pixels)
    if is_scene.sum() < MIN_FEATURE_MATCHES:
        return None
    if has_depth:
        return _solve_pnp_translation(previous_points, current_pixels, is_scene, camera)
    return _solve_planar_translation(previous_points[is_scene], current_features.points[current_indices][is_scene])


def run_visual_odometry(frames: Iterable[VideoFrame], frame_count: int, camera: PinholeCamera) -> OdometryResult:
    """Accumulate the frame-to-frame ego translations over the `frame_count` `frames` of `camera`."""
    cv2 = _import_opencv()
    distances_m = np.full(frame_count, np.nan)
    distance_m = 0.0
    previous_features = None
    for frame_index, frame in enumerate(frames):
        gray = cv2.cvtColor(np.ascontiguousarray(frame.rgb), cv2.COLOR_RGB2GRAY)
        if frame.depth is None:
            current_features = _detect_road_features(gray, frame.static_mask, camera)
        else:
            current_features = _detect_depth_features(gray, frame.static_mask, frame.depth, camera)
        translation = _estimate_translation(
            previous_features, current_features, camera, has_depth=frame.depth is not None
        )
        if translation is None:
            is_dark = np.percentile(gray, 90) < 40
            return OdometryResult(distances_m, DARK_FRAME_REASON if is_dark else FEW_MATCHES_REASON)
        # Distant features confound a lateral translation with yaw. The translation's norm would accumulate that noise.
        distance_m += translation[0]
        distances_m[frame_index] = distance_m
        previous_features = current_features
    return OdometryResult(distances_m)
