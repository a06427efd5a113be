"""Stream metadata from the sender, with the same field names in every protocol."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from erc_stream.errors import InputError
from erc_stream.records.decoding import translate_decode_errors
from erc_stream.records.fields import (
    MAX_NAME_LENGTH,
    Language,
    Name,
    Role,
    SharedRoles,
    Tags,
    find_shared_roles,
)

MAX_CHANNELS = 8
# Short enough to take a suffix such as "~2".
ShortName = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH - 8)]
Encoding = Literal["pcm16", "mulaw", "alaw"]


class AudioFormat(NamedTuple):
    encoding: Encoding
    rate: int

    @property
    def sample_width(self) -> int:
        return 2 if self.encoding == "pcm16" else 1

    @property
    def byte_rate(self) -> int:
        """Bytes per second, for one channel."""
        return self.rate * self.sample_width


class Speaker(Struct, frozen=True):
    """`shared_roles` are those of two people on one channel. The analyse stage infers who has which."""

    name: Name
    role: Role | None
    shared_roles: SharedRoles | None = None


class Metadata(Struct, frozen=True, kw_only=True):
    """`roles` and `speakers` map to the channels by index. Two roles for one channel share it."""

    conversation: ShortName | None = None
    roles: Annotated[tuple[Role, ...], Meta(max_length=MAX_CHANNELS)] = ()
    speakers: Annotated[tuple[ShortName, ...], Meta(max_length=MAX_CHANNELS)] = ()
    tags: Tags | None = None
    transcribe: bool = True
    language: Language | None = None

    def assign_speakers(self, channels: Sequence[str]) -> list[Speaker]:
        """Return a speaker for each of `channels`, named by `speakers`, else by its role or its channel."""
        if len(channels) == 1 and len(self.speakers) <= 1 and (roles := find_shared_roles(self.roles)):
            return [Speaker([*self.speakers, *channels][0], "unknown", roles)]
        if max(len(self.roles), len(self.speakers)) > len(channels):
            raise InputError(f"there are more roles or speakers than the {len(channels)} channel(s)")
        if len(set(self.speakers)) < len(self.speakers):
            raise InputError("`speakers` has a duplicate name")
        speakers = []
        for index, channel in enumerate(channels):
            role = self.roles[index] if index < len(self.roles) else None
            name = role if role and role != "unknown" and self.roles.count(role) == 1 else channel
            speakers.append(Speaker(self.speakers[index] if index < len(self.speakers) else name, role))
        return speakers


class StreamInfo(Struct, frozen=True):
    """A socket's stream, as its first message describes it.

    Attributes:
        conversation_id: The sender's id of the call.
        aliases: The vendor's other ids for the call, which control requests may use too.
        source_id: Distinguishes the streams of one call that have the same speakers, if the protocol can.
    """

    protocol: str
    conversation_id: str
    metadata: Metadata
    aliases: frozenset[str] = frozenset()
    source_id: str = ""

    @property
    def key(self) -> Hashable:
        """Equal for a stream and its reconnection."""
        return self.protocol, self.source_id, self.metadata.roles, self.metadata.speakers


def get_channel_names(channel_count: int) -> list[str]:
    """Return `channel-1` to `channel-N`."""
    return [f"channel-{number}" for number in range(1, channel_count + 1)]


def parse_metadata[M: Metadata](metadata_type: type[M], *sources: Mapping[str, Any]) -> M:
    """Merge `sources`, and validate the result as `metadata_type`.

    Later sources override earlier ones. Any value may be a string, as in a URL; an empty one is ignored.
    """
    fields = {key: value for source in sources for key, value in source.items() if value not in ("", None)}
    for singular in "role", "speaker":
        items = fields.get(f"{singular}s", fields.get(singular, ()))
        fields[f"{singular}s"] = (
            [item.strip() for item in items.split(",")] if isinstance(items, str) else items
        )
    if isinstance(fields["roles"], list):
        fields["roles"] = [role.lower() if isinstance(role, str) else role for role in fields["roles"]]
    tags = {
        key.removeprefix("tag_"): fields[key] for key in fields if key.startswith("tag_") or key == "queue"
    }
    if tags and isinstance(fields.setdefault("tags", {}), dict):
        fields["tags"] = tags | fields["tags"]
    try:
        with translate_decode_errors("metadata object"):
            return msgspec.json.decode(msgspec.json.encode(fields), type=metadata_type, strict=False)
    except InputError as error:
        if "$.roles[" in str(error):
            raise InputError("a role must be customer, agent, participant or unknown") from None
        raise
