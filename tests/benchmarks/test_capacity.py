from hypothesis import given
from hypothesis import strategies as st

from benchmarks.capacity import Trial, find_capacity


@given(st.integers(0, 3_000), st.integers(1, 3_000), st.floats(0.3, 1.0))
def test_the_search_ends_within_the_resolution_below_the_capacity(capacity, first_count, peak_utilization):
    counts = []

    def run_trial(call_count):
        counts.append(call_count)
        return Trial(
            call_count, call_count <= capacity, min(call_count / (capacity + 1), 1) * peak_utilization
        )

    best = find_capacity(run_trial, first_count, 0.08)

    assert capacity / 1.08 <= (best.call_count if best else 0) <= capacity
    assert len(set(counts)) == len(counts) <= 16


def test_a_good_guess_takes_two_trials():
    counts = []
    find_capacity(lambda count: counts.append(count) or Trial(count, count <= 103, 0.9), 100, 0.08)
    assert counts == [100, 108]
