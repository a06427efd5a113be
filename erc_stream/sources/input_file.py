"""An input file, pipe or standard input, with format sniffing and encoding detection."""

import io
import os
import re
import stat
import sys
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

import charset_normalizer

from erc_stream.errors import InputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_HEAD_BYTES = 4096
_ENCODING_SAMPLE_BYTES = 16_000_000
# What Excel writes, on Windows and on macOS, in the supported languages.
CODE_PAGES = ("cp1252", "mac_roman")
# In order of precedence.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", *CODE_PAGES]
_UNICODE_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x7f\xff]")


class InputFile:
    """An input whose `head` can be sniffed first. A regular file is open only while it is being read.

    Args:
        path: The file; `-` is standard input.
        file: An open, seekable file to read instead, which stays open. `path` then only names it.
    """

    def __init__(self, path: str | Path, file: BinaryIO | None = None) -> None:
        is_stdin = str(path) == "-" and file is None
        self._file = file
        self._original_path, self.path = str(path), Path(path)
        self.label = "standard input" if is_stdin else str(path)
        self.size: int | None = None
        """None for a pipe, which can be read only once."""
        self._pipe: _PeekablePipe | None = None
        try:
            if file is not None:
                self.size = file.seek(0, os.SEEK_END)
            elif is_stdin:
                # A thread that waits inside `sys.stdin.buffer` would abort the interpreter's exit.
                self._pipe = _PeekablePipe(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), owned=False)
            elif stat.S_ISREG((status := self.path.stat()).st_mode):
                self.size = status.st_size
            elif stat.S_ISDIR(status.st_mode):
                raise self.create_error(
                    f"is a directory: name a file in it, such as {self.path / 'call.wav'}"
                )
            else:
                self._pipe = _PeekablePipe(self.path.open("rb", buffering=0), owned=True)
            if self._pipe:
                self.head = self._pipe.peek_head()
            else:
                with self.open() as opened:
                    self.head = opened.read(_HEAD_BYTES)
        except FileNotFoundError:
            remedy = "download it first" if "://" in self.label else "check the path"
            raise self.create_error(f"no such file: {remedy}") from None
        except OSError as error:
            message = f"cannot be read ({error.strerror}): check the path and its permissions"
            raise self.create_error(message) from error
        if not self.head:
            raise self.create_error("is empty: check the recording or export that made it")

    def __str__(self) -> str:
        return self._original_path

    def __fspath__(self) -> str:
        return self._original_path

    def open(self) -> BinaryIO:
        """Return the bytes from the start. A pipe can be read only once."""
        if self._file is not None:
            return io.BufferedReader(_BorrowedFile(self._file))
        return io.BufferedReader(self._pipe) if self._pipe else self.path.open("rb")

    def open_text(self) -> TextIO:
        """Return the text. Undecodable bytes become lone surrogates, so that only their row is rejected."""
        errors = "replace" if self.encoding in ("utf_16", "utf_32") else "surrogateescape"
        return io.TextIOWrapper(self.open(), self.encoding, errors)

    def decode_head(self) -> str:
        """Return `head` as text."""
        return self.head.decode(self.encoding, "ignore")

    def is_binary(self) -> bool:
        """Return whether `head` has bytes that no text file has."""
        return not self.head.startswith(_UNICODE_BYTE_ORDER_MARKS) and bool(_BINARY.search(self.head))

    @cached_property
    def encoding(self) -> str:
        """The name of the text's codec."""
        sample = self.head
        if self.size is not None:
            with self.open() as file:
                sample = file.read(min(self.size, _ENCODING_SAMPLE_BYTES))
        if len(sample) != self.size:  # the sample must not end within a character
            is_wide = sample.startswith(_UNICODE_BYTE_ORDER_MARKS)
            sample = sample[: len(sample) // 4 * 4] if is_wide else sample[: sample.rfind(b"\n") + 1]
        matches = charset_normalizer.from_bytes(
            sample, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False
        )
        # Bytes that are valid Unicode are Unicode. Between code pages, only clearly cleaner text decides.
        _, _, encoding = min(
            (
                (round(match.chaos, 1) if name in CODE_PAGES else 0, _ENCODINGS.index(name), name)
                for match in matches
                for name in match.could_be_from_charset
            ),
            default=(0, 0, "utf_8"),
        )
        return "utf_8_sig" if encoding in ("ascii", "utf_8") else encoding

    def measure_size(self) -> int:
        """Return the total size in bytes. A pipe is read to its end."""
        return self._pipe.drain() if self._pipe else self.size or 0

    def create_error(self, message: str) -> InputError:
        """Return an `InputError` with `message`, prefixed with the file's label."""
        return InputError(f"{self.label}: {message}")


class _BorrowedFile(io.RawIOBase):
    """A view of an open file, with a position of its own. Closing it leaves the file open."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        self._file.seek(self._position)
        data = self._file.read(len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


class _PeekablePipe(io.RawIOBase):
    """An unbuffered pipe that replays the bytes that `peek_head` consumed."""

    def __init__(self, raw: BinaryIO, *, owned: bool) -> None:
        self._raw, self._owned = raw, owned
        self._peeked = b""
        self._received_bytes = 0

    def peek_head(self) -> bytes:
        """Return the first bytes. One line suffices, so that a live producer's first row is not delayed."""
        while len(self._peeked) < _HEAD_BYTES and b"\n" not in self._peeked.lstrip():
            if not (data := self._raw.read(_HEAD_BYTES)):
                break
            self._peeked += data
        return self._peeked

    def drain(self) -> int:
        while self.read(_HEAD_BYTES):
            pass
        return self._received_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        data = self._peeked[: len(view)] or self._raw.read(len(view))
        self._peeked = self._peeked[len(data) :]
        view[: len(data)] = data
        self._received_bytes += len(data)
        return len(data)

    def close(self) -> None:
        if self._owned:
            self._raw.close()
        super().close()
