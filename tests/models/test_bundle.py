import shutil

import pytest

from erc_stream.config import SHIPPED_BUNDLES_DIRECTORY
from erc_stream.errors import ModelError
from erc_stream.models.bundle import (
    ADAPTERS_FILE,
    CONFIG_FILE,
    GRAPH_FILE,
    LABELS_FILE,
    open_bundle,
)
from erc_stream.models.predictor import load_predictor
from erc_stream.models.weights import read_weights, write_weights


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(SHIPPED_BUNDLES_DIRECTORY / "general", tmp_path / "mine")


def test_the_fingerprint_follows_the_weights_and_not_the_directory(bundle_directory):
    shipped = open_bundle("general").compute_fingerprint()
    assert open_bundle(str(bundle_directory)).compute_fingerprint() == shipped
    weights = read_weights(bundle_directory / GRAPH_FILE)
    weights["norm.bias"] += 1
    write_weights(bundle_directory / GRAPH_FILE, weights)
    assert open_bundle(str(bundle_directory)).compute_fingerprint() != shipped


def test_a_path_may_start_with_the_home_directory(bundle_directory, monkeypatch):
    monkeypatch.setenv("HOME", str(bundle_directory.parent))
    assert open_bundle("~/mine").directory == bundle_directory


def test_an_unknown_name_lists_the_shipped_ones():
    with pytest.raises(ModelError, match=r'no model "genral".*general'):
        open_bundle("genral")


@pytest.mark.parametrize("name", [CONFIG_FILE, LABELS_FILE, ADAPTERS_FILE, GRAPH_FILE])
def test_a_missing_file_is_named(bundle_directory, name):
    (bundle_directory / name).unlink()
    with pytest.raises(ModelError, match=f"has no {name}"):
        load_predictor(str(bundle_directory), "cpu")


@pytest.mark.parametrize("name", [CONFIG_FILE, LABELS_FILE, ADAPTERS_FILE, GRAPH_FILE])
def test_a_truncated_file_is_named(bundle_directory, name, tmp_path, monkeypatch):
    monkeypatch.setenv("ERC_CACHE", str(tmp_path / "cache"))
    (bundle_directory / name).write_bytes((bundle_directory / name).read_bytes()[:40])
    with pytest.raises(ModelError, match=name):
        load_predictor(str(bundle_directory), "cpu")


def test_labels_that_do_not_fit_the_weights_are_refused(bundle_directory):
    (bundle_directory / LABELS_FILE).write_text('["neutral", "anger"]')
    with pytest.raises(ModelError, match="does not fit"):
        load_predictor(str(bundle_directory), "cpu")
