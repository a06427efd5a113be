"""Run the speaker network with ONNX Runtime."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from erc_stream.media.audio import Samples, resample, to_waveform
from erc_stream.models.onnx_network import open_network_session
from erc_stream.models.speaker.config import SPEAKER_BUNDLE
from erc_stream.models.speaker.features import FEATURE_RATE_HZ, compress_power, compute_mel_power
from erc_stream.records.segments import SAMPLE_RATE

_FEATURE_FRAMES_PER_FRAME = 4


class SpeakerEmbedder:
    """Computes frame embeddings on one CPU thread. The embedding of a span is the sum of its frames'.

    Args:
        directory: A speaker bundle.
    """

    def __init__(self, directory: Path) -> None:
        bundle = SPEAKER_BUNDLE.read_metadata(directory)
        self._session = open_network_session(
            SPEAKER_BUNDLE, bundle, "erc_stream.models.speaker.network:export_network"
        )

    def __call__(self, samples: Samples) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the embedding, [frames, size], and the level in dB, [frames], of 16 kHz `samples`."""
        power = compute_mel_power(to_waveform(resample(samples, SAMPLE_RATE, FEATURE_RATE_HZ)))
        embeddings = self._session.run(None, {"features": compress_power(power)[None]})[0][0]
        starts = np.arange(0, len(power), _FEATURE_FRAMES_PER_FRAME)
        return embeddings, 10 * np.log10(np.add.reduceat(power.sum(axis=1), starts) + 1e-10)
