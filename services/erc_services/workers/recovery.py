"""Writing lost conversations' lifecycles back to Redis after it was wiped or rolled back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from itertools import batched
from typing import Any

from erc_services.kafka.serialization import InputRecord
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.conversation_hash import StateChange, StoredConversation
from erc_services.state.store import RedisStateStore
from erc_services.workers.lifecycle_replay import LostConversation, RecoveryPlan
from erc_services.workers.stage_adapter import StageAdapter

_CLOCK_SKEW_SECONDS = 5.0  # between a worker's watermarks and the broker's timestamps
_SAVE_BATCH_SIZE = 100
_REPORT_INTERVAL_SECONDS = 0.3
_log = logging.getLogger(__name__)


async def recover_partitions(
    adapter: StageAdapter[Any, Any, Any],
    store: RedisStateStore,
    start_times: Mapping[int, float],
    applied_ends: Mapping[int, int],
    is_uncommitted: Callable[[InputRecord], bool],
    state_ttl_seconds: float,
    report_delays: Callable[[], Awaitable[None]],
) -> None:
    """Give each lost conversation a record with its pause and no state. Its next input opens a new epoch.

    Args:
        adapter: Finds the conversations.
        store: Has just claimed the partitions.
        start_times: The result of that claim. Other partitions are left alone.
        applied_ends: By partition, the offset after the last record that has been applied.
        is_uncommitted: Whether a record before that offset has yet to be committed.
        state_ttl_seconds: The lifetime of the records, in seconds.
        report_delays: Called periodically while `adapter` scans its topic, which can take minutes.
    """
    if positions := {index: applied_ends[index] for index in start_times if applied_ends[index]}:
        _log.warning("Redis has lost state", extra={"stage": adapter.name, "partitions": list(positions)})
        start_time = min(start_times[index] for index in positions) - _CLOCK_SKEW_SECONDS
        async with asyncio.TaskGroup() as tasks:
            scan = tasks.create_task(adapter.plan_recovery(positions, is_uncommitted, start_time))
            while not (await asyncio.wait([scan], timeout=_REPORT_INTERVAL_SECONDS))[0]:
                await report_delays()
        recovery = scan.result()
        await store.register_controls(recovery.controls, state_ttl_seconds)
        for names in batched(
            recovery.conversations | recovery.ended_conversations, _SAVE_BATCH_SIZE, strict=False
        ):
            await _save_lifecycles(store, recovery, set(names), state_ttl_seconds)
        _log.info("recovered", extra={"stage": adapter.name, "conversations": len(recovery.conversations)})
    if start_times:
        await store.leases.finish_recovery()


async def _save_lifecycles(
    store: RedisStateStore, recovery: RecoveryPlan, names: set[str], state_ttl_seconds: float
) -> None:
    while names:
        changes = {}
        for name, stored in (await store.load_conversations(names)).items():
            lost = recovery.conversations.get(name) or recovery.ended_conversations[name]
            if _is_outdated(stored, lost) and (stored.version_token or name in recovery.conversations):
                changes[name] = _build_change(stored, lost)
        saved = await store.save_conversations(changes, state_ttl_seconds)
        await store.clear_published(
            {},
            [
                (name, changes[name].partition)
                for name in saved
                if changes[name].ended and not saved[name].outbox
            ],
        )
        names = changes.keys() - saved.keys()


def _is_outdated(stored: StoredConversation, lost: LostConversation) -> bool:
    """Whether `stored` has no state, or a rolled-back one that lacks a record which `lost` has."""
    if not (stored.state and stored.is_rolled_back):
        return not stored.state
    has_last_control = lost.last_control is None or stored.checkpoint.is_obsolete(lost.last_control)
    return not (stored.checkpoint.has_applied(lost.last_record) and has_last_control)


def _build_change(base: StoredConversation, lost: LostConversation) -> StateChange:
    lifecycle, previous = lost.lifecycle, base.checkpoint
    has_end = lifecycle.phase == "ended"
    checkpoint = ConversationCheckpoint(
        previous.applied,
        max(previous.last_control, lost.last_control.position)
        if lost.last_control
        else previous.last_control,
        provisional=True,
        lost=not has_end,
        epoch=previous.epoch,
        sink_partition=previous.sink_partition,
    )
    if not checkpoint.has_applied(lost.last_record):
        checkpoint.mark_applied(lost.last_record)
    # The scan may have begun after the stored `pause` or `resume`, or have left it out as uncommitted.
    has_later_control = lost.last_control is not None and not previous.is_obsolete(lost.last_control)
    paused = lifecycle.paused if has_later_control or has_end else bool(base.paused)
    return StateChange(base, lost.partition, checkpoint, b"", {}, [], paused, lifecycle.ended, base.controls)
