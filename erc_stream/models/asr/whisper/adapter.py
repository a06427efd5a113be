"""The speech adapter: LoRA with which Whisper encodes only the speech, and needs no silent tail."""

from hashlib import sha256
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load

from erc_stream.config import SHIPPED_BUNDLES_DIRECTORY
from erc_stream.errors import ModelError
from erc_stream.models.bundle import BundleFormat
from erc_stream.models.config import PositiveInt


class SpeechAdapterConfig(msgspec.Struct, frozen=True):
    """A speech bundle's `speech.json`.

    Attributes:
        whisper: The base model's size, hub name or directory.
        base_fingerprint: The base model's encoder fingerprint, which identifies it under any name.
        pooling_layer: The encoder layer after which pairs of positions are averaged, counted from 1.
    """

    whisper: str
    base_fingerprint: str
    pooling_layer: PositiveInt | None = None


SPEECH_BUNDLE = BundleFormat(
    kind="speech",
    config_type=SpeechAdapterConfig,
    config_file="speech.json",
    weights_file="speech.safetensors",
    remedy="give --whisper a size, or a directory that `erc-stream train-speech` wrote",
    has_labels=False,
)


class SpeechAdapter:
    """The speech bundle in `directory`. It updates a weight named N by `N.up @ N.down`."""

    def __init__(self, directory: Path) -> None:
        self.config = SPEECH_BUNDLE.read_metadata(directory).config
        weights_path = directory / SPEECH_BUNDLE.weights_file
        try:
            data = weights_path.read_bytes()
            self._factors = load(data)
        except (OSError, SafetensorError) as error:
            raise ModelError(
                f"{weights_path}: cannot read weights ({error}); restore the file or train again"
            ) from error
        self.fingerprint = sha256(data).hexdigest()[:16]

    def has_update(self, name: str) -> bool:
        """Whether the adapter changes the weight `name`."""
        return f"{name}.up" in self._factors

    def merge_weight(self, name: str, weight: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the base model's `weight` with the update for `name`, if there is one."""
        if not self.has_update(name):
            return weight
        up, down = (self._factors[f"{name}.{factor}"].astype(np.float32) for factor in ("up", "down"))
        update: NDArray[np.float32] = up @ down
        return weight + update


def find_shipped_adapter(base_fingerprint: str) -> SpeechAdapter | None:
    """Return the adapter inside the package for the encoder with `base_fingerprint`, if there is one."""
    for path in sorted(SHIPPED_BUNDLES_DIRECTORY.glob(f"*/{SPEECH_BUNDLE.config_file}")):
        if SPEECH_BUNDLE.read_metadata(path.parent).config.base_fingerprint == base_fingerprint:
            return SpeechAdapter(path.parent)
    return None
