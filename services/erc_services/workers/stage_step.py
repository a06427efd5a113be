"""Step 2 of a commit: routing each conversation's records, and running the stage on them. No I/O."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace

import msgspec

from erc_services.kafka.serialization import InputRecord, build_dead_letter_message, get_default_partition
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.controls import ControlRecord
from erc_services.state.conversation_hash import StateChange, StoredConversation
from erc_services.state.coordination import TopicStatus
from erc_services.workers.batch import QueueStatus
from erc_services.workers.isolation import IsolatedStage, JobResult
from erc_services.workers.routing import ConversationRouter
from erc_services.workers.stage_adapter import ConversationJob, DecodedRecord, StageAdapter, StageState

_EMPTY_QUEUE = QueueStatus(None, float("inf"))


@dataclass(slots=True)
class ConversationWork[State, Input]:
    """One conversation's part of a batch. If it is empty, only the outbox is published.

    Attributes:
        unsaved_records: The records of earlier batches that the stored state lacks.
        unsaved_result: The state and checkpoint after them. With None they are applied again.
        must_save: Whether to save the state even if the stage has no output.
    """

    partition: int
    records: list[DecodedRecord[Input]] = field(default_factory=list)
    tick: float | None = None
    queue: QueueStatus = _EMPTY_QUEUE
    check_delay: bool = False
    caught_up: bool = False
    is_newly_assigned: bool = False
    unsaved_records: list[DecodedRecord[Input]] = field(default_factory=list)
    unsaved_result: tuple[State, ConversationCheckpoint] | None = None
    must_save: bool = False


@dataclass(slots=True)
class StageOutcome[State, Input]:
    """The result for one conversation.

    Attributes:
        state: None if it has none.
        change: What to save. None if it was idle, or if `unsaved` is set.
        unsaved: The records that were applied without a save, and the checkpoint after them.
    """

    state: State | None
    wrong_partition_records: list[InputRecord]
    postponed: list[InputRecord]
    change: StateChange | None = None
    unsaved: tuple[list[DecodedRecord[Input]], ConversationCheckpoint] | None = None
    rejects: list[tuple[InputRecord, str]] = field(default_factory=list)


class StageStep[State: StageState, Input, Output]:
    """Runs the stage of `adapter`. Rejects go to `rejects_topic`, and `clock` returns the wall-clock time."""

    def __init__(
        self, adapter: StageAdapter[State, Input, Output], rejects_topic: str, clock: Callable[[], float]
    ) -> None:
        self._adapter, self._rejects_topic, self._clock = adapter, rejects_topic, clock
        self._stage = IsolatedStage(adapter, clock)

    def run_stage(
        self,
        work: Mapping[str, ConversationWork[State, Input]],
        current: Mapping[str, StoredConversation],
        topic: TopicStatus,
        sink_partition_count: int,
    ) -> dict[str, StageOutcome[State, Input]]:
        """Apply `work` to the `current` stored conversations, and return each one's outcome."""
        outcomes: dict[str, StageOutcome[State, Input]] = {}
        planned: list[tuple[ConversationJob[State, Input], ConversationRouter[Input]]] = []
        for name, item in work.items():
            stored = current[name]
            if item.unsaved_result:
                (state, checkpoint), was_reset, records = item.unsaved_result, False, item.records
                stored = replace(stored, checkpoint=checkpoint)
            else:
                state, was_reset = self._stage.load_state(name, stored)
                records = item.unsaved_records + item.records
            has_state = bool(stored.state) and not was_reset
            router = ConversationRouter(
                stored, has_state and not state.ended, topic, self._read_control, self._clock()
            )
            router.add_records(records)
            outcomes[name] = StageOutcome(
                state if has_state else None, router.wrong_partition_records, router.postponed
            )
            if job := self._plan_job(name, item, state, router, was_reset or stored.checkpoint.lost):
                job.can_stay_unsaved = _can_stay_unsaved(item, stored, job)
                planned.append((job, router))
        results = self._stage.run_jobs([job for job, _ in planned], current)
        for (job, router), result in zip(planned, results, strict=True):
            name, outcome = job.conversation, outcomes[job.conversation]
            outcome.state, outcome.rejects = result.state, result.rejects
            if not result.serialized_state:
                outcome.unsaved = job.inputs, result.checkpoint
                continue
            home = work[name].partition if router.home is None else router.home
            outcome.change = self._build_change(
                name, current[name], home, router, result, sink_partition_count
            )
        return outcomes

    def _plan_job(
        self,
        name: str,
        work: ConversationWork[State, Input],
        state: State,
        router: ConversationRouter[Input],
        is_lost: bool,
    ) -> ConversationJob[State, Input] | None:
        """Return None if the stage need not run for the conversation."""
        is_home = router.home == work.partition or (router.home is None and is_lost)
        tick = work.tick if is_home and not router.postponed else None
        if tick is not None:
            router.add_tick(tick)
        elif is_lost and work.is_newly_assigned:  # emits `state_reset` even if no further record arrives
            tick = self._clock()
        job = ConversationJob(
            name, state, router.checkpoint, router.inputs, tick, delay_threshold=work.queue.delay_threshold
        )
        job.caught_up = work.caught_up and not router.postponed
        next_record = work.queue.next_record
        if (
            work.check_delay
            and next_record
            and not (state.ended or router.checkpoint.has_applied(next_record))
        ):
            job.waiting_since = (
                next_record.ingest_timestamp if router.home in (None, next_record.partition) else None
            )
        can_clear_delay = is_home and router.checkpoint.delayed and job.caught_up
        is_idle = not job.inputs and tick is None and job.waiting_since is None and not can_clear_delay
        if work.unsaved_result:
            job.unsaved_inputs = work.unsaved_records
        return None if is_idle and not work.unsaved_result else job

    def _build_change(
        self,
        name: str,
        base: StoredConversation,
        home: int,
        router: ConversationRouter[Input],
        result: JobResult[State],
        sink_partition_count: int,
    ) -> StateChange:
        checkpoint = copy(result.checkpoint)
        if checkpoint.sink_partition is None:
            checkpoint.sink_partition = get_default_partition(name, sink_partition_count)
        messages = [
            msgspec.structs.replace(item, partition=checkpoint.sink_partition) for item in result.messages
        ]
        messages += [
            build_dead_letter_message(self._rejects_topic, record, reason, name)
            for record, reason in result.rejects
        ]
        return StateChange(
            base,
            home,
            checkpoint,
            result.serialized_state,
            result.buffers,
            messages,
            paused=self._adapter.is_paused(result.state),
            ended=result.state.ended,
            controls=tuple(router.controls),
        )

    def _read_control(self, control: ControlRecord) -> DecodedRecord[Input]:
        return self._adapter.parse_record(control.build_record(self._adapter.source_topic))


def _can_stay_unsaved[State: StageState, Input](
    work: ConversationWork[State, Input], stored: StoredConversation, job: ConversationJob[State, Input]
) -> bool:
    """Whether `job` only continues an open conversation with media, so that no other worker needs it."""
    return not (
        work.must_save
        or work.check_delay
        or work.tick is not None
        or not job.inputs
        or stored.controls
        or stored.paused  # only a write reveals a `resume` from another partition
        or stored.checkpoint.provisional
        or any(decoded.control for decoded in work.records)
    )
