"""Capture the local microphone, and optionally a camera, as chunks."""

import logging
import sys
from collections.abc import Iterator
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Self, cast

import msgspec
import numpy as np

from erc_stream.config import read_face_bundle
from erc_stream.errors import InputError
from erc_stream.records.chunks import AudioChunk, VideoChunk
from erc_stream.records.fields import Role, SharedRoles, allows_voice_and_face
from erc_stream.sources.devices import capture

_DECODER = msgspec.json.Decoder(capture.Message)

_log = logging.getLogger(__name__)


class Microphone:
    """A context manager that starts recording on entry. Iterate over it once.

    Up to `capture.BACKLOG_SECONDS` of audio are buffered for a slow reader. If the device disconnects, the
    buffered audio is yielded before `InputError` is raised.

    Args:
        device: An index from `capture.list_input_devices`, part of a name, or None for the system's default.
        role: The speaker's role.
        conversation: The conversation's id.
        camera: A camera's index or device path. If it disconnects, audio capture continues.
        shared_roles: The roles of two people who share the microphone, in place of `role`.
    """

    def __init__(
        self,
        device: int | str | None = None,
        role: Role = "participant",
        conversation: str = "mic",
        camera: int | str | None = None,
        shared_roles: SharedRoles | None = None,
    ) -> None:
        if camera is not None and shared_roles:
            raise InputError("no face is read when two people share the microphone: leave out --camera")
        if camera is not None and not allows_voice_and_face(role):
            raise InputError(
                f'no face is read for the role "{role}": leave out --camera, or give another --role'
            )
        if camera is not None and read_face_bundle() is None:
            raise InputError("ERC_FACE_MODEL turns faces off: unset it, or leave out --camera")
        self._config = capture.CaptureConfig(
            device, conversation, "unknown" if shared_roles else role, camera
        )
        self._shared_roles = shared_roles
        self._latest_pcm = b"\0\0"
        self.name = ""

    def __enter__(self) -> Self:
        self._process = Popen(
            [sys.executable, "-P", "-m", capture.__name__, msgspec.json.encode(self._config).decode()],
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,  # ALSA and PortAudio print there for every format that they refuse
            start_new_session=True,  # so that Ctrl-C does not signal it, and its backlog can still be read
        )
        self._control = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._messages = self._read_messages()
        try:
            self.name = cast(capture.CaptureStarted, next(self._messages)).name
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._process.kill()
        self._process.wait()
        self._output.close()

    def __iter__(self) -> Iterator[AudioChunk | VideoChunk]:
        for message in self._messages:
            if isinstance(message, AudioChunk):
                self._latest_pcm = message.data
                yield msgspec.structs.replace(message, roles=self._shared_roles)
            elif isinstance(message, VideoChunk):
                yield message

    def stop(self) -> None:
        """Stop recording. The iteration ends after what was recorded. Safe in a signal handler."""
        self._control.close()

    def get_level_db(self) -> float:
        """Return the RMS level of the latest chunk, in dBFS."""
        return float(20 * np.log10(max(np.frombuffer(self._latest_pcm, np.int16).std(), 1.0) / 32_768))

    def _read_messages(self) -> Iterator[capture.CaptureStarted | AudioChunk | VideoChunk]:
        for line in self._output:
            if not line.endswith(b"\n"):
                break
            message = _DECODER.decode(line)
            if isinstance(message, capture.CaptureFailed):
                raise InputError(message.message)
            if isinstance(message, capture.CameraDisconnected):
                _log.warning('camera "%s" stopped, so no more faces are read', self._config.camera)
            else:
                yield message
        if status := self._process.wait():
            raise InputError(
                f"the recording process ended with status {status}: try another of --list-inputs"
            )
