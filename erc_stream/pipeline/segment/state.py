"""The segment stage's state. A field's `name` is its stored name, which must never change.

Times are media times, after the timeline's offset, unless a comment says "runner clock".
"""

from msgspec import Struct, field

from erc_stream.records.chunks import AudioChunk
from erc_stream.records.fields import Role, SharedRoles, StartedAt, Tags
from erc_stream.records.lifecycle import Lifecycle

STATE_VERSION = 1


class BufferEntry(Struct, array_like=True):
    """A video frame, or a block of audio at `rate`. Its bytes are `SegmentState.buffers[key]`."""

    number: int
    start: float
    end: float
    rate: int

    @property
    def key(self) -> str:
        return f"kept:{self.number}"


class PendingText(Struct):
    """A supplied turn whose audio or video frames have not arrived yet."""

    speaker: str
    start: float
    end: float
    text: str
    arrival_time: float = field(name="arrived_at")  # runner clock


class SilenceTimer(Struct, omit_defaults=True):
    """The time since anyone spoke. It is unset before the first utterance, and after an untimed one."""

    start: float | None = None
    reported_steps: int = field(default=0, name="steps")
    interrupted: bool = False  # restart the timer when every track is monitored again


class HeldChunk(Struct, array_like=True):
    """A chunk in the jitter buffer."""

    chunk: AudioChunk
    arrival_time: float  # runner clock


class ArrivalStatistics(Struct, omit_defaults=True):
    """A track's transit time: a chunk's arrival time minus its end time on the sender's clock."""

    last_arrival_time: float  # runner clock
    window_start: float  # the sender's clock
    window_first_transit: float
    window_min_transit: float
    baseline_transit: float | None = None  # None unless the last window arrived at real-time pace
    stalled: bool = False


class CandidateUtterance(Struct, frozen=True):
    """Audio between two endpoints. `pcm` includes the padding; `level_rows` has a row for each frame."""

    start: float
    end: float
    pcm: bytes
    rate: int
    level_rows: bytes


class EchoPath(Struct, array_like=True):
    """How another track's audio appears on this one. `weight` is the number of frames that it rests on."""

    lag_frames: int
    band_gains_db: list[float]
    weight: float


# A speaker's state is stored as one flat map, so its parts are base classes and not nested structs.


class TimelineState(Struct, kw_only=True, omit_defaults=True):
    """Maps the sender's clock to media time."""

    offset: float = 0.0  # added to the sender's times, after a restart or a stall of its clock
    sender_origin: float = field(default=0.0, name="first")  # the first time of the sender's current clock
    clock: float | None = None  # the end of the audio aligned so far
    rewound_to: float | None = None  # the sender went back to about zero: a resend or a restart


class DeliveryState(TimelineState, kw_only=True):
    """Late, reordered and missing packets."""

    held_chunks: list[HeldChunk] = field(default_factory=list)
    arrivals: ArrivalStatistics | None = None
    expected_arrival_time: float | None = field(default=None, name="expected_at")  # runner clock
    no_audio_reported: bool = field(default=False, name="silent")
    lost_seconds: float = field(default=0.0, name="lost")  # not yet reported as `audio_lost`
    next_loss_report: float = 0.0
    gap_expected: bool = field(default=False, name="excused")  # the next gap is not `audio_lost`


class EndpointingState(DeliveryState, kw_only=True):
    """The open utterance, and the closed ones that wait for the crosstalk checks."""

    rate: int = 0
    grid_origin: float = 0.0  # the start of the latest run of contiguous frames
    grid_frame_count: int = 0  # analysed since `grid_origin`
    pending_frame_count: int = 0  # buffered after those, and not analysed yet
    speech_start: float | None = None
    speech_end: float = 0.0
    peak_db: float = field(default=0.0, name="peak")
    published_until: float = 0.0
    last_chunk_start: float = 0.0
    deferred: list[CandidateUtterance] = field(default_factory=list)
    deferred_until: float = 0.0  # runner clock
    echo_paths: dict[str, EchoPath] = field(default_factory=dict)  # by source speaker
    echo_reported: bool = False


class SpeakerState(EndpointingState, kw_only=True):
    """One speaker's track: the parts above, its metadata, and the index of its media buffer."""

    role: Role = "unknown"
    tags: Tags | None = None  # the last that this speaker sent
    shared_roles: SharedRoles | None = None
    language: str | None = None  # the last that this speaker declared
    transcribed: bool = True  # `transcribe` of its latest audio chunk
    blocks: list[BufferEntry] = field(default_factory=list)
    frames: list[BufferEntry] = field(default_factory=list)
    paused_frame_range: tuple[float, float] | None = field(default=None, name="unseen")


class SegmentState(Lifecycle, omit_defaults=True):
    """`buffers` holds the bulk data. Its values mostly grow at the end, so a store can append to them."""

    version: int
    conversation: str
    epoch: int
    number: int = 0  # of the last segment
    lost: bool = False  # `state_reset` has not been emitted yet
    pause_inherited: bool = False  # the epoch began paused, and `paused` has not been emitted yet
    tags: Tags | None = None
    started_at: StartedAt | None = None
    tracks: dict[str, SpeakerState] = field(default_factory=dict)
    previous_roles: dict[str, Role] = field(default_factory=dict)  # from before a timeout
    buffers: dict[str, bytes] = field(default_factory=dict)
    entry_count: int = field(default=0, name="pieces")  # the last `BufferEntry.number`
    pending_texts: list[PendingText] = field(default_factory=list, name="waiting")
    media_time: float = field(default=0.0, name="now")  # the latest on any track
    silence: SilenceTimer = field(default_factory=SilenceTimer)
    copies_reported: bool = False
    next_timer_time: float | None = field(default=None, name="due")  # runner clock
