"""Figures that show each vehicle reading on its camera frame or occupancy grid, for visual inspection."""

import io
from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from leaksim.report.plotting import SERIES_COLORS
from leaksim.sensors.cases import COUNTERFACTUAL_PLAN, LOGGED_PLAN, REQUEST_PLANS
from leaksim.sensors.predictions import ReadingImage, SensorPrediction
from leaksim.sensors.readings import PredictionsByPlan, VehicleReading, detect_predicted_crashes, get_repair_predictions

MAX_RENDERED_CASES = 100
"""The number of cases that get a figure, which bounds the size of the HTML report."""
_TILE_WIDTH_PX = 480
_TILE_TITLE_HEIGHT_PX = 26
_TILE_SPACING_PX = 8
_CRASH_OUTCOME_LABELS = {
    "crash_seen": "Crash detected",
    "crash_seen_repaired": "After the repair",
    "false_alarm": "False alarm",
    "false_alarm_repaired": "False alarm after the repair",
}


class _PolylineStyle(NamedTuple):
    attribute: str
    """The attribute of `ReadingImage` that holds the polyline."""
    color: str
    width_px: int
    legend_label: str


_POLYLINE_STYLES = (
    _PolylineStyle("ego_outline", SERIES_COLORS[0], 2, "ego"),
    _PolylineStyle("true_marker", "#00B050", 5, "vehicle rear, ground truth"),
    _PolylineStyle("estimated_marker", "#E6007E", 2, "estimated from the answer"),
)


class _FigureTile(NamedTuple):
    title: str
    image: ReadingImage


def _create_tile(
    label: str,
    prediction: SensorPrediction,
    vehicle_index: int,
    frame_index: int,
    rear_station_m: float,
    plan_index: int,
) -> _FigureTile:
    """Render the reading of `vehicle_index` in `prediction` at `frame_index`, with the ego on the plan `plan_index`.

    The title holds `label`, the time, and the gap from the ego's front bumper to `rear_station_m`.
    """
    gap_m = prediction.compute_gap(rear_station_m, plan_index, frame_index)
    gap_text = "no estimate" if np.isnan(gap_m) else f"gap {gap_m:.1f} m"
    title = f"{label}, {prediction.case.frame_times_s[frame_index]:.2f} s: {gap_text}"
    return _FigureTile(title, prediction.render_reading(vehicle_index, frame_index, rear_station_m, plan_index))


def _create_repair_tile(repair_predictions: list[SensorPrediction]) -> _FigureTile:
    """Render the counterfactual ego in one of `repair_predictions`, preferring one in which it crashes."""
    prediction = max(repair_predictions, key=lambda prediction: prediction.predicts_crash(COUNTERFACTUAL_PLAN))
    case = prediction.case
    rear_stations_m = np.array(
        [prediction.estimate_rear_station(case.lead_index, frame_index) for frame_index in range(case.frame_count)]
    )
    gaps_m = rear_stations_m - case.ego_stations[COUNTERFACTUAL_PLAN] - case.ego_size[0] / 2
    # The first frame in contact, or else the frame with the smallest gap.
    frame_index = int(np.where(gaps_m > -prediction.max_drawn_penetration_m, gaps_m.clip(0), np.inf).argmin())
    return _create_tile(
        "repaired", prediction, case.lead_index, frame_index, rear_stations_m[frame_index], COUNTERFACTUAL_PLAN
    )


def _create_tile_rows(predictions: PredictionsByPlan, readings: list[VehicleReading]) -> list[list[_FigureTile]]:
    """Return a row for each of `readings`, with a tile per plan in `predictions`.

    The lead's row ends with the repair, if any.
    """
    tile_rows = []
    for reading in readings:
        relation = "lead" if reading.vehicle == predictions[LOGGED_PLAN].case.lead_index else "parked"
        tile_row = []
        for plan_index, rear_station_m in enumerate(reading.rear_stations):
            label = f"{relation}, {REQUEST_PLANS[plan_index]}"
            tile_row.append(
                _create_tile(label, predictions[plan_index], reading.vehicle, reading.frame, rear_station_m, plan_index)
            )
        tile_rows.append(tile_row)
    if repair_predictions := get_repair_predictions(predictions):
        tile_rows[0].append(_create_repair_tile(repair_predictions))
    return tile_rows


@cache
def _load_tile_font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(mpl.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 15)


def _draw_polylines(reading_image: ReadingImage) -> Image.Image:
    """Return `reading_image` resized to the tile width, with its finite polylines drawn on it."""
    height_px, width_px, _ = reading_image.rgb.shape
    scale = _TILE_WIDTH_PX / width_px
    image = Image.fromarray(reading_image.rgb).resize((_TILE_WIDTH_PX, round(scale * height_px)))
    canvas = ImageDraw.Draw(image)
    for style in _POLYLINE_STYLES:
        if (polyline := getattr(reading_image, style.attribute)) is not None and np.isfinite(polyline).all():
            coordinates = (scale * polyline).clip(-5 * _TILE_WIDTH_PX, 5 * _TILE_WIDTH_PX)
            canvas.line(coordinates.ravel().tolist(), style.color, style.width_px)
    return image


def _render_tile_grid(tile_rows: list[list[_FigureTile]]) -> bytes:
    """Return a PNG file of the tiles in `tile_rows`, with a legend below them."""
    images = [[_draw_polylines(tile.image) for tile in tile_row] for tile_row in tile_rows]
    column_width_px = _TILE_WIDTH_PX + _TILE_SPACING_PX
    row_height_px = _TILE_TITLE_HEIGHT_PX + images[0][0].height + _TILE_SPACING_PX
    legend_y = len(tile_rows) * row_height_px
    figure = Image.new("RGB", (max(map(len, tile_rows)) * column_width_px, legend_y + _TILE_TITLE_HEIGHT_PX), "white")
    canvas = ImageDraw.Draw(figure)
    font = _load_tile_font()
    for row_index, tile_row in enumerate(tile_rows):
        for column_index, tile in enumerate(tile_row):
            x, y = column_index * column_width_px, row_index * row_height_px
            canvas.text((x, y + 3), tile.title, "black", font)
            figure.paste(images[row_index][column_index], (x, y + _TILE_TITLE_HEIGHT_PX))
    legend_x = 0.0
    for style in _POLYLINE_STYLES:
        if getattr(tile_rows[0][0].image, style.attribute) is not None:
            canvas.line([legend_x, legend_y + 10, legend_x + 20, legend_y + 10], style.color, style.width_px)
            canvas.text((legend_x + 26, legend_y), style.legend_label, "black", font)
            legend_x += 46 + canvas.textlength(style.legend_label, font)
    buffer = io.BytesIO()
    figure.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _format_case_caption(predictions: PredictionsByPlan, readings: list[VehicleReading]) -> str:
    case = predictions[LOGGED_PLAN].case
    sentences = [f"{case.scene} at {case.time_s:g} s, with {case.added_acceleration:g} m/s² added."]
    for reading in readings:
        vehicle_shift_m, ego_shift_m = reading.vehicle_shift_m, case.ego_shifts[reading.frame]
        reading_text = reading.exclusion_reason or (
            f"moved {vehicle_shift_m:.1f} m for the ego's {ego_shift_m:.1f} m, β = {vehicle_shift_m / ego_shift_m:.2f}"
        )
        sentences.append(f"{'Lead' if reading.vehicle == case.lead_index else 'Parked car'}: {reading_text}.")
    for column, is_crash_predicted in detect_predicted_crashes(predictions).items():
        # A false alarm is listed only if it is raised.
        if is_crash_predicted or (is_crash_predicted is not None and column.startswith("crash")):
            sentences.append(f"{_CRASH_OUTCOME_LABELS[column]}: {'yes' if is_crash_predicted else 'no'}.")
    return " ".join(sentences)


class ReadingRenderer:
    """A `callback` for `score_answers` that collects a PNG file for each crash window in `png_by_caption`."""

    def __init__(self) -> None:
        self.png_by_caption: dict[str, bytes] = {}

    def __call__(self, predictions: PredictionsByPlan, readings: list[VehicleReading]) -> None:
        if len(self.png_by_caption) == MAX_RENDERED_CASES:
            return
        caption = _format_case_caption(predictions, readings)
        if len(self.png_by_caption) == MAX_RENDERED_CASES - 1:
            caption += f" Only the first {MAX_RENDERED_CASES} crash windows are drawn."
        self.png_by_caption[caption] = _render_tile_grid(_create_tile_rows(predictions, readings))
