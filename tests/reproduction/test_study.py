"""End-to-end runs of `reproduce`, with models of known β in place of the reference networks."""

from pathlib import Path
from typing import NamedTuple

import cloudpickle
import pandas as pd
import pytest

from leaksim.cli import main
from leaksim.errors import InputError
from leaksim.models import References
from leaksim.plans import build_past_only_plans
from leaksim.report.reproduction_page import build_reproduction_page
from leaksim.reproduction import study
from leaksim.reproduction.config import ReproductionConfig
from leaksim.reproduction.dataset_registry import REAL_LOGS, REAL_LOGS_NOMINAL_CLOCK
from leaksim.reproduction.job_runner import run_reproduction_job
from leaksim.reproduction.jobs import Job, create_reproduction_jobs
from leaksim.scenes.logs import write_track_table
from leaksim.studies import logs, open_run, reproduce
from tests.helpers import PlantedLeakModel

STUB_NETWORK_BETAS = {"whole-plan": 1.2, "next-step": 0.5, "lookahead-2": 0.7, "lookahead-6": 0.9}
JOB_COUNT_BEFORE_INTERRUPT = 30


class ResumedRun(NamedTuple):
    directory: Path
    jobs_before_interrupt: list[Job]
    jobs_after_resume: list[Job]


def get_stub_network(references, name, seed=0, counterfactual=False):
    """Return a stub for the network `name`. It replaces `References.get`."""
    if name == "continuation":
        return lambda history, horizon: build_past_only_plans(history, horizon).select(0 * history.seed + 3)
    return PlantedLeakModel(0.3 if counterfactual else STUB_NETWORK_BETAS.get(name, 0.0))


@pytest.fixture(scope="module")
def resumed_run(tmp_path_factory):
    """A run that is interrupted, rejects a changed --episodes, and is then resumed to completion."""
    directory = tmp_path_factory.mktemp("reproduce")
    tracks = pd.concat([logs(episodes=2), logs(episodes=3, split="val")])
    write_track_table(tracks[tracks["time"] < 15], directory / "log.csv")
    resumed = ResumedRun(directory / "run", [], [])

    def run_job_until_interrupt(registry, job):
        if len(resumed.jobs_before_interrupt) == JOB_COUNT_BEFORE_INTERRUPT:
            raise KeyboardInterrupt
        resumed.jobs_before_interrupt.append(job)
        return run_reproduction_job(registry, job)

    def run_resumed_job(registry, job):
        resumed.jobs_after_resume.append(job)
        return run_reproduction_job(registry, job)

    flags = "--episodes 3 --train-episodes 2 --steps 5 --model-seeds 0 --workers 1"
    command = ["reproduce", *flags.split(), "--data", str(directory / "log.csv"), "--out", str(resumed.directory)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(References, "get", get_stub_network)
        monkeypatch.setattr(study, "run_reproduction_job", run_job_until_interrupt)
        assert main(command) == 130
        assert main([command[0], "--episodes", "4", *command[3:]]) == 2
        monkeypatch.setattr(study, "run_reproduction_job", run_resumed_job)
        assert main(command) == 0
    return resumed


def test_resumed_run_executes_only_remaining_jobs(resumed_run):
    expected = create_reproduction_jobs([REAL_LOGS, REAL_LOGS_NOMINAL_CLOCK], [0], "mlp")
    assert len(resumed_run.jobs_before_interrupt) == JOB_COUNT_BEFORE_INTERRUPT
    assert resumed_run.jobs_before_interrupt + resumed_run.jobs_after_resume == expected


def test_checks_recover_known_betas_in_simulator_and_on_logs(resumed_run):
    run = open_run(resumed_run.directory)
    assert run.skipped.empty
    values_by_label = run.checks.groupby("figure")["value"].agg(list)
    expected_by_label = {
        "whole-plan β, 2 s": [1.2],
        "whole-plan β, 1 s": [1.2, 1.2],
        "next-step β, 1 s": [0.5],
        "causal β, crash protocol": [0, 0],
        "β after ÷ before, constant acceleration, 2 s": [0.25, 0.25],
        "β after ÷ before, acceleration from 1 s on, 2 s": [0.25, 0.25],
        "β, after minus before": [-0.5, -0.5],
        "causal follower β ÷ ground truth, 2 s": [0],
    }
    for label, expected in expected_by_label.items():
        assert values_by_label[label] == pytest.approx(expected, abs=1e-3), label
    assert run.claims.set_index("claim").loc[[2, 4, 13], "verdict"].tolist() == [
        "simulator: contradicted; logs: holds",
        "contradicted",
        "not tested",
    ]
    ranking = run.ranking.query("world == 'paper'").set_index("model")
    assert ranking["beta"].round(3).to_dict().items() >= STUB_NETWORK_BETAS.items()
    assert run.sweep.query("arm == 'placebo k=3'")["beta"].abs().max() < 1e-6


@pytest.mark.parametrize("file_name", ["report.html", "findings.md"])
def test_report_contains_every_claim_check_and_answer(resumed_run, file_name):
    run = open_run(resumed_run.directory)
    text = (resumed_run.directory / file_name).read_text("utf-8").replace("&#39;", "'")
    for expected in (*run.claims["text"], *run.checks["figure"], *run.answers["figures"]):
        assert expected in text
    assert " nan" not in text


def test_findings_label_paper_scenario_as_simulator(resumed_run):
    findings = (resumed_run.directory / "findings.md").read_text("utf-8")
    assert "**Simulator: " in findings
    assert "**Paper: " not in findings


def test_page_shows_answers_whose_stored_question_has_another_wording(resumed_run):
    run = open_run(resumed_run.directory)
    run.answers["question"] = run.answers["question"].str.upper()
    texts = {getattr(block, "text", "") for block in build_reproduction_page(run)}
    assert {*run.answers["question"], *run.answers["figures"]} <= texts


def test_page_shows_verdicts_in_schema_of_first_release(resumed_run):
    run = open_run(resumed_run.directory)
    run.tables["claims"] = run.claims.drop(columns="claimed_on").assign(verdict="does not hold", logs="does not hold")
    run.tables["checks"] = run.checks.drop(columns=["network", "condition", "is_deciding"]).assign(
        verdict="does not hold"
    )
    page_text = str(
        [getattr(block, "cells", pd.Series()).to_numpy().tolist() or block for block in build_reproduction_page(run)]
    )
    assert "Does not hold (simulator and logs)." in page_text
    assert "wrong direction, or not significant" in page_text
    assert "too few scenes" not in page_text


@pytest.mark.parametrize(
    ("options", "expected_network", "has_note"),
    [
        ({}, "transformer", False),
        ({"episodes": 3, "model_seeds": 1}, "transformer", False),
        ({"network": "mlp"}, "mlp", False),
        ({"steps": 5}, "mlp", True),
        ({"train_episodes": 2}, "mlp", True),
        ({"model_seeds": (0, 3)}, "mlp", True),
    ],
)
def test_transformer_runs_only_if_its_weights_ship(options, expected_network, has_note):
    reproduction_study = study.build_reproduction_study(ReproductionConfig(**options))
    assert reproduction_study.info["protocol"]["network"] == expected_network
    assert (study.NO_TRANSFORMER_NOTE in reproduction_study.info["notes"]) == has_note
    has_transformer_job = any(job.dataset == "paper-transformer" for job in reproduction_study.jobs.values())
    assert has_transformer_job == (expected_network == "transformer")


def test_job_function_can_be_sent_to_workers():
    reproduction_study = study.build_reproduction_study(ReproductionConfig(episodes=2))
    run_job = cloudpickle.loads(cloudpickle.dumps(reproduction_study.run_job))
    assert len(run_job(Job("drive", "paper", ("constant-velocity",), (), 1.0))["episodes"]) == 2


def test_unknown_network_is_rejected():
    with pytest.raises(InputError, match="lstm"):
        reproduce(network="lstm", steps=5, dry_run=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--episodes 1", "--episodes must be"),
        ("--episodes 1000000", "--episodes must be"),
        ("--model-seeds 0 0", "twice"),
        ("--device abacus", "--device abacus is not available"),
        ("--data absent.csv", "absent.csv"),
        ("--data val.csv --clock nominal", "both clocks"),
        ("--data val.csv", "no train scenes"),
        ("--traffic reactive", "give --data"),
    ],
)
def test_invalid_input_prints_one_error_line_and_creates_no_run(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_track_table(logs(episodes=1, split="val"), "val.csv")
    assert main(["reproduce", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "runs").exists()
