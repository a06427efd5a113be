"""Text encoders for training, which cache the output of their frozen layers."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from erc_stream.inference.model_cache import compute_weights_fingerprint, fetch_model
from erc_stream.inference.onnx import EXPORTER_VERSION
from erc_stream.models.bundle import Bundle
from erc_stream.models.config import EncoderConfig
from erc_stream.models.emotion_cause_model import TextEncoder
from erc_stream.models.text_encoder.lora_encoder import LoraTextEncoder
from erc_stream.models.text_encoder.serving import load_text_encoder
from erc_stream.models.text_encoder.tokenizer import TOKENIZER_VERSION
from erc_stream.training.data.feature_cache import get_or_compute_features
from erc_stream.training.text.frozen_linear import use_numpy_matmul


def build_vector_cache_name(bundle: Bundle, device: str, exporter_version: int = EXPORTER_VERSION) -> str:
    """Return the name of the cache of the text vectors that `bundle` serves on `device`.

    On a CPU the vectors come from the int8 ONNX export, so they also depend on `exporter_version`.
    """
    base_fingerprint = compute_weights_fingerprint(fetch_model(bundle.config.encoder.base))
    encoder_fingerprint, device_type = bundle.compute_encoder_fingerprint(), device.partition(":")[0]
    version = f"v{exporter_version}.{TOKENIZER_VERSION}"
    return f"served-{version}-{encoder_fingerprint}-{base_fingerprint}-{device_type}"


def load_cached_text_encoder(bundle: Bundle, device: str) -> TextEncoder:
    """Return the serving text encoder of `bundle` on `device`, with its vectors cached on disk."""
    cache_name = build_vector_cache_name(bundle, device)
    encode = load_text_encoder(bundle, device)

    @torch.no_grad()
    def encode_batch(texts: list[str]) -> list[bytes]:
        return [vector.tobytes() for vector in torch.as_tensor(encode(texts)).cpu().numpy()]

    def encode_cached(texts: Sequence[str]) -> Tensor:
        values = np.frombuffer(b"".join(get_or_compute_features(cache_name, texts, encode_batch)), np.float32)
        return torch.tensor(values).view(len(texts), -1)

    return encode_cached


class TrainableTextEncoder:
    """A LoRA encoder whose frozen lower layers are computed once per text and cached in float16.

    Args:
        config: The base model and the shape of its adapters.
        adapters: The initial adapter weights, or None for new adapters.
        tuned_layers: The number of top layers that are trained.
        device: The torch device.
    """

    def __init__(
        self, config: EncoderConfig, adapters: dict[str, Tensor] | None, tuned_layers: int, device: str
    ) -> None:
        self.encoder = LoraTextEncoder(config).to(device)
        if adapters is not None:
            self.encoder.load_adapters(adapters)
        self._device = torch.device(device)
        self._use_bfloat16 = _has_fast_bfloat16(self._device)
        self.frozen_layer_count = max(0, self.encoder.layer_count - min(tuned_layers, config.adapted_layers))
        base_fingerprint = compute_weights_fingerprint(fetch_model(config.base))
        digest = hashlib.sha256(
            f"{base_fingerprint} {config.max_tokens} {self._use_bfloat16} {self.frozen_layer_count}".encode()
        )
        if config.context_turns:
            digest.update(f"context {config.context_tokens}".encode())
        for weight in self.encoder.get_adapter_weights(slice(self.frozen_layer_count)).values():
            digest.update(weight.detach().cpu().numpy().tobytes())
        self.cache_name = f"states-v{TOKENIZER_VERSION}-{digest.hexdigest()[:16]}"
        self.trainable_weights = self.encoder.get_adapter_weights(slice(self.frozen_layer_count, None))
        if self._use_bfloat16:
            # Autocast would otherwise convert every frozen matrix at every step.
            for module in self.encoder.modules():
                if isinstance(module, nn.Linear) and not module.weight.requires_grad:
                    module.bfloat16()
        elif self._device.type == "cpu":
            use_numpy_matmul(self.encoder)

    def create_autocast_context(self) -> torch.autocast:
        """Return the context in which the layers of `encoder` must run."""
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._use_bfloat16)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Return one vector per text: [turns, size]."""
        with self.create_autocast_context():
            frozen_states = [
                torch.tensor(np.frombuffer(states, np.float16), device=self._device)
                .float()
                .view(-1, self.encoder.hidden_size)
                for states in get_or_compute_features(self.cache_name, texts, self._encode_frozen_layers)
            ]
            return self.encoder.encode_upper_layers(
                self.encoder.tokenize(texts), frozen_states, self.frozen_layer_count
            )

    @torch.no_grad()
    def _encode_frozen_layers(self, texts: list[str]) -> list[bytes]:
        return [
            turn.half().cpu().numpy().tobytes()
            for turn in self.encoder.encode_lower_layers(
                self.encoder.tokenize(texts), self.frozen_layer_count
            )
        ]


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
