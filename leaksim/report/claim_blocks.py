"""The verdicts and values of the paper's claims, as page blocks and as Markdown."""

from collections.abc import Callable, Iterator

import pandas as pd

from leaksim.report.blocks import Block, Heading, Paragraph, ParagraphStyle, Table
from leaksim.report.formatting import TableRow, drop_empty_columns, format_with_ci
from leaksim.reproduction.criteria import (
    PUBLISHED_VALUE_TOLERANCE,
    VERDICT_CONTRADICTED,
    VERDICT_DIRECTION_ONLY,
    VERDICT_HOLDS,
    VERDICT_INCONCLUSIVE,
)
from leaksim.reproduction.dataset_registry import PAPER_TRANSFORMER, REAL_LOGS
from leaksim.reproduction.study import NONSTANDARD_RUN_NOTE
from leaksim.runs.run_directory import Run

_LEGACY_VERDICT_FAILS = "does not hold"
"""What release 0.1.0 stored for both `VERDICT_CONTRADICTED` and `VERDICT_INCONCLUSIVE`."""
_CLAIM_VERDICT_STYLES: dict[str, ParagraphStyle] = {
    VERDICT_HOLDS: "success",
    VERDICT_CONTRADICTED: "failure",
    _LEGACY_VERDICT_FAILS: "failure",
}
_CHECK_VERDICT_LABELS = {
    VERDICT_HOLDS: "as claimed",
    VERDICT_DIRECTION_ONLY: "different magnitude",
    _LEGACY_VERDICT_FAILS: "wrong direction, or not significant",
}
_CHECK_VERDICT_SYMBOLS = {
    VERDICT_CONTRADICTED: " ✗",
    VERDICT_INCONCLUSIVE: " ?",
    VERDICT_DIRECTION_ONLY: " ~",
    _LEGACY_VERDICT_FAILS: " ✗",
}
_VALUE_COLUMNS = _TRANSFORMER_COLUMN, _MLP_COLUMN, _LOGS_COLUMN = (
    "simulator, transformer",
    "simulator, MLP",
    "logs, MLP",
)
_VALUE_COLUMN_BY_DATASET = {PAPER_TRANSFORMER: _TRANSFORMER_COLUMN, REAL_LOGS: _LOGS_COLUMN}
_THREE_DECIMAL_QUANTITIES = ("gain,", "error")
"""Prefixes of the stored column `figure`, which names the quantity that a check measures."""
_CRITERIA_NOTE = (
    "Each value has a rule. Its direction is correct if its 95% confidence interval lies entirely on the claimed side. "
    f"Its magnitude is correct if it lies in the published range, or within {PUBLISHED_VALUE_TOLERANCE:.0%} of a "
    "single published value. β is the lead's, under the probe at 1 s, unless stated otherwise."
)
_VERDICT_NOTE = (
    "A value is contradicted if its interval excludes the claimed side. If the interval spans both sides, there are "
    "too few scenes, or model seeds, to tell. The simulator and the logs each take the worst verdict of their values, "
    "and both verdicts are shown if they differ. A value in parentheses does not count: it follows leaksim's "
    "definition and not the authors', or it is the MLP's beside the transformer's."
)
_LEGACY_VERDICT_NOTE = "A claim takes the worst verdict of its values, on the dataset for which the paper made it."


def _format_check_value(check: TableRow) -> str:
    decimals = 3 if check["figure"].startswith(_THREE_DECIMAL_QUANTITIES) else 2
    text = format_with_ci(check["value"], check["low"], check["high"], decimals) or "none"
    return text if check.get("is_deciding", True) else f"({text})"


def _format_check_for_page(check: TableRow) -> str:
    return f"{_format_check_value(check)}\n{_CHECK_VERDICT_LABELS.get(check['verdict'], check['verdict'])}"


def _format_check_for_markdown(check: TableRow) -> str:
    return _format_check_value(check) + _CHECK_VERDICT_SYMBOLS.get(check["verdict"], "")


def _tabulate_checks(run: Run, claim: TableRow, format_check: Callable[[TableRow], str]) -> list[dict[str, str]]:
    """Return a row per quantity of `claim` in `run`, with `format_check` applied for each of `_VALUE_COLUMNS`."""
    table_rows = []
    for _, quantity_checks in run.checks[run.checks["claim"] == claim["claim"]].groupby("figure", sort=False):
        checks = quantity_checks.to_dict("records")
        row = {"quantity": checks[0]["figure"], "published": checks[0]["published"]} | dict.fromkeys(_VALUE_COLUMNS, "")
        for check in checks:
            row[_VALUE_COLUMN_BY_DATASET.get(check["world"], _MLP_COLUMN)] = format_check(check)
        table_rows.append(row | {"rule": checks[0]["rule"]})
    return table_rows


def _format_verdict_scope(claim: TableRow) -> str:
    """Return the domains that decided `claim`, unless its verdict is split and so names them."""
    is_split = claim["verdict"] not in (claim["simulator"], claim["logs"])
    return f" ({claim['decided_on']})" if claim["decided_on"] and not is_split else ""


def build_claim_blocks(run: Run) -> Iterator[Block]:
    """Yield the table of verdicts in `run`, and the values of each claim."""
    yield Heading("Verdicts")
    if NONSTANDARD_RUN_NOTE in run.notes:
        yield Paragraph(f"{NONSTANDARD_RUN_NOTE.capitalize()}.", "failure")
    is_legacy_run = "claimed_on" not in run.claims
    headers = {
        "claim": "",
        "text": "claim",
        "verdict": "verdict",
        "decided_on": "decided on",
        "claimed_on": "claimed on",
    }
    cells = run.claims.filter(headers).astype(str).rename(columns=headers)
    caption = "The verdict on each claim of the paper."
    yield Table("claims", caption, cells, label_column_count=len(cells.columns), show_in_terminal=True)
    yield Paragraph(f"{_CRITERIA_NOTE} {_LEGACY_VERDICT_NOTE if is_legacy_run else _VERDICT_NOTE}", "note")
    yield Heading("Results per claim")
    for claim in run.claims.to_dict("records"):
        verdict = claim["verdict"] + _format_verdict_scope(claim)
        text = f"{verdict.capitalize()}. {claim['reason']} {claim['note']}".strip()
        style = _CLAIM_VERDICT_STYLES.get(claim["verdict"], "inconclusive")
        yield Paragraph(text, style, title=f"{claim['claim']}. {claim['text']}")
        if table_rows := _tabulate_checks(run, claim, _format_check_for_page):
            cells = drop_empty_columns(pd.DataFrame(table_rows)).replace("; ", "\n", regex=True)
            yield Table(f"claim_{claim['claim']:d}", "", cells, label_column_count=len(cells.columns))


def format_claims_markdown(run: Run) -> list[str]:
    """Return the lines of a Markdown table of the verdicts and values in `run`, and of its legend."""
    columns = ["quantity", "published", *_VALUE_COLUMNS]
    headers = [name[0].upper() + name[1:] for name in ("claim", "verdict", *columns)]
    markdown_lines = [f"| {' | '.join(headers)} |", "|---" * len(headers) + "|"]
    for claim in run.claims.to_dict("records"):
        claim_cells = [f"{claim['claim']}. {claim['text']}", f"**{claim['verdict']}**{_format_verdict_scope(claim)}"]
        check_rows = _tabulate_checks(run, claim, _format_check_for_markdown)
        for row in check_rows or [{"quantity": claim["note"] or claim["reason"]}]:
            markdown_lines.append(f"| {' | '.join([*claim_cells, *(row.get(column, '') for column in columns)])} |")
            claim_cells = ["", ""]
    legend = (
        "✗ marks a contradicted value, ? one with too few scenes to tell, and ~ one whose magnitude is not as "
        "published. A value in parentheses does not count toward the verdict."
    )
    return [*markdown_lines, "", legend]
