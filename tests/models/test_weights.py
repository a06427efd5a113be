"""The bundles in v1/ and their outputs were written by release 0.1.0. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest

from erc_stream.models.config import GraphConfig
from erc_stream.models.face.classifier import ExpressionClassifier
from erc_stream.models.graph.architectures import ARCHITECTURES, build_graph
from erc_stream.models.voice.classifier import VoiceModel
from erc_stream.models.voice.head import VoiceHead
from erc_stream.models.weights import migrate_weight_name

FIXTURES = Path(__file__).with_name("v1")
EXPECTED_OUTPUTS = json.loads((FIXTURES / "outputs.json").read_text())


def test_a_stored_voice_bundle_gives_the_same_output():
    states = np.sin(np.arange(40 * 6, dtype=np.float32)).reshape(40, 6)
    [output] = VoiceModel(FIXTURES / "voice", "cpu").classify_utterances([states])
    assert output == pytest.approx(EXPECTED_OUTPUTS["voice"], abs=1e-4)


def test_a_stored_face_bundle_gives_the_same_output():
    face = (np.arange(48 * 48) % 251).astype(np.uint8).reshape(48, 48)
    [output] = ExpressionClassifier(FIXTURES / "face", "cpu").classify_faces([face])
    assert output == pytest.approx(EXPECTED_OUTPUTS["face"], abs=1e-4)


def test_migration_changes_no_present_weight_name():
    configs = [GraphConfig(16, 6, 8, 16, architecture=name) for name in ARCHITECTURES]
    modules = [VoiceHead(6, 4, 3), *(build_graph(config, 3) for config in configs)]
    names = [name for module in modules for name in module.state_dict()]
    assert list(map(migrate_weight_name, names)) == names
