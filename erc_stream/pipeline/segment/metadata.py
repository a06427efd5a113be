"""A conversation's tags and start time, and its speakers' settings, collected from its chunks."""

from datetime import UTC, datetime

from msgspec.structs import replace

from erc_stream.pipeline.segment.state import SegmentState, SpeakerState
from erc_stream.records.chunks import AudioChunk, Chunk, TextChunk
from erc_stream.records.fields import (
    MAX_TAG_COUNT,
    Tags,
    convert_tags_to_dict,
    normalize_language,
    normalize_tag_value,
)


def update_metadata(state: SegmentState, chunk: Chunk, track: SpeakerState | None = None) -> None:
    """Apply the chunk's `tags`, `started_at`, `language` and `roles`. `track` is its speaker's."""
    if track is not None and isinstance(chunk, AudioChunk | TextChunk):
        if chunk.language is not None:
            track.language = normalize_language(chunk.language)
        if chunk.roles is not None or chunk.role is not None:
            track.shared_roles = chunk.roles
    state.started_at = state.started_at or _normalize_start_time(chunk.started_at)
    if not chunk.tags or (track is not None and chunk.tags == track.tags):
        return
    tags = _normalize_tags(chunk.tags)
    # A sender repeats its tags on every chunk. Only a change counts, or two speakers would alternate a value.
    repeated = convert_tags_to_dict(track.tags if track else None)
    changes = {key: value for key, value in convert_tags_to_dict(tags).items() if repeated.get(key) != value}
    unchanged = [item for item in convert_tags_to_dict(state.tags).items() if item[0] not in changes]
    merged = dict([*unchanged, *changes.items()][-MAX_TAG_COUNT:])
    state.tags = list(merged) if isinstance(tags, list) and not isinstance(state.tags, dict) else merged
    if track is not None:
        track.tags = tags


def normalize_metadata(chunk: AudioChunk) -> AudioChunk:
    """Return `chunk` with `tags` and `started_at` that MessagePack can store in the state."""
    tags = chunk.tags and _normalize_tags(chunk.tags)
    return replace(chunk, tags=tags, started_at=_normalize_start_time(chunk.started_at))


def _normalize_tags(tags: Tags) -> Tags:
    return (
        {key: normalize_tag_value(value) for key, value in tags.items()} if isinstance(tags, dict) else tags
    )


def _normalize_start_time(started_at: datetime | None) -> datetime | None:
    """MessagePack stores no UTC offset, and cannot decode a time outside years 1 to 9999 in UTC."""
    try:
        return started_at and started_at.astimezone(UTC)
    except OverflowError:
        return None
