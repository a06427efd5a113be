from erc_stream.pipeline.embedded.whole_call import WholeCallBuffer
from erc_stream.records.segments import EndSegment, UtteranceSegment


def create_utterance(conversation, number, shared_roles=("customer", "agent")):
    fields = {
        "epoch": 0,
        "speaker": "channel-1",
        "role": "unknown",
        "start": 0,
        "end": 1,
        "audio": bytes(32_000),
    }
    return UtteranceSegment(conversation=conversation, number=number, shared_roles=shared_roles, **fields)


def test_only_a_conversation_with_a_shared_channel_waits_for_its_end():
    buffer, end = WholeCallBuffer(), EndSegment(conversation="mono", epoch=0, number=3)
    held, other = (
        [create_utterance("mono", 1), create_utterance("mono", 2, None)],
        create_utterance("stereo", 1, None),
    )
    assert buffer.add_segments([*held, other]) == [other]
    assert buffer.add_segments([end]) == [*held, end]


def test_past_max_bytes_the_largest_conversation_is_released():
    buffer = WholeCallBuffer(max_bytes=70_000)
    short, long = [create_utterance("short", 1)], [create_utterance("long", number) for number in (1, 2)]
    assert buffer.add_segments(short + long) == long
    assert buffer.add_segments([create_utterance("long", 3)]) == []
