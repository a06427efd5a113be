"""Reading recordings for training, through the code that reads them for analysis."""

from pathlib import Path

import numpy as np

from erc_stream.errors import InputError
from erc_stream.media.audio import Samples, decode_samples, resample
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.chunks import AudioChunk, VideoChunk
from erc_stream.records.segments import SAMPLE_RATE, UtteranceSegment
from erc_stream.sources.files import open_source

_AUDIO_SUFFIXES = {".wav", ".flac", ".opus", ".ogg", ".mp3"}


def list_audio_files(directory: Path) -> list[Path]:
    """Return the audio files at any depth under `directory`, sorted."""
    candidates = (path for path in directory.rglob("[!.]*") if path.suffix.lower() in _AUDIO_SUFFIXES)
    if paths := sorted(candidates):
        return paths
    raise InputError(
        f"{directory}: no audio files; specify a directory of {', '.join(sorted(_AUDIO_SUFFIXES))} files"
    )


def read_mono(path: Path) -> Samples:
    """Return the first channel of the recording at `path`, at 16 kHz."""
    chunks = [chunk for chunk in open_source(path) if isinstance(chunk, AudioChunk)]
    if not chunks:
        raise InputError(f"{path}: contains no audio; remove it")
    first_channel = [
        decode_samples(chunk.data, chunk.encoding) for chunk in chunks if chunk.speaker == chunks[0].speaker
    ]
    return resample(np.concatenate(first_channel), chunks[0].rate, SAMPLE_RATE)


def read_utterances(path: Path) -> list[tuple[UtteranceSegment, Samples]]:
    """Segment the recording at `path` as the engine does, and return each utterance with its samples."""
    stage = SegmentStage()
    arrivals = [Arrival(chunk) for chunk in open_source(path) if not isinstance(chunk, VideoChunk)]
    [(_, segments)] = stage([(stage.create_state(path.stem, 0), arrivals)])
    return [(s, decode_samples(s.audio)) for s in segments if isinstance(s, UtteranceSegment) and s.audio]
