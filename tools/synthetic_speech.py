"""Text-to-speech with Piper. Requires `pip install piper-tts`, which is no dependency of the product."""

import subprocess
from functools import cache
from pathlib import Path

import av
import numpy as np
import soxr
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice, SynthesisConfig

SAMPLE_RATE = 16_000
_FRAME_SAMPLES = SAMPLE_RATE // 100
_ESPEAK_SAMPLE_RATE, _WAV_HEADER_BYTES = 22_050, 44
Waveform = NDArray[np.float32]


@cache
def _load_voice(voice: str, phoneme_language: str | None) -> PiperVoice:
    stem = f"en/en_US/{voice}/medium/en_US-{voice}-medium.onnx"
    piper = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name) for name in (stem, f"{stem}.json"))
    )
    piper.config.espeak_voice = phoneme_language or piper.config.espeak_voice
    return piper


def _trim_silence(samples: Waveform, max_pause_seconds: float) -> Waveform:
    frames = samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    levels = frames.std(axis=1)
    speech_indices = np.flatnonzero(levels > levels.max() / 30)
    distance_seconds = (
        np.abs(np.arange(len(frames))[:, None] - speech_indices).min(axis=1) * _FRAME_SAMPLES / SAMPLE_RATE
    )
    is_kept = distance_seconds <= max_pause_seconds / 2
    is_kept[: max(speech_indices[0] - 1, 0)] = is_kept[speech_indices[-1] + 2 :] = False
    return frames.compress(is_kept, axis=0).ravel()


def synthesize_speech(
    voice: str,
    text: str,
    *,
    length_scale: float = 1.0,
    max_pause_seconds: float = 0.25,
    phoneme_language: str | None = None,
) -> Waveform:
    """Return `text` as speech at `SAMPLE_RATE`, without leading or trailing silence.

    Args:
        voice: The name of a medium-quality en_US Piper voice, such as `ljspeech`.
        text: What to say.
        length_scale: Multiplies the phoneme durations.
        max_pause_seconds: Longer pauses are shortened to this.
        phoneme_language: An eSpeak NG language, which the English voice then reads with a strong accent.
    """
    piper = _load_voice(voice, phoneme_language)
    # Without noise in the phoneme lengths, a rebuilt file keeps its timing.
    config = SynthesisConfig(length_scale=length_scale, noise_scale=0.5, noise_w_scale=0.0, volume=0.7)
    pause = np.zeros(piper.config.sample_rate // 2, np.float32)
    parts = [
        part for sentence in piper.synthesize(text, config) for part in (sentence.audio_float_array, pause)
    ]
    return _trim_silence(
        soxr.resample(np.concatenate(parts), piper.config.sample_rate, SAMPLE_RATE), max_pause_seconds
    )


def synthesize_with_espeak(voice: str, text: str, words_per_minute: int = 175) -> Waveform:
    """Return `text` as speech at `SAMPLE_RATE`. Requires the `espeak-ng` program, and one of its voices."""
    wav = subprocess.check_output(["espeak-ng", "--stdout", "-s", str(words_per_minute), "-v", voice, text])
    waveform = np.frombuffer(wav[_WAV_HEADER_BYTES:], "<i2") / np.float32(32_768)
    return soxr.resample(waveform, _ESPEAK_SAMPLE_RATE, SAMPLE_RATE)


def write_audio_file(
    path: Path, channels: Waveform, *, codec: str, options: dict[str, str] | None = None
) -> None:
    """Encode `channels`, shaped [channels, samples], to `path` with an FFmpeg `codec` and its `options`."""
    layout = "mono" if len(channels) == 1 else "stereo"
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(channels), format="fltp", layout=layout)
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=SAMPLE_RATE, layout=layout, options=options)
        assert isinstance(stream, av.AudioStream)
        stream.cctx.format = "s16"
        container.mux(stream.encode(frame) + stream.encode(None))
