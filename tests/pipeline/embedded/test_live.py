"""The live loops on a simulated clock. The analyse stage is scripted: it only takes time."""

from collections import defaultdict, deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import batched, chain
from math import inf
from threading import Barrier, Event

import pytest

from erc_stream import EndChunk, ModelError, PauseChunk, ResumeChunk, StatusEvent, TextChunk, TurnEvent
from erc_stream.inference.thread_pool import get_worker_count
from erc_stream.models.asr.recognizer import Transcription
from erc_stream.pipeline.analyse.events import build_status_event
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.pipeline.embedded.analyse_loop import AnalyseLoop
from erc_stream.pipeline.embedded.analyse_runner import AnalyseRunner
from erc_stream.pipeline.embedded.chunk_queue import ChunkQueue
from erc_stream.pipeline.embedded.conversation_record import ConversationRecord
from erc_stream.pipeline.embedded.segment_loop import SegmentLoop
from erc_stream.pipeline.embedded.segment_queue import SegmentQueue
from erc_stream.pipeline.embedded.segment_runner import SegmentRunner
from erc_stream.pipeline.scheduling.costs import estimate_segment_cost
from erc_stream.pipeline.scheduling.overload import QueueLimits
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.segments import EndSegment, SilenceSegment, StatusSegment, UtteranceSegment
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks
from tests.support.models import create_predictor
from tests.support.output_filters import filter_by_type

TEXT = "word " * 100  # 3 cost units
TURN_INTERVAL_SECONDS = 3.0
CAPACITY = 20  # calls, each at 1 cost unit per second


@dataclass
class AnalysedUtterance:
    conversation: str
    start: float
    text: str


class InlineExecutor(Executor):
    def submit(self, function):
        future = Future()
        future.set_result(function())
        return future


class Simulation:
    """It is also the clock and the analyse stage. `outputs` has each conversation's (time, output)."""

    def __init__(self, limits=None, idle_timeout=600, restored=()):
        self.now, self.max_backlog_bytes = 1.0, 0
        self.outputs, self.skipped, self.errors = defaultdict(list), [], []
        self.limits = limits or QueueLimits()
        self.segments = SegmentQueue(self.limits, clock=lambda: self.now)
        self.chunks = ChunkQueue(self.segments.is_blocked, lambda: self.now)
        segment = SegmentRunner(
            SegmentStage(idle_timeout, silero_vad=object()), self.get_epoch, self.errors.append
        )
        analyse = AnalyseRunner(lambda segments: self, self.get_epoch, self.errors.append)
        self.segment_loop = SegmentLoop(self.chunks, segment, self.put_segments)
        self.analyse_loop = AnalyseLoop(
            self.segments, analyse, self.segment_loop.get_backlogs, 5, executor=InlineExecutor()
        )
        self.segment_loop.restore_conversations(restored, self.now)

    def put_segments(self, segments, speculative):
        self.segments.put_segments(segments)
        if self.limits.allows_skipping(self.chunks.size_bytes):
            self.skipped += self.segments.skip_excess_utterances()

    def get_epoch(self):
        return round(self.now * 1_000)

    def build_outputs(self, results):
        return results

    def run_models(self, batch, speculative, is_whole_call):
        return [
            (state, [self.analyse_segment(state, segment) for segment in segments])
            for state, segments in batch
        ]

    def analyse_segment(self, state, segment):
        self.now += estimate_segment_cost(segment) / CAPACITY
        state.ended = isinstance(segment, EndSegment)
        if isinstance(segment, StatusSegment):
            return build_status_event(state, segment.code, segment.message)
        if isinstance(segment, UtteranceSegment):
            return AnalysedUtterance(state.conversation, segment.start, segment.text)
        return segment

    def run(self, arrivals, end_time):
        pending = deque(sorted(arrivals, key=lambda arrival: arrival[0]))
        while self.now < end_time:
            now = self.now
            while pending and pending[0][0] <= now:
                self.now, chunk = pending.popleft()
                self.chunks.put_chunk(chunk)
            self.now = now
            while True:  # the segment stage takes no time, and stops when it is idle or blocked
                before = self.chunks.size_bytes, len(self.skipped)
                self.segment_loop.run_step(0)
                if before == (self.chunks.size_bytes, len(self.skipped)):
                    break
            segment_bytes = sum(backlog.size_bytes for backlog in self.segments.get_backlogs().values())
            self.max_backlog_bytes = max(self.max_backlog_bytes, segment_bytes + self.chunks.size_bytes)
            for output in chain.from_iterable(self.analyse_loop.run_step(0)):
                self.outputs[output.conversation].append((self.now, output))
            self.now = max(self.now, now + 0.1)
        return self

    def get_turns(self, name):
        return [
            (time, output) for time, output in self.outputs[name] if isinstance(output, AnalysedUtterance)
        ]

    def get_statuses(self, name, code):
        return [(time, output) for time, output in self.outputs[name] if getattr(output, "code", "") == code]

    def summarize_outputs(self, name):
        return [
            output.code if isinstance(output, StatusEvent) else getattr(output, "text", "end")
            for _, output in self.outputs[name]
        ]


def build_turn(name, time, text=TEXT):
    """A turn whose `start` is its arrival time."""
    return time, TextChunk(conversation=name, text=text, start=time, end=time)


def generate_calls(call_count, seconds):
    return [
        build_turn(f"c{index}", round(1 + TURN_INTERVAL_SECONDS * (turn + index / call_count), 3))
        for index in range(call_count)
        for turn in range(int(seconds / TURN_INTERVAL_SECONDS))
    ]


def test_at_twice_capacity_calls_stay_on_time_or_are_marked_within_5_s_with_their_true_delay():
    simulation = Simulation().run(generate_calls(2 * CAPACITY, 60), end_time=150)

    on_time_count = 0
    for name in (f"c{index}" for index in range(2 * CAPACITY)):
        turns, statuses = simulation.get_turns(name), simulation.get_statuses(name, "delayed")
        assert len(turns) == 20
        on_time_count += all(time - turn.start < 2 for time, turn in turns)
        if late := [turn.start for time, turn in turns if time - turn.start > 2.5]:
            assert statuses[0][0] <= late[0] + 5
            assert simulation.get_statuses(name, "caught_up")[-1][0] >= statuses[-1][0]
            true_delay = max(time - turn.start for time, turn in turns)
            assert (
                0.85 * true_delay - 2.5 <= max(status.seconds for _, status in statuses) <= true_delay + 0.1
            )
    assert on_time_count >= 0.4 * 2 * CAPACITY


def test_a_flood_delays_no_other_call_and_is_analysed_whole_at_the_memory_bound():
    limits = QueueLimits(chunk_bytes=200_000, segment_bytes=20_000, bulk_segment_bytes=30_000)
    flood = [build_turn("flood", 1 + index / 100) for index in range(180)]
    simulation = Simulation(limits).run([*flood, build_turn("other", 5)], end_time=40)

    [(time, _)] = simulation.get_turns("other")
    assert time - 5 < 1
    assert len(simulation.get_turns("flood")) == len(flood)
    assert simulation.skipped == []


def test_at_the_memory_bound_only_deferred_calls_lose_turns_and_each_loss_is_a_status():
    limits = QueueLimits(chunk_bytes=100_000, segment_bytes=250_000)
    simulation = Simulation(limits).run(generate_calls(2 * CAPACITY, 60), end_time=120)

    assert simulation.skipped
    assert simulation.max_backlog_bytes <= 350_000
    whole_count = 0
    for name in (f"c{index}" for index in range(2 * CAPACITY)):
        skipped = simulation.get_statuses(name, "analysis_skipped")
        assert len(skipped) == simulation.skipped.count(name) == 20 - len(simulation.get_turns(name))
        whole_count += not skipped
        assert not skipped or simulation.get_statuses(name, "delayed")
    assert whole_count >= 0.4 * 2 * CAPACITY


def test_a_pause_outlasts_the_idle_timeout_and_the_late_window():
    simulation = Simulation(idle_timeout=10).run([(1, PauseChunk(conversation="c"))], end_time=20)
    simulation.now = 5_000
    arrivals = [
        build_turn("c", 5_001, "secret"),
        (5_002, ResumeChunk(conversation="c")),
        build_turn("c", 5_003, "public"),
    ]

    assert simulation.run(arrivals, end_time=5_005).summarize_outputs("c") == [
        *("paused", "timed_out", "end"),
        *("state_reset", "paused", "resumed", "public"),
    ]


def test_restored_conversations_say_that_their_past_is_missing_and_keep_their_pause():
    restored = [
        ConversationRecord(conversation="silent", open_alerts=["upset"]),
        ConversationRecord(conversation="paused", paused=True),
        ConversationRecord(conversation="timed out", paused=True, ended=True),
        ConversationRecord(conversation="ended", ended=True, late_until=1),
    ]
    simulation = Simulation(restored=restored).run([], end_time=2)
    assert simulation.summarize_outputs("timed out") == []
    simulation.run([build_turn(name, 3, "secret") for name in ("paused", "timed out")], end_time=5)

    [(_, reset)] = simulation.outputs["silent"]
    assert (reset.code, reset.message.endswith("upset")) == ("state_reset", True)
    assert (
        simulation.summarize_outputs("paused")
        == simulation.summarize_outputs("timed out")
        == ["state_reset", "paused"]
    )
    assert simulation.summarize_outputs("ended") == ["state_reset", "input_incomplete", "end"]


def test_a_backlog_of_chunks_does_not_time_out():
    simulation = Simulation(idle_timeout=10)
    for time, chunk in [
        *(build_turn("c", time, "turn") for time in range(1, 200, 5)),
        (200, EndChunk(conversation="c")),
    ]:
        simulation.now = time
        simulation.chunks.put_chunk(chunk)
    simulation.now = 500

    assert "timed_out" not in simulation.run([], end_time=510).summarize_outputs("c")
    assert len(simulation.get_turns("c")) == 40


class BlockingRecognizer:
    """Advances the clock by 7 s, and blocks until `released` is set."""

    def __init__(self):
        self.now, self.released = 1.0, Event()

    def transcribe(self, requests):
        self.now += 7
        assert self.released.wait(60)
        return [Transcription("Where is my order?") for _ in requests]


@pytest.fixture
def blocking_recognizer():
    recognizer = BlockingRecognizer()
    yield recognizer
    recognizer.released.set()


def build_utterance(conversation, number=1, audio=bytes(3_200)):
    fields = {"speaker": "caller", "role": "customer", "start": number, "end": number + 1, "audio": audio}
    return UtteranceSegment(conversation=conversation, epoch=1, number=number, **fields)


def start_blocked_batch(recognizer, stall_timeout):
    """Return the events of the real stage on a batch from "running", while "waiting" has a queued chunk."""
    stage = AnalyseStage(create_predictor(), FeatureExtractor(recognizer))
    segments = SegmentQueue(QueueLimits(), clock=lambda: recognizer.now)
    chunks = ChunkQueue(segments.is_blocked, lambda: recognizer.now)
    runner = AnalyseRunner(lambda segments: stage, lambda: 1, pytest.fail)
    segments.put_segments([(build_utterance("running"), 1.0)])
    chunks.put_chunk(TextChunk(conversation="waiting", text="Hello."))
    return chain.from_iterable(AnalyseLoop(segments, runner, chunks.get_backlogs, 5, stall_timeout).run())


def test_waiting_and_running_calls_are_marked_while_a_model_blocks(blocking_recognizer):
    events = start_blocked_batch(blocking_recognizer, inf)
    statuses = [next(events), next(events)]
    blocking_recognizer.released.set()

    assert [(status.conversation, status.code, status.seconds, status.seq) for status in statuses] == [
        ("waiting", "delayed", 7, 1),
        ("running", "delayed", 7, 1),
    ]
    turn, emotion = next(events), next(events)
    assert (turn.conversation, turn.text, turn.seq, emotion.seq) == ("running", "Where is my order?", 2, 3)


def test_a_hung_model_raises_after_the_stall_timeout_and_the_delay_statuses(blocking_recognizer):
    events = []
    with pytest.raises(ModelError, match="did not finish a batch within 6 s"):
        events.extend(start_blocked_batch(blocking_recognizer, 6))
    assert [event.code for event in events] == ["delayed", "delayed"]


class CountingRecognizer:
    def __init__(self, on_transcribe=lambda: None):
        self.call_count, self._on_transcribe = 0, on_transcribe

    def transcribe(self, requests):
        self.call_count += 1
        self._on_transcribe()
        return [Transcription(f"I sent {len(request.samples)} samples.") for request in requests]


def create_analyse_loop(recognizer, concurrency=1, executor=None, clock=lambda: 1.0):
    """Return the loop, its queue and its runner, with the real stage."""
    stage = AnalyseStage(create_predictor(), FeatureExtractor(recognizer), redact=False)
    queue = SegmentQueue(QueueLimits(), concurrency, clock)
    runner = AnalyseRunner(lambda segments: stage, lambda: 1, pytest.fail)
    return AnalyseLoop(queue, runner, dict, 5, executor=executor), queue, runner


def run_step(loop):
    return list(chain.from_iterable(loop.run_step(0)))


def test_the_thread_pool_and_speculation_are_used_only_while_the_utilization_is_low(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    worker_counts, now = [], 1.0

    def record_transcription():
        nonlocal now
        now += 1
        worker_counts.append(get_worker_count())

    recognizer = CountingRecognizer(record_transcription)
    loop, queue, _ = create_analyse_loop(recognizer, 2, InlineExecutor(), lambda: now)
    for name in "abcdefgh":
        queue.put_segments([(build_utterance(name), now)])
        run_step(loop)
    queue.put_segments([], [build_utterance("a", 2)])
    run_step(loop)
    assert worker_counts == [2] * 6 + [1] * 2

    now += 5
    run_step(loop)
    assert worker_counts[8:] == [2]


def test_two_conversations_run_at_once_and_one_conversation_stays_in_order():
    barrier = Barrier(2, timeout=60)
    loop, queue, _ = create_analyse_loop(CountingRecognizer(barrier.wait), concurrency=2)
    events = []
    for name, number in ("a", 1), ("a", 2), ("b", 1), ("b", 2):
        queue.put_segments([(build_utterance(name, number), 1.0)])
        events += run_step(loop)
    queue.close()
    events += chain.from_iterable(loop.run())

    for name in "ab":
        own_events = [event for event in events if event.conversation == name]
        assert [event.seq for event in own_events] == list(range(1, len(own_events) + 1))
        assert [turn.start for turn in filter_by_type(TurnEvent, own_events)] == [1, 2]


@pytest.mark.parametrize(
    ("change", "expected_call_count"),
    [("none", 1), ("audio", 2), ("status", 1), ("delay", 1), ("silence", 1)],
)
def test_a_speculation_changes_no_event(change, expected_call_count):
    status = StatusSegment(conversation="c", epoch=1, number=1, code="audio_lost", message="lost")
    silence = SilenceSegment(conversation="c", epoch=1, number=1, start=0, end=1)
    segments = {
        "audio": [build_utterance("c", audio=bytes(6_400))],
        "status": [status, build_utterance("c", 2)],
        "silence": [silence, build_utterance("c", 2)],  # it gives no event, and fills the gap in the numbers
    }.get(change, [build_utterance("c")])
    results = []
    for speculative in [], [build_utterance("c", 2 if change == "silence" else 1)]:
        recognizer = CountingRecognizer()
        loop, queue, runner = create_analyse_loop(recognizer, executor=InlineExecutor())
        queue.put_segments([], speculative)
        events = run_step(loop)
        events += runner.report_delay("c", 9, 5) if change == "delay" else []
        for segment in [*segments, EndSegment(conversation="c", epoch=1, number=len(segments) + 1)]:
            queue.put_segments([(segment, 1.0)])
            events += run_step(loop)
        results.append(events)

    assert results[0] == results[1]
    assert len(filter_by_type(TurnEvent, events)) == 1
    assert recognizer.call_count == expected_call_count


@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_an_utterance_is_peeked_once_whichever_chunk_of_a_batch_completes_its_padding(batch_size):
    chunks = create_audio_chunks(add_noise(concatenate_audio(1, "reply", 1)))
    for first_index in range(batch_size):
        runner, segments, peeked = SegmentRunner(SegmentStage(), lambda: 1, pytest.fail, 1), [], []
        for batch in batched(chunks[first_index:], batch_size, strict=False):
            segments += runner.apply_arrivals([list(map(Arrival, batch))])
            peeked += runner.peek_utterances(batch)

        assert [peeked.count(segment) for segment in segments] == [1]


def test_statuses_are_published_while_the_models_load_and_utterances_wait():
    loaded = Event()
    loop, queue, _ = create_analyse_loop(CountingRecognizer())
    loop.start_loading(lambda: loaded.wait(60))
    status = StatusSegment(conversation="restored", epoch=1, number=1, code="state_reset", message="reset")
    queue.put_segments([(build_utterance("new"), -6.0), (status, 1.0)])
    queue.close()
    events = chain.from_iterable(loop.run())

    assert [next(events).code for _ in range(2)] == ["delayed", "state_reset"]
    loaded.set()
    assert [turn.conversation for turn in filter_by_type(TurnEvent, list(events))] == ["new"]
