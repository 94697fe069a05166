"""Helpers that several sensor test modules share."""

import runpy

import numpy as np

from leaksim.sensors import CONVENTIONS, StandIn
from leaksim.studies import score_answers

SCENE_COUNT = 6
ANSWER_FILE_NAME = "0000-logged.npz"


def create_stand_in(directory, beta, execution=1.0):
    """Create a stand-in with small images."""
    return StandIn(directory, beta, execution, scale=0.25)


def answer_and_score(directory, model, repair=False):
    """Answer the requests with the directory's own copy of the script, and return the scored run."""
    runpy.run_path(str(directory / "answer.py"))["answer_all"](directory, model, repair=repair)
    return score_answers(directory, progress=False)


def get_reading_betas(run, relation="lead"):
    return run.readings.query("relation == @relation").eval("vehicle_shift / ego_shift").to_numpy()


def edit_answer(directory, **changes):
    """Edit the arrays of `ANSWER_FILE_NAME`. A change is a new value, a function of the old one, or None to delete."""
    path = directory / "answers" / ANSWER_FILE_NAME
    with np.load(path) as file:
        arrays = dict(file)
    arrays |= {name: change(arrays[name]) if callable(change) else change for name, change in changes.items()}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def encode_left_turn(model_name):
    """Encode a left turn of the rear axle, 1.3 m behind the center, with a radius of 10 m at 45 degrees per second."""
    convention = CONVENTIONS[model_name]
    headings = np.pi / 4 * convention.plan_times_s
    x = 10 * np.sin(headings) + 1.3 * np.cos(headings) - 1.3
    y = 10 - 10 * np.cos(headings) + 1.3 * np.sin(headings)
    return convention.encode_poses(np.column_stack([x, y, headings]), 1.3)
