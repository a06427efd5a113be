"""Detect a truncated media file. FFmpeg treats the truncation as a normal end of file."""

from collections.abc import Mapping

import av
from av.container import InputContainer

from erc_stream.sources.input_file import InputFile
from erc_stream.sources.recordings.pcm_header import BYTE_ORDERS

# Recorders that write to a pipe cannot know the size, and put one of about 2 or 4 GB.
_PLACEHOLDER_SIZES = range(0x7F000000, 0x80010000), range(0xFFFF0000, 2**32)
_HEADER_BYTES = 8
# Some writers count the header in the size.
_TOLERANCE_BYTES = 44
# A declared length may include an encoder's delay and padding, which decoding drops.
_TOLERANCE_SAMPLES = 4096
_TOLERANCE_SECONDS = 0.05
_OGG_PAGE_SIGNATURE = b"OggS\0"
_OGG_HEADER_BYTES = 27
_MAX_OGG_PAGE_BYTES = 65_307


def find_truncation(
    input_file: InputFile, container: InputContainer, end_times: Mapping[av.AudioStream, float]
) -> str | None:
    """Return a description of how the file is shorter than its header declares, or None if it is not.

    Args:
        input_file: The file.
        container: Its container, demuxed to the end.
        end_times: The time up to which each audio stream was decoded, in seconds.
    """
    if order := BYTE_ORDERS.get(input_file.head[:4]):
        size = int.from_bytes(input_file.head[4:_HEADER_BYTES], order)
        if any(size in sizes for sizes in _PLACEHOLDER_SIZES):
            return None
        missing_bytes = size + _HEADER_BYTES - input_file.measure_size()
        return f"with {missing_bytes:,} bytes missing" if missing_bytes > _TOLERANCE_BYTES else None
    if input_file.head.startswith(_OGG_PAGE_SIGNATURE):
        return "within its last page" if _is_last_ogg_page_truncated(input_file) else None
    # the other methods estimate it from the data present
    if container.duration_estimation_method != "stream":
        return None
    for stream, end in end_times.items():
        if stream.duration:
            declared = float(stream.duration * stream.time_base)
        elif len(container.streams) == 1:
            declared = ((container.duration or 0) - max(container.start_time or 0, 0)) / av.time_base
        else:
            continue
        if end < declared - _TOLERANCE_SECONDS - _TOLERANCE_SAMPLES / stream.cctx.rate:
            return f"at {end:.1f} s of {declared:.1f} s"
    return None


def _is_last_ogg_page_truncated(input_file: InputFile) -> bool:
    """Ogg declares no total length, but each page has a table of its segments' sizes (RFC 3533)."""
    if input_file.size is None:
        return False
    with input_file.open() as file:
        file.seek(max(input_file.size - _MAX_OGG_PAGE_BYTES, 0))
        _, signature, rest = file.read().rpartition(_OGG_PAGE_SIGNATURE)
    page = signature + rest
    if len(page) < _OGG_HEADER_BYTES:
        return True
    body_offset = _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
    return bool(signature) and len(page) < body_offset + sum(page[_OGG_HEADER_BYTES:body_offset])
