from itertools import count

import pytest

from erc_stream.pipeline.embedded.prefetch import PrefetchIterator
from tests.support.waiting import wait_until_sync


def test_items_come_in_order_and_then_the_error():
    def generate_items():
        yield from range(5)
        raise ValueError("after five")

    with PrefetchIterator(generate_items(), 3) as prefetched:
        assert [prefetched.take_batch(2, 2) for _ in range(3)] == [[0, 1], [2, 3], [4]]
        with pytest.raises(ValueError, match="after five"):
            prefetched.take_batch(1, 3)


def test_prefetching_stops_at_the_capacity_and_exit_closes_the_source():
    generated = []

    def generate_items():
        try:
            for number in count():
                generated.append(number)
                yield number
        finally:
            generated.append("closed")

    with PrefetchIterator(generate_items(), 3) as prefetched:
        assert prefetched.take_batch(3, 1) == [0]
    wait_until_sync(lambda: generated[-1] == "closed")
    assert len(generated) <= 6
