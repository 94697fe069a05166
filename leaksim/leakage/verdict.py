"""The verdict on a model, which is the worst outcome of its checks, and its explanation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from leaksim.leakage.checks import CHECK_SPECS, FAILED, INCONCLUSIVE, NOT_TESTED, PASSED, Check

NO_LEAK_FOUND = "no leak found"
VERDICTS = ("leaks", "misses crashes", "over-reacts", "under-reacts", INCONCLUSIVE, NO_LEAK_FOUND)
"""From the worst to the best."""
LOOKAHEAD_TOLERANCE_M = 1e-3
_MIN_LOOKAHEAD_TO_NOISE = 3.0
_REACTION_CHECKS = ("over-reaction", "under-reaction")
_UNTESTED_LABEL_BY_CHECK = dict.fromkeys(_REACTION_CHECKS, "reactions") | {"pedestrian motion": "pedestrians"}

type ScenarioCheck = tuple[str, Check]
"""The name of a scenario or log, and a check on its scenes."""


@dataclass(frozen=True)
class Verdict:
    """The verdict on one model.

    Attributes:
        name: one of `VERDICTS`.
        deciding_check: the name of the check that gave it, or "" if no check failed or was inconclusive.
        reaction: `reacts`, `over-reacts`, `under-reacts`, `inconclusive` or `not tested`.
        text: the explanation.
    """

    name: str
    deciding_check: str
    reaction: str
    text: str


def read_checks(table: pd.DataFrame) -> list[ScenarioCheck]:
    """Return the rows of `table`, which has the columns of a run's table `checks`."""
    records = table.fillna({"scenario": "", "condition": "", "note": ""}).to_dict("records")
    return [(row["scenario"], Check(*(row[field.name] for field in fields(Check)))) for row in records]


def get_check_verdict(check: Check) -> str:
    """Return the entry of `VERDICTS` that `check` gives by itself."""
    verdict_by_outcome = {FAILED: CHECK_SPECS[check.check].verdict, INCONCLUSIVE: INCONCLUSIVE}
    return verdict_by_outcome.get(check.outcome, NO_LEAK_FOUND)


def select_worst_check(checks: Sequence[ScenarioCheck]) -> ScenarioCheck:
    """Return the one of `checks` with the worst verdict. Ties are broken by `CHECK_SPECS` order, then by value."""

    def rank_check(scenario_check: ScenarioCheck) -> tuple[Any, ...]:
        check = scenario_check[1]
        severity = abs(check.value) if check.check == "beta" else check.value
        return (
            VERDICTS.index(get_check_verdict(check)),
            (FAILED, INCONCLUSIVE, PASSED, NOT_TESTED).index(check.outcome),
            list(CHECK_SPECS).index(check.check),
            severity if CHECK_SPECS[check.check].is_minimum else -severity,
        )

    return min(checks, key=rank_check)


def format_measurement(check: Check) -> str:
    """Format the value of `check` with its interval. It is empty if there is no value."""
    template = "{:.1%}" if CHECK_SPECS[check.check].is_fraction else "{:z.2f}"
    value, low, high = (template.format(number) for number in (check.value, check.low, check.high))
    return "" if math.isnan(check.value) else value if math.isnan(check.low) else f"{value} [{low}, {high}]"


def format_limit(check: Check) -> str:
    """Format the passing range of `check`."""
    spec = CHECK_SPECS[check.check]
    limit = f"{check.limit:.0%}" if spec.is_fraction else f"{check.limit:g}"
    return f"±{limit}" if check.check == "beta" else f"{'at least' if spec.is_minimum else 'at most'} {limit}"


def _explain_check(scenario: str, check: Check) -> str:
    if math.isnan(check.value):
        return f"{f'in {scenario}, ' if scenario else ''}{check.note}"
    scene_text = "1 scene" if check.scenes == 1 else f"{check.scenes} scenes"
    context = ", ".join(filter(None, (scenario, check.condition, scene_text)))
    measurement = f"{CHECK_SPECS[check.check].message_template.format(format_measurement(check))} ({context})"
    if check.note:
        return f"{measurement}, but {check.note}"
    if check.outcome == INCONCLUSIVE:
        return (
            f"{measurement}, and the interval contains the limit ({format_limit(check)}); more scenes would narrow it"
        )
    hint = "; average the sampler's draws with --draws" if (check.check, check.outcome) == ("noise", FAILED) else ""
    return f"{measurement}, and must be {'within ' * (check.check == 'beta')}{format_limit(check)}{hint}"


def _classify_reaction(checks: Sequence[ScenarioCheck]) -> str:
    reaction_checks = [
        (scenario, check)
        for scenario, check in checks
        if check.check in _REACTION_CHECKS and check.outcome != NOT_TESTED
    ]
    if not reaction_checks:
        return NOT_TESTED
    verdict = get_check_verdict(select_worst_check(reaction_checks)[1])
    return "reacts" if verdict == NO_LEAK_FOUND else verdict


def _describe_lookahead(statistics: Mapping[str, Any]) -> list[str]:
    """Return a sentence on the look-ahead in `statistics`, unless it was not measured or is within the noise."""
    mean_m, max_m = statistics.get("lookahead_mean", math.nan), statistics.get("lookahead_max", math.nan)
    if max_m <= LOOKAHEAD_TOLERANCE_M:
        return ["Later steps of a plan do not move its earlier predictions."]
    if not mean_m > _MIN_LOOKAHEAD_TO_NOISE * statistics.get("lookahead_noise", math.nan):
        return []
    return [
        "The model has look-ahead: changing only the second half of a plan moves its earlier predictions, "
        f"by {mean_m:.2g} m on average and {max_m:.2g} m at most."
    ]


def _describe_untested_checks(checks: Sequence[ScenarioCheck], statistics: Mapping[str, Any]) -> str | None:
    """Return a sentence on what `checks` and `statistics` mark as not tested, or None if there is nothing."""
    if {check.check for _, check in checks} == {"beta"}:
        return "These readings give only β: false motion, hidden crashes, reactions and noise were not checked."
    tested_names = {check.check for _, check in checks if check.outcome != NOT_TESTED}
    untested_names = (name for name in CHECK_SPECS if name not in tested_names)
    untested_labels = list(dict.fromkeys(_UNTESTED_LABEL_BY_CHECK.get(name, name) for name in untested_names))
    if untested_traffic := statistics.get("untested_traffic"):
        untested_labels.append(f"{untested_traffic} traffic")
    return f"Not tested in these scenes: {'; '.join(untested_labels)}." if untested_labels else None


def _describe_logged_pedestrians(pedestrian_row: Any) -> list[str]:
    """Return a sentence on `pedestrian_row` of the table `leak`, unless it is None or has a ground truth."""
    if pedestrian_row is None or not math.isnan(pedestrian_row.true_beta):
        return []
    measurement = format_measurement(Check("beta", "", pedestrian_row.beta, pedestrian_row.low, pedestrian_row.high))
    return [
        f"The pedestrians' β is {measurement}. A log does not show their true reaction, so it does not affect the "
        "verdict; --scenario crosswalk tests it."
    ]


def compute_verdict(
    checks: Sequence[ScenarioCheck], statistics: Mapping[str, Any], pedestrian_row: Any = None
) -> Verdict:
    """Return the verdict on one model.

    Args:
        checks: its checks.
        statistics: its row of the summary.
        pedestrian_row: the primary row for pedestrians in its table `leak`, or None.
    """
    scenario, worst_check = select_worst_check(checks)
    verdict_name = get_check_verdict(worst_check)
    explanation = _explain_check(scenario if len(dict(checks)) > 1 else "", worst_check)
    if verdict_name != NO_LEAK_FOUND:
        sentences = [f"{verdict_name.capitalize()}, by the check {worst_check.check!r}: {explanation}."]
    elif len(checks) == 1:
        sentences = [f"{verdict_name.capitalize()}: {explanation}."]
    else:
        sentences = [f"{verdict_name.capitalize()}: every check that these scenes can test passed."]
    failed_names = {check.check for _, check in checks if check.outcome == FAILED} - {worst_check.check}
    if failed_names:
        sentences.append(f"It also fails: {', '.join(name for name in CHECK_SPECS if name in failed_names)}.")
    sentences += _describe_logged_pedestrians(pedestrian_row)
    sentences += [*_describe_lookahead(statistics), _describe_untested_checks(checks, statistics) or ""]
    deciding_check = "" if verdict_name == NO_LEAK_FOUND else worst_check.check
    return Verdict(verdict_name, deciding_check, _classify_reaction(checks), " ".join(sentences).strip())
