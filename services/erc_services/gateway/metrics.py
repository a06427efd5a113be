"""The gateway's Prometheus metrics. No label holds a conversation id."""

from prometheus_client import Counter, Gauge

OPEN_CALLS = Gauge("erc_gateway_open_calls", "Conversations that count towards --max-calls")
PAUSED_CALLS = Gauge("erc_gateway_paused_calls", "Open conversations that are paused")
OPEN_STREAMS = Gauge("erc_gateway_open_streams", "Sockets that are part of a call", ["protocol"])
CLOSED_STREAMS = Counter(
    "erc_gateway_closed_streams", "Sockets that left a call: dropped, closed or ended", ["protocol", "reason"]
)
FORWARDED_CHUNKS = Counter("erc_gateway_forwarded_chunks", "Chunks sent to the engine or to Kafka")
DROPPED_CHUNKS = Counter("erc_gateway_dropped_chunks", "Live chunks lost to a full backlog")
UNMATCHED_CONTROLS = Counter(
    "erc_gateway_unmatched_controls", "Requests to pause, resume or end a call that is not open here"
)
