"""A speaker bundle's config and format."""

from msgspec import Struct

from erc_stream.models.bundle import BundleFormat


class SpeakerConfig(Struct, frozen=True):
    """`format` identifies the features and the layers."""

    format: int = 1


SPEAKER_BUNDLE = BundleFormat(
    kind="speaker",
    config_type=SpeakerConfig,
    config_file="speaker.json",
    weights_file="speaker.safetensors",
    remedy="restore its files, or name a directory that `erc-stream train-speaker` wrote",
    has_labels=False,
)
