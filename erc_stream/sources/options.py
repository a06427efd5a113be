"""Options for reading files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from erc_stream.errors import InputError
from erc_stream.records.fields import Role
from erc_stream.sources.roles import ROLES
from erc_stream.sources.transcripts.columns import FIELD_ALIASES

DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class ReadOptions:
    """Settings that cannot be inferred from a file. An invalid value raises `InputError`.

    Attributes:
        speaker_roles: Roles by speaker name, or by the value of a role column. Case is ignored.
        columns: Column names by field, as in `{"text": "Remark"}`.
        date_order: How to parse a date such as 1/7/2027.
        timezone: IANA zone of wall-clock times that have no UTC offset. None is the system's zone.
        face: The speaker that a video shows: a channel such as `channel-2`, or the role of one channel.
    """

    speaker_roles: Mapping[str, Role] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    date_order: DateOrder | None = None
    timezone: str | None = None
    face: str | None = None

    def __post_init__(self) -> None:
        for role in self.speaker_roles.values():
            if role not in ROLES:
                raise InputError(f'"{role}" is not a role: use {", ".join(ROLES)}')
        for name in self.columns:
            if name not in FIELD_ALIASES:
                raise InputError(f'"{name}" is not a field: use {", ".join(FIELD_ALIASES)}')
        if self.date_order not in (None, *get_args(DateOrder)):
            raise InputError(f'"{self.date_order}" is not a date order: use dmy or mdy')
        try:
            if self.timezone:
                ZoneInfo(self.timezone)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise InputError(
                f'"{self.timezone}" is not a time zone: use a name such as Europe/Paris'
            ) from None


DEFAULT_READ_OPTIONS = ReadOptions()
