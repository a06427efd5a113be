import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_stream import InputError
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.models.weights import read_weights
from erc_stream.training.speech.clips import AsrClip, add_fragments
from erc_stream.training.speech.datasets import read_clips
from erc_stream.training.speech.references import correct_hypothesis, find_word_spellings
from tests.support.paths import SPEECH_DIRECTORY


@pytest.mark.parametrize(
    ("hypothesis", "reference", "expected"),
    [
        ("So, thank you.", "no thank you", "No, thank you."),
        ("See you on Sunday.", "SEE YOU ON MONDAY", "See you on Monday."),
        ("It is $25.", "it is uh twenty five dollars", "It is $25."),
        ("Mr. Smith left.", "mister smith left", "Mr. Smith left."),
        ("Anything.", "Written as it is.", "Written as it is."),
    ],
)
def test_a_target_has_the_references_words_in_whispers_format(hypothesis, reference, expected):
    assert correct_hypothesis(hypothesis, reference, find_word_spellings(["It was Monday."])) == expected


def test_the_fragments_of_a_long_clip_cover_it_twice():
    samples = np.random.default_rng(0).integers(-999, 999, 20 * 16_000).astype(np.int16)

    fragments = add_fragments([AsrClip(samples, "too long for one segment")], np.random.default_rng(0))

    np.testing.assert_array_equal(np.concatenate([clip.samples for clip in fragments]), np.tile(samples, 2))
    assert {clip.reference for clip in fragments} == {None}


def test_a_table_of_clips_gives_padded_spans_and_names_a_bad_row(tmp_path):
    shutil.copy(SPEECH_DIRECTORY / "sentence.flac", tmp_path)
    table = tmp_path / "clips.csv"
    table.write_text("File;Start;End;Text\nsentence.flac;0,5;1,5;twice\n\nsentence.flac;;0,1;[no speech]\n")
    clips = read_clips([table])
    assert [(round(len(clip.samples) / 16_000, 2), clip.reference) for clip in clips] == [
        (1.4, "twice"),
        (0.3, ""),
    ]

    table.write_text("file,start,end\nsentence.flac,soon,2\n")
    with pytest.raises(InputError, match=r"clips\.csv, .*2.*must be seconds"):
        read_clips([table])


def test_the_command_trains_a_bundle_that_is_served(tmp_path, monkeypatch):
    monkeypatch.setenv("ERC_CACHE", str(tmp_path / "cache"))
    output_directory, recording = tmp_path / "speech", SPEECH_DIRECTORY / "sentence.flac"
    options = ["--out", output_directory, "--whisper", "tiny", "--steps", 2, "--device", "cpu"]

    result = CliRunner().invoke(app, ["train-speech", *map(str, [recording, *options])])

    assert result.exit_code == 0, result.exception
    weights = read_weights(output_directory / "speech.safetensors")
    assert all(tensor.any() for tensor in weights.values())
    assert str(SPEECH_DIRECTORY) not in (output_directory / "README.md").read_text()
    adapted, base = (
        load_recognizer(str(output_directory), "cpu", use_adapter=flag) for flag in (True, False)
    )
    name = "encoder.layers.0.fc1.weight"
    update = (weights[f"{name}.up"] @ weights[f"{name}.down"]).numpy()
    np.testing.assert_allclose(adapted.checkpoint[name] - base.checkpoint[name], update, atol=1e-7)
    assert (adapted.checkpoint.pooling_layer, base.checkpoint.pooling_layer) == (2, None)
    assert adapted.encoder_fingerprint != base.encoder_fingerprint
