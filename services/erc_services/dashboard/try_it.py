"""The Try it WebSocket protocol: the demo calls, an uploaded file, or the microphone.

The page sends a JSON request; for a file or the microphone, binary messages follow. The server sends
`{"conversation": ID}` as each conversation begins, `{"notices": [TEXT, ...]}` on how a file was interpreted,
and `{"error": MESSAGE}`. Closing the socket stops the trial.
"""

import asyncio
from collections.abc import Coroutine, Iterator
from importlib.resources import files
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from erc_services.dashboard.socket_tasks import run_until_first_completed
from erc_services.dashboard.trials import Trial, TrialPool
from erc_services.errors import BusyError
from erc_services.web.messages import WebSocketConnection
from erc_stream.errors import InputError
from erc_stream.media.chunker import AudioChunker
from erc_stream.records.chunks import Chunk
from erc_stream.records.fields import Name, Role
from erc_stream.sources.files import Source, open_source
from erc_stream.sources.input_file import InputFile

_BATCH_CHUNK_COUNT = 10


class _DemoRequest(Struct, tag="demo"):
    pass


class _FileRequest(Struct, tag="file"):
    name: Name
    size: Annotated[int, Meta(ge=0)]
    roles: Annotated[list[Role], Meta(max_length=32)] = []


class _MicrophoneRequest(Struct, tag="microphone"):
    """Mono 16-bit PCM at `rate` Hz follows."""

    rate: Annotated[int, Meta(ge=8_000, le=192_000)]


_REQUEST_DECODER = msgspec.json.Decoder(_DemoRequest | _FileRequest | _MicrophoneRequest)


async def run_trial(socket: WebSocketConnection, trials: TrialPool) -> None:
    """Read one request from `socket`, and run it as a trial of `trials`."""

    async def send_conversation_id(name: str) -> None:
        await socket.ws.send_json({"conversation": name})

    try:
        request = _decode_request(await anext(socket, ""))
        socket.clear_handshake_deadline()
        async with trials.open_trial(send_conversation_id) as trial:
            match request:
                case _DemoRequest():
                    await _run_until_closed(socket, _send_demo_calls(trial))
                case _FileRequest():
                    await _send_upload(request, socket, trial)
                case _MicrophoneRequest():
                    await _send_microphone_audio(request.rate, socket, trial)
    except (InputError, BusyError) as error:
        # Not as a close reason, which is truncated and logged: this one may quote a file.
        await socket.ws.send_json({"error": str(error)})


def _decode_request(message: str | bytes) -> _DemoRequest | _FileRequest | _MicrophoneRequest:
    try:
        request: _DemoRequest | _FileRequest | _MicrophoneRequest = _REQUEST_DECODER.decode(message)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"not a valid request: {error}") from None
    return request


async def _send_demo_calls(trial: Trial) -> None:
    for name in ("calm", "goes-wrong"):
        path = Path(str(files("erc_stream") / "demo_calls" / f"{name}.opus"))
        await _send_source(open_source(path, ["customer", "agent"], name), trial)


async def _send_upload(request: _FileRequest, socket: WebSocketConnection, trial: Trial) -> None:
    max_bytes = trial.limits.max_upload_bytes
    if request.size > max_bytes:
        raise InputError(
            f"{request.name}: is over {max_bytes // 10**6} MB: use `erc-stream analyze --report`"
        )
    file_name = PurePosixPath(request.name).name or "file"
    with TemporaryFile() as file:  # unlinked at once, so that a killed server leaves nothing
        while (remaining_bytes := request.size - file.tell()) > 0:
            block = await anext(socket, None)
            if not isinstance(block, bytes) or len(block) > remaining_bytes:
                raise InputError(f"{file_name}: the upload was interrupted, or was not of the stated size")
            await asyncio.to_thread(file.write, block)
        file.flush()
        source = await asyncio.to_thread(open_source, InputFile(file_name, file=file), request.roles)
        try:
            await _run_until_closed(socket, _send_source(source, trial))
        finally:
            if source.notices and not socket.ws.closed:
                await socket.ws.send_json({"notices": source.notices})


async def _send_microphone_audio(rate: int, socket: WebSocketConnection, trial: Trial) -> None:
    chunker = AudioChunker("microphone", [("speaker", "participant")], rate)
    async for samples in socket:
        if not isinstance(samples, bytes) or len(samples) % 2:
            raise InputError("the microphone's audio must be 16-bit samples")
        for chunk in chunker.add_audio(samples):
            await trial.send_chunk(chunk)
    for chunk in chunker.flush():
        await trial.send_chunk(chunk)
    await trial.end_conversations()


async def _send_source(source: Source, trial: Trial) -> None:
    iterator = iter(source)
    while True:
        chunks, error = await asyncio.to_thread(_read_batch, iterator)
        for chunk in chunks:
            await trial.send_chunk(chunk)
        if error:
            raise error
        if not chunks:
            return


def _read_batch(source: Iterator[Chunk]) -> tuple[list[Chunk], InputError | None]:
    """Return the next chunks of `source`, and the error that followed them, so that it discards none."""
    chunks: list[Chunk] = []
    try:
        chunks.extend(islice(source, _BATCH_CHUNK_COUNT))
    except InputError as error:
        return chunks, error
    return chunks, None


async def _run_until_closed(socket: WebSocketConnection, sender: Coroutine[None, None, None]) -> None:
    """Await `sender`, or cancel it when `socket` closes. Reading the socket also answers its pings."""

    async def wait_closed() -> None:
        async for _ in socket:
            pass

    await run_until_first_completed(sender, wait_closed())
