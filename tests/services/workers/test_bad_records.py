import json
import signal

import pytest

from erc_stream import VideoChunk
from tests.services.gateway.clients import TwilioClient, receive_close_frame
from tests.services.workers.deployment import wait_until
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks
from tests.support.output_filters import normalize_words

SECRET = "my secret is swordfish"


def encode_text_chunk(conversation, **fields):
    return json.dumps({"type": "text", "conversation": conversation, "text": SECRET} | fields)


BAD_CHUNKS = {
    "not JSON": (lambda name: (name, SECRET), "not a valid chunk"),
    "not UTF-8": (lambda name: (name, encode_text_chunk(name).encode().replace(b"sword", b"\xff")), "UTF-8"),
    "empty": (lambda name: (name, None), "not a valid chunk"),
    "unknown role": (lambda name: (name, encode_text_chunk(name, role=SECRET)), "`$.role`"),
    "oversized": (lambda name: (name, encode_text_chunk(name, padding="x" * (2 << 20))), "too large"),
    "no key": (lambda name: (None, encode_text_chunk(name)), "wrong key"),
    "other key": (lambda name: (SECRET, encode_text_chunk(name)), "wrong key"),
}


def wait_for_reject(deployment, send_records):
    """Return the reject that `send_records` causes, after asserting that it leaks no content."""
    before = len(deployment.get_rejects())
    send_records()
    (reject,) = wait_until(lambda: deployment.get_rejects()[before:])
    assert "swordfish" not in json.dumps(reject) + deployment.workers[0].log_path.read_text()
    return reject


@pytest.mark.parametrize("case_name", BAD_CHUNKS)
def test_a_bad_chunk_is_rejected_and_adjacent_chunks_are_processed(shared_deployment, case_name):
    build_record, reason = BAD_CHUNKS[case_name]
    # With compression, an oversized record passes the broker's size limit.
    producer = shared_deployment.make_producer(**{"compression.type": "zstd", "message.max.bytes": 4 << 20})
    delivery_reports = []

    def send_records():
        for key, value in (
            (case_name, encode_text_chunk(case_name, text="Before.")),
            build_record(case_name),
            (case_name, encode_text_chunk(case_name, text="After.")),
        ):
            producer.produce(
                f"{shared_deployment.prefix}.chunks",
                value,
                key,
                on_delivery=lambda _, m: delivery_reports.append(m),
            )
            producer.flush()

    reject = wait_for_reject(shared_deployment, send_records)
    shared_deployment.wait_for_text([case_name], "After.")

    assert shared_deployment.get_turn_texts(case_name) == ["Before.", "After."]
    assert reason in reject["reason"]
    assert (reject["partition"], reject["offset"]) == (
        delivery_reports[1].partition(),
        delivery_reports[1].offset(),
    )


def test_a_bad_segment_is_rejected(shared_deployment):
    reject = wait_for_reject(
        shared_deployment, lambda: shared_deployment.produce("segmented", SECRET, topic="segments")
    )
    shared_deployment.send_text_and_wait(["segmented"], "Still here.")

    assert (reject["topic"], reject["reason"]) == (
        f"{shared_deployment.prefix}.segments",
        "not a valid segment",
    )


def test_a_chunk_after_the_end_is_late(shared_deployment):
    shared_deployment.send_text_and_wait(["over"], "Goodbye.")
    shared_deployment.end_conversations("over")
    reject = wait_for_reject(shared_deployment, lambda: shared_deployment.send("over", SECRET))

    assert reject["conversation"] == "over"
    assert reject["reason"].startswith("late")
    assert shared_deployment.get_events("over")[-1]["type"] == "summary"


@pytest.mark.parametrize("partition", [0, 1])
def test_a_conversation_may_use_any_partition_but_only_one(shared_deployment, partition):
    name = f"on-{partition}"
    shared_deployment.send(name, "First.", partition=partition)
    shared_deployment.wait_for_text([name], "First.")
    reject = wait_for_reject(
        shared_deployment, lambda: shared_deployment.send(name, SECRET, partition=1 - partition)
    )
    shared_deployment.send(name, "Second.", partition=partition)
    shared_deployment.wait_for_text([name], "Second.")

    assert "murmur2" in reject["reason"]
    assert shared_deployment.get_turn_texts(name) == ["First.", "Second."]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4"])
def test_compressed_records_are_read(shared_deployment, codec):
    producer = shared_deployment.make_producer(**{"compression.type": codec})
    producer.produce(
        f"{shared_deployment.prefix}.chunks",
        encode_text_chunk(codec, text="Squeezed.", padding="x" * 9_000),
        codec,
    )
    producer.flush()

    assert wait_until(lambda: shared_deployment.get_turn_texts(codec)) == ["Squeezed."]


def test_offset_gaps_from_transaction_markers_are_not_reported_as_loss(shared_deployment):
    producer = shared_deployment.make_producer(**{"transactional.id": shared_deployment.prefix})
    producer.init_transactions()
    for turn_text in "One.", "Two.":
        producer.begin_transaction()
        producer.produce(
            f"{shared_deployment.prefix}.chunks", encode_text_chunk("gaps", text=turn_text), "gaps"
        )
        producer.commit_transaction()
    shared_deployment.wait_for_text(["gaps"], "Two.")

    assert shared_deployment.get_turn_texts("gaps") == ["One.", "Two."]


def test_a_bad_image_is_rejected_while_early_text_waits_in_redis_for_its_audio(shared_deployment):
    first, *rest = create_audio_chunks(
        add_noise(concatenate_audio(0.2, "reply", 0.2)), transcribe=False, rate=8_000, encoding="mulaw"
    )
    early = {"type": "text", "speaker": "caller", "text": "Early.", "start": 0.2, "end": 3.4}
    text_without_audio = early | {"text": "Unheard.", "start": 9.0, "end": 9.5}
    image = VideoChunk(conversation="media", speaker="caller", start=0, data=SECRET.encode())
    reject = wait_for_reject(shared_deployment, lambda: shared_deployment.send("media", first, early, image))
    assert "not a whole JPEG or PNG" in reject["reason"]
    shared_deployment.send("media", *rest, text_without_audio)
    wait_until(lambda: shared_deployment.get_turn_texts("media") == ["Early.", "Unheard."])


@pytest.mark.anyio
async def test_the_gateway_refuses_an_invalid_stream_and_forwards_a_valid_one(shared_deployment):
    async with shared_deployment.run_gateway(signal.SIGTERM) as http:
        valid_client = await TwilioClient.start(http, "phoned", inbound_role="customer")
        invalid_client = await TwilioClient.start(http, "garbled")
        await invalid_client.ws.send_str("{")
        assert (await receive_close_frame(invalid_client.ws))[0] == 1008
        audio_chunks = create_audio_chunks(concatenate_audio(0.5, "sentence"), rate=8_000, encoding="mulaw")
        await valid_client.send_audio(inbound=b"".join(chunk.data for chunk in audio_chunks))
        await valid_client.stop()
    wait_until(lambda: shared_deployment.get_events("phoned", "summary"))

    assert list(map(normalize_words, shared_deployment.get_turn_texts("phoned"))) == [
        "i was charged twice for the same order last week"
    ]
    assert shared_deployment.get_events("phoned", "emotion")[0]["role"] == "customer"
    assert shared_deployment.get_events("garbled") == []
