"""A Whisper model directory, read without transformers, which takes seconds to import."""

from hashlib import sha256
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (registers bfloat16, which some checkpoints use, with NumPy)
import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from erc_stream.inference.model_cache import compute_weights_fingerprint
from erc_stream.models.asr.whisper.adapter import SpeechAdapter


class WhisperDimensions(msgspec.Struct, frozen=True):
    """The sizes in `config.json`."""

    d_model: int
    encoder_layers: int
    encoder_attention_heads: int
    decoder_layers: int
    decoder_attention_heads: int
    num_mel_bins: int


class GenerationConfig(msgspec.Struct, frozen=True):
    """The token ids in `generation_config.json`. `begin_suppress_tokens` applies to the first step only."""

    suppress_tokens: list[int]
    begin_suppress_tokens: list[int]
    eos_token_id: int
    no_timestamps_token_id: int
    is_multilingual: bool = False
    lang_to_id: dict[str, int] = {}

    @property
    def no_speech_token_id(self) -> int:
        return self.no_timestamps_token_id - 1


def get_base_fingerprint(encoder_fingerprint: str) -> str:
    """Return the part of `compute_encoder_fingerprint` that identifies the encoder without its adapter."""
    return encoder_fingerprint.partition("-")[0]


class WhisperCheckpoint:
    """The configuration and weights in `directory`.

    Indexing by a weight's name reads it as float32, with `adapter` merged in.
    """

    def __init__(self, directory: Path, adapter: SpeechAdapter | None = None) -> None:
        self.directory, self.adapter = directory, adapter
        self.dimensions = msgspec.json.decode(
            (directory / "config.json").read_bytes(), type=WhisperDimensions
        )
        self.generation_config = msgspec.json.decode(
            (directory / "generation_config.json").read_bytes(), type=GenerationConfig
        )
        self._weights: Any = safe_open(directory / "model.safetensors", "numpy")
        self.pooling_layer = adapter.config.pooling_layer if adapter else None

    def __reduce__(self) -> tuple[Any, ...]:
        """The weights' file handle cannot be pickled, so the export's process opens its own."""
        return type(self), (self.directory, self.adapter)

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        weight = self._read_base_weight(name)
        return self.adapter.merge_weight(name, weight) if self.adapter else weight

    def is_pooled(self, layer: int) -> bool:
        """Whether the encoder layer `layer`, counted from 1, has half as many positions as the window."""
        return self.pooling_layer is not None and layer > self.pooling_layer

    def compute_base_fingerprint(self) -> str:
        """Return a digest that is equal for all copies of the base encoder, and differs after fine-tuning."""
        layers = range(self.dimensions.encoder_layers)
        names = ["encoder.conv1.weight", *(f"encoder.layers.{n}.self_attn.q_proj.weight" for n in layers)]
        rows = (self._read_base_weight(name)[:8].astype("<f2").tobytes() for name in names)
        return sha256(b"".join(rows)).hexdigest()[:16]

    def compute_encoder_fingerprint(self) -> str:
        """Return a digest of the base encoder and the adapter."""
        return self.compute_base_fingerprint() + self._adapter_suffix

    def compute_cache_key(self) -> str:
        """Return a key that changes when the weights file or the adapter is replaced."""
        return compute_weights_fingerprint(self.directory) + self._adapter_suffix

    @property
    def _adapter_suffix(self) -> str:
        return f"-{self.adapter.fingerprint}" if self.adapter else ""

    def _read_base_weight(self, name: str) -> NDArray[np.float32]:
        weight: NDArray[np.float32] = self._weights.get_tensor(f"model.{name}").astype(np.float32)
        return weight
