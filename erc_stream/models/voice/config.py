"""A voice bundle's config and format."""

from typing import Annotated

import msgspec

from erc_stream.models.bundle import BundleFormat
from erc_stream.models.config import PositiveInt


class VoiceConfig(msgspec.Struct, frozen=True):
    """A voice bundle's `voice.json`.

    Attributes:
        whisper: The name of the ASR model that the head was trained on.
        identity: That model's `encoder_fingerprint`, which identifies it under any name.
        layers: The encoder layers that the head takes, counted from 1.
        size: The sum of the widths of `layers`.
        width: The head's hidden size.
    """

    whisper: str
    identity: str
    layers: Annotated[tuple[PositiveInt, ...], msgspec.Meta(min_length=1)]
    size: PositiveInt
    width: PositiveInt


VOICE_BUNDLE = BundleFormat(
    kind="voice",
    config_type=VoiceConfig,
    config_file="voice.json",
    weights_file="voice.safetensors",
    remedy='set ERC_VOICE_MODEL to a directory that `erc-stream train-voice` wrote, or to "off"',
)
