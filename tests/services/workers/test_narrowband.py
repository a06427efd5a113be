"""Telephone audio crosses the segments topic at its own rate."""

import msgspec
import pytest

from erc_services.kafka.serialization import InputRecord
from erc_services.kafka.topics import TopicNames
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.workers.analyse_adapter import AnalyseAdapter
from erc_services.workers.stage_adapter import ConversationJob
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.segments import SAMPLE_RATE
from tests.support.audio import concatenate_audio, create_audio_chunks


@pytest.mark.anyio
async def test_the_analyse_stage_gets_the_same_audio_from_half_the_bytes(segment_stage):
    chunks = list(create_audio_chunks(concatenate_audio(0.5, "sentence", 1), rate=8_000))
    records = [segment_stage.build_chunk(msgspec.to_builtins(chunk)) for chunk in chunks]
    await segment_stage.commit(await segment_stage.add_worker(0), *records)
    (message,) = segment_stage.messages
    embedded_stage, received = SegmentStage(), []
    arrivals = [Arrival(chunk, record.timestamp) for chunk, record in zip(chunks, records, strict=True)]
    ((_, (expected,)),) = embedded_stage([(embedded_stage.create_state("call", 1), arrivals)])

    def record_segments(batch):
        received.extend(segment for _, segments in batch for segment in segments)
        return [(state, []) for state, _ in batch]

    adapter = AnalyseAdapter(record_segments, TopicNames("erc"))
    record = InputRecord("segments", 0, 0, 1.0, b"call", message.value, tuple(message.headers.items()))
    job = ConversationJob(
        "call", AnalyseState(1, "call", 1), ConversationCheckpoint(), [adapter.parse_record(record)]
    )
    adapter.run([job], 1.0)

    assert [(segment.audio, segment.rate) for segment in received] == [(expected.audio, SAMPLE_RATE)]
    assert len(message.value) < 0.51 * len(expected.audio)
