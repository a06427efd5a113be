import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_stream import InputError
from erc_stream.models.voice.classifier import VoiceModel
from erc_stream.training.voice import train
from erc_stream.training.voice.crema_d import LABELS, read_actors, read_votes
from erc_stream.training.voice.examples import VoiceExample
from erc_stream.training.voice.training_loop import VoiceRecipe, train_head
from tests.support.audio import TEST_SAMPLE_RATE, add_noise, concatenate_audio, write_audio_file

VOTES_HEADER = '"","A","D","F","H","N","S","fileName"\n'


def test_the_command_writes_a_bundle_that_serves_and_its_card(tmp_path, recognizer, monkeypatch):
    monkeypatch.setattr(train, "load_recognizer", lambda *_: recognizer)
    crema, librispeech, output_directory = (tmp_path / name for name in ("crema", "books", "out"))
    crema.mkdir(), librispeech.mkdir()
    names = [
        f"{n}_DFA_{e}_XX" for n in (1000, 1001, 1002) for e in ("ANG", "DIS", "FEA", "HAP", "NEU", "SAD")
    ]
    waveform = add_noise(concatenate_audio(0.4, "thank-you", 0.6))
    for path in [
        *(crema / f"{name}.wav" for name in names),
        librispeech / "7-1-1.wav",
        librispeech / "5-1-1.wav",
    ]:
        write_audio_file(path, waveform, TEST_SAMPLE_RATE, "pcm_s16le")
    (crema / "tabulatedVotes.csv").write_text(
        VOTES_HEADER + "".join(f"1,1,0,0,0,9,0,{name}\n" for name in names)
    )
    (crema / "VideoDemographics.csv").write_text(
        "ActorID,Age,Sex\n1000,51,Male\n1001,21,Female\n1002,30,Male"
    )
    call = write_audio_file(tmp_path / "call.wav", waveform, TEST_SAMPLE_RATE, "pcm_s16le")

    arguments = f"--crema-d {crema} --librispeech {librispeech}"
    arguments += f" --calls {call} --held-out-calls {call} --out {output_directory}"
    result = CliRunner().invoke(app, f"train-voice {arguments} --layer 1 --passes 1 --steps 20 --device cpu")
    assert result.exit_code == 0, result.exception
    model = VoiceModel(output_directory, "cpu")
    assert (model.layers, model.labels, model.matches_encoder(recognizer)) == ((1,), LABELS, True)
    card = (output_directory / "README.md").read_text()
    # Identical audio under all six labels gives chance accuracy.
    assert "| Unweighted accuracy, 50 and over | 16.7 | 6 | 1 |" in card
    assert "Ordinary speech classified as negative, calls" in card
    assert str(tmp_path) not in card


def test_an_emotion_is_detected_on_the_channel_of_ordinary_speech():
    rng = np.random.default_rng(0)

    def create_frames(label, room):
        clean = 3 * np.eye(8)[LABELS.index(label)] + 8 * room * np.eye(8)[7]
        return (clean + rng.normal(size=(20, 8))).astype(np.float16)

    acted = [VoiceExample(create_frames(label, 0), "a", label, np.full(6, 1 / 6)) for label in LABELS * 4]
    ordinary = [VoiceExample(create_frames("neutral", 1), "b", "neutral", None) for _ in range(8)]
    head = train_head(acted + ordinary, VoiceRecipe(steps=120, width=16, learning_rate=0.02))
    expected_labels = ["anger", "joy", "neutral"]
    unseen = torch.from_numpy(np.stack([create_frames(label, 1) for label in expected_labels])).float()
    assert [LABELS[index] for index in head(unseen).argmax(dim=1)] == expected_labels


def test_the_voices_votes_are_read_however_the_table_was_saved(tmp_path):
    rows = "Votes\n\n" + VOTES_HEADER.lower() + "1,3,0,0,0,1,0,clip\n\n2,0,0,0,9,0,0,clip\n"
    (tmp_path / "tabulatedVotes.csv").write_text(rows.replace(",", ";"), encoding="utf-8-sig")
    assert read_votes(tmp_path) == {"clip": (0.75, 0, 0, 0, 0.25, 0)}


@pytest.mark.parametrize(
    ("text", "problem"),
    [("ActorID,Age,Sex\n1,old,Male", "line 2: .* whole number"), ("ActorID,Age\n1,2", "no header with")],
)
def test_a_bad_table_is_refused_with_its_location(tmp_path, text, problem):
    (tmp_path / "VideoDemographics.csv").write_text(text)
    with pytest.raises(InputError, match=problem):
        read_actors(tmp_path)
