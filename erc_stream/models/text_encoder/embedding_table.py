"""The int8 encoder's word embeddings: a float16 file, of which only the rows in use are read.

The file is not memory-mapped. A page fault maps the neighbouring rows too, so a server would come to hold
most of a multilingual table, which is 384 MB.
"""

import os
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from threading import Lock
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from erc_stream.errors import ModelError, get_first_line

_FILE_NAME = "embeddings.float16"
_DTYPE = np.dtype("<f2")
_ROWS_PER_CHUNK = 8_192


def write_embedding_table(model_directory: Path, output_directory: Path) -> None:
    """Copy the word embeddings of the base model in `model_directory`, without holding them in memory."""
    from safetensors import safe_open

    with (output_directory / _FILE_NAME).open("wb") as output_file:
        for start in count(0, _ROWS_PER_CHUNK):
            # Closing the weights unmaps the pages that were read.
            with safe_open(model_directory / "model.safetensors", "pt") as weights:
                names = weights.keys()
                table = weights.get_slice(next(n for n in names if n.endswith("word_embeddings.weight")))
                row_count = table.get_shape()[0]
                if start >= row_count:
                    return
                rows = table[start : min(start + _ROWS_PER_CHUNK, row_count)]
                output_file.write(rows.half().numpy().astype(_DTYPE).tobytes())


class EmbeddingTable:
    """The table in `directory`, which has `width` columns. It is thread-safe."""

    def __init__(self, directory: Path, width: int) -> None:
        self._directory, self._width, self._lock = directory, width, Lock()
        try:
            self._file = (directory / _FILE_NAME).open("rb", buffering=0)
        except OSError as error:
            raise ModelError(f"{directory}: {get_first_line(error)}; delete it to rebuild it") from error
        finalize(self, self._file.close)

    def read_rows(self, token_ids: Iterable[int]) -> NDArray[np.float32]:
        """Return the embedding of each of `token_ids`: [tokens, width]."""
        row_bytes = self._width * _DTYPE.itemsize
        rows = [self._read_bytes(token_id * row_bytes, row_bytes) for token_id in token_ids]
        if any(len(row) < row_bytes for row in rows):
            raise ModelError(
                f"{self._directory}: {_FILE_NAME} is truncated; delete the directory to rebuild it"
            )
        return np.frombuffer(b"".join(rows), _DTYPE).reshape(len(rows), self._width).astype(np.float32)

    def _read_bytes(self, offset: int, byte_count: int) -> bytes:
        if hasattr(os, "pread"):  # forked processes share the file position, and this does not use it
            return os.pread(self._file.fileno(), byte_count, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(byte_count)
