import pytest

from benchmarks import kafka_soak


@pytest.mark.slow
def test_half_an_hour_of_calls_with_a_kill_every_two_minutes_loses_nothing():
    assert kafka_soak.main(30) == 0
