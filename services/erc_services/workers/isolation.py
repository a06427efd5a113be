"""Running a stage so that a failure affects one record or one conversation's state, never the batch.

`ModelError` and `NewerFormatError` are not caught: the worker stops, and another can do the work.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from erc_services.errors import NewerFormatError
from erc_services.kafka.serialization import MAX_VALUE_BYTES, InputRecord, OutputMessage
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.conversation_hash import StoredConversation
from erc_services.workers import metrics
from erc_services.workers.stage_adapter import ConversationJob, StageAdapter, StageState
from erc_stream.errors import ModelError
from erc_stream.pipeline.stage import Reject

_log = logging.getLogger(__name__)


class JobResult[State](Struct):
    """A job's new state, and what it publishes. `serialized_state` is empty if the state stays unsaved."""

    state: State
    checkpoint: ConversationCheckpoint
    serialized_state: bytes
    buffers: Mapping[str, bytes]
    messages: list[OutputMessage] = []
    rejects: list[tuple[InputRecord, str]] = []


class IsolatedStage[State: StageState, Input, Output]:
    """Loads states, runs the stage and encodes its results. `clock` returns the wall-clock time."""

    def __init__(self, adapter: StageAdapter[State, Input, Output], clock: Callable[[], float]) -> None:
        self._adapter, self._clock = adapter, clock

    def load_state(self, conversation: str, stored: StoredConversation) -> tuple[State, bool]:
        """Return a state for `stored`, and whether it replaces an unreadable or rolled-back one.

        A replacement keeps the pause.
        """
        if not (stored.state or stored.unreadable_fields):
            return self._create_state(
                conversation, stored.checkpoint, stored.checkpoint.lost, bool(stored.paused)
            ), False
        with self._log_failure(conversation, "unreadable state"):
            state = self._adapter.deserialize_state(stored.state, stored.buffers)
            if stored.unreadable_fields:
                raise ValueError("a field of the Redis hash cannot be decoded")
            if not stored.is_rolled_back:
                return state, False
            if state.ended:  # the next epoch follows this number, and may have been used
                return replace(state, epoch=self._choose_epoch(stored.checkpoint)), False  # type: ignore[type-var]
        paused = self._adapter.was_paused(stored.state) if stored.paused is None else stored.paused
        return self._create_state(conversation, stored.checkpoint, True, paused), True

    def run_jobs(
        self, jobs: Sequence[ConversationJob[State, Input]], stored: Mapping[str, StoredConversation]
    ) -> list[JobResult[State]]:
        """Run `jobs` as one batch. One that fails is repeated from its state in `stored`."""
        if not jobs:
            return []
        attempts = [replace(job, checkpoint=copy(job.checkpoint), extra_messages=[]) for job in jobs]
        results: dict[str, JobResult[State]] = {}
        with self._log_failure(None, "batch failed"):
            for job, outputs in zip(attempts, self._adapter.run(attempts, self._clock()), strict=True):
                if job.can_stay_unsaved and not (outputs or job.extra_messages or job.state.ended):
                    results[job.conversation] = JobResult(job.state, job.checkpoint, b"", {})
                    continue
                with self._log_failure(job.conversation, "result cannot be encoded"):
                    results[job.conversation] = self._encode_result(job, outputs)
        return [
            results.get(job.conversation) or self._run_stepwise(job, stored[job.conversation]) for job in jobs
        ]

    def _run_stepwise(
        self, job: ConversationJob[State, Input], stored: StoredConversation
    ) -> JobResult[State]:
        """Apply one record at a time, and then the tick.

        A step that fails is repeated on a new state. If that succeeds, the old state was at fault and is
        dropped. Otherwise the record is rejected, and the state is kept unless that would miss a pause.
        """
        name, adapter = job.conversation, self._adapter
        result = self._serialize_result(self.load_state(name, stored)[0], job.checkpoint)
        steps = [
            replace(job, inputs=[decoded], tick=None, waiting_since=None, caught_up=False)
            for decoded in job.unsaved_inputs + job.inputs
        ]
        messages: list[OutputMessage] = []
        rejects: list[tuple[InputRecord, str]] = []
        for step in [*steps, replace(job, inputs=[])]:
            is_pause = any(decoded.control and decoded.control.paused for decoded in step.inputs)
            paused = is_pause or adapter.is_paused(result.state)
            checkpoint = result.checkpoint
            previous = StoredConversation(
                checkpoint=checkpoint, state=result.serialized_state, buffers=result.buffers, paused=paused
            )
            outcome = self._try_step(step, self.load_state(name, previous)[0], checkpoint) or self._try_step(
                step, self._create_state(name, checkpoint, True, paused), checkpoint
            )
            if outcome:
                result = outcome
                messages += outcome.messages
                rejects += outcome.rejects
                continue
            rejects += [
                (item.record, f"the {adapter.name} stage failed on this record") for item in step.inputs
            ]
            if is_pause or not step.inputs:
                result = self._serialize_result(
                    self._create_state(name, checkpoint, True, paused), checkpoint
                )
        return replace(result, messages=messages, rejects=rejects)

    def _try_step(
        self, step: ConversationJob[State, Input], state: State, checkpoint: ConversationCheckpoint
    ) -> JobResult[State] | None:
        job = replace(step, state=state, checkpoint=copy(checkpoint), extra_messages=[])
        with self._log_failure(job.conversation, "stage failed"):
            return self._encode_result(job, self._adapter.run([job], self._clock())[0])
        return None

    def _encode_result(
        self, job: ConversationJob[State, Input], outputs: list[Output | Reject]
    ) -> JobResult[State]:
        result = self._serialize_result(job.state, job.checkpoint)
        ingest_timestamp = job.inputs[-1].record.ingest_timestamp if job.inputs else job.tick or self._clock()
        for output in outputs:
            if not isinstance(output, Reject):
                result.messages.append(self._adapter.encode(output, ingest_timestamp))
            elif output.index < len(job.inputs):  # otherwise the tick failed, which has no record
                result.rejects.append((job.inputs[output.index].record, output.reason))
        result.messages += job.extra_messages
        if any(len(message.value) > MAX_VALUE_BYTES for message in result.messages):
            raise ValueError(f"an output exceeds {MAX_VALUE_BYTES} bytes, so Kafka would refuse it")
        return result

    def _serialize_result(self, state: State, checkpoint: ConversationCheckpoint) -> JobResult[State]:
        checkpoint = copy(checkpoint)
        checkpoint.epoch, checkpoint.lost = state.epoch, False
        return JobResult(state, checkpoint, *self._adapter.serialize_state(state))

    def _create_state(
        self, conversation: str, checkpoint: ConversationCheckpoint, lost: bool, paused: bool
    ) -> State:
        return self._adapter.create_state(
            conversation, self._choose_epoch(checkpoint), lost=lost, paused=paused
        )

    def _choose_epoch(self, checkpoint: ConversationCheckpoint) -> int:
        return max(int(self._clock() * 1000), checkpoint.epoch + 1)

    @contextmanager
    def _log_failure(self, conversation: str | None, message: str) -> Iterator[None]:
        try:
            yield
        except ModelError, NewerFormatError:
            raise
        except Exception:
            context = {"stage": self._adapter.name, "conversation": conversation}
            if conversation is None:  # the stepwise run then names the conversation
                _log.info(message, extra=context, exc_info=True)
                return
            metrics.FAILURES.labels(self._adapter.name).inc()
            _log.error(message, extra=context, exc_info=True)
