"""`erc-stream search`."""

import sys
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from erc_services.cli.options.history import CallFilterOptions, HistoryOption, open_existing_history
from erc_services.cli.output.terminal import print_line
from erc_services.conversations.text import format_speaker

if TYPE_CHECKING:
    from erc_services.history.calls import Call
    from erc_services.history.search import Turn

_MAX_LIMIT = 1_000_000


def run_search(
    query: Annotated[
        list[str] | None,
        Argument(
            metavar="[QUERY]",
            help="Words that one turn has, and phrases in double quotes. Without it, calls are listed.",
        ),
    ] = None,
    *,
    history_location: HistoryOption = "",
    as_json: Annotated[
        bool, Option("--json", envvar="ERC_JSON", help="Print one JSON object per hit.")
    ] = False,
    filter_options: CallFilterOptions,
    limit: Annotated[int, Option(min=1, max=_MAX_LIMIT, help="The most hits to print.")] = 1_000,
) -> None:
    """Find turns in the history, worst call first."""
    from erc_services.history.search import search_calls

    with open_existing_history(history_location) as history:
        hits = search_calls(history, " ".join(query or ()), filter_options.build_filter(), limit=limit + 1)
    lines = ((hit.call, turn) for hit in hits for turn in hit.turns or (None,))
    for call, turn in islice(lines, limit):
        (_print_json if as_json else _print_text)(call, turn)
    if next(lines, None):
        print(f"Only the first {limit:,} hits are shown: add a filter, or raise --limit.", file=sys.stderr)
    elif not hits and not as_json:
        print("No call matches.", file=sys.stderr)


def _print_json(call: Call, turn: Turn | None) -> None:
    import msgspec

    from erc_services.history.search import Turn

    turn_fields = msgspec.structs.asdict(turn) if turn else dict.fromkeys(Turn.__struct_fields__)
    call_fields = {"call": call.key, "started_at": datetime.fromtimestamp(call.started_at, UTC)}
    call_fields |= {"outcome": call.outcome, "risk": call.risk, "tags": call.tags}
    sys.stdout.buffer.write(
        msgspec.json.encode({"conversation": call.conversation} | turn_fields | call_fields)
    )
    sys.stdout.buffer.write(b"\n")


def _print_text(call: Call, turn: Turn | None) -> None:
    started_at = datetime.fromtimestamp(call.started_at)
    line = f"{started_at:%Y-%m-%d %H:%M}  {call.conversation}  {call.outcome or 'open'}"
    if turn:
        emotion = f" [{turn.emotion}]" if turn.emotion not in (None, "neutral") else ""
        line += f"  #{turn.turn} {format_speaker(turn.speaker, turn.role)}{emotion}: {turn.text}"
    print_line(line)
