"""The pass/fail gate of `--max-beta`."""

import math

from leaksim.errors import InputError
from leaksim.leakage.checks import NOT_TESTED
from leaksim.leakage.tables import select_arm_rows
from leaksim.leakage.verdict import NO_LEAK_FOUND, get_check_verdict, read_checks, select_worst_check
from leaksim.models.spec import NO_REPAIR, format_label
from leaksim.runs.run_directory import Run


def check_max_beta(max_beta: float | None) -> None:
    """Raise `InputError` unless `max_beta` is None or a valid limit."""
    if max_beta is not None and not 0 < max_beta < math.inf:
        raise InputError(f"--max-beta must be a finite number above 0, not {max_beta}")


def list_gate_failures(run: Run, max_beta: float) -> list[str]:
    """Return a line for each model of `run` whose verdict, with `max_beta` as the limit of β, is not `no leak found`.

    A model also fails if its β is not tested in any scenario. If there are repairs with a verdict, those are gated in
    place of the unrepaired models.
    """
    check_max_beta(max_beta)
    summary = run.summary[run.summary["verdict"] != "detection only"]
    repaired_rows, failures = summary[summary["repair"] != NO_REPAIR], []
    for row in (repaired_rows if len(repaired_rows) else summary).to_dict("records"):
        label = format_label(row["model"], row["repair"])
        checks = [
            (scenario, check.apply_limit(max_beta) if check.check == "beta" else check)
            for scenario, check in read_checks(select_arm_rows(run.checks, row))
        ]
        _, worst_check = select_worst_check(checks)
        if (verdict := get_check_verdict(worst_check)) != NO_LEAK_FOUND:
            failures.append(f"{label}: {verdict} ({worst_check.check})")
        elif all(check.outcome == NOT_TESTED for _, check in checks if check.check == "beta"):
            failures.append(f"{label}: β is not tested, because too few scenes have a lead")
    return failures
