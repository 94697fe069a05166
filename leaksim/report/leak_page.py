"""The results section of a leak test's page, for runs of `leak` and `score`."""

import math

import pandas as pd

from leaksim.leakage.checks import CHECK_SPECS, NOT_TESTED, Check
from leaksim.leakage.tables import select_arm_rows
from leaksim.leakage.verdict import format_limit, format_measurement, read_checks, select_worst_check
from leaksim.models.spec import NO_REPAIR, format_label
from leaksim.report.blocks import Block, Heading, Paragraph, ParagraphStyle, Table
from leaksim.report.differences import DIFFERENCE_FORMATS, build_difference_table
from leaksim.report.formatting import TableRow, format_beta, format_decimal
from leaksim.report.leak_figures import (
    build_beta_plots,
    build_counterexample_plots,
    build_example_plot,
    build_slope_plots,
)
from leaksim.report.sweep_metrics import MetricFormat
from leaksim.report.view_commands import build_worst_reading_table, describe_deciding_reading
from leaksim.runs.run_directory import Run
from leaksim.sim.agent_roles import ROLE_NAMES

_LEAK_VERDICT_STYLES: dict[str, ParagraphStyle] = {
    "no leak found": "success",
    "inconclusive": "inconclusive",
    "detection only": "plain",
}
"""Every other verdict is styled as a failure."""
_ADE_ROW_LABELS = {
    "error": "open-loop ADE, m",
    "error_moving": "  moving agents",
    "error_still": "  stationary agents",
    "error_lead": "  lead",
}
"""By column of `summary`. The stored column with the prefix `physics_` holds the constant-velocity baseline."""
_MODE_METRIC_FORMATS = {
    **{name: DIFFERENCE_FORMATS[name] for name in ("min_ade", "min_fde", "miss_rate")},
    "modes": MetricFormat("  over this many modes", 0),
}


def _list_model_headers(summary: pd.DataFrame) -> list[str]:
    """Return a column header per row of `summary`. If it has only one model, a repair's header omits that name."""
    is_single_model = summary["model"].nunique() == 1
    return [
        f"+ {repair}" if is_single_model and repair != NO_REPAIR else format_label(model, repair)
        for model, repair in zip(summary["model"], summary["repair"], strict=True)
    ]


def _format_condition(row: TableRow, is_by_plan: bool) -> str:
    condition = row["protocol"] if pd.isna(row["horizon"]) else f"{row['protocol']} {row['horizon']:g} s"
    return f"{condition}, {row['plans']}" if is_by_plan else condition


def _tabulate_betas(run: Run, beta_rows: pd.DataFrame, is_by_plan: bool = False) -> pd.DataFrame:
    """Pivot `beta_rows` to a row per relation and test condition, and a column per model of `run`.

    With `is_by_plan`, each plan family is a separate condition, and the log coupling is omitted.
    """
    measured_models = run.summary[run.summary["verdict"] != "detection only"]
    model_keys = list(zip(measured_models["model"], measured_models["repair"], strict=True))
    couplings = {}
    if "coupling" in run.tables and not is_by_plan:
        couplings = run.coupling.set_index(["relation", "horizon"])["coupling"].to_dict()

    records_by_condition: dict[tuple[str, str], dict[tuple[str, str], TableRow]] = {}
    sorted_rows = beta_rows.sort_values("relation", key=lambda column: column.map(ROLE_NAMES.index), kind="stable")
    for record in sorted_rows.to_dict("records"):
        record_by_model = records_by_condition.setdefault(
            (record["relation"], _format_condition(record, is_by_plan)), {}
        )
        record_by_model[record["model"], record["repair"]] = record

    table_rows = []
    for (relation, condition), record_by_model in records_by_condition.items():
        first_row = next(iter(record_by_model.values()))
        betas = [format_beta(record_by_model[key]) if key in record_by_model else "" for key in model_keys]
        true_beta = format_decimal(first_row["true_beta"])
        is_probe = first_row["protocol"] == "probe"
        coupling = format_decimal(couplings.get((relation, first_row["horizon"]), math.nan)) if is_probe else ""
        scene_counts = "/".join(map(str, sorted({row["scenes"] for row in record_by_model.values()})))
        table_rows.append([relation, condition, *betas, true_beta, coupling, scene_counts])
    headers = ["agent", "test", *_list_model_headers(measured_models), "ground-truth β", "log coupling", "scenes"]
    cells = pd.DataFrame(table_rows, columns=headers)
    return cells if (cells["log coupling"] != "").any() else cells.drop(columns="log coupling")


def _format_crash_recall(row: TableRow) -> str:
    predicted_count, crash_count = row["crashes_seen"], row["crashes"]
    if not crash_count > 0 or pd.isna(predicted_count):
        return ""
    return f"{predicted_count:,.0f} of {crash_count:,.0f} ({predicted_count / crash_count:.0%})"


def _tabulate_other_metrics(summary: pd.DataFrame) -> pd.DataFrame:
    """Return a row per metric of `summary` other than β, and a column per model. Rows with no value are omitted."""

    def format_column(column: str, decimals: int) -> list[str]:
        return [format_decimal(value, decimals) for value in summary[column]]

    table_rows = [
        ["ground-truth crashes predicted", *map(_format_crash_recall, summary.to_dict("records")), ""],
        ["execution", *format_column("execution", 2), ""],
    ]
    if "false_alarms" in summary:
        table_rows.append(["false alarms on the logged plan", *format_column("false_alarms", 0), ""])
    if "error" in summary:
        for column, label in _ADE_ROW_LABELS.items():
            table_rows.append(
                [label, *format_column(column, 3), format_decimal(summary[f"physics_{column}"].iloc[0], 3)]
            )
    if "modes" in summary:
        for column, (label, decimals, scale) in _MODE_METRIC_FORMATS.items():
            table_rows.append([label, *(format_decimal(scale * value, decimals) for value in summary[column]), ""])
    if "lookahead_mean" in summary:
        table_rows.append(["look-ahead, m", *format_column("lookahead_mean", 3), ""])
    headers = ["", *_list_model_headers(summary), "constant velocity"]
    cells = pd.DataFrame([row for row in table_rows if any(row[1:])], columns=headers)
    return cells if "error" in summary else cells.iloc[:, :-1]


def _build_leak_result_tables(run: Run) -> list[Block]:
    beta_table = run.leak
    is_pooled = beta_table["plans"] == "all"
    is_sideways = beta_table["protocol"] == "sideways"
    is_main_sideways_row = (beta_table["relation"] == "adjacent") & (beta_table["horizon"] == 2)
    tables: list[Block] = []
    if len(main_rows := beta_table[is_pooled & (~is_sideways | is_main_sideways_row)]):
        caption = "β: an agent's predicted displacement per metre of ego displacement, with 95% confidence intervals."
        cells = _tabulate_betas(run, main_rows)
        tables.append(Table("beta", caption, cells, label_column_count=2, show_in_terminal=True))
    if len(cells := _tabulate_other_metrics(run.summary)):
        tables.append(Table("facts", "Other metrics", cells, show_in_terminal=True))
    if len(differences := run.tables.get("differences", pd.DataFrame())):
        labels = [
            f"{format_label(row['model'], row['repair'])} − {format_label(row['reference'], row['repair'])}"
            for row in differences.to_dict("records")
        ]
        tables.append(build_difference_table(differences, labels))
    for file_stem, caption, beta_rows in (
        ("by_plan", "β for faster and slower plans separately", beta_table[~is_pooled & ~is_sideways]),
        ("sideways", "Lateral β: an agent's displacement when the plan moves sideways", beta_table[is_sideways]),
    ):
        if len(beta_rows):
            cells = _tabulate_betas(run, beta_rows, is_by_plan=True)
            tables.append(Table(file_stem, caption, cells, label_column_count=2, is_collapsed=True))
    return tables


def _format_check(check: Check) -> str:
    return NOT_TESTED if check.outcome == NOT_TESTED else f"{check.outcome}\n{format_measurement(check)}".strip()


def _build_check_tables(run: Run) -> list[Block]:
    """Return a table with the worst result per model and check in `run`, and a collapsed one with every result."""
    summary = run.summary[run.summary["verdict"] != "detection only"]
    headers = _list_model_headers(summary)
    checks_by_model = [read_checks(select_arm_rows(run.checks, row)) for row in summary.to_dict("records")]
    has_several_scenarios, worst_rows = run.checks["scenario"].nunique() > 1, []
    for check_name in (check_name for check_name in CHECK_SPECS if check_name in run.checks["check"].to_numpy()):
        worst_checks = [
            select_worst_check([scenario_check for scenario_check in checks if scenario_check[1].check == check_name])
            for checks in checks_by_model
        ]
        cells = [
            _format_check(check) + (f" in {scenario}" if has_several_scenarios else "")
            for scenario, check in worst_checks
        ]
        worst_rows.append([check_name, format_limit(worst_checks[0][1]), *cells])
    all_rows = [
        [header, scenario, check.check, check.condition, check.note, _format_check(check), str(check.scenes)]
        for header, checks in zip(headers, checks_by_model, strict=True)
        for scenario, check in checks
    ]
    worst_cells = pd.DataFrame(worst_rows, columns=["check", "limit", *headers])
    all_cells = pd.DataFrame(all_rows, columns=["model", "scenario", "check", "condition", "note", "outcome", "scenes"])
    caption = "The worst result of each check, with its 95% confidence interval."
    return [
        Table("checks", caption, worst_cells, label_column_count=2, show_in_terminal=True),
        Table("all_checks", "Every check and condition", all_cells, label_column_count=5, is_collapsed=True),
    ]


def build_leak_page(run: Run) -> list[Block]:
    """Build the results section for the leak test `run`."""
    blocks: list[Block] = [Heading("Verdict")]
    for summary_row in run.summary.to_dict("records"):
        style = _LEAK_VERDICT_STYLES.get(summary_row["verdict"], "failure")
        title = format_label(summary_row["model"], summary_row["repair"])
        blocks.append(Paragraph(summary_row["text"], style, title=title, show_in_terminal=True))
        blocks += describe_deciding_reading(run, summary_row)
    if "checks" in run.tables:
        blocks += _build_check_tables(run)
    if "worst_readings" in run.tables:
        blocks += [Heading("Worst readings"), build_worst_reading_table(run.worst_readings)]
    if "counterexamples" in run.tables:
        blocks += [Heading("Worst plans"), *build_counterexample_plots(run.counterexamples, run.counterexample_boxes)]
    blocks += [
        Heading("Leak measurements"),
        *build_slope_plots(run.readings, run.summary),
        *build_beta_plots(run.leak),
        *_build_leak_result_tables(run),
    ]
    if "example" in run.tables:
        blocks += [Heading("Example scene"), build_example_plot(run.example)]
    if len(run.left_out):
        cells = run.left_out.assign(count=run.left_out["count"].map("{:,}".format))
        caption = "Cases with no reading, by reason"
        blocks += [
            Heading("Exclusions"),
            Table("left_out", caption, cells, label_column_count=3, show_in_terminal=True),
        ]
    return blocks
