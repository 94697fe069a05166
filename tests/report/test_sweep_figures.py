import pandas as pd
import pytest

from leaksim.models.spec import ModelSpec
from leaksim.report.plotting import create_figure, truncate_label
from leaksim.report.sweep_figures import build_dose_plot
from leaksim.report.sweep_page import annotate_summary
from leaksim.stats.sweep_summary import summarize_episodes
from tests.stats.helpers import create_episodes


def create_summary(spec_and_beta_by_arm, model_by_arm=None, hard_brakes=0):
    episodes = [
        create_episodes(arm, scene_count=3, beta=beta, hard_brakes=hard_brakes).assign(k=spec.k).astype({"k": float})
        for arm, (spec, beta) in spec_and_beta_by_arm.items()
    ]
    spec_by_arm = {arm: spec for arm, (spec, _) in spec_and_beta_by_arm.items()}
    return annotate_summary(summarize_episodes(pd.concat(episodes), {}), spec_by_arm, model_by_arm)


def get_tick_labels(axes):
    return [label.get_text() for label in axes.get_xticklabels()]


@pytest.mark.parametrize(
    ("spec", "model", "label"),
    [
        (ModelSpec(k=1, repair="past-only"), "", "past-only"),
        (ModelSpec(k=1, is_placebo=True), "", "placebo"),
        (ModelSpec(k=1), "other", "other: dose"),
        (ModelSpec(k=2.5, target_beta=0.2), "calibrated", "calibrated: dose"),
    ],
)
def test_each_of_several_curves_has_its_own_beta(spec, model, label):
    summary = create_summary({"first": (ModelSpec(k=1), 1.1), "second": (spec, 0.2)}, {"second": model})
    figure = create_figure(build_dose_plot(summary))
    points = {line.get_label(): line.get_xydata().tolist() for line in figure.axes[-1].lines}
    assert figure.axes[-1].get_title("left") == "Lead β (1 s)"
    assert points == {"dose": [[1, 1.1]], label: [[spec.k, 0.2]]}
    assert not any("\n" in text for axes in figure.axes for text in get_tick_labels(axes))


def test_each_scenario_has_its_own_beta_and_baselines():
    summaries = [
        create_summary({"dose": (ModelSpec(k=1), beta), "oracle": (ModelSpec(model="oracle"), 0)}, None, count).assign(
            scenario=scenario
        )
        for scenario, beta, count in (("paper", 1.1, 2), ("merge", 0.0, 4))
    ]
    figure = create_figure(build_dose_plot(pd.concat(summaries, ignore_index=True)))
    first_column = figure.axes[::3]
    assert [axes.get_ylabel() for axes in first_column] == ["paper", "merge"]
    assert [get_tick_labels(axes) for axes in first_column] == [["1\n1.10"], ["1\n0.00"]]
    oracle_rates = [line.get_ydata()[0] for axes in first_column for line in axes.lines if line.get_label() == "oracle"]
    assert oracle_rates == pytest.approx([3, 6])


def test_every_baseline_is_drawn_in_the_color_of_its_planner():
    specs = {"k": ModelSpec(k=1)} | {
        name: ModelSpec(model=name) for name in ("oracle", "constant-velocity", "plan-blind")
    }
    summaries = [
        create_summary({f"{arm} {planner}": (spec, 0) for arm, spec in specs.items()}).assign(
            planner=planner, series=f"dose {planner}"
        )
        for planner in "ab"
    ]
    lines = create_figure(build_dose_plot(pd.concat(summaries, ignore_index=True))).axes[0].lines
    assert len(lines) == 8
    assert len({(line.get_label()[-1], line.get_color()) for line in lines}) == 2
    assert len({line.get_color() for line in lines}) == 2


def test_truncated_label_keeps_its_prefix():
    assert truncate_label("small: checkpoints/epoch-10/best.pt", 20) == "small: …h-10/best.pt"
