"""The paragraphs that interpret a sweep's summary: the safety of the zero dose, and the cost of each other dose."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from leaksim.experiments.comparison import CONSTANT_VELOCITY, ORACLE
from leaksim.report.blocks import Paragraph
from leaksim.report.formatting import TableRow, format_decimal
from leaksim.report.sweep_metrics import METRIC_FORMATS, RATIO_COLUMNS, format_metric, get_zero_dose_label
from leaksim.stats.arm_estimates import to_rate_name

_MAX_SAFE_CRASH_FRACTION = 0.05
"""The at-fault crash fraction above which an arm is unsafe, in a sweep without baselines."""
_CONDITION_COLUMNS = ["scenario", "planner", "headway"]
"""A dose is compared with the baselines that share these."""
_CRASH_RATE = to_rate_name("crash_at_fault")
_NO_PLACEBO_NOTE = (
    "A dose changes the prediction error as well as the leak, so its excess over {zero_dose} is not all due to the "
    "leak. To separate them, add --placebo: a perturbation of the same size that ignores the plan."
)
_PLACEBO_NOTE = (
    "The cost attributable to the leak is a dose's excess over its placebo, not its excess over {zero_dose}."
)


def _is_unsafe(arm_row: TableRow, baselines: Sequence[TableRow]) -> bool:
    """Return whether `arm_row` exceeds the oracle's at-fault crashes, or the near-misses of all `baselines`."""
    if not baselines:
        return bool(arm_row["crash_at_fault"] > _MAX_SAFE_CRASH_FRACTION)
    # The first baseline is the oracle. Its upper bound is NaN if the sweep has one episode.
    oracle = baselines[0]
    max_crash_fraction = pd.Series([oracle["crash_at_fault"], oracle["crash_at_fault_high"]]).max()
    # An arm whose episodes end early can have a lower fraction of crashes at a higher rate.
    has_higher_rate = arm_row.get(f"{_CRASH_RATE}_low", math.nan) > oracle.get(f"{_CRASH_RATE}_high", math.nan)
    return bool(arm_row["crash_at_fault"] > max_crash_fraction or has_higher_rate) or all(
        arm_row["near_miss_steps_low"] > baseline["near_miss_steps_high"] for baseline in baselines
    )


def _format_frequency(arm_row: TableRow, metric: str) -> str:
    rate_name, label = to_rate_name(metric), METRIC_FORMATS[metric].label
    if rate_name in arm_row:
        return f"{format_decimal(arm_row[rate_name])} {label} per minute"
    return f"{format_decimal(arm_row[metric])} {label} per episode"


def _format_crash_fraction(arm_row: TableRow) -> str:
    """Format the fraction of episodes of `arm_row` that have an at-fault crash. It is never rounded down to zero."""
    percentage = 100 * arm_row["crash_at_fault"]
    return f"{'<0.1' if 0 < percentage < 0.1 else format_decimal(percentage, 1)}% of episodes"


def _format_safety(arm_row: TableRow) -> str:
    return f"an at-fault crash in {_format_crash_fraction(arm_row)} and {_format_frequency(arm_row, 'near_miss_steps')}"


def _describe_zero_dose(dose_row: TableRow, baselines: Sequence[TableRow]) -> Paragraph:
    """Compare the zero dose `dose_row`, which crashes or is unsafe, with `baselines`."""
    sentences = [f"It has {_format_safety(dose_row)}."]
    sentences += [f"The arm {baseline['arm']} has {_format_safety(baseline)}." for baseline in baselines]
    if not baselines:
        sentences.append(f"To compare it with {ORACLE} and {CONSTANT_VELOCITY}, run without --no-baselines.")
    if not _is_unsafe(dose_row, baselines):
        return Paragraph(
            " ".join(sentences), "inconclusive", title=f"{dose_row['arm']} also crashes", show_in_terminal=True
        )
    sentences.append(
        f"Ratios to {dose_row['arm']} exclude its own failures, so a ratio near 1 does not mean that a dose is safe."
    )
    return Paragraph(" ".join(sentences), "failure", title=f"{dose_row['arm']} is itself unsafe", show_in_terminal=True)


def _describe_dose(dose_row: TableRow, baselines: Sequence[TableRow], zero_dose_label: str) -> Paragraph:
    """Summarize `dose_row`, whose ratios are to the arm `zero_dose_label`.

    It is styled as a failure if it is unsafe relative to `baselines`, or a ratio's confidence interval lies above 1.
    """
    clauses = []
    for metric in ("hard_brakes", "near_miss_steps"):
        if ratio_text := format_metric(dose_row, f"{metric}_ratio", separator=" "):
            unit = " per minute" if to_rate_name(metric) in dose_row else ""
            clauses.append(f"{ratio_text} times the {METRIC_FORMATS[metric].label}{unit} of {zero_dose_label}")
        else:
            clauses.append(_format_frequency(dose_row, metric))
    sentences = [f"{', and '.join(clauses)}."]
    crash_sentence = f"{_format_crash_fraction(dose_row)} end in an at-fault crash."
    sentences.insert(0 if dose_row["crash_at_fault"] else 1, crash_sentence)
    title = (
        f"{dose_row['arm']} (lead β {format_decimal(dose_row['beta'])})"
        if pd.notna(dose_row["beta"])
        else dose_row["arm"]
    )
    is_failure = _is_unsafe(dose_row, baselines) or any(dose_row[f"{column}_low"] > 1 for column in RATIO_COLUMNS)
    return Paragraph(" ".join(sentences), "failure" if is_failure else "inconclusive", title=title)


def _format_exposure(arm_row: TableRow) -> str:
    """Format the exposure of `arm_row`, which is never rounded up to 100%, and its rate of at-fault crashes."""
    percentage = 100 * arm_row["exposure"]
    text = f"{format_decimal(min(percentage, 99.9) if percentage < 100 else percentage, 1)}% for {arm_row['arm']}"
    if pd.notna(arm_row.get(_CRASH_RATE, math.nan)):
        text += f" ({format_decimal(arm_row[_CRASH_RATE], 3)} at-fault crashes per minute)"
    return text


def describe_exposure(summary: pd.DataFrame) -> list[Paragraph]:
    """Return a paragraph if the ego of any arm of `summary` runs out of known road. A 0.1.0 run has no exposure."""
    if "exposure" not in summary:
        return []
    arms = summary[summary["model_seed"].isna() & summary["exposure"].notna()].sort_values("exposure", kind="stable")
    if not (arms["exposure"] < 1).any():
        return []
    lowest_row, highest_row = arms.iloc[[0, -1]].to_dict("records")
    text = "Episodes end where the ego runs out of known road. The exposure, or scored fraction of an episode, "
    if math.isclose(lowest_row["exposure"], highest_row["exposure"]):
        text += f"is {_format_exposure(lowest_row)}, and the same for every other arm. "
    else:
        text += f"differs between arms: from {_format_exposure(lowest_row)} to {_format_exposure(highest_row)}. "
    text += "A faster ego has less time in which to crash, so compare the rates per minute, not the values per episode."
    return [Paragraph(text, "inconclusive", title="Exposure is below 100%", show_in_terminal=True)]


def describe_findings(summary: pd.DataFrame) -> Iterator[Paragraph]:
    """Yield a paragraph for each zero dose that crashes or is unsafe and each other dose in the annotated `summary`."""
    pooled_summary = summary[summary["model_seed"].isna()]
    zero_dose_label = get_zero_dose_label(summary)
    doses = pooled_summary[pooled_summary["k"].notna()].sort_values("is_zero_dose", ascending=False, kind="stable")
    for dose_row in doses.to_dict("records"):
        is_comparable = (pooled_summary[_CONDITION_COLUMNS] == [dose_row[name] for name in _CONDITION_COLUMNS]).all(
            axis=1
        )
        comparable_rows = pooled_summary[is_comparable].to_dict("records")
        baselines = [arm for name in (ORACLE, CONSTANT_VELOCITY) for arm in comparable_rows if arm["baseline"] == name]
        if not dose_row["is_zero_dose"]:
            yield _describe_dose(dose_row, baselines, zero_dose_label)
        elif dose_row["crash_at_fault"] or _is_unsafe(dose_row, baselines):
            yield _describe_zero_dose(dose_row, baselines)
    if not doses["is_zero_dose"].all():
        note = _PLACEBO_NOTE if doses["is_placebo"].any() else _NO_PLACEBO_NOTE
        yield Paragraph(note.format(zero_dose=zero_dose_label), "note", show_in_terminal=True)
