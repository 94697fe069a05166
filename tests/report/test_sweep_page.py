import pandas as pd
import pytest

from leaksim.errors import InputError
from leaksim.models.spec import ModelSpec
from leaksim.report.sweep_findings import describe_exposure, describe_findings
from leaksim.report.sweep_page import annotate_summary, build_arm_table, describe_sample_sizes
from leaksim.stats.sweep_summary import summarize_episodes
from tests.stats.helpers import create_episodes

SPEC_BY_ARM = {
    "k=0": ModelSpec(k=0),
    "k=1": ModelSpec(k=1),
    "placebo k=1": ModelSpec(k=1, is_placebo=True),
    "oracle": ModelSpec(model="oracle"),
    "constant-velocity": ModelSpec(model="constant-velocity"),
}


def create_summary(metrics_by_arm):
    tables = [create_episodes(arm, hard_brakes=2, **metrics) for arm, metrics in metrics_by_arm.items()]
    return annotate_summary(summarize_episodes(pd.concat(tables), dict.fromkeys(SPEC_BY_ARM, "k=0")), SPEC_BY_ARM)


@pytest.mark.parametrize(("crash", "expected"), [(0, "lead β (1 s)"), (1, "at-fault crashes, %")])
def test_crashes_are_the_first_row_if_there_are_any(crash, expected):
    table = build_arm_table(create_summary({"k=0": {}, "k=1": {"crash_at_fault": crash}}))
    assert table.cells.iloc[0, 0] == expected


@pytest.mark.parametrize("baselines", [{}, {"oracle": {}, "constant-velocity": {}}])
def test_model_that_crashes_at_every_dose_is_reported_as_unsafe(baselines):
    summary = create_summary({"k=0": {"crash_at_fault": 1}, "k=1": {"crash_at_fault": 1}} | baselines)
    zero_dose, dose, _ = describe_findings(summary)
    assert (zero_dose.title, zero_dose.show_in_terminal) == ("k=0 is itself unsafe", True)
    assert ("oracle has an at-fault crash in 0.0%" if baselines else "without --no-baselines") in zero_dose.text
    assert "constant-velocity" in zero_dose.text
    assert dose.style == "failure" and dose.text.startswith("100.0% of episodes")


def test_zero_dose_that_crashes_as_often_as_the_oracle_is_not_called_unsafe():
    metrics = {"crash_at_fault": [1] * 3 + [0] * 27}
    (paragraph,) = describe_findings(create_summary({"k=0": metrics, "oracle": metrics, "constant-velocity": {}}))
    assert paragraph.title == "k=0 also crashes"


def test_rare_crash_is_not_rounded_to_zero():
    summary = create_summary({"k=0": {}, "k=1": {}}).assign(crash_at_fault=1 / 3000)
    zero_dose, dose, _ = describe_findings(summary)
    assert "<0.1% of episodes" in zero_dose.text and dose.text.startswith("<0.1% of episodes")


def test_scenario_with_few_leads_is_reported_beside_one_with_many():
    summary = create_summary({"k=0": {}}).assign(episodes=30, min_gap_scenes=30)
    assert describe_sample_sizes(summary.assign(beta_scenes=30)) == []
    (note,) = describe_sample_sizes(pd.concat([summary.assign(beta_scenes=count) for count in (30, 4)]))
    assert "on the 4 to 30 scenes with a lead" in note.text


@pytest.mark.parametrize(("placebo", "expected"), [({}, "add --placebo"), ({"placebo k=1": {}}, "over its placebo")])
def test_excess_is_not_attributed_to_the_leak_alone(placebo, expected):
    *doses, note = describe_findings(create_summary({"k=0": {}, "k=1": {}} | placebo))
    assert expected in note.text and note.show_in_terminal
    assert [dose.style for dose in doses] == ["inconclusive"] * (1 + len(placebo))


def test_annotations_come_from_specs_and_not_from_arm_names():
    spec_by_arm = {
        "beta=1": ModelSpec(k=0.0),
        "k=0": ModelSpec(k=0.0, repair="past-only"),
        "oracle": ModelSpec(k=0.8, target_beta=1.0, is_placebo=True),
    }
    summary = annotate_summary(pd.DataFrame({"arm": list(spec_by_arm), "headway": 1.0}), spec_by_arm)
    assert summary["series"].tolist() == ["dose", "past-only", "placebo"]
    assert summary["is_zero_dose"].tolist() == [True, False, False]
    assert summary["is_calibrated"].tolist() == [False, False, True]


def test_each_headway_is_a_separate_series():
    summary = pd.DataFrame({"arm": ["short", "long"], "headway": [0.5, 1.0]})
    annotated = annotate_summary(summary, dict.fromkeys(summary["arm"], ModelSpec(k=1.0)))
    assert annotated["series"].tolist() == ["dose at 0.5 s", "dose at 1 s"]


def test_arm_without_spec_is_rejected():
    with pytest.raises(InputError, match="'edited'"):
        annotate_summary(pd.DataFrame({"arm": ["edited"], "headway": 1.0}), {})


def test_lower_exposure_is_reported_with_the_crash_rate():
    crashes = [1] * 3 + [0] * 27
    short_episodes = {"crash_at_fault": crashes, "exposure": 0.5, "seconds": 20.0}
    summary = create_summary({"k=0": {"crash_at_fault": crashes}, "k=1": short_episodes})
    [paragraph] = describe_exposure(summary)
    assert paragraph.show_in_terminal
    assert "from 50.0% for k=1 (0.300 at-fault crashes per minute) to 100.0% for k=0 (0.150 at" in paragraph.text
    assert "the same for every" in describe_exposure(create_summary({"k=0": short_episodes}))[0].text
    assert describe_exposure(create_summary({"k=0": {}, "k=1": {}})) == []
    assert describe_exposure(summary.drop(columns="exposure")) == []
