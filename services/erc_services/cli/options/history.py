"""Options that locate the history and filter its calls."""

import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from erc_services.cli.options.durations import create_duration_option, parse_duration
from erc_services.cli.options.groups import option_group
from erc_stream.errors import InputError

if TYPE_CHECKING:
    from erc_services.history.database import History
    from erc_services.history.filters import CallFilter

_NO_HISTORY_MESSAGE = "no history is named: give --history FILE or a PostgreSQL URL, or set ERC_HISTORY"

HistoryOption = Annotated[
    str,
    Option(
        "--history",
        envvar="ERC_HISTORY",
        metavar="FILE|URL",
        help="The history of calls: a SQLite file, or postgresql://USER:PASSWORD@HOST:PORT/DATABASE.",
    ),
]


def open_existing_history(location: str) -> History:
    """Return the history at `location`, the value of `--history`, for a command that requires one."""
    if not location:
        raise InputError(_NO_HISTORY_MESSAGE)
    from erc_services.history.database import History

    return History(location)


@option_group
class HistoryOptions:
    """For a command that may create the history."""

    history: HistoryOption = ""
    history_retention: Annotated[
        float | None,
        create_duration_option(
            "ERC_HISTORY_RETENTION",
            "Erase calls this long after they began. The value is stored in the history. Default: 90d.",
        ),
    ] = None

    def open_history(self) -> History | None:
        """Return the history, or None without `--history`. Its first use, or `prepare`, connects."""
        return self.require_history() if self.history else None

    def require_history(self) -> History:
        """Like `open_history`, but a missing `--history` is an error."""
        if not self.history:
            raise InputError(_NO_HISTORY_MESSAGE)
        from erc_services.history.database import History

        return History(self.history, create=True, retention_seconds=self.history_retention)


def create_time_option(help: str, *, is_end: bool = False) -> Any:
    """Return a Typer option whose value is a Unix time.

    It takes an ISO 8601 date or time, local unless it has an offset, or a duration before now such as `7d`.

    Args:
        help: The help text.
        is_end: Whether a date without a time means the end of that day.
    """

    def parse_time(text: str) -> float:
        text = text.strip()
        if text[-1:].isalpha() and (seconds := parse_duration(text)) is not None:
            return time.time() - seconds
        try:
            moment = datetime.fromisoformat(text)
            with suppress(ValueError):
                date.fromisoformat(text)
                moment += timedelta(days=is_end)
            return moment.timestamp()
        except ValueError, OverflowError:
            raise BadParameter("give a date or a time, such as 2027-01-04, 2027-01-04T09:30 or 7d") from None

    return Option(help=help, metavar="DATE", parser=parse_time)


@option_group
class CallFilterOptions:
    since: Annotated[
        float | None,
        create_time_option("Only calls that began from then: 2027-01-04, 2027-01-04T09:30 or 7d."),
    ] = None
    until: Annotated[
        float | None,
        create_time_option("Only calls that began until then. A date includes its day.", is_end=True),
    ] = None
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="KEY=VALUE", help="Only calls with this tag. Repeatable.")
    ] = None
    emotion: Annotated[str | None, Option(help="Only this emotion, such as anger.")] = None
    outcome: Annotated[
        Literal["calm", "recovered", "upset", "incomplete"] | None,
        Option(help="Only calls with this outcome.", case_sensitive=False),
    ] = None

    def build_filter(self) -> CallFilter:
        """Return the filter. Whoever can open the database has no access limit."""
        from erc_services.conversations.tags import parse_tag_label
        from erc_services.history.filters import CallFilter

        return CallFilter(
            allowed_tags=None,
            since=self.since,
            until=self.until,
            tags=tuple(map(parse_tag_label, self.tags or ())),
            emotion=self.emotion.strip().lower() if self.emotion else None,
            outcome=self.outcome,
        )
