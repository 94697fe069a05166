"""Constant-velocity plug-ins for each interface. They do almost no work, so their runs measure leaksim's overhead."""

import numpy as np

from leaksim.models import FromTracks, Prediction
from leaksim.sim import History


class Plain:
    def predict(self, history: History, plans: np.ndarray) -> np.ndarray:
        times_s = history.dt_s * np.arange(1, plans.shape[2] + 1)[:, None]
        positions = history.agents[:, :, -1:, :2] + history.velocity()[:, :, None] * times_s
        return np.broadcast_to(positions[:, None], (*plans.shape[:2], *positions.shape[1:]))


class Modes:
    """Six marginal modes at 10 Hz."""

    dt_s, history_steps = 0.1, 11

    def predict(self, history: History, plans: np.ndarray) -> Prediction:
        positions = Plain().predict(history, plans)[:, :, None] + np.linspace(-0.1, 0.1, 6)[:, None, None, None]
        return Prediction(positions, np.full(positions.shape[:4], 1 / 6))


def predict_tracks(tracks: np.ndarray, plan: np.ndarray) -> dict[str, np.ndarray]:
    present = tracks[tracks["step"] == tracks["step"].max()]
    positions, velocities = (np.column_stack([present[x], present[y]])[:, None] for x, y in (("x", "y"), ("vx", "vy")))
    return dict(zip(present["track"], positions + velocities * 0.5 * np.arange(1, len(plan) + 1)[:, None], strict=True))


tracks_model = FromTracks(predict_tracks, as_frame=False)
