"""The page of one run: its study's results, its stored images and its protocol."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pandas as pd

from leaksim.errors import InputError
from leaksim.report.blocks import Block, Heading, Paragraph, Table
from leaksim.report.stored_images import load_image_blocks
from leaksim.runs.run_directory import Run
from leaksim.stats.clusters import count_clusters
lazy from leaksim.report.experiment_pages import build_classification_page, build_decision_page, build_policy_page
lazy from leaksim.report.leak_page import build_leak_page
lazy from leaksim.report.reproduction_page import build_reproduction_page
lazy from leaksim.report.sweep_page import build_sweep_page


@dataclass(frozen=True)
class StudyPage:
    """The page of a study.

    Attributes:
        title: the page's title.
        build_results: builds the results section from a run.
        main_plot_name: the `file_stem` of the plot that a notebook displays, by default the first plot.
    """

    title: str
    build_results: Callable[[Run], list[Block]]
    main_plot_name: str = ""


# The lambdas defer the lazy imports, so that a command imports only its own study's modules.
STUDY_PAGES = {
    "sweep": StudyPage("Closed-loop cost of plan leak", lambda run: build_sweep_page(run)),
    "leak": StudyPage("Leak test", lambda run: build_leak_page(run), "slope"),
    "score": StudyPage("Leak test", lambda run: build_leak_page(run), "slope"),
    "policy": StudyPage("Policies trained inside a model", lambda run: build_policy_page(run)),
    "decide": StudyPage("Decision benchmark", lambda run: build_decision_page(run)),
    "judged": StudyPage("Predicted against ground-truth safety", lambda run: build_classification_page(run)),
    "reproduce": StudyPage(
        "Reproduction of the paper's claims", lambda run: build_reproduction_page(run), "dose_paper"
    ),
}
"""The page of each study, by the value of `study` in `run.json`."""


def get_study_page(run: Run) -> StudyPage:
    """Return the entry of `STUDY_PAGES` for `run`, or raise `InputError`."""
    study = run.info["study"]
    if study not in STUDY_PAGES:
        raise InputError(f"{run.directory}: unknown study {study!r} in run.json; open it with a newer leaksim")
    return STUDY_PAGES[study]


def format_subtitle(run: Run) -> str:
    """Return the label, source name, start date and protocol hash of `run`, as one line."""
    source_name = (run.info["protocol"].get("source") or {}).get("name")
    start_date = run.info.get("started", "")[:10]
    return " · ".join(filter(None, (run.info.get("label"), source_name, start_date, f"protocol {run.info['hash']}")))


def _format_duration(duration_s: float) -> str:
    if duration_s < 120:
        return f"{duration_s:.0f} s"
    return f"{duration_s / 60:.0f} min" if duration_s < 7200 else f"{duration_s / 3600:.1f} h"


def format_cost(run: Run) -> str:
    """Return the estimated counts of work and the estimated duration of the dry run `run`."""
    counts_text = "".join(f"{count:,} {unit}, " for unit, count in run.info["cost"].items() if unit != "seconds")
    return f"{counts_text}about {_format_duration(run.info['cost']['seconds'])} on one worker"


def _flatten_settings(setting: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the text of each leaf of the nested dict `setting`, under the prefix `key`."""
    if isinstance(setting, dict):
        for name, child in setting.items():
            yield from _flatten_settings(child, f"{key}.{name}" if key else name)
    elif key.rpartition(".")[2] != "arms":  # the arms are derived from the other settings
        yield key, setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False)


def flatten_protocol(run: Run) -> dict[str, str]:
    """Return the protocol hash of `run` and each protocol setting as text, by dotted key."""
    return {"hash": run.info["hash"], **dict(_flatten_settings(run.info["protocol"]))}


def _describe_clusters(run: Run) -> list[Block]:
    """Return a note on the number of independent units in `run`, if any of its scenes overlap in time."""
    scene_names = {name for table in run.tables.values() if "scene" in table for name in table["scene"].unique()}
    if (cluster_count := count_clusters(scene_names)) == len(scene_names):
        return []
    text = f"The {len(scene_names):,} clips overlap in time, and form "
    if cluster_count == 1:
        text += "one cluster, so there are no confidence intervals."
    else:
        text += f"{cluster_count:,} clusters. Confidence intervals resample the clusters."
    return [Paragraph(text, "note", show_in_terminal=True)]


def build_run_page(run: Run, include_images: bool = True) -> list[Block]:
    """Build the page of `run`: its results or estimated cost, images if `include_images`, notes and protocol."""
    settings = flatten_protocol(run) | dict(_flatten_settings(run.info.get("versions", {}), "versions"))
    settings["started"] = run.info.get("started", "")
    settings_table = pd.DataFrame(settings.items(), columns=["setting", "value"])
    caption = f"All settings of protocol {run.info['hash']}"
    if run.is_dry_run:
        results: list[Block] = [Paragraph(f"Estimated cost: {format_cost(run)}.", "inconclusive", title="Dry run")]
    else:
        results = get_study_page(run).build_results(run)
    return [
        *results,
        *(load_image_blocks(run) if include_images else ()),
        Heading("Protocol"),
        *_describe_clusters(run),
        *(Paragraph(note, "note", show_in_terminal=True) for note in run.notes),
        Table("protocol", caption, settings_table, label_column_count=2, is_collapsed=True),
    ]
