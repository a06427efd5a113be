"""The adapter between an `erc_stream.pipeline.stage.Stage` and its Kafka records and Redis state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Protocol

import msgspec

from erc_services.errors import NewerFormatError
from erc_services.kafka.serialization import MAX_RECORD_BYTES, InputRecord, OutputMessage
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.controls import ControlRecord, parse_invalid_pause
from erc_services.workers.lifecycle_replay import RecoveryPlan
from erc_stream.errors import InputError
from erc_stream.pipeline.scheduling.scheduler import SchedulingPolicy
from erc_stream.pipeline.stage import Reject, Stage
from erc_stream.records.fields import MAX_NAME_LENGTH


class StageState(Protocol):
    """The fields of a stage's state that the commit function reads."""

    @property
    def ended(self) -> bool: ...

    @property
    def epoch(self) -> int: ...


class _StateHeader(msgspec.Struct):
    version: int
    conversation: str


class DecodedRecord[Input](msgspec.Struct, frozen=True, gc=False):
    """A record and the stage input that it decodes to.

    Attributes:
        conversation: None if the record names none that is safe to publish.
        item: The stage's input, or None if there is nothing to apply.
        control: Set if `item` is a `pause` or a `resume`.
        error: Why the record is rejected. An invalid `pause` is rejected and still applied.
    """

    record: InputRecord
    conversation: str | None
    item: Input | None = None
    control: ControlRecord | None = None
    error: str | None = None


class ConversationJob[State: StageState, Input](msgspec.Struct):
    """One conversation's part of a batch.

    Attributes:
        inputs: The records to apply, in order. Each has an `item`.
        tick: A time up to which the conversation has no further record.
        waiting_since: The ingest timestamp of its oldest queued record, if its delay is to be reported.
        caught_up: It has no queued record, and its partition has been read to about its end.
        delay_threshold: The delay in seconds above which it is marked as delayed.
        extra_messages: Filled by `StageAdapter.run`, and published after the outputs.
        unsaved_inputs: The earlier records that `state` has applied, and the stored state has not.
        can_stay_unsaved: If the stage has no output, its state need not be serialized.
    """

    conversation: str
    state: State
    checkpoint: ConversationCheckpoint
    inputs: list[DecodedRecord[Input]] = []
    tick: float | None = None
    waiting_since: float | None = None
    caught_up: bool = False
    delay_threshold: float = float("inf")
    extra_messages: list[OutputMessage] = []
    unsaved_inputs: list[DecodedRecord[Input]] = []
    can_stay_unsaved: bool = False

    @property
    def items(self) -> list[Input]:
        return [decoded.item for decoded in self.inputs if decoded.item is not None]


class StageAdapter[State: StageState, Input, Output](ABC):
    """Connects `stage` to its input, `source_topic`, and to its output, `sink_topic`."""

    name: ClassVar[str]
    fetch_max_wait_seconds: ClassVar[float] = 0.0  # how long the broker may wait to fill a fetch
    has_controls: ClassVar[bool] = False  # whether `source_topic` carries `pause` and `resume`
    state_version: ClassVar[int]
    state_type: type[State]
    policy: SchedulingPolicy

    def __init__(self, stage: Stage[State, Input, Output], source_topic: str, sink_topic: str) -> None:
        self.stage, self.source_topic, self.sink_topic = stage, source_topic, sink_topic

    def parse_record(self, record: InputRecord) -> DecodedRecord[Input]:
        """Validate and decode `record`. Raises nothing but `NewerFormatError`."""
        name = _decode_key(record.key)
        try:
            if len(record.value) > MAX_RECORD_BYTES:
                raise InputError(f"too large: {len(record.value)} bytes, and the limit is {MAX_RECORD_BYTES}")
            conversation, item = self.decode(record)
            if conversation == name:
                return DecodedRecord(record, name, item, self.get_control(record, item))
            name, reason = None, "wrong key: it must be the conversation's id, as UTF-8"
        except NewerFormatError:
            raise
        except InputError as error:
            reason = str(error)
        except Exception as error:
            reason = f"the {self.name} stage failed to decode this record ({type(error).__name__})"
        if self.has_controls and (pause := parse_invalid_pause(record)):
            _, item = self.decode(pause.build_record(record.topic))
            return DecodedRecord(record, pause.conversation, item, pause, reason)
        return DecodedRecord(record, name, error=reason)

    @abstractmethod
    def decode(self, record: InputRecord) -> tuple[str, Input]:
        """Return the conversation and the input, or raise an `InputError` that is safe to publish."""

    @abstractmethod
    def estimate_cost(self, item: Input) -> float:
        """The work on `item`, in the unit of `erc_stream.pipeline.scheduling.costs`."""

    @abstractmethod
    def run(self, jobs: Sequence[ConversationJob[State, Input]], now: float) -> list[list[Output | Reject]]:
        """Apply the stage at the wall-clock time `now`, leaving each job with its new state."""

    @abstractmethod
    def encode(self, output: Output, ingest_timestamp: float) -> OutputMessage:
        """Encode `output`. `ingest_timestamp` is the broker timestamp of the chunk that caused it."""

    def create_state(self, conversation: str, epoch: int, *, lost: bool, paused: bool) -> State:
        """Create the state of a new `epoch`. If `lost`, it replaces one whose pause flag was `paused`."""
        return self.stage.create_state(conversation, epoch, lost=lost)

    def get_control(self, record: InputRecord, item: Input) -> ControlRecord | None:
        """Return `record` as a control record, if its `item` is a `pause` or a `resume`."""
        return None

    def is_open(self, state: State) -> bool:
        """Whether `state` counts as an open conversation, which its partition's next owner loads."""
        return not state.ended

    def is_paused(self, state: State) -> bool:
        return False

    def was_paused(self, unreadable_state: bytes) -> bool:
        """Whether a state of format 1 that cannot be deserialized may have been paused."""
        return False

    def get_due_time(self, state: State) -> float | None:
        """Return the time at which `state` next needs a tick, or None."""
        return None

    async def plan_recovery(
        self, positions: Mapping[int, int], is_queued: Callable[[InputRecord], bool], start_time: float
    ) -> RecoveryPlan:
        """Return the lifecycles that Redis lost, if the stage needs them. See `scan_chunks`."""
        return RecoveryPlan()

    def serialize_state(self, state: State) -> tuple[bytes, Mapping[str, bytes]]:
        """Return `state` as MessagePack, and separately its append-only buffers."""
        return msgspec.msgpack.encode(state), {}

    def deserialize_state(self, serialized: bytes, buffers: Mapping[str, bytes]) -> State:
        """Invert `serialize_state`. Raises `NewerFormatError` for a newer state version."""
        header = msgspec.msgpack.decode(serialized, type=_StateHeader)
        if header.version > self.state_version:
            description = f"the {self.name} state of {header.conversation}"
            raise NewerFormatError(description, header.version, self.state_version)
        return msgspec.msgpack.decode(serialized, type=self.state_type)


def _decode_key(key: bytes | None) -> str | None:
    try:
        name = (key or b"").decode()
    except UnicodeError:
        return None
    return name if 0 < len(name) <= MAX_NAME_LENGTH else None
