"""Live emotions, and the turns that caused them."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from erc_stream.errors import ErcError, InputError, ModelError
from erc_stream.records.chunks import (
    AudioChunk,
    Chunk,
    EndChunk,
    PauseChunk,
    ResumeChunk,
    TextChunk,
    VideoChunk,
)
from erc_stream.records.events import (
    AlertEvent,
    CauseEvent,
    EmotionEvent,
    Event,
    StatusEvent,
    SummaryEvent,
    TurnEvent,
)

if TYPE_CHECKING:
    from erc_stream.engine import Engine
    from erc_stream.sources.options import ReadOptions
    from erc_stream.text.redaction import RedactionConfig

# ONNX Runtime reports its use to Microsoft, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "AlertEvent",
    "AudioChunk",
    "CauseEvent",
    "Chunk",
    "EmotionEvent",
    "EndChunk",
    "Engine",
    "ErcError",
    "Event",
    "InputError",
    "ModelError",
    "PauseChunk",
    "ReadOptions",
    "RedactionConfig",
    "ResumeChunk",
    "StatusEvent",
    "SummaryEvent",
    "TextChunk",
    "TurnEvent",
    "VideoChunk",
]

# Imported on first use: they load large libraries or tables, which most commands do not need.
_LAZY_MODULES = {
    "Engine": "erc_stream.engine",
    "ReadOptions": "erc_stream.sources.options",
    "RedactionConfig": "erc_stream.text.redaction",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)
