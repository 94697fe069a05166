import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from leaksim.jit import kernel


def test_kernels_run_with_unwritable_cache(tmp_path):
    (blocked := tmp_path / "file").touch()
    code = "from leaksim.geometry import *; print(gap(Boxes(0, 0, 0, 4, 2), Boxes(9, 0, 0, 4, 2)))"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    process = subprocess.run(
        [sys.executable, "-c", code],
        env=environment | {"LEAKSIM_CACHE": str(blocked)},
        capture_output=True,
        text=True,
    )
    assert process.stdout.strip() == "5.0", process.stderr


def test_kernel_is_recompiled_when_callee_changes(tmp_path):
    header = "from leaksim.jit import kernel\n"
    (tmp_path / "outer.py").write_text(f"{header}from inner import inner\n@kernel\ndef outer():\n    return inner()\n")
    for value in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{header}@kernel\ndef inner():\n    return {value}\n")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        output = subprocess.check_output(
            [sys.executable, "-c", "import outer; print(outer.outer())"],
            cwd=tmp_path,
            env=environment,
            text=True,
        )
        assert output.strip() == value
    assert list(Path(tmp_path, "cache").rglob("outer*.nbi"))


def increment_value(value):
    return value + 1


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "corrupt_content",
    [lambda _: b"", lambda content: content[:-100], lambda content: content[:100] + bytes(300) + content[400:]],
    ids=["empty", "truncated", "zeroed"],
)
def test_corrupt_cache_file_is_recompiled_and_replaced(tmp_path, monkeypatch, suffix, corrupt_content):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    kernel(increment_value)(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(corrupt_content(path.read_bytes()))
    for expected_hit_count in (0, 1):
        dispatcher = kernel(increment_value)
        assert dispatcher(1) == 2
        assert dispatcher.stats.cache_hits.total() == expected_hit_count


def test_callee_has_machine_code_only_once_python_calls_it(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    callee = kernel(increment_value)
    assert kernel(lambda value: callee(value) * callee(2))(4) == 15
    assert callee.signatures == []
    assert callee(7) == 8
