"""The process that records the microphone, and the camera, for `Microphone`.

It is a subprocess because loading a model holds the GIL for longer than a sound card's buffer lasts.
It writes one `Message` a line, and stops when its standard input closes.
"""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from queue import Empty, Queue
from threading import Event, Thread
from time import monotonic
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from erc_stream.errors import InputError, get_first_line
from erc_stream.media.chunker import CHUNKS_PER_SECOND, AudioChunker
from erc_stream.media.video_frames import FRAMES_PER_SECOND
from erc_stream.records.chunks import AudioChunk, VideoChunk
from erc_stream.records.fields import Role
from erc_stream.records.segments import SAMPLE_RATE

BACKLOG_SECONDS = 300
_STALL_TIMEOUT_SECONDS = 3.0
_SPEAKER = "speaker"


class CaptureConfig(Struct, frozen=True):
    device: int | str | None
    conversation: str
    role: Role
    camera: int | str | None = None


class CaptureStarted(Struct, frozen=True, tag="listening"):
    name: str


class CaptureFailed(Struct, frozen=True, tag="failed"):
    message: str


class CameraDisconnected(Struct, frozen=True, tag="camera_lost"):
    pass


Message = CaptureStarted | AudioChunk | VideoChunk | CameraDisconnected | CaptureFailed
_QueueItem = tuple[bytes, float | None] | bytes | CameraDisconnected
"""An audio block and, after an overflow, its capture time; a JPEG frame; or the camera's disconnection."""


@dataclass(frozen=True)
class InputDevice:
    """A device that can record."""

    number: int
    name: str
    is_default: bool


def list_input_devices() -> list[InputDevice]:
    """Return the audio devices that have an input channel. Raises `InputError` without PortAudio."""
    sounddevice = _load_portaudio()
    return [
        InputDevice(device["index"], device["name"], device["index"] == sounddevice.default.device[0])
        for device in sounddevice.query_devices()
        if device["max_input_channels"]
    ]


def _load_portaudio() -> Any:
    try:
        import sounddevice
    except OSError:
        raise InputError(
            "the microphone needs the PortAudio library: install it, "
            "as with `apt install libportaudio2` or `dnf install portaudio`"
        ) from None
    return sounddevice


def _open_input_stream(
    requested_device: int | str | None, callback: Callable[..., None]
) -> tuple[Any, str, int]:
    """Return a started stream, its device's name and its rate. Whisper's input format is tried first."""
    sounddevice = _load_portaudio()
    try:
        device = sounddevice.query_devices(requested_device, "input")
    except ValueError, sounddevice.PortAudioError:
        if requested_device is None:
            raise InputError("no microphone was found: connect one, or see --list-inputs") from None
        raise InputError(
            f'"{requested_device}" does not name one input: choose a number from --list-inputs'
        ) from None
    rates = dict.fromkeys([SAMPLE_RATE, min(round(device["default_samplerate"]), 192_000), 48_000, 44_100])
    for rate, channel_count in product(rates, dict.fromkeys([1, 2, device["max_input_channels"]])):
        try:
            stream = sounddevice.InputStream(
                rate, rate // CHUNKS_PER_SECOND, device["index"], channel_count, "int16", callback=callback
            )
            stream.start()
            return stream, device["name"], rate
        except sounddevice.PortAudioError as error:
            reason = get_first_line(error)
    raise InputError(
        f'cannot open input "{device["name"]}" ({reason}): close what is using it, or see --list-inputs'
    )


def _create_camera_thread(device: int | str, queue: Queue[_QueueItem], stopped: Event) -> Thread:
    """Open the camera. The thread shares the audio's queue, so that frames get the audio's clock."""
    from erc_stream.sources.devices.camera import Camera

    camera = Camera(device)

    def capture_frames() -> None:
        for frame in camera.read_frames():
            if stopped.is_set():
                return
            queue.put(frame)
        queue.put(CameraDisconnected())

    return Thread(target=capture_frames, daemon=True)


def _capture_messages(config: CaptureConfig, stopped: Event) -> Iterator[Message]:
    queue: Queue[_QueueItem] = Queue(BACKLOG_SECONDS * (CHUNKS_PER_SECOND + FRAMES_PER_SECOND))

    def enqueue_audio(samples: NDArray[np.int16], frames: int, time: object, status: Any) -> None:
        if stopped.is_set():
            raise _load_portaudio().CallbackStop
        resume_time = monotonic() if status.input_overflow else None
        queue.put((samples.mean(axis=1).astype(np.int16).tobytes(), resume_time))

    camera_thread = None if config.camera is None else _create_camera_thread(config.camera, queue, stopped)
    stream, name, rate = _open_input_stream(config.device, enqueue_audio)
    start_time = monotonic()
    if camera_thread:
        camera_thread.start()
    yield CaptureStarted(name)
    chunker = AudioChunker(config.conversation, [(_SPEAKER, config.role)], rate)
    idle_seconds = 0.0
    # When a device is unplugged, some systems end the stream and others only stop the callbacks.
    while not queue.empty() or (stream.active and idle_seconds < _STALL_TIMEOUT_SECONDS):
        try:
            item = queue.get(timeout=1 / CHUNKS_PER_SECOND)
        except Empty:
            idle_seconds += 1 / CHUNKS_PER_SECOND
            continue
        if isinstance(item, CameraDisconnected):
            yield item
        elif isinstance(item, bytes):
            yield VideoChunk(
                conversation=config.conversation,
                speaker=_SPEAKER,
                role=config.role,
                start=chunker.end,
                data=item,
            )
        else:
            idle_seconds, (block, resume_time) = 0.0, item
            if resume_time is not None:  # a gap, which the segment stage reports
                yield from chunker.skip_to(resume_time - start_time - 1 / CHUNKS_PER_SECOND)
            yield from chunker.add_audio(block)
    if not stopped.is_set():
        raise InputError(
            f'input "{name}" stopped sending audio: check that it is plugged in, and start again'
        )


def _write_message(message: Message) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
    sys.stdout.buffer.flush()


def _main() -> None:
    stopped = Event()

    def wait_for_stdin_close() -> None:
        sys.stdin.read()
        stopped.set()

    Thread(target=wait_for_stdin_close, daemon=True).start()
    status = 1
    try:
        try:
            for message in _capture_messages(msgspec.json.decode(sys.argv[1], type=CaptureConfig), stopped):
                _write_message(message)
        except InputError as error:
            _write_message(CaptureFailed(str(error)))
        status = 0
    finally:
        os._exit(status)  # PortAudio's cleanup can hang on a disconnected device


if __name__ == "__main__":
    _main()
