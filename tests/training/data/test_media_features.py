import wave

import numpy as np
import pytest

from erc_stream.errors import InputError
from erc_stream.media.audio import to_samples
from erc_stream.models.bundle import open_bundle
from erc_stream.models.voice.classifier import load_voice_classifier
from erc_stream.training.data import media_features
from erc_stream.training.data.clip_extraction import extract_audio
from erc_stream.training.data.conversations import Clip
from erc_stream.training.data.splits import read_splits
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.text.recipes import resolve_recipe
from erc_stream.training.text.training_loop import Trainer
from tests.support import faces
from tests.support.audio import TEST_SAMPLE_RATE, load_speech
from tests.training.recording_callback import RecordingCallback
from tests.training.sample_corpora import SMALL_ENCODER

SPEECH = to_samples(load_speech("sentence"))[: 2 * TEST_SAMPLE_RATE]


@pytest.fixture
def stereo_path(tmp_path):
    """Speech from second 1 of channel 2, and a steady level on channel 1."""
    right = np.concatenate([np.zeros(TEST_SAMPLE_RATE, np.int16), SPEECH])
    with wave.open(str(tmp_path / "call.wav"), "wb") as file:
        file.setparams((2, 2, TEST_SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(np.stack([np.full_like(right, 100), right], axis=1).tobytes())
    return str(tmp_path / "call.wav")


def test_a_clip_is_extracted_sample_accurately_from_its_channel_or_from_the_mix(stereo_path):
    channel_audio, mixed = extract_audio(
        stereo_path, [Clip(stereo_path, 1.25, 2.0, channel=2), Clip(stereo_path, end=0.5)]
    )
    np.testing.assert_array_equal(channel_audio, SPEECH[4_000:16_000])
    assert mixed.tolist() == [50] * 8_000


def test_voice_features_match_serving_and_are_cached(stereo_path, monkeypatch):
    clip = Clip(stereo_path, start=1.0, channel=2)
    features = media_features.compute_clip_features("voice", [clip], "cpu")
    np.testing.assert_allclose(features[clip], load_voice_classifier("cpu")([SPEECH])[0], atol=1e-4)
    monkeypatch.delattr(media_features, "extract_audio")
    assert media_features.compute_clip_features("voice", [clip], "cpu") == features


def test_a_missing_recording_is_refused_and_a_damaged_one_reported(tmp_path, caplog):
    clip = Clip(str(tmp_path / "a.mp4"))
    with pytest.raises(InputError, match=r"a\.mp4: no such recording"):
        media_features.compute_clip_features("face", [clip], "cpu")
    (tmp_path / "a.mp4").write_bytes(b"\0" * 99)
    assert media_features.compute_clip_features("face", [clip], "cpu") == {}
    assert "a.mp4: is truncated" in caplog.text


def test_a_manifest_with_video_trains_a_bundle_that_reads_voice_and_face_live(tmp_path):
    faces.write_video_file(tmp_path / "a.mp4", faces.create_face_image(170), SPEECH / 32_768)
    rows = "".join(f"{n},Hello,calm,a.mp4\n{n},No!,cross,\n" for n in range(3))
    (tmp_path / "calls.csv").write_text("conversation,text,emotion,media\n" + rows)
    recipe = resolve_recipe("custom", encoder=SMALL_ENCODER, epochs=1)
    splits = read_splits(recipe, {"calls": tmp_path / "calls.csv"}, "cpu")["calls"]
    training_set, dev = TrainingSet(recipe, {"calls": splits["train"]}, []), {"calls": splits["dev"]}
    Trainer(recipe, training_set, dev, "cpu").run(tmp_path, RecordingCallback(), resume=False)

    assert open_bundle(str(tmp_path)).config.live_inputs == ("text", "voice", "face")
