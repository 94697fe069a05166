import subprocess
import sys

from leaksim.cli import COMMANDS


def test_help_does_not_import_numerical_libraries():
    script = f"""
import contextlib, sys
from leaksim.cli import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
print("imported:", *(name for name in ("torch", "pandas", "scipy", "matplotlib", "numba") if name in sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.count("usage:") == len(COMMANDS)
    assert output.splitlines()[-1] == "imported:"


def test_studies_do_not_import_report_libraries():
    script = "import sys; from leaksim.studies import leak, open_run, sweep; leak, open_run, sweep; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "leaksim.report.reportable_run" in modules
    assert not modules & {"matplotlib", "jinja2"}


def test_page_modules_are_imported_on_first_use():
    script = "import sys, leaksim.report; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "leaksim.report.pages" in modules
    assert not modules & {"leaksim.report.experiment_pages", "leaksim.report.reproduction_page"}


def test_environment_does_not_import_models_or_planners():
    script = "import sys, gymnasium; gymnasium.make('leaksim:leaksim/Sim-v0'); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "leaksim.envs.batch" in modules
    assert not modules & {"leaksim.models", "leaksim.planning", "pandas"}
