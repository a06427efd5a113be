"""The analyse stage's Kafka adapter: segments in, events out."""

from collections.abc import Sequence

import msgspec

from erc_services.kafka.serialization import InputRecord, OutputMessage, decode_segment
from erc_services.kafka.topics import TopicNames
from erc_services.workers.stage_adapter import ConversationJob, StageAdapter
from erc_stream.inference.thread_pool import get_worker_count
from erc_stream.media.audio import decode_samples, resample
from erc_stream.pipeline.analyse.delay import report_delay
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.pipeline.analyse.state import STATE_VERSION, AnalyseState
from erc_stream.pipeline.scheduling.costs import estimate_segment_cost
from erc_stream.pipeline.scheduling.scheduler import SchedulingPolicy
from erc_stream.pipeline.stage import Reject
from erc_stream.records.events import Event
from erc_stream.records.segments import SAMPLE_RATE, Segment, UtteranceSegment

_MAX_BATCH_SIZE = 16


class AnalyseAdapter(StageAdapter[AnalyseState, Segment, Event]):
    name = "analyse"
    state_version = STATE_VERSION
    state_type = AnalyseState

    def __init__(self, stage: AnalyseStage, topics: TopicNames) -> None:
        super().__init__(stage, topics.segments, topics.events)
        min_batch_size = min(get_worker_count(), _MAX_BATCH_SIZE)
        self.policy = SchedulingPolicy(min_batch_size=min_batch_size, max_batch_size=_MAX_BATCH_SIZE)

    def decode(self, record: InputRecord) -> tuple[str, Segment]:
        segment = decode_segment(record)
        return segment.conversation, segment

    def estimate_cost(self, item: Segment) -> float:
        return estimate_segment_cost(item)

    def run(
        self, jobs: Sequence[ConversationJob[AnalyseState, Segment]], now: float
    ) -> list[list[Event | Reject]]:
        outputs: list[list[Event | Reject]] = []
        for job in jobs:
            ingest_timestamp = job.inputs[0].record.ingest_timestamp if job.inputs else job.waiting_since
            outputs.append([] if ingest_timestamp is None else [*_report_delay(job, now - ingest_timestamp)])
        results = self.stage([(job.state, [*map(_upsample_audio, job.items)]) for job in jobs])
        for job, events, (state, stage_outputs) in zip(jobs, outputs, results, strict=True):
            job.state = state
            events += stage_outputs
            job.checkpoint.delayed &= not state.ended
            if job.inputs:
                last_record = job.inputs[-1].record
                job.checkpoint.upstream_delay = last_record.timestamp - last_record.ingest_timestamp
            if (
                job.checkpoint.delayed
                and job.caught_up
                and job.checkpoint.upstream_delay < job.delay_threshold / 2
            ):
                events += _report_delay(job, 0.0)
        return outputs

    def encode(self, output: Event, ingest_timestamp: float) -> OutputMessage:
        return OutputMessage(self.sink_topic, output.conversation, msgspec.json.encode(output))

    def is_open(self, state: AnalyseState) -> bool:
        """A state that replaces a lost one opens with its first event: its end may have been lost too."""
        return not state.ended and not (state.lost and state.seq == 0)


def _upsample_audio(segment: Segment) -> Segment:
    if not isinstance(segment, UtteranceSegment) or segment.rate == SAMPLE_RATE:
        return segment
    audio = resample(decode_samples(segment.audio), segment.rate, SAMPLE_RATE).tobytes()
    return msgspec.structs.replace(segment, audio=audio, rate=SAMPLE_RATE)


def _report_delay(job: ConversationJob[AnalyseState, Segment], delay: float) -> list[Event]:
    job.checkpoint.delayed, events = report_delay(
        job.state, job.checkpoint.delayed, delay, job.delay_threshold
    )
    return events
