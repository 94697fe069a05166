"""Integrity checks of the exchange directory."""

import json

import pytest

from leaksim.errors import InputError
from leaksim.studies import export, score_answers


@pytest.mark.parametrize(
    ("relative_path", "changes", "message"),
    [
        ("manifest.json", {"version": 3}, "version 3; this leaksim reads"),
        ("manifest.json", {"digests": 3}, "not a valid file from leaksim export"),
        ("manifest.json", {"protocols": []}, "must each have 1 elements"),
        ("truth/0000.json", {"lead": 99}, "does not match manifest.json"),
    ],
)
def test_edited_manifest_or_truth_file_is_rejected(answered_exchange_factory, relative_path, changes, message):
    directory = answered_exchange_factory("poses")
    path = directory / relative_path
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))
    with pytest.raises(InputError, match=message):
        score_answers(directory)


def test_repeated_export_keeps_edited_script(exchange_factory):
    directory = exchange_factory("poses", 2)
    (directory / "answer.py").write_text("edited")
    export(directory, probe_windows=0, episodes=2)
    with pytest.raises(ValueError, match="does not contain this export"):
        export(directory, probe_windows=0, episodes=2, seed=1)
    assert (directory / "answer.py").read_text() == "edited"
