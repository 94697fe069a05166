"""A run's protocol: the settings that determine its results, their hash, and their comparison."""

import json
import math
import platform
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from importlib import metadata
from typing import Any

import msgspec

from leaksim.scenes import Source
from leaksim.storage import compute_hash
from leaksim.version import __version__

RUN_FORMAT = 1
FINGERPRINT_TOLERANCE_M = 1e-4
"""The maximum difference between two fingerprints of the same deterministic model."""
_ORDERED_ENTRIES = ("models", "scenarios")
"""The protocol's mappings whose order matters, because chunk files are named by an index in them."""
_RECORDED_LIBRARIES = ("numpy", "numba", "torch", "pandas", "scipy")


def create_run_info(
    study: str, settings: dict[str, Any], source: Source | None = None, notes: list[str] | None = None
) -> dict[str, Any]:
    """Return the contents of `run.json` for a run that has not started.

    Args:
        study: the command's name.
        settings: everything except `source` that determines the results. It must contain no path or date.
        source: the scenario or log, if the study has one.
        notes: the exclusions and assumptions, in addition to those of `source`.
    """
    source_description = source.to_json_dict() if source else {}
    source_entry = source and {
        "name": source.name,
        "identity": source.identity,
        **source_description.get("options", {}),
    }
    entries = {"study": study, "leaksim": __version__, "source": source_entry, **settings}
    protocol = msgspec.json.decode(msgspec.json.encode(entries, enc_hook=_to_json_value))
    return {
        "format": RUN_FORMAT,
        "study": study,
        "status": "planned",
        "hash": compute_hash(json.dumps(protocol, sort_keys=True)),
        "protocol": protocol,
        "source": source_description,
        "notes": [*(source.notes if source else ()), *(notes or ())],
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "versions": {
            "python": platform.python_version(),
            **{name: metadata.version(name) for name in _RECORDED_LIBRARIES},
        },
    }


def _to_json_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def are_fingerprints_equal(
    first: Sequence[float], second: Sequence[float], tolerance_m: float = FINGERPRINT_TOLERANCE_M
) -> bool:
    """Return whether the fingerprints `first` and `second` agree within `tolerance_m`."""
    return len(first) == len(second) and all(
        map(partial(math.isclose, abs_tol=tolerance_m), first, second, strict=True)
    )


def describe_differences(
    old: Any, new: Any, key: str = "", tolerance_m: float = FINGERPRINT_TOLERANCE_M
) -> Iterator[str]:
    """Yield a phrase for each entry that differs between the protocols `old` and `new`, below the dotted `key`.

    Fingerprints may differ by `tolerance_m`.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        if key.rpartition(".")[2] in _ORDERED_ENTRIES and old.keys() == new.keys() and list(old) != list(new):
            yield f"the order of {key} was {_format_entry(list(old))} and is now {_format_entry(list(new))}"
        for name in old | new:
            yield from describe_differences(old.get(name), new.get(name), f"{key}.{name}" if key else name, tolerance_m)
    elif key.endswith(".probe") and old and new and len(old) == len(new):
        if not are_fingerprints_equal(old, new, tolerance_m):
            model_key = key.removesuffix(".probe")
            yield f"{model_key} has a different output fingerprint (new weights or code, or unseeded sampling)"
    elif old != new and key.endswith("source.identity"):
        yield "the data or scenario has changed"
    elif old != new:
        yield f"{key} was {_format_entry(old)} and is now {_format_entry(new)}"


def _format_entry(value: Any) -> str:
    return "absent" if value is None else "present" if isinstance(value, dict) else json.dumps(value)
