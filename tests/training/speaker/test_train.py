import shutil

import numpy as np
import pytest
import torch

from erc_stream.errors import InputError, ModelError
from erc_stream.media.audio import resample, to_samples, to_waveform
from erc_stream.models.bundle import write_bundle_metadata
from erc_stream.models.speaker.architecture import EMBEDDING_SIZE
from erc_stream.models.speaker.config import SPEAKER_BUNDLE, SpeakerConfig
from erc_stream.models.speaker.embedder import SpeakerEmbedder
from erc_stream.models.speaker.features import compress_power, compute_mel_power
from erc_stream.models.weights import write_weights
from erc_stream.training.speaker.network import SpeakerNetwork
from erc_stream.training.speaker.train import train_speaker_bundle
from erc_stream.training.speaker.training_loop import SpeakerRecipe
from tests.support.audio import load_speech
from tests.support.paths import SPEECH_DIRECTORY

SAMPLES = to_samples(load_speech("sentence"))


def train_on_clips(tmp_path, **clip_names):
    (tmp_path / "clips").mkdir()
    for speaker, name in clip_names.items():
        shutil.copy(SPEECH_DIRECTORY / f"{name}.flac", tmp_path / "clips" / f"{speaker}-1.flac")
    recipe = SpeakerRecipe(steps=4, batch_size=16)
    train_speaker_bundle(
        [tmp_path / "clips"], recipe, tmp_path / "speaker", device="cpu", report_progress=print
    )
    return tmp_path / "speaker"


def test_a_trained_bundle_is_served_and_a_damaged_one_is_refused(tmp_path):
    directory = train_on_clips(tmp_path, linda="sentence", john="reply")
    embeddings, levels_db = SpeakerEmbedder(directory)(SAMPLES)
    assert embeddings.shape == (len(levels_db), EMBEDDING_SIZE)
    assert np.isfinite(embeddings).all()
    (directory / SPEAKER_BUNDLE.weights_file).write_bytes(b"damaged")
    with pytest.raises(ModelError, match="train-speaker"):
        SpeakerEmbedder(directory)


def test_one_speaker_is_refused(tmp_path):
    with pytest.raises(InputError, match="fewer than 2 speakers"):
        train_on_clips(tmp_path, linda="sentence")


@torch.no_grad()
def test_the_mean_of_the_served_frames_equals_the_trained_networks_output(tmp_path):
    torch.manual_seed(0)
    network = SpeakerNetwork()
    features = torch.from_numpy(
        compress_power(compute_mel_power(to_waveform(resample(SAMPLES, 16_000, 8_000))))
    )[None]
    network.pool_frames(features)  # updates the batch norms' statistics
    projection = {
        "projection.weight": network.projection.weight,
        "projection.bias": torch.zeros(EMBEDDING_SIZE),
    }
    write_bundle_metadata(tmp_path, SpeakerConfig(), (), SPEAKER_BUNDLE)
    write_weights(tmp_path / SPEAKER_BUNDLE.weights_file, network.export_convolutions() | projection)
    expected = network.projection(network.eval().pool_frames(features))[0].numpy()
    assert SpeakerEmbedder(tmp_path)(SAMPLES)[0].mean(axis=0) == pytest.approx(expected, abs=2e-3)
