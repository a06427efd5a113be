"""The identifiers of stored calls and turns. They are part of the stored format."""

import hashlib
from collections.abc import Iterable

import msgspec

TURN_NUMBER_BITS = 24
MAX_TURN_NUMBER = (1 << TURN_NUMBER_BITS) - 1
KEY_LENGTH = 32


def compute_key(parts: Iterable[str]) -> str:
    """Return a hash of `parts`, as `KEY_LENGTH` hexadecimal digits."""
    encoded = msgspec.json.encode([part.encode(errors="surrogatepass") for part in parts])
    return hashlib.sha256(encoded).hexdigest()[:KEY_LENGTH]


def compute_epoch_key(conversation: str, epoch: int) -> str:
    """Return the key of a live call's `epoch`. It identifies the call, even before that is stored."""
    return compute_key(["epoch", conversation, str(epoch)])


def compute_conversation_key(conversation: str) -> str:
    """Return the hash under which the erasure of the id `conversation` is recorded."""
    return compute_key(["conversation", conversation])


def compute_turn_id(call_id: int, turn_number: int) -> int:
    """Return the primary key of a turn. One call's turns form a range, also in the full-text index."""
    return call_id << TURN_NUMBER_BITS | turn_number
