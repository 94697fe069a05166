"""The results section for `reproduce`, and its Markdown form, `findings.md`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from leaksim.errors import create_unknown_name_error
from leaksim.experiments.comparison import CONSTANT_VELOCITY, ORACLE
from leaksim.experiments.config import DEFAULT_PROGRESS_LEVEL
from leaksim.models.spec import ModelSpec
from leaksim.report.blocks import Block, Heading, Paragraph, Plot, Table
from leaksim.report.claim_blocks import build_claim_blocks, format_claims_markdown
from leaksim.report.experiment_pages import build_classification_blocks, build_decision_blocks, build_policy_blocks
from leaksim.report.formatting import (
    TableRow,
    format_all_cells,
    format_decimal,
    format_row_estimate,
)
from leaksim.report.plotting import SERIES_COLORS
from leaksim.report.sweep_figures import build_dose_plot
from leaksim.report.sweep_page import annotate_summary, build_arm_table
from leaksim.reproduction.ablations import ABLATION_QUESTIONS
from leaksim.reproduction.claims import SIMULATOR_DOMAIN
from leaksim.reproduction.dataset_registry import (
    MODEL_SPECS,
    PAPER_SCENARIO,
    PAPER_TRANSFORMER,
    QUICK_DRIVER_SCENARIO,
    REAL_LOGS,
)
from leaksim.reproduction.jobs import PRIMARY_OUTCOMES
from leaksim.runs.run_directory import Run
from leaksim.storage import write_atomically

_DATASET_TITLES = {
    PAPER_TRANSFORMER: "the paper's simulator, with the transformer",
    PAPER_SCENARIO: "the paper's simulator",
    QUICK_DRIVER_SCENARIO: "the simulator with the quick driver",
    REAL_LOGS: "real logs",
}
"""By the value of the stored column `world`, which names the dataset."""


def _get_file_stem(prefix: str, dataset: str) -> str:
    """Join `prefix` and `dataset`. `dataset` must be a known name, since it may come from an edited table."""
    if dataset not in _DATASET_TITLES:
        raise create_unknown_name_error("dataset", dataset, _DATASET_TITLES)
    return f"{prefix}_{dataset}"


def _build_timing_blocks(timing: pd.DataFrame) -> Iterator[Block]:
    table_rows = [
        [
            record["world"],
            record["model"],
            format_row_estimate(record, "beta"),
            record["by_seed"],
            format_decimal(record["coupling"]),
            str(record["scenes"]),
        ]
        for record in timing.to_dict("records")
    ]
    cells = pd.DataFrame(table_rows, columns=["dataset", "model", "lead β", "by model seed", "log coupling", "scenes"])
    yield Table("timing", "Each model is trained and evaluated on the same clock.", cells, label_column_count=2)


def _build_placebo_blocks(placebo: pd.DataFrame) -> Iterator[Block]:
    table_rows = [
        [
            record["world"],
            record["arm"],
            record["metric"].replace("_", " "),
            *(format_decimal(record[column]) for column in ("zero", "dose", "placebo")),
            format_row_estimate(record, "difference"),
        ]
        for record in placebo.to_dict("records")
    ]
    headers = ["dataset", "arm", "per episode", "k=0", "dose", "placebo", "dose minus placebo"]
    caption = "The placebo adds the same difference to every plan: the dose's, under one randomly sampled candidate."
    yield Table("placebo", caption, pd.DataFrame(table_rows, columns=headers), label_column_count=3)


def _draw_ranking(ranking: pd.DataFrame, outcome_label: str, figure: Figure) -> None:
    ranking = ranking.sort_values("error", ascending=False)
    titles = {"error": "Open-loop ADE, m", "beta": "Lead β", "harm": f"{outcome_label.capitalize()} per episode"}
    for axes, (column, title), color in zip(
        figure.subplots(1, 3, sharey=True), titles.items(), SERIES_COLORS, strict=False
    ):
        axes.barh(ranking["model"], ranking[column], color=color, alpha=0.75)
        axes.hlines(ranking["model"], ranking[f"{column}_low"], ranking[f"{column}_high"], color="black", linewidth=1)
        axes.set_title(title)


def _format_with_rank(row: TableRow, column: str, decimals: int = 2) -> str:
    return f"{format_row_estimate(row, column, decimals)}\nrank {format_decimal(row[f'{column}_rank'], 0)}"


def _build_ranking_blocks(ranking: pd.DataFrame) -> Iterator[Block]:
    for dataset, dataset_ranking in ranking.groupby("world", sort=False):
        file_stem = _get_file_stem("ranking", dataset)
        outcome_label = PRIMARY_OUTCOMES[dataset][0].replace("_", " ")
        table_rows = [
            {
                "model": record["model"],
                "ADE, m": _format_with_rank(record, "error", decimals=3),
                "lead β": _format_with_rank(record, "beta"),
                outcome_label: _format_with_rank(record, "harm"),
                "at-fault crashes, %": format_decimal(100 * record["crash_at_fault"], 1),
            }
            for record in dataset_ranking.sort_values("error").to_dict("records")
        ]
        title = _DATASET_TITLES[dataset]
        caption = f"The models in {title}, lowest ADE first, with 95% confidence intervals."
        yield Plot(file_stem, caption, partial(_draw_ranking, dataset_ranking, outcome_label), (9.0, 2.8))
        yield Table(file_stem, f"The same values as a table, for {title}", pd.DataFrame(table_rows), is_collapsed=True)


def _get_dataset_label(answer: TableRow) -> str:
    """Return the displayed dataset name of `answer`. The scenario name `paper` would suggest a published result."""
    return SIMULATOR_DOMAIN if answer["world"] == PAPER_SCENARIO else str(answer["world"])


def _build_ablation_blocks(run: Run) -> Iterator[Block]:
    builders = {"timing": _build_timing_blocks, "placebo": _build_placebo_blocks, "ranking": _build_ranking_blocks}
    # Questions are matched to tables by order, because a run of an earlier release stores a different wording.
    answer_groups = run.answers.groupby("question", sort=False)
    for table_name, (question, answers) in zip(ABLATION_QUESTIONS, answer_groups, strict=False):
        yield Heading(str(question))
        for answer in answers.to_dict("records"):
            title = f"{table_name.capitalize()}, {_get_dataset_label(answer)}: {answer['answer']}."
            yield Paragraph(answer["figures"], "inconclusive", title=title, show_in_terminal=True)
        yield from builders[table_name](run.get_table(table_name))


def _build_headway_table(headways: pd.DataFrame, equal_speed: pd.DataFrame, dataset: str) -> Table:
    # Every arm that is run at several headways is a plain dose, so its k determines its label.
    measured_rows = headways.assign(arm=[ModelSpec(k=k).label for k in headways["k"]])[equal_speed.columns]
    interpolated_rows = equal_speed.assign(arm=equal_speed["arm"] + ", at equal speed")
    cells = format_all_cells(pd.concat([measured_rows.sort_values(["arm", "headway"]), interpolated_rows]))
    caption = "By headway, in s. The rows at equal speed are interpolated, and empty if no headway reaches that speed."
    return Table(_get_file_stem("headways", dataset), caption, cells)


def _build_experiment_blocks(run: Run, dataset: str) -> Iterator[Block]:
    """Yield the tables and plots of each experiment of `run` on `dataset`."""
    tables = {
        name: table[table["world"] == dataset].drop(columns="world")
        for name, table in run.tables.items()
        if "world" in table and (table["world"] == dataset).any()
    }
    if "sweep" in tables:
        sweep = tables["sweep"]
        is_dose = sweep["k"].notna()
        summary = annotate_summary(sweep[is_dose | sweep["arm"].isin([ORACLE, CONSTANT_VELOCITY])], MODEL_SPECS)
        if is_dose.any():
            yield replace(build_dose_plot(summary), file_stem=_get_file_stem("dose", dataset))
        yield replace(build_arm_table(summary), file_stem=_get_file_stem("arms", dataset), is_collapsed=True)
    if "equal_speed" in tables:
        yield _build_headway_table(tables["headways"], tables["equal_speed"], dataset)
    if "judged" in tables:
        yield from build_classification_blocks(tables["judged"], _get_file_stem("judged", dataset))
    if "decide" in tables:
        yield from build_decision_blocks(tables["decide"], tables["decide_curves"], _get_file_stem("decide", dataset))
    if "policy" in tables:
        file_stem = _get_file_stem("policy", dataset)
        yield from build_policy_blocks(tables["policy"], tables["policy_curves"], DEFAULT_PROGRESS_LEVEL, file_stem)


def build_reproduction_page(run: Run) -> list[Block]:
    """Build the results section for a `run` of `reproduce`: the claims, the ablations and the experiments."""
    blocks = [*build_claim_blocks(run), *_build_ablation_blocks(run)]
    for dataset, title in _DATASET_TITLES.items():
        if experiment_blocks := list(_build_experiment_blocks(run, dataset)):
            blocks.append(Heading(f"Experiments in {title}"))
            blocks += [
                replace(block, show_in_terminal=False) if isinstance(block, Paragraph | Table) else block
                for block in experiment_blocks
            ]
    if len(run.skipped):
        caption = "Jobs that could not be run, with the reason"
        blocks.append(Heading("Skipped jobs"))
        blocks.append(Table("skipped", caption, run.skipped, label_column_count=4, show_in_terminal=True))
    return blocks


def write_findings(run: Run, path: Path) -> None:
    """Write the verdicts, values and answers of `run` to `path` as Markdown. It has no text from the user's data."""
    markdown_lines = format_claims_markdown(run)
    for question, answers in run.answers.groupby("question", sort=False):
        markdown_lines += ["", f"### {question}", ""]
        markdown_lines += [
            f"- **{_get_dataset_label(answer).capitalize()}: {answer['answer']}.** {answer['figures']}"
            for answer in answers.to_dict("records")
        ]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("\n".join(markdown_lines) + "\n", "utf-8")
