import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_stream.models.bundle import open_bundle
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.graph.architectures import load_graph
from erc_stream.models.predictor import Predictor, load_predictor
from erc_stream.models.turns import TurnInput
from erc_stream.training.data.conversations import LabeledTurn
from erc_stream.training.data.corpora import read_corpus
from erc_stream.training.fusion.modality_samples import ModalitySamples
from erc_stream.training.fusion.synthetic_pairs import sample_pairs
from erc_stream.training.fusion.train import SampleSplits, fuse_bundle
from tests.support.paths import REPOSITORY_ROOT

SERVICE_CORPUS = REPOSITORY_ROOT / "corpora" / "service"
FACE_LABELS = ("neutral", "anger", "contempt")


def create_face_samples():
    """Return samples that are all classified correctly."""
    votes = torch.eye(3).repeat(20, 1)
    return ModalitySamples((6 * votes).log_softmax(dim=1), votes, FACE_LABELS, list(FACE_LABELS) * 20)


def test_emotional_text_keeps_its_label_and_neutral_text_takes_the_sample_label():
    torch.manual_seed(0)
    text_labels = torch.arange(3).repeat(2_000)
    vectors, targets = sample_pairs(text_labels, ("neutral", "frustration", "anger"), create_face_samples())
    face_labels, target_labels = vectors.argmax(dim=1), targets.argmax(dim=1)

    assert torch.equal(target_labels[text_labels > 0], text_labels[text_labels > 0])
    assert torch.equal(target_labels[text_labels == 0] == 2, face_labels[text_labels == 0] == 1)
    assert set(face_labels[text_labels == 1].tolist()) == {0, 1, 2}
    assert (face_labels[text_labels == 1] == 1).float().mean() > 3 * (
        face_labels[text_labels == 0] == 1
    ).float().mean()


def test_a_fused_bundle_uses_the_face_and_keeps_text_only_predictions(tmp_path):
    calls = read_corpus("service", SERVICE_CORPUS, "train")
    original = load_predictor("support", "cpu")
    turns, faces = (
        {"train": calls[:8], "dev": calls[8:12]},
        {"face": SampleSplits(create_face_samples(), create_face_samples())},
    )
    table = fuse_bundle(
        open_bundle("support"),
        "service",
        turns,
        faces,
        tmp_path,
        evaluation_split="dev",
        device="cpu",
        step_count=200,
        predictor=original,
    )
    fused = load_predictor(str(tmp_path), "cpu")

    def predict_turn(model, face=None):
        return model.predict([([], [TurnInput("a", "It is on Tuesday.", np.zeros(6, np.float32), face)])])[0][
            0
        ]

    assert [row[0] for row in table[1:]] == ["face: anger", "face: contempt", "face: neutral"]
    assert (
        predict_turn(fused).scores
        == original.predict([([], [TurnInput("a", "It is on Tuesday.")])])[0][0].scores
    )
    assert [predict_turn(fused, face).emotion for face in create_face_samples().vectors[:3].numpy()] == [
        "neutral",
        "anger",
        "neutral",
    ]
    assert (tmp_path / "README.md").read_text().count("The pairing is synthetic") == 1


@pytest.mark.parametrize("options", [[], ["--crema-d", "x"]])
def test_fuse_requires_a_complete_voice_or_face_dataset(tmp_path, options):
    result = CliRunner().invoke(
        app, ["fuse", "--corpus", str(SERVICE_CORPUS), "--out", str(tmp_path), *options]
    )

    assert "--librispeech" in str(result.exception)


@pytest.mark.parametrize(("options", "expected"), [({}, "[redacted]"), ({"redact": False}, "Ada Okafor")])
def test_fuse_redacts_both_splits_unless_redaction_is_off(tmp_path, options, expected):
    bundle, encoded_texts = open_bundle("support"), []

    def encode(texts):
        encoded_texts.extend(texts)
        return torch.zeros(len(texts), bundle.config.graph.text_size)

    model = EmotionCauseModel(encode, load_graph(bundle), bundle.config.graph.window)
    predictor = Predictor("", "", bundle.labels, model, cause_threshold=None)
    calls = [(LabeledTurn("agent", "Your name please?", None), LabeledTurn("customer", "Ada Okafor", "joy"))]
    splits = {"train": calls, "dev": calls}
    fuse_bundle(
        bundle,
        "calls",
        splits,
        {},
        tmp_path,
        evaluation_split="dev",
        device="cpu",
        predictor=predictor,
        **options,
    )
    assert encoded_texts == ["Your name please?", expected] * 2
