"""Deduplicate resent chunks by their hashes, of which the state retains a bounded number."""

from hashlib import blake2b

from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.records.chunks import AudioChunk, TextChunk, VideoChunk

TEXT_IDS_KEY = "ids"
PAUSED_CHUNKS_KEY = "paused"
_TEXT_ID_COUNT = 2_000
_PAUSED_CHUNK_COUNT = 6_000  # five minutes of two tracks in chunks of 100 ms
_HASH_BYTES = 8


def check_and_record_id(state: SegmentState, chunk: TextChunk) -> bool:
    """Whether the speaker has used the chunk's `id` recently. Records it if not."""
    if chunk.id is None:
        return False
    digest = _compute_hash(repr((chunk.speaker, str(chunk.id))).encode())
    if digest in state.buffers.get(TEXT_IDS_KEY, b""):
        return True
    _append_hash(state, TEXT_IDS_KEY, digest, _TEXT_ID_COUNT)
    return False


def check_and_record_paused(state: SegmentState, chunk: AudioChunk | TextChunk | VideoChunk) -> bool:
    """Whether the chunk arrives during a pause, or is an exact copy of one that did.

    The timeline drops most resends, but not those after a clock restart or a timeout.
    """
    if not state.paused and PAUSED_CHUNKS_KEY not in state.buffers:
        return False
    if not isinstance(chunk, TextChunk):
        digest = _compute_hash(repr((chunk.speaker, float(chunk.start))).encode() + chunk.data)
    elif chunk.id is not None or chunk.start is not None:
        # The text is left out, because a short secret could be recovered from its hash.
        digest = _compute_hash(repr((chunk.speaker, str(chunk.id), chunk.start, chunk.end)).encode())
    else:
        return state.paused
    if digest in state.buffers.get(PAUSED_CHUNKS_KEY, b""):
        return True
    if state.paused:
        _append_hash(state, PAUSED_CHUNKS_KEY, digest, _PAUSED_CHUNK_COUNT)
    return state.paused


def _compute_hash(data: bytes) -> bytes:
    return blake2b(data, digest_size=_HASH_BYTES).digest()


def _append_hash(state: SegmentState, key: str, digest: bytes, retained_count: int) -> None:
    hashes = state.buffers.get(key, b"")
    if len(hashes) >= 2 * retained_count * _HASH_BYTES:
        hashes = hashes[-retained_count * _HASH_BYTES :]
    state.buffers[key] = hashes + digest
