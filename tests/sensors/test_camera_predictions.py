"""Reprojection of a depth prediction to another plan's camera."""

from leaksim.sensors import StandIn, answer_all
from leaksim.sensors.cases import COUNTERFACTUAL_PLAN, HOLD_PLAN
from leaksim.studies import score_answers


def test_reprojected_past_only_lead_matches_counterfactual_view(exchange_factory):
    directory = exchange_factory("omninwm", 1)
    answer_all(directory, StandIn(directory, 0.0, noise=0, scale=0.25))
    ious = []

    def compute_lead_mask(prediction):
        frame = prediction.case.frame_count * 2 // 3
        crop = prediction.reproject_frame(frame, COUNTERFACTUAL_PLAN, 0).astype(int)[:, 80:120]
        return crop[..., 0] > crop[..., 2] + 60

    def record_iou(predictions, readings):
        actual = compute_lead_mask(predictions[HOLD_PLAN])
        expected = compute_lead_mask(predictions[COUNTERFACTUAL_PLAN])
        ious.append((actual & expected).sum() / (actual | expected).sum())

    score_answers(directory, record_iou)
    assert len(ious) == 1 and ious[0] > 0.7
