"""`erc-stream audit`."""

from typing import Annotated

from typer import Option

from erc_services.cli.options.history import HistoryOption, create_time_option, open_existing_history
from erc_services.cli.output.terminal import print_line


def run_audit(
    history: HistoryOption = "",
    since: Annotated[float | None, create_time_option("Only entries from then: 2027-01-04 or 7d.")] = None,
    until: Annotated[float | None, create_time_option("Only entries until then.", is_end=True)] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="Only this user's entries.")] = None,
    conversation: Annotated[
        str | None, Option(metavar="ID", help="Only this conversation's entries, also after its erasure.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Print who viewed, searched, exported, changed or erased calls, oldest first."""
    import json
    from datetime import datetime

    from erc_services.history.audit import list_audit_entries

    with open_existing_history(history) as database:
        entries = list_audit_entries(
            database, since=since, until=until, user_name=user, conversation=conversation
        )
    for entry in entries:
        fields = {
            "time": datetime.fromtimestamp(entry.created_at).astimezone().isoformat(timespec="seconds"),
            "user": entry.user_name,
            "address": entry.client_address,
            "action": entry.action,
            "conversation": entry.conversation,
            "detail": entry.detail,
        }
        print_line(json.dumps(fields) if as_json else "  ".join(value or "-" for value in fields.values()))
