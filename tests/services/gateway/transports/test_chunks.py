import asyncio
import json

import pytest

from tests.services.gateway.clients import run_gateway

pytestmark = pytest.mark.anyio


def make_text_chunk(text, conversation="c-481"):
    return {"type": "text", "conversation": conversation, "text": text}


def format_json_lines(*records):
    return "\n".join(record if isinstance(record, str) else json.dumps(record) for record in records)


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(make_text_chunk("Hello"), indent=2),
        json.dumps([make_text_chunk("Hello")], indent=2),
        "\ufeff" + format_json_lines("", make_text_chunk("Hello"), "", "").replace("\n", "\r\n"),
    ],
)
async def test_a_body_is_one_chunk_an_array_or_lines(gateway, body):
    assert await gateway.post("/chunks", data=body) == (202, {"accepted": 1, "rejected": []})
    assert gateway.get_texts() == ["Hello"]


async def test_an_invalid_chunk_is_reported_and_the_others_are_forwarded(gateway):
    body = format_json_lines(
        make_text_chunk("One"),
        "card 4111",
        make_text_chunk("Two") | {"role": "4111"},
        make_text_chunk("Three"),
    )
    status, response_body = await gateway.post("/chunks", data=body)

    assert (
        status,
        response_body["accepted"],
        [rejection["record"] for rejection in response_body["rejected"]],
    ) == (400, 2, [2, 3])
    assert "4111" not in str(response_body)
    assert gateway.get_texts() == ["One", "Three"]


@pytest.mark.parametrize("body", [b"", b"[", b"[" * 100_000, b"{}\n" * 1_001, b"\xff\xfe"], ids=range(5))
async def test_a_body_that_is_not_a_valid_batch_is_refused(gateway, body):
    assert (await gateway.post("/chunks", data=body))[0] == 400


async def test_paused_input_is_dropped_and_input_after_the_end_is_rejected(gateway):
    pause, resume, end = ({"type": kind, "conversation": "c-481"} for kind in ("pause", "resume", "end"))
    status, response_body = await gateway.post(
        "/chunks",
        json=[
            make_text_chunk("Before"),
            pause,
            make_text_chunk("4111"),
            resume,
            make_text_chunk("After"),
            end,
            end,
            make_text_chunk("Late"),
        ],
    )

    assert gateway.get_chunk_types() == ["text", "pause", "resume", "text", "end"]
    assert (status, response_body["rejected"]) == (
        400,
        [{"record": 8, "reason": "late: the conversation has ended"}],
    )


async def test_control_reaches_a_call_that_passes_through_another_gateway(gateway):
    for action in "resume", "end":
        await gateway.send_control(f"{action}%2F1", action)

    assert [chunk.conversation for chunk in gateway.backend.chunks] == ["resume/1", "end/1"]


async def test_open_calls_are_limited_and_idle_ones_time_out(clock):
    async with run_gateway(max_calls=2, clock=clock) as gateway:
        status, response_body = await gateway.post(
            "/chunks", json=[make_text_chunk("Hi", name) for name in "abca"]
        )
        assert (status, response_body["accepted"], response_body["retry_from"]) == (503, 2, 3)
        clock.advance(601)
        async with asyncio.timeout(60):
            while (await gateway.post("/chunks", json=make_text_chunk("Hi", "c")))[0] == 503:
                await asyncio.sleep(0.05)
        assert [chunk.conversation for chunk in gateway.backend.chunks] == ["a", "b", "c"]
