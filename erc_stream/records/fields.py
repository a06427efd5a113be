"""Field types that chunks, segments and events share, with their limits."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

MAX_NAME_LENGTH = 256
MAX_TEXT_LENGTH = 20_000
MAX_MEDIA_SECONDS = 1e10
MAX_TAG_COUNT = 32

Role = Literal["customer", "participant", "unknown", "agent"]
RedactionKind = Literal[
    "card", "bank", "government_id", "secret", "name", "email", "phone", "address", "birth_date", "reference"
]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Seconds = Annotated[
    float, Meta(ge=0, le=MAX_MEDIA_SECONDS, description="Seconds of media time since the conversation began")
]
StartedAt = Annotated[datetime, Meta(tz=True, description="When the conversation began, RFC 3339")]
SharedRoles = Annotated[
    tuple[Role, ...],
    Meta(
        max_length=2,
        description="The roles of two people who share the channel, in any order. "
        "Empty if a recording may have one person or two",
    ),
]
Language = Annotated[
    str, Meta(max_length=35, description="A BCP 47 language tag. Events have its first subtag, such as `es`")
]
_Tag = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
TagValue = _Tag | int | float | bool
Tags = (
    Annotated[dict[_Tag, TagValue], Meta(max_length=MAX_TAG_COUNT)]
    | Annotated[list[_Tag], Meta(max_length=MAX_TAG_COUNT)]
)


def normalize_tag_value(value: TagValue) -> TagValue:
    """Return `value`, as a string if it is a number that MessagePack or JSON cannot encode."""
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return str(value)[:MAX_NAME_LENGTH]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def normalize_language(tag: str) -> str | None:
    """Return the first subtag of `tag` in lower case ("pt-BR" gives "pt"), or None if it is no language."""
    subtag = tag.strip().replace("_", "-").partition("-")[0].lower()
    return None if subtag in ("", "auto", "multi", "mul", "und") else subtag


def convert_tags_to_dict(tags: Tags | None) -> dict[str, TagValue]:
    """Return `tags` as a dict, in which each item of a list has the value True."""
    return tags if isinstance(tags, dict) else dict.fromkeys(tags or (), True)


def find_shared_roles(roles: Sequence[Role]) -> SharedRoles | None:
    """Return the `SharedRoles` of one channel for which `roles` were given.

    None means one person, or more roles than two speakers can have.
    """
    pair = tuple(roles if len(roles) <= 2 else dict.fromkeys(roles))
    return pair if len(pair) in (0, 2) else None


def allows_voice_and_face(role: Role) -> bool:
    """Return whether emotion may be inferred from the voice and face of a speaker with `role`.

    It is prohibited for employees (EU AI Act, Art. 5(1)(f)), so `unknown` is excluded too.
    """
    return role in ("customer", "participant")
