"""Process a request body of JSON records: a single value, an array, or JSON Lines."""

import codecs
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from erc_services.errors import BusyError
from erc_services.web.errors import log_rejection
from erc_services.web.messages import read_body
from erc_stream.errors import InputError
from erc_stream.records.decoding import translate_decode_errors

MAX_RECORD_COUNT = 1_000


async def process_batch(
    request: web.Request, process_record: Callable[[bytes], Awaitable[str | None]]
) -> web.Response:
    """Pass each record of the body to `process_record`, which may return a warning for the response.

    An invalid record does not affect the others. On a `BusyError`, the response names the record to retry.
    """
    records = split_records(await read_body(request))
    if not 0 < len(records) <= MAX_RECORD_COUNT:
        raise InputError(f"send 1 to {MAX_RECORD_COUNT:,} JSON records in a request")
    rejected: list[dict[str, object]] = []
    warnings: list[dict[str, object]] = []
    for number, record in enumerate(records, 1):
        try:
            if warning := await process_record(record):
                warnings.append({"record": number, "reason": warning})
        except InputError as error:
            rejected.append({"record": number, "reason": str(error)})
        except BusyError as error:
            log_rejection(request, str(error))
            body = _build_response_body(number - 1, rejected, warnings)
            retry = {"retry_from": number, "reason": str(error)}
            return web.json_response(body | retry, status=503, headers={"Retry-After": "1"})
    if rejected:
        log_rejection(request, str(rejected[0]["reason"]))
    body = _build_response_body(len(records), rejected, warnings)
    return web.json_response(body, status=400 if rejected else 202)


def _build_response_body(
    record_count: int, rejected: list[dict[str, object]], warnings: list[dict[str, object]]
) -> dict[str, object]:
    body: dict[str, object] = {"accepted": record_count - len(rejected), "rejected": rejected}
    return body | {"warnings": warnings} if warnings else body


def split_records(body: bytes) -> list[bytes]:
    """Return the undecoded records in `body`. An array is truncated after `MAX_RECORD_COUNT + 1`."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    try:
        with translate_decode_errors("JSON array"):
            if body.startswith(b"["):
                return [
                    bytes(raw)
                    for raw in msgspec.json.decode(body, type=list[msgspec.Raw])[: MAX_RECORD_COUNT + 1]
                ]
            return [bytes(msgspec.json.decode(body, type=msgspec.Raw))]
    except InputError:
        if body.startswith(b"["):
            raise
        return [line for line in body.splitlines() if line.strip()]
