from erc_services.kafka.serialization import InputRecord
from erc_services.state.checkpoint import ConversationCheckpoint


def test_replays_are_distinguished_from_records_of_a_recreated_topic():
    checkpoint = ConversationCheckpoint()
    positions = [(7, 100.0), (8, 100.0), (7, 100.0), (8, 100.0), (0, 200.0), (0, 200.0), (1, 200.0)]
    admitted = []
    for offset, timestamp in positions:
        record = InputRecord("topic", 0, offset, timestamp, b"call", b"")
        admitted.append(not checkpoint.has_applied(record))
        if admitted[-1]:
            checkpoint.mark_applied(record)

    assert admitted == [True, True, False, False, True, False, True]
