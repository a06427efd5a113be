from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from erc_stream.media.chunker import AudioByteStream, AudioChunker

DATA = bytes(range(250)) * 8


@given(st.lists(st.integers(0, len(DATA)), max_size=8))
def test_blocks_do_not_depend_on_the_packet_sizes(split_offsets):
    stream = AudioByteStream(8_000, 1, origin=5.0)
    bounds = pairwise([0, *sorted(split_offsets), len(DATA)])
    blocks = [block for start, end in bounds for block in stream.push(DATA[start:end])]
    assert blocks == [(5.0, DATA[:800]), (5.1, DATA[800:1_600])]
    assert stream.end == 5.25
    assert [stream.peek()] == stream.flush() == [(5.2, DATA[1_600:])]
    assert (stream.peek(), stream.flush()) == (None, [])


def test_skipping_flushes_and_never_moves_the_time_back():
    stream = AudioByteStream(8_000, 1)
    stream.push(DATA[:400])
    assert (stream.skip_to(2), stream.end) == ([(0, DATA[:400])], 2)
    assert (stream.skip_to(1), stream.end) == ([], 2)


def test_each_channel_gets_its_own_chunks():
    samples = np.arange(2_000, dtype=np.int16).reshape(-1, 2)
    chunker = AudioChunker("call", [("left", "customer"), ("right", None)], 8_000)
    chunks = chunker.add_audio(samples.tobytes()) + chunker.flush()
    assert [(chunk.speaker, chunk.start) for chunk in chunks] == [
        (speaker, start) for start in (0, 0.1) for speaker in ("left", "right")
    ]
    assert chunks[1].data + chunks[3].data == samples[:, 1].tobytes()
