"""Correcting the declared audio length of a WAV or AIFF file, which FFmpeg would obey."""

import io
import re
from typing import TYPE_CHECKING, BinaryIO, Literal

from erc_stream.sources.input_file import InputFile

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BYTE_ORDERS: dict[bytes, Literal["little", "big"]] = {b"RIFF": "little", b"FORM": "big"}
_AUDIO_CHUNK_IDS = (b"data", b"SSND")
_UNKNOWN_SIZE = 0xFFFFFFFF
_MAX_HEADER_BYTES = 1_000_000
# A remainder shorter than this is padding or a cut block. ADPCM's longer last block can be decoded.
_MAX_REMAINDER_BYTES = 128
_TRAILING_TAG = re.compile(rb"ID3|TAG|APETAGEX")
_CHUNK_ID = re.compile(rb"[A-Za-z_][\w ]{3}")


def open_with_corrected_header(input_file: InputFile) -> BinaryIO:
    """Open `input_file`. If its header misstates the audio's size, the size is patched on reading.

    A recorder that is killed leaves the size of its last header update. A GSM file's size may include a pad
    byte, which the decoder would reject together with the last block.
    """
    patches = _find_patches(input_file) if input_file.head[:4] in BYTE_ORDERS else {}
    return io.BufferedReader(_PatchedFile(input_file.open(), patches)) if patches else input_file.open()


def _find_patches(input_file: InputFile) -> dict[int, bytes]:
    """Return replacement bytes by offset."""
    head, order = input_file.head, BYTE_ORDERS[input_file.head[:4]]
    if input_file.size is not None:
        with input_file.open() as file:
            head = file.read(_MAX_HEADER_BYTES)
    offset, block_size = 12, 1
    while offset + 8 <= len(head):
        chunk_id, size = head[offset : offset + 4], int.from_bytes(head[offset + 4 : offset + 8], order)
        if chunk_id in _AUDIO_CHUNK_IDS:
            break
        if chunk_id == b"fmt ":
            block_size = int.from_bytes(head[offset + 20 : offset + 22], order) or 1
        offset += 8 + size + size % 2
    else:
        return {}
    start, patches = offset + 8, {}
    if input_file.size is None:
        # A pipe cannot be inspected ahead. If no chunk is declared after the audio, what follows is audio.
        is_last_chunk = int.from_bytes(head[4:8], order) + 8 <= start + size + 1
        true_size = (
            _UNKNOWN_SIZE if is_last_chunk and chunk_id == b"data" and size % block_size == 0 else size
        )
    elif _has_audio_after(input_file, start + size + size % 2, order):
        true_size = min(input_file.size - start, _UNKNOWN_SIZE)
        patches[4] = min(input_file.size - 8, _UNKNOWN_SIZE).to_bytes(4, order)
    else:
        true_size = size
    if true_size != _UNKNOWN_SIZE and true_size % block_size < _MAX_REMAINDER_BYTES:
        true_size -= true_size % block_size
    return patches | {offset + 4: true_size.to_bytes(4, order)} if true_size != size else {}


def _has_audio_after(input_file: InputFile, offset: int, order: Literal["little", "big"]) -> bool:
    """Return whether the bytes from `offset` are anything but metadata."""
    remaining = (input_file.size or 0) - offset
    if remaining <= _MAX_REMAINDER_BYTES:
        return False
    with input_file.open() as file:
        file.seek(offset - 1)
        following = file.read(16)
    # Some writers omit the pad byte after a chunk of odd size.
    for header in (following[1:], following):
        fits = int.from_bytes(header[4:8], order) <= remaining
        if _TRAILING_TAG.match(header) or (_CHUNK_ID.match(header) and fits and header[:4] != b"RIFF"):
            return False
    return True


class _PatchedFile(io.RawIOBase):
    def __init__(self, file: BinaryIO, patches: dict[int, bytes]) -> None:
        self._file, self._position = file, 0
        self._bytes = {offset + i: byte for offset, data in patches.items() for i, byte in enumerate(data)}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        data = self._file.read(len(view))
        view[: len(data)] = data
        for offset, byte in self._bytes.items():
            if 0 <= offset - self._position < len(data):
                view[offset - self._position] = byte
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
