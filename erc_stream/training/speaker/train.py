"""The `erc-stream train-speaker` pipeline: read speech by speaker, train the network, write its bundle."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from erc_stream.errors import InputError
from erc_stream.media.audio import Samples, resample, to_waveform
from erc_stream.models.bundle import write_bundle_metadata
from erc_stream.models.speaker.config import SPEAKER_BUNDLE, SpeakerConfig
from erc_stream.models.speaker.features import FEATURE_RATE_HZ
from erc_stream.models.weights import write_weights
from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.training.data.recordings import list_audio_files, read_mono
from erc_stream.training.model_card import write_model_card
from erc_stream.training.output_directory import prepare_output_directory
from erc_stream.training.speaker.training_loop import SpeakerRecipe, train_network

_FRAME_SAMPLES = FEATURE_RATE_HZ // 50
_SPEECH_RANGE_DB = 22.0  # under the 90th percentile of the frames' power
_MAX_PAUSE_FRAMES = 10
_CARD = """\
# Speaker embeddings

A time-delay network on log-mel bands of 100 to 3,800 Hz. It tells the voices within one call apart, and is
not fit to identify or authenticate anyone.

It was trained on `{device}` on {minutes:,.0f} minutes of {speaker_count:,} speakers, each at five speeds,
with random reverberation, equalization and noise.
"""


def train_speaker_bundle(
    directories: Sequence[Path],
    recipe: SpeakerRecipe,
    output_directory: Path,
    *,
    device: str,
    report_progress: Callable[[str], None],
) -> None:
    """Train a speaker embedding network, and write its bundle.

    Args:
        directories: Hold recordings of one person each, named `SPEAKER-...` or `SPEAKER_...`, at any depth.
        recipe: The hyperparameters.
        output_directory: A new or empty directory for the bundle.
        device: The torch device.
        report_progress: Receives one line of text per phase, and the loss.
    """
    prepare_output_directory(output_directory)
    report_progress("reading the audio")
    speech = _read_speech(directories)
    weights = train_network(speech, recipe, device, report_progress)
    write_bundle_metadata(output_directory, SpeakerConfig(), (), SPEAKER_BUNDLE)
    write_weights(output_directory / SPEAKER_BUNDLE.weights_file, weights)
    minutes = sum(map(len, speech.values())) / FEATURE_RATE_HZ / 60
    command: list[Sequence[object]] = [
        ["erc-stream", "train-speaker", *(f"data/{path.name}" for path in directories), "--out", "speaker"],
        ["--steps", recipe.steps, "--seed", recipe.seed],
    ]
    write_model_card(
        output_directory, _CARD.format(device=device, minutes=minutes, speaker_count=len(speech)), command
    )


def _read_speech(directories: Sequence[Path]) -> Mapping[str, Samples]:
    clips = defaultdict(list)
    for index, directory in enumerate(directories):
        for path in list_audio_files(directory):
            samples = resample(read_mono(path), SAMPLE_RATE, FEATURE_RATE_HZ)
            if len(samples) > _MAX_PAUSE_FRAMES * _FRAME_SAMPLES * 1.5 and samples.any():
                clips[f"{index}/{re.split('[-_]', path.stem)[0]}"].append(_shorten_pauses(samples))
    if len(clips) < 2:
        raise InputError(
            "the audio has fewer than 2 speakers: name each file SPEAKER-ANYTHING, as in maria-01.wav"
        )
    return {speaker: np.concatenate(parts) for speaker, parts in clips.items()}


def _shorten_pauses(samples: Samples) -> Samples:
    frames = samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    power = (to_waveform(frames) ** 2).mean(axis=1)
    is_speech = power > np.percentile(power, 90) * 10 ** (-_SPEECH_RANGE_DB / 10)
    return frames[np.convolve(is_speech, np.ones(_MAX_PAUSE_FRAMES + 1), "same") > 0].ravel()
