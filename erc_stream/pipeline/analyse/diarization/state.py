"""The stored state of diarization. It holds speaker embeddings, so it ends with the conversation."""

from msgspec import Struct, field

from erc_stream.records.fields import Role


class VoiceStatistics(Struct, omit_defaults=True):
    """Of some utterances: the weighted sum of their unit embeddings as float32, their duration and level."""

    embedding: bytes = b""
    seconds: float = 0.0
    level_db: float = 0.0


class VoiceProfile(Struct, omit_defaults=True):
    """The voices on a one-person channel.

    Attributes:
        own: The voice that the channel began with.
        other: The speech that did not match it.
        second_voice_evidence: Rises with speech of another voice, and falls with the channel's own.
        is_reported: Whether the channel has had its `second_voice` status.
    """

    own: VoiceStatistics = field(default_factory=VoiceStatistics)
    other: VoiceStatistics = field(default_factory=VoiceStatistics)
    second_voice_evidence: float = 0.0
    is_reported: bool = False


class DiarizationState(Struct, omit_defaults=True):
    """A conversation's shared channels count as one, with the same two people.

    Attributes:
        span_beam: The `SpeakerBeam` that finds changes of speaker, from the audio alone.
        turn_beam: The `SpeakerBeam` that names each turn's speaker, from the audio and the words.
        has_opening: Whether the first long turn has been seen.
        agent_log_odds: The summed role scores of each speaker that a transcriber has labelled.
        inferred_roles: The last role of each speaker of a shared channel.
        profiles: The voice of each channel whose voice may be read.
    """

    span_beam: bytes = b""
    turn_beam: bytes = b""
    has_opening: bool = False
    agent_log_odds: dict[str, float] = {}
    inferred_roles: dict[str, Role] = {}
    profiles: dict[str, VoiceProfile] = {}
