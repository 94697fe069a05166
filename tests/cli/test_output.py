"""A command prints no library warning, and nothing after its result."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "last_line"),
    [
        ("train --model causal --episodes 4 --steps 5", ".safetensors"),
        ("sweep --k 0 1 --model-seeds 0 --episodes 2 --workers 2", "report.html"),
        ("leak --episodes 6", "report.html"),
        ("view --record still.png", "still.png"),
    ],
)
def test_output_ends_with_the_result(arguments, last_line, tmp_path):
    command = [sys.executable, "-m", "leaksim", *arguments.split()]
    output = subprocess.run(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
    ).stdout
    assert last_line in output.splitlines()[-1]
    assert "warning" not in output.lower()


def test_closed_stdout_is_not_reported_as_a_plugin_error():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor) as stdout:
        command = [sys.executable, "-m", "leaksim", "scenarios"]
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 2
    assert result.stderr == "leaksim scenarios: [Errno 32] Broken pipe\n"
