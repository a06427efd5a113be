"""Prometheus metrics, each by stage."""

from prometheus_client import Counter, Gauge, Histogram

_LABELS = ["stage"]
_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

LAG_RECORDS = Gauge("erc_lag_records", "Records waiting in this worker's partitions", _LABELS)
PARTITIONS = Gauge("erc_partitions", "Partitions that this worker reads", _LABELS)
OPEN_CONVERSATIONS = Gauge("erc_open_conversations", "Conversations that have begun and not ended", _LABELS)
DELAY_SECONDS = Histogram(
    "erc_delay_seconds",
    "From a record's arrival at the broker until it is committed",
    _LABELS,
    buckets=_BUCKETS_SECONDS,
)
BATCH_SECONDS = Histogram("erc_batch_seconds", "Time spent on a batch", _LABELS, buckets=_BUCKETS_SECONDS)
BATCH_SIZE = Histogram("erc_batch_records", "Records in a batch", _LABELS, buckets=[2**n for n in range(9)])
HELD_SECONDS = Counter(
    "erc_held_seconds", "From reading a record until it is scheduled, summed over the records", _LABELS
)
REJECTS = Counter("erc_rejects", "Records sent to the rejects topic", _LABELS)
STALE_WRITES = Counter(
    "erc_stale_writes", "Writes that Redis refused because another worker came first", _LABELS
)
FAILURES = Counter("erc_conversation_failures", "Failures that were confined to one conversation", _LABELS)
