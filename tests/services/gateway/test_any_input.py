"""Any value in any field gives either a rejection with a reason, or valid chunks."""

import logging

import pytest

from erc_stream.records.chunks import validate_chunk
from tests.services.gateway.streams import (
    STREAMS,
    UNUSUAL_VALUES,
    list_field_paths,
    replace_field,
    send_stream,
)

pytestmark = pytest.mark.anyio

UNVALIDATED_FIELDS = {
    "/twilio": set(),
    "/audiohook": set(),
    "/pcm": {"parentCallSid", "type"},
    "/transcripts/amazon?conversation=c": set(),
    "/transcripts/deepgram?conversation=c": {"confidence", "word"},
}


@pytest.mark.parametrize("route", STREAMS)
async def test_an_unusual_value_in_any_field_is_refused_with_a_reason_or_gives_valid_chunks(
    gateway, caplog, route
):
    assert await send_stream(gateway.http, route, STREAMS[route]) is None
    unvalidated_fields = set()
    for path in list_field_paths(STREAMS[route]):
        for value in UNUSUAL_VALUES:
            refusal = await send_stream(gateway.http, route, replace_field(STREAMS[route], path, value))
            await gateway.send_control("c", "end")  # else a pause in this stream would mute the next
            if refusal:
                code, reason = refusal
                assert (code, len(reason) > 10, "xxx" in reason) == (1008, True, False), (path, value, reason)
            elif value == [[]] and isinstance(path[-1], str):  # valid for no field
                unvalidated_fields.add(path[-1])

    assert unvalidated_fields == UNVALIDATED_FIELDS[route]
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
    assert gateway.backend.chunks
    assert all(validate_chunk(chunk) == chunk for chunk in gateway.backend.chunks)
