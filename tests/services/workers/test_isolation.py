import msgspec
import pytest

from erc_services.errors import NewerFormatError
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topics import TopicNames
from erc_services.workers.segment_adapter import SegmentAdapter
from erc_stream.errors import ModelError
from tests.services.workers.in_process import InProcessStage

pytestmark = pytest.mark.anyio
PAUSE, RESUME = {"type": "pause"}, {"type": "resume"}


class FailingAdapter(SegmentAdapter):
    """Raises `error` in `step` for a chunk with the tag `fail`."""

    def __init__(self, step, error):
        super().__init__(KafkaCluster.parse("unused"), TopicNames("erc"), 600)
        self.step, self.error = step, error

    def decode(self, record):
        conversation, arrival = super().decode(record)
        self._raise_if("decode", arrival.chunk.tags)
        return conversation, arrival

    def run(self, jobs, now):
        outputs = super().run(jobs, now)
        for item in (item for job in jobs for item in job.items):
            self._raise_if("run", item.chunk.tags)
        return outputs

    def encode(self, output, ingest_timestamp):
        self._raise_if("encode", output.tags)
        message = super().encode(output, ingest_timestamp)
        return (
            msgspec.structs.replace(message, value=bytes(1 << 20))
            if self.step == "size" and output.tags
            else message
        )

    def serialize_state(self, state):
        self._raise_if("pack", state.tags)
        return super().serialize_state(state)

    def _raise_if(self, step, tags):
        if step == self.step and tags:
            raise self.error("swordfish")


@pytest.mark.parametrize("step", ["decode", "run", "encode", "pack", "size"])
async def test_a_failure_rejects_one_record_and_names_its_conversation(redis_client, step):
    stage = InProcessStage(redis_client, FailingAdapter(step, OverflowError))
    failing = {"type": "text", "text": "Fails.", "tags": {"fail": True}}
    records = [stage.build_chunk(chunk) for chunk in ("Before.", failing, "After.")]
    await stage.commit(await stage.add_worker(0), *records, stage.build_chunk("Other.", conversation="other"))

    assert stage.summarize_outputs() == ["Before.", "After."]
    assert stage.summarize_outputs("other") == ["Other."]
    ((conversation, offset, reason),) = [
        (r["conversation"], r["offset"], r["reason"]) for r in stage.get_rejects()
    ]
    assert (conversation, offset) == ("call", 1)
    assert "swordfish" not in reason


@pytest.mark.parametrize("step", ["decode", "run", "pack"])
async def test_a_pause_that_fails_still_pauses(redis_client, step):
    stage = InProcessStage(redis_client, FailingAdapter(step, OverflowError))
    chunks = "Before.", PAUSE | {"tags": {"fail": True}}, "Secret.", RESUME, "After."
    await stage.commit(await stage.add_worker(0), *map(stage.build_chunk, chunks))

    assert stage.summarize_outputs()[-3:] == ["paused", "resumed", "After."]
    assert "Secret." not in stage.summarize_outputs()


async def test_a_tag_beyond_64_bits_is_applied_or_rejected(segment_stage):
    stage = segment_stage
    chunk = {"type": "text", "text": "SIM.", "tags": {"iccid": 89014103211118510720}}
    await stage.commit(await stage.add_worker(0), stage.build_chunk(chunk), stage.build_chunk("Next."))

    assert len(stage.get_outputs()) + len(stage.get_rejects()) == 2
    assert stage.summarize_outputs()[-1] == "Next."


async def test_a_model_error_stops_the_commit_and_leaves_the_record_to_another_worker(redis_client):
    stage = InProcessStage(redis_client, FailingAdapter("run", ModelError))
    record = stage.build_chunk({"type": "text", "text": "Hello.", "tags": {"fail": True}})
    with pytest.raises(ModelError):
        await stage.commit(await stage.add_worker(0), record)
    assert stage.messages == []

    stage.adapter.step = None
    await stage.commit(await stage.add_worker(0), record)
    assert stage.summarize_outputs() == ["Hello."]


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize(
    ("field", "value"), [("state", b"\xc1"), ("state", None), ("ledger", b"\xc1"), ("outbox:1", b"\xc1")]
)
async def test_unreadable_state_resets_one_conversation_and_keeps_its_pause(
    segment_stage, field, value, paused
):
    stage = segment_stage
    records = [
        stage.build_chunk("Other.", conversation="other"),
        stage.build_chunk(PAUSE if paused else "Hello."),
    ]
    await stage.commit(await stage.add_worker(0), *records)
    await stage.overwrite_field(field, value)
    stage.now += 1
    records = [stage.build_chunk("Next.", conversation=name) for name in ("call", "other")]
    await stage.commit(await stage.add_worker(0), *records)

    assert stage.summarize_outputs()[1:] == ["state_reset", "paused" if paused else "Next."]
    assert stage.get_outputs()[0]["epoch"] < stage.get_outputs()[1]["epoch"]
    assert stage.summarize_outputs("other") == ["Other.", "Next."]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"version": 1, "conversation": "call", "tracks": 7}, "Next."),
        ({"version": 1, "conversation": "call", "tracks": 7, "paused": True}, "paused"),
        ("neither paused nor open", "paused"),
    ],
)
async def test_unreadable_state_of_format_1_is_paused_unless_it_says_otherwise(
    segment_stage, state, expected
):
    stage = segment_stage
    await stage.commit(await stage.add_worker(0), stage.build_chunk("Hello."))
    await stage.overwrite_field("paused", None)
    await stage.overwrite_field("state", msgspec.msgpack.encode(state))
    await stage.commit(await stage.add_worker(0), stage.build_chunk("Next."))

    assert stage.summarize_outputs() == ["Hello.", "state_reset", expected]


async def test_a_newer_state_is_not_reset(segment_stage):
    stage = segment_stage
    await stage.commit(await stage.add_worker(0), stage.build_chunk("Hello."))
    await stage.overwrite_field("state", msgspec.msgpack.encode({"version": 999, "conversation": "call"}))

    with pytest.raises(NewerFormatError):
        await stage.add_worker(0)
