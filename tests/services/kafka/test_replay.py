from erc_services.kafka.replay import schedule_chunks
from erc_stream.records.chunks import EndChunk, TextChunk
from tests.support.audio import create_audio_chunks, create_silence


def test_realtime_conversations_are_interleaved_by_media_time():
    recording = [
        *create_audio_chunks(create_silence(3), chunk_seconds=1, conversation="a"),
        EndChunk(conversation="a"),
    ]
    transcript = [
        TextChunk(conversation="b", text="One.", start=100, end=101),
        TextChunk(conversation="b", text="Two.", start=102, end=102.5),
        TextChunk(conversation="c", text="One."),
        TextChunk(conversation="c", text="Two."),
    ]
    scheduled = schedule_chunks([iter(recording), iter(transcript)], 1, realtime=True)

    assert [(send_time, chunk.conversation[0]) for send_time, chunk in scheduled] == [
        *[(0, "a"), (0, "b"), (0, "c"), (1, "a"), (1.5, "b")],
        *[(2, "a"), (2, "a"), (2, "c")],
    ]
