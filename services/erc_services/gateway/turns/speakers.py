"""Resolve the speaker of an utterance, from the vendor's channels and labels and the URL's metadata."""

from erc_services.gateway.metadata import MAX_CHANNELS, Metadata, Speaker, get_channel_names
from erc_stream.errors import InputError
from erc_stream.records.fields import find_shared_roles
from erc_stream.sources.vendors.utterances import Utterance, format_speaker_label

_MIX_SPEAKER = Speaker("channel-1", "unknown")


class SpeakerResolver:
    """`roles` map to channels. In mixed audio the words decide, unless `speakers` lists the label.

    Args:
        metadata: The declared roles and speakers.
        is_multichannel: Whether the channels are declared to be separate. A second channel also proves it.
        mix_has_channel: Whether the vendor may report mixed audio as channel 0.
    """

    def __init__(self, metadata: Metadata, *, is_multichannel: bool, mix_has_channel: bool) -> None:
        self._metadata, self._mix_has_channel = metadata, mix_has_channel
        self._channel_speakers = metadata.assign_speakers(get_channel_names(MAX_CHANNELS))
        self._declared_count = max(len(metadata.roles), len(metadata.speakers))
        self._is_multichannel = is_multichannel
        self._first_label: str | None = None

    def _get_channel_speaker(self, channel: int) -> Speaker:
        if not 0 <= channel < MAX_CHANNELS:
            raise InputError(f"a transcript may have {MAX_CHANNELS} channels at most")
        return self._channel_speakers[channel]

    def resolve_speaker(self, utterance: Utterance) -> Speaker:
        """Return the speaker of `utterance`. The result depends on the channels and labels seen before."""
        channel, label = utterance.channel, utterance.speaker_label
        if label and utterance.role:
            return Speaker(label, utterance.role)
        self._is_multichannel |= bool(channel)
        # Channel 0 may be a mix, until a second channel has been seen.
        if channel is not None and (self._is_multichannel or not (label or self._mix_has_channel)):
            return self._get_channel_speaker(channel)
        first_speaker = self._channel_speakers[0]
        if not label:
            if self._declared_count <= 1:
                return first_speaker
            if channel is not None and not self._metadata.speakers:
                # If a second channel appears, this speaker gets its role and keeps its name.
                self._channel_speakers[0] = Speaker(_MIX_SPEAKER.name, first_speaker.role)
            return _MIX_SPEAKER
        name = format_speaker_label(label)
        for speaker in self._channel_speakers[: len(self._metadata.speakers)]:
            if speaker.name in (label, name):
                return Speaker(name, speaker.role)
        if self._declared_count != 1:
            return Speaker(name, "unknown", find_shared_roles(self._metadata.roles) or None)
        # The stream was declared as one person's, so only a second voice on it is uncertain.
        self._first_label = self._first_label or label
        if label == self._first_label:
            return first_speaker
        return Speaker(name, "agent" if first_speaker.role == "agent" else "unknown")
