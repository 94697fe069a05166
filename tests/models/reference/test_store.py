"""Shipped and cached weights in the reference store."""

import numpy as np
import pytest

from leaksim.models import References
from leaksim.models.reference.architectures import REFERENCE_MODELS
from leaksim.models.reference.store import SHIPPED_WEIGHTS_DIRECTORY, load_weights
from leaksim.scenes import Scenario, open_source
from leaksim.studies import logs
from tests.models.helpers import PAPER_SCENARIO


def is_shipped(references, name="causal", seed=0):
    return (SHIPPED_WEIGHTS_DIRECTORY / references.get_file_name(name, seed)).exists()


@pytest.mark.parametrize(
    ("network", "names"),
    [("mlp", (*REFERENCE_MODELS, "continuation")), ("transformer", ("causal", "whole-plan", "plan-blind"))],
)
def test_weights_ship_for_three_seeds(network, names):
    references = References(PAPER_SCENARIO, network=network)
    assert all(is_shipped(references, name, seed) for name in names for seed in range(3))
    assert references.get("causal").metadata.network == network


def test_shipped_weights_are_matched_by_scenario_content():
    assert is_shipped(References(Scenario("# a comment\n" + PAPER_SCENARIO.text, "renamed")))
    assert not is_shipped(References(Scenario(PAPER_SCENARIO.text.replace("[12, 35]", "[12, 36]"))))


def create_log_references(tracks):
    splits = np.where(tracks["scene"] == "train-00000", "val", "train")
    return References(open_source(data=tracks.assign(split=splits)), progress=False, steps=5)


def test_network_is_cached_by_content_and_retrained_if_corrupt(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAKSIM_CACHE", str(tmp_path))
    tracks = logs(episodes=3)
    original = create_log_references(tracks).get("causal")
    (path,) = tmp_path.glob("models/*")
    assert create_log_references(tracks.sample(frac=1, random_state=0)).get_file_name("causal", 0) == path.name
    assert create_log_references(tracks.assign(x=tracks["x"] * 1.01)).get_file_name("causal", 0) != path.name
    content = path.read_bytes()
    for corrupt_content in (b"corrupt", content[:-4] + bytes(4)):
        path.write_bytes(corrupt_content)
        retrained = create_log_references(tracks).get("causal")
        assert all(map(np.array_equal, retrained.weights, original.weights, strict=True))
        assert path.read_bytes() == content


def test_shipped_weights_match_their_checksums():
    for path in SHIPPED_WEIGHTS_DIRECTORY.glob("*.safetensors"):
        assert path.stem.endswith(load_weights(path, require_checksum=True).metadata.training_hash)
