"""The β and verdict that `score` recovers from stand-ins with a planted β of 0 or 1, under each artifact.

Prints the Markdown tables of docs/sensor-readout.md, and each verdict's text on standard error. The exit status is 1
if a verdict other than `inconclusive` is wrong, or comes with a β that is off by more than 0.1.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from collections.abc import Sequence

import pandas as pd

from leaksim.sensors import StandIn, answer_all
from leaksim.sensors.stand_in_artifacts import ARTIFACT_NAMES
from leaksim.studies import export, score_answers

MODEL_NAMES = ("sparseworld-tc", "omninwm", "vista")
VERDICT_BY_BETA = {0: "no leak found", 1: "leaks"}
MAX_BETA_ERROR = 0.1
IMAGE_SCALE = 0.25


def score_stand_in(directory: str, beta: float, artifact_name: str) -> pd.Series:
    """Answer the exchange `directory` with a stand-in that has `beta` and `artifact_name`, and return its summary."""
    stand_in = StandIn(directory, beta, scale=IMAGE_SCALE, artifacts=() if artifact_name == "none" else artifact_name)
    with contextlib.redirect_stderr(io.StringIO()):
        answer_all(directory, stand_in, repair=False)
    return score_answers(directory, progress=False).summary.iloc[0]


def format_beta(summary: pd.Series) -> str:
    """Format the β of `summary`, in parentheses if its verdict is inconclusive."""
    text = f"{summary['beta']:z.2f}".replace("nan", "none")
    return f"({text})" if summary["verdict"] == "inconclusive" else text


def format_totals(summaries: pd.DataFrame) -> list[str]:
    """Format the totals and the range of the execution of `summaries`, which has a row for each artifact."""
    totals = summaries[["leads_lost", "crashes_seen", "crashes", "false_alarms"]].sum().astype(int)
    return [
        f"{totals['leads_lost']}",
        f"{totals['crashes_seen']} of {totals['crashes']}",
        f"{totals['false_alarms']}",
        f"{summaries['execution'].min():.2f} to {summaries['execution'].max():.2f}",
    ]


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print `header` and `rows` as a Markdown table."""
    header_line, *row_lines = (f"| {' | '.join(row)} |" for row in (header, *rows))
    print(header_line, "|---" * len(header) + "|", *row_lines, "", sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODEL_NAMES)
    parser.add_argument("--artifacts", nargs="+", default=("none", *ARTIFACT_NAMES))
    parser.add_argument("--episodes", type=int, default=8)
    parser.add_argument("--probe-windows", type=int, help="default: that of export for each model")
    parser.add_argument("--seed", type=int, default=11, help="the seed of the scenes; the tests use 0")
    arguments = parser.parse_args()
    beta_rows, total_rows, wrong_count = [], [], 0
    for model_name in arguments.models:
        with tempfile.TemporaryDirectory() as directory:
            export(
                directory,
                model_name,
                episodes=arguments.episodes,
                probe_windows=arguments.probe_windows,
                seed=arguments.seed,
            )
            for beta, expected_verdict in VERDICT_BY_BETA.items():
                summaries = []
                for artifact_name in arguments.artifacts:
                    summaries.append(summary := score_stand_in(directory, beta, artifact_name))
                    print(f"{summary['model']}: {summary['text']}", file=sys.stderr)
                    is_correct = (
                        summary["verdict"] == expected_verdict and abs(summary["beta"] - beta) <= MAX_BETA_ERROR
                    )
                    wrong_count += not is_correct and summary["verdict"] != "inconclusive"
                labels = f"`{model_name}`", str(beta)
                beta_rows.append([*labels, *map(format_beta, summaries)])
                total_rows.append([*labels, *format_totals(pd.DataFrame(summaries))])
    print_table(["Model", "Planted β", *arguments.artifacts], beta_rows)
    print_table(["Model", "Planted β", "Leads lost", "Crashes predicted", "False alarms", "Execution"], total_rows)
    print(f"Wrong results: {wrong_count}")
    return int(wrong_count > 0)


if __name__ == "__main__":
    sys.exit(main())
