"""The routes that change one call: a supervisor's actions, and erasure. The query is a `CallLink`."""

import asyncio
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from erc_services.conversations.records import TurnLine
from erc_services.conversations.store import make_erasure_event
from erc_services.dashboard.action_log import apply_acknowledgements
from erc_services.dashboard.call_finder import CallLink, FoundCall
from erc_services.dashboard.context import CONTEXT, HISTORY_OFF_MESSAGE, DashboardContext
from erc_services.errors import ServerError
from erc_services.history.actions import ActionKind
from erc_services.history.erasure import forget_call
from erc_services.web.accounts import get_display_name
from erc_services.web.authentication import ACCOUNT
from erc_services.web.messages import read_body
from erc_stream.errors import InputError
from erc_stream.text.redaction import ALL_KINDS, RedactionConfig, RedactionState, redact_turn

MAX_NOTE_LENGTH = 2_000
# A note is about colleagues and tickets, so their names and numbers stay readable.
_NOTE_REDACTION = RedactionConfig(kinds=set(ALL_KINDS) - {"name", "reference"})


class _ActionRequest(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    pass


class _Acknowledgement(_ActionRequest, frozen=True, tag="acknowledgement"):
    alert: str


class _Release(_ActionRequest, frozen=True, tag="release"):
    alert: str


class _Note(_ActionRequest, frozen=True, tag="note"):
    text: Annotated[str, Meta(max_length=MAX_NOTE_LENGTH)]


class _EmotionCorrection(_ActionRequest, frozen=True, tag="emotion"):
    turn: int
    label: str


class _CauseCorrection(_ActionRequest, frozen=True, tag="cause"):
    """`cause_turn` is None if nothing in the call caused the emotion."""

    turn: int
    cause_turn: int | None


type _AnyRequest = _Acknowledgement | _Release | _Note | _EmotionCorrection | _CauseCorrection
_REQUEST_DECODER: msgspec.json.Decoder[_AnyRequest] = msgspec.json.Decoder(_AnyRequest)


async def add_action(request: web.Request) -> web.Response:
    """Store the action in the body. It must be JSON, which another site's form cannot send."""
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="send the action as application/json\n")
    try:
        action = _REQUEST_DECODER.decode(await read_body(request))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"not a valid action: {error}") from None
    context, user_name = request.app[CONTEXT], request[ACCOUNT].name
    call = await _require_call(request)
    kind: ActionKind
    turn = None
    match action:
        case _Acknowledgement() | _Release():
            kind, value = "release" if isinstance(action, _Release) else "acknowledgement", action.alert
            if all(alert.id != value for alert in call.view.alert_history.alerts):
                raise InputError("this call has no such alert")
        case _Note():
            kind, value = "note", await asyncio.to_thread(_redact_note, action.text, call.view.name)
        case _EmotionCorrection() | _CauseCorrection():
            turn, (kind, value) = action.turn, _validate_correction(action, call, context)
    await context.actions.add_action(call, kind, value, user_name, turn)
    if (
        kind == "acknowledgement"
    ):  # checked after the write, so that of two concurrent users only one succeeds
        holder = apply_acknowledgements(await context.actions.list_actions(call), {}).get(value, user_name)
        if holder != user_name:
            raise web.HTTPConflict(
                text=f"{get_display_name(holder) or 'someone'} has already taken this alert\n"
            )
    context.audit_log.record_action(request, kind, call.view.name, f"turn {turn}" if turn else "")
    return web.Response(text="saved\n")


async def erase_call(request: web.Request) -> web.Response:
    """Erase the call from the history first, so that after any failure the request can be repeated."""
    context, call = request.app[CONTEXT], await _require_call(request)
    view = call.view
    if view.summary is None and not call.is_stored:  # erasing it would hide its alerts from every viewer
        raise web.HTTPConflict(text="the conversation is live: erase it once it has ended\n")
    if context.history:
        await context.audit_log.flush()  # the erasure removes the conversation id from the stored entries
        user_name = request[ACCOUNT].name
        await context.history.run(
            forget_call, call.keys[0], view.name, user_name=user_name, client_address=request.remote
        )
    if view.summary and call.keys[0] == FoundCall.from_live_view(view).keys[0]:  # and not a file's call
        event = make_erasure_event(view)
        try:
            if context.event_log:
                await context.event_log.publish_event(event)
        except ServerError as error:
            raise web.HTTPServiceUnavailable(text=f"the erasure could not be recorded: {error}\n") from None
        context.reader.store.add_event(event)
    if not context.history:
        context.audit_log.record_action(request, "erase", view.name)
    context.actions.notify_listeners(view.name)
    return web.Response(text="erased\n")


async def _require_call(request: web.Request) -> FoundCall:
    """A call that the user may not see gets the same response as one that does not exist."""
    context = request.app[CONTEXT]
    if context.reader.is_replaying:
        raise web.HTTPServiceUnavailable(text="the dashboard is still reading recent events: try again\n")
    call = await context.finder.find_call(CallLink.from_query(request.query), request[ACCOUNT])
    if call is None:
        raise web.HTTPNotFound(text="the dashboard holds no such conversation\n")
    return call


def _validate_correction(
    action: _EmotionCorrection | _CauseCorrection, call: FoundCall, context: DashboardContext
) -> tuple[ActionKind, str]:
    """Return the kind and the value of the `Action`."""
    if context.history is None:
        raise web.HTTPConflict(text=f"{HISTORY_OFF_MESSAGE}\n")
    view = call.view
    if not any(
        isinstance(line, TurnLine) and line.turn == action.turn and line.result
        for line in view.transcript.lines
    ):
        raise InputError(f"turn {action.turn} has no emotion to correct")
    if isinstance(action, _EmotionCorrection):
        if action.label not in view.emotion_labels:
            raise InputError(f"label must be one of the model's: {', '.join(view.emotion_labels)}")
        return "emotion", action.label
    if action.cause_turn is not None and not 1 <= action.cause_turn <= action.turn:
        raise InputError(f"cause_turn must be from 1 to {action.turn}, or null")
    return "cause", str(action.cause_turn or "")


def _redact_note(text: str, conversation: str) -> str:
    if not text.strip():
        raise InputError("the note is empty")
    speaker_fields = {"conversation": conversation, "speaker": "supervisor"}
    return redact_turn(
        text.strip(), RedactionState(), _NOTE_REDACTION, **speaker_fields, role="agent", start=0, end=0
    ).text
