"""The dashboard's Prometheus metrics, in the default registry."""

from collections.abc import Callable
from functools import partial
from typing import get_args

from prometheus_client import Counter, Gauge

from erc_services.conversations.records import CardState
from erc_services.conversations.store import ConversationStore

EVENTS = Counter("erc_dashboard_events", "Events read, duplicates included")
MISSED_EVENTS = Counter("erc_dashboard_missed_events", "Events dropped because the dashboard fell behind")
_CONVERSATIONS = Gauge("erc_dashboard_conversations", "Conversations on the wall", ["state"])
_OVER_CAPACITY = Gauge(
    "erc_dashboard_over_capacity", "1 if a live conversation was evicted in the last minute"
)
_READY = Gauge("erc_dashboard_ready", "1 if live events reach the dashboard")
_TRANSCRIPT_BYTES = Gauge("erc_dashboard_transcript_bytes", "Estimated memory of the transcripts")
_TRIALS = Gauge("erc_dashboard_trials", "Trials that are running")
_VIEWERS = Gauge("erc_dashboard_viewers", "Connected pages")


def bind_gauges(
    store: ConversationStore,
    is_ready: Callable[[], bool],
    get_trial_count: Callable[[], int],
    get_viewer_count: Callable[[], int],
) -> None:
    """Compute the gauges from the arguments at each scrape."""

    def count_conversations(label: str) -> int:
        cards = filter(None, map(store.get_card, store.names))
        return sum(label == ("ended" if card.ended else card.state) for card in cards)

    for label in {*get_args(CardState), "ended"} - {"recovered"}:  # only an ended conversation has recovered
        _CONVERSATIONS.labels(label).set_function(partial(count_conversations, label))
    _OVER_CAPACITY.set_function(lambda: store.over_capacity)
    _READY.set_function(is_ready)
    _TRANSCRIPT_BYTES.set_function(lambda: store.size_bytes)
    _TRIALS.set_function(get_trial_count)
    _VIEWERS.set_function(get_viewer_count)
