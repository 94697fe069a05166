"""Dimensions of the nuScenes ego vehicle.

The rear-axle offset is the distance from `ego_pose`, the midpoint of the rear axle, forward to the box centre.
"""

EGO_LENGTH_M = 4.084
EGO_WIDTH_M = 1.73
REAR_AXLE_OFFSET_M = 1.3
REAR_AXLE_FRACTION = REAR_AXLE_OFFSET_M / EGO_LENGTH_M
