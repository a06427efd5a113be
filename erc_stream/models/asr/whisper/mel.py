"""Whisper's log-mel spectrogram, in NumPy or on a torch device, and for any length."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from erc_stream.inference.build_process import run_in_subprocess
from erc_stream.inference.model_cache import get_or_build_artifact
from erc_stream.models.asr.arrays import get_array_library
from erc_stream.records.segments import SAMPLE_RATE

_HOP_SAMPLES, _FFT_SAMPLES = 160, 400
_BLOCK_SAMPLES = 80  # the greatest common divisor of the two
SAMPLES_PER_POSITION = 2 * _HOP_SAMPLES
"""20 ms: the encoder's second convolution has a stride of two frames."""


def write_filters(band_count: int, directory: Path) -> None:
    """Write the filter bank of `band_count` mel bands, [frequencies, bands], into `directory`."""
    from transformers.audio_utils import mel_filter_bank

    shape = _FFT_SAMPLES // 2 + 1, band_count, 0, SAMPLE_RATE / 2, SAMPLE_RATE
    np.save(directory / "filters.npy", mel_filter_bank(*shape, norm="slaney", mel_scale="slaney"))


class LogMelSpectrogram:
    """A spectrogram of `band_count` mel bands. `to_device` converts a constant to the waveforms' type."""

    def __init__(self, band_count: int, to_device: Callable[[NDArray[np.float32]], Any] = np.asarray) -> None:
        build = partial(run_in_subprocess, f"{__name__}:write_filters", band_count)
        filters = np.load(get_or_build_artifact(f"mel-{band_count}", build) / "filters.npy")
        self._filters = to_device(filters.astype(np.float32))
        self._window = to_device(np.hanning(_FFT_SAMPLES + 1)[:-1].astype(np.float32))

    def __call__(self, waveforms: Any) -> Any:
        """Map `waveforms`, [batch, a whole number of positions], to [batch, frames of 10 ms, bands]."""
        library = get_array_library(waveforms)
        spectra = library.fft.rfft(_split_frames(waveforms) * self._window)
        power = library.square(spectra.real) + library.square(spectra.imag)
        # One product per frame is too small for NumPy's BLAS to start its busy-waiting threads.
        levels = library.log10((power[..., None, :] @ self._filters)[..., 0, :].clip(min=1e-10))
        return (library.maximum(levels, library.amax(levels, axis=(1, 2), keepdims=True) - 8) + 4) / 4


def _split_frames(waveforms: Any) -> Any:
    """Return [batch, frames, `_FFT_SAMPLES`], centered on each hop, with the edges reflected."""
    library, margin = get_array_library(waveforms), _FFT_SAMPLES // 2
    left, right = (
        library.flip(x, (1,)) for x in (waveforms[:, 1 : margin + 1], waveforms[:, -margin - 1 : -1])
    )
    blocks = library.concatenate([left, waveforms, right], axis=1).reshape(len(waveforms), -1, _BLOCK_SAMPLES)
    block_count, stride = _FFT_SAMPLES // _BLOCK_SAMPLES, _HOP_SAMPLES // _BLOCK_SAMPLES
    return library.concatenate([blocks[:, n : n - block_count : stride] for n in range(block_count)], axis=2)
