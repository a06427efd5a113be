"""The stored form of one conversation in one stage.

A conversation is one hash, so that it changes, expires and is erased whole:

    format               FORMAT_VERSION
    token                the version token: changes with every write, and sorts by age
    rollbacks            the shard's `rollback_count` at the last write; 0 if absent
    partition            its home partition, where its records come from
    anchor               the same, or empty while another partition may take the conversation over
    paused               0 or 1, apart from the state so that it is readable when the state is not
    ledger               a `ConversationCheckpoint`, as MessagePack
    state                the stage's state without its buffers, as MessagePack; empty before the first
    buffer:START:NAME    a buffer's bytes from START on; appending adds a field
    outbox:TOKEN         the messages of one write, until they have been published
    control:P:OFFSET     a `ControlRecord` from partition P, until it has been applied
"""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from erc_services.errors import NewerFormatError
from erc_services.kafka.serialization import OutputMessage
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.controls import ControlRecord

FORMAT_VERSION = 3  # workers of format 2 write without a lease


@dataclass(frozen=True)
class StoredConversation:
    """A conversation's decoded hash. `version_token` is empty if the hash does not exist."""

    version_token: str = ""
    partition: int = 0
    checkpoint: ConversationCheckpoint = field(default_factory=ConversationCheckpoint)
    state: bytes = b""
    buffers: Mapping[str, bytes] = field(default_factory=dict)
    buffer_offsets: Mapping[str, list[int]] = field(default_factory=dict)  # where each buffer's fields start
    outbox: Mapping[str, list[OutputMessage]] = field(default_factory=dict)  # by token, oldest first
    paused: bool | None = None  # format 1 has it only inside the state
    controls: tuple[ControlRecord, ...] = ()  # oldest first
    unreadable_fields: tuple[str, ...] = ()
    is_rolled_back: bool = False  # Redis may have lost later writes, whose outputs have been published


@dataclass(frozen=True)
class StateChange:
    """The values that replace `base`. `messages` are appended to its outbox, and `controls` remain."""

    base: StoredConversation
    partition: int
    checkpoint: ConversationCheckpoint
    state: bytes
    buffers: Mapping[str, bytes]
    messages: list[OutputMessage]
    paused: bool = False
    ended: bool = False
    controls: tuple[ControlRecord, ...] = ()


def get_control_field(control: ControlRecord) -> str:
    return f"control:{control.partition}:{control.offset}"


def parse_hash(key: str, raw: Mapping[bytes, bytes], rollback_count: int = 0) -> StoredConversation:
    """Decode the fields `raw` of `key`, in a shard that has had `rollback_count` rollbacks.

    A field that cannot be decoded is listed in `unreadable_fields`, and the others are still used.
    """
    fields = {name.decode(errors="replace"): value for name, value in raw.items()}
    if (found := fields.get("format", b"")).isdigit() and int(found[:9]) > FORMAT_VERSION:
        raise NewerFormatError(f"the Redis key {key}", int(found[:9]), FORMAT_VERSION)
    partition, checkpoint, outbox, controls, unreadable = 0, ConversationCheckpoint(), {}, [], []
    buffer_parts: dict[str, dict[int, bytes]] = {}
    for name, value in sorted(fields.items()):
        try:
            match name.split(":", 2):
                case ["partition"]:
                    partition = int(value)
                case ["ledger"]:
                    checkpoint = msgspec.msgpack.decode(value, type=ConversationCheckpoint)
                case "buffer", start, buffer:
                    buffer_parts[buffer] = buffer_parts.get(buffer, {})
                    buffer_parts[buffer][int(start)] = value
                case "outbox", version_token:
                    outbox[version_token] = msgspec.msgpack.decode(value, type=list[OutputMessage])
                case "control", _, _:
                    controls.append(msgspec.msgpack.decode(value, type=ControlRecord))
        except msgspec.DecodeError, ValueError, RecursionError:
            unreadable.append(name)
    if "ledger" in fields and "state" not in fields:
        unreadable.append("state")
    buffer_offsets = {buffer: sorted(starts) for buffer, starts in buffer_parts.items() if starts}
    return StoredConversation(
        version_token=fields.get("token", b"").decode("latin-1"),
        partition=partition,
        checkpoint=checkpoint,
        state=fields.get("state", b""),
        buffers={
            name: b"".join(buffer_parts[name][start] for start in starts)
            for name, starts in buffer_offsets.items()
        },
        buffer_offsets=buffer_offsets,
        outbox=outbox,
        paused=fields["paused"] != b"0" if "paused" in fields else None,
        controls=tuple(sorted(controls, key=lambda control: control.position)),
        unreadable_fields=tuple(unreadable),
        is_rolled_back="ledger" in fields and fields.get("rollbacks", b"0") != b"%d" % rollback_count,
    )


def plan_write(change: StateChange) -> tuple[StoredConversation, list[str | bytes | int]]:
    """Return the conversation after `change`, and the arguments that the compare-and-set script takes.

    They are the expected token, the new one, D, S, D fields to delete, and S fields and values to set.
    """
    base = change.base
    write_count = int(match[0]) if (match := re.match(r"[0-9]{1,12}", base.version_token)) else 0
    version_token = f"{write_count + 1:012d}-{secrets.token_hex(8)}"
    fields: dict[str, bytes | int] = {
        "format": FORMAT_VERSION,
        "partition": change.partition,
        "anchor": b"" if change.ended or change.checkpoint.provisional else change.partition,
        "paused": int(change.paused),
        "ledger": msgspec.msgpack.encode(change.checkpoint),
        "state": change.state,
    }
    outbox = dict(base.outbox)
    if change.messages:
        outbox[version_token] = change.messages
        fields[f"outbox:{version_token}"] = msgspec.msgpack.encode(change.messages)

    buffer_offsets = {
        name: starts
        for name, starts in base.buffer_offsets.items()
        if name in change.buffers
        and change.buffers[name].startswith(base.buffers[name])
        and base.buffers[name]
    }
    deleted = [
        f"buffer:{start}:{name}"
        for name in base.buffer_offsets.keys() - buffer_offsets
        for start in base.buffer_offsets[name]
    ]
    deleted += [*base.unreadable_fields, *map(get_control_field, set(base.controls) - set(change.controls))]
    for name, buffer in change.buffers.items():
        unchanged_size = len(base.buffers[name]) if name in buffer_offsets else 0
        if len(buffer) > unchanged_size or not unchanged_size:
            fields[f"buffer:{unchanged_size}:{name}"] = buffer[unchanged_size:]
            buffer_offsets[name] = [*buffer_offsets.get(name, []), unchanged_size]

    updated = StoredConversation(
        version_token,
        change.partition,
        change.checkpoint,
        change.state,
        change.buffers,
        buffer_offsets,
        outbox,
        change.paused,
        change.controls,
    )
    tokens = base.version_token.encode("latin-1"), version_token
    pairs = [item for pair in fields.items() for item in pair]
    return updated, [*tokens, len(deleted), len(pairs), *deleted, *pairs]


def plan_erasure(stored: StoredConversation) -> list[str | bytes | int]:
    """Return the arguments that the erase script takes for `stored`.

    They are the expected token, the tombstone's checkpoint (empty for no tombstone) and pause flag, and the
    fields and values that the hash keeps.
    """
    checkpoint = ConversationCheckpoint(stored.checkpoint.applied, stored.checkpoint.last_control)
    fields: dict[str, str | bytes | int] = {
        get_control_field(control): msgspec.msgpack.encode(control)
        for control in stored.controls
        if not checkpoint.is_obsolete(control)
    }
    if fields:
        fields |= {"format": FORMAT_VERSION, "token": f"-{secrets.token_hex(8)}"}
    return [
        stored.version_token.encode("latin-1"),
        msgspec.msgpack.encode(checkpoint) if checkpoint.applied else b"",
        int(bool(stored.paused)),
        *(item for pair in fields.items() for item in pair),
    ]
