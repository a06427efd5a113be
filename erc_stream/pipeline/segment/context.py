"""The models and settings that all conversations of one segment stage share."""

from dataclasses import dataclass

from erc_stream.pipeline.segment.silero_vad import SileroVad
from erc_stream.pipeline.segment.vad import VadProvider


@dataclass(frozen=True)
class StageContext:
    """`get_vad` returns a track's frame-level VAD. `SegmentStage` documents the other fields."""

    silero_vad: SileroVad
    get_vad: VadProvider
    idle_timeout: float
    keep_narrowband: bool
