import subprocess
import sys

import pytest

SCRIPT = """
import sys, time, types
if {is_notebook}:  # the modules by which a Jupyter kernel is detected
    sys.modules["ipykernel"] = sys.modules["ipykernel.zmqshell"] = types.ModuleType("ipykernel")
    sys.modules["IPython"] = types.SimpleNamespace(get_ipython=object)
    sys.modules["ipywidgets"] = None
from leaksim.progress import create_progress_bar, is_output_interactive
for _ in create_progress_bar(range(1), "scoring", is_output_interactive()):
    time.sleep(1.1)
"""


@pytest.mark.parametrize("is_notebook", [True, False])
def test_bar_is_text_without_warning_in_a_notebook_and_hidden_in_a_pipe(is_notebook):
    command = [sys.executable, "-c", SCRIPT.format(is_notebook=is_notebook)]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert ("scoring: 100%" in stderr) == is_notebook
    assert "Warning" not in stderr
