import pytest

from erc_stream.errors import InputError
from erc_stream.text.role_classifier import load_role_classifier
from erc_stream.training.roles.train import train_role_bundle


def test_a_bundle_learns_the_words_of_a_transcript(tmp_path):
    (tmp_path / "calls.txt").write_text("Agent: Pronto, mi dica.\nVisitor: Vorrei un rimborso.\n" * 10)
    train_role_bundle([tmp_path / "calls.txt"], None, tmp_path / "roles")
    classifier = load_role_classifier(tmp_path / "roles")
    assert classifier.score_turn("pronto") > 0 > classifier.score_turn("rimborso")
    assert str(tmp_path) not in (tmp_path / "roles" / "README.md").read_text()


def test_transcripts_without_both_roles_are_refused(tmp_path):
    (tmp_path / "calls.txt").write_text("Agent: Hello.\n")
    with pytest.raises(InputError, match="both an agent and a customer"):
        train_role_bundle([tmp_path / "calls.txt"], None, tmp_path / "roles")
