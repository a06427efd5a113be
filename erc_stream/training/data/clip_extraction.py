"""Extraction of labelled turns' audio and frames from recordings, with the decoder that `analyze` uses."""

from collections.abc import Iterator, Sequence

import numpy as np

from erc_stream.errors import InputError
from erc_stream.media.audio import Samples, decode_samples, resample
from erc_stream.records.chunks import AudioChunk, VideoChunk
from erc_stream.records.fields import Role
from erc_stream.records.segments import MAX_FRAME_COUNT, MAX_SEGMENT_SECONDS, SAMPLE_RATE
from erc_stream.sources.files import open_source
from erc_stream.sources.options import ReadOptions
from erc_stream.training.data.conversations import Clip


def extract_audio(path: str, clips: Sequence[Clip]) -> list[Samples]:
    """Return the 16 kHz audio of the `clips` of the file `path`, each limited to 15 s like a segment."""
    parts: list[list[AudioChunk]] = [[] for _ in clips]
    for chunk in _read_chunks(path, clips, ()):
        if isinstance(chunk, AudioChunk):
            end = chunk.start + len(chunk.data) / 2 / chunk.rate
            for clip, chunks in zip(clips, parts, strict=True):
                is_selected_channel = clip.channel is None or chunk.speaker == f"channel-{clip.channel}"
                if is_selected_channel and clip.start < end and chunk.start < _get_end_time(clip):
                    chunks.append(chunk)
    return [_mix_channels(clip, chunks) for clip, chunks in zip(clips, parts, strict=True)]


def extract_frames(path: str, clips: Sequence[Clip]) -> list[list[bytes]]:
    """Return up to `MAX_FRAME_COUNT` evenly spaced frames for each of the `clips` of the file `path`.

    As in `analyze`, the video belongs to channel 1.
    """
    parts: list[list[bytes]] = [[] for _ in clips]
    for chunk in _read_chunks(path, clips, ("participant",)):
        if isinstance(chunk, VideoChunk):
            for clip, frames in zip(clips, parts, strict=True):
                if clip.channel in (None, 1) and clip.start <= chunk.start < _get_end_time(clip):
                    frames.append(chunk.data)
    return [
        [frames[int(index)] for index in np.linspace(0, len(frames) - 1, min(len(frames), MAX_FRAME_COUNT))]
        for frames in parts
    ]


def _get_end_time(clip: Clip) -> float:
    return min(clip.start + MAX_SEGMENT_SECONDS, np.inf if clip.end is None else clip.end)


def _read_chunks(
    path: str, clips: Sequence[Clip], roles: Sequence[Role]
) -> Iterator[AudioChunk | VideoChunk]:
    source, last_end_time = (
        open_source(path, roles, options=ReadOptions(face="channel-1")),
        max(map(_get_end_time, clips)),
    )
    if not source.is_media:
        raise InputError(f'{path}: not a recording; "media" must be an audio or video file')
    for chunk in source:
        if isinstance(chunk, AudioChunk | VideoChunk):
            if chunk.start > last_end_time + 1:
                return
            yield chunk


def _mix_channels(clip: Clip, chunks: Sequence[AudioChunk]) -> Samples:
    if not chunks:
        channel = f" on channel {clip.channel}" if clip.channel else ""
        raise InputError(
            f'{clip.path}: no audio{channel} at {clip.start:g} s; check "start", "end" and "channel"'
        )
    rate, start_time = chunks[0].rate, min(chunk.start for chunk in chunks)
    indexed_samples = [
        (round((chunk.start - start_time) * rate), decode_samples(chunk.data)) for chunk in chunks
    ]
    mixed = np.zeros(max(index + len(samples) for index, samples in indexed_samples))
    for index, samples in indexed_samples:
        mixed[index : index + len(samples)] += samples
    start_index, end_index = (
        max(0, round((time - start_time) * rate)) for time in (clip.start, _get_end_time(clip))
    )
    channel_count = len({chunk.speaker for chunk in chunks})
    return resample((mixed[start_index:end_index] / channel_count).astype(np.int16), rate, SAMPLE_RATE)
