"""Files in v1/ were written by release 0.1.0, with every field set. Never regenerate them."""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest
import torch
from safetensors.torch import save_file

from erc_services.kafka.serialization import decode_event
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_stream.models.bundle import open_bundle
from erc_stream.models.graph.architectures import load_graph
from erc_stream.models.predictor import load_predictor
from erc_stream.models.turns import TurnInput
from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.records.segments import Segment

FIXTURES = Path(__file__).with_name("v1")
GRAPH_WEIGHT_SHAPES = json.loads((FIXTURES / "graph-weights.json").read_text())


def flatten_values(value, path=""):
    """Each scalar of a decoded document, by its path."""
    if not isinstance(value, dict | list | tuple):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        leaf: scalar for key, item in items for leaf, scalar in flatten_values(item, f"{path}/{key}").items()
    }


def assert_values_kept(stored, rewritten):
    expected, actual = flatten_values(stored), flatten_values(rewritten)
    assert {path: actual.get(path) for path in expected} == expected


@pytest.mark.parametrize(
    ("name", "record_type"),
    [
        ("segment-state", SegmentState),
        ("analyse-state", AnalyseState),
        ("ledger", ConversationCheckpoint),
        ("segments", list[Segment]),
    ],
)
def test_no_stored_field_is_dropped_or_reset(name, record_type):
    stored = (FIXTURES / f"{name}.msgpack").read_bytes()

    rewritten = msgspec.msgpack.encode(msgspec.msgpack.decode(stored, type=record_type))

    expected = msgspec.msgpack.decode(stored)
    if name == "analyse-state":  # speakers without audio are migrated to open gaps
        [speaker] = expected["alerts"].pop("unheard")
        expected["gaps"] = {"open_gaps": [{"code": "no_audio", "speaker": speaker}]}
    assert_values_kept(expected, msgspec.msgpack.decode(rewritten))


def test_no_event_field_is_dropped():
    for line in (FIXTURES / "events.jsonl").read_bytes().splitlines():
        assert_values_kept(json.loads(line), json.loads(msgspec.json.encode(decode_event(line))))


def test_every_rule_key_is_read():
    path = FIXTURES / "rules.toml"

    assert_values_kept(tomllib.loads(path.read_text())["rules"], msgspec.to_builtins(load_rules(path).rules))


def test_a_trained_bundle_gives_the_same_predictions():
    expected = json.loads((FIXTURES / "bundle-predictions.json").read_text())
    turns = [TurnInput(turn["speaker"], turn["text"]) for turn in expected]

    [predictions] = load_predictor(str(FIXTURES / "bundle"), "cpu").predict([([], turns)])

    for prediction, turn in zip(predictions, expected, strict=True):
        assert prediction.scores == pytest.approx(turn["scores"], abs=0.02)  # int8 kernels vary by processor
        assert [distance for distance, _ in prediction.causes] == turn["cause_distances"]


@pytest.mark.parametrize("architecture", GRAPH_WEIGHT_SHAPES)
def test_the_weight_names_of_every_architecture_load(architecture, tmp_path):
    directory = shutil.copytree(FIXTURES / "bundle", tmp_path / "bundle")
    graph = {"text_size": 16, "voice_size": 6, "face_size": 8, "width": 16, "architecture": architecture}
    (directory / "config.json").write_text(json.dumps({"graph": graph}))
    (directory / "labels.json").write_text(json.dumps(["neutral", "anger", "joy"]))
    weights = {name: torch.full(shape, 7.0) for name, shape in GRAPH_WEIGHT_SHAPES[architecture].items()}
    save_file(weights, directory / "graph.safetensors")

    loaded = load_graph(open_bundle(str(directory))).state_dict()

    assert len(loaded) == len(weights)
    assert all((tensor == 7).all() for tensor in loaded.values())
