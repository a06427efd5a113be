import pytest

from erc_services.runtime.retry import Backoff, TransientError, retry_with_backoff

pytestmark = pytest.mark.anyio


async def record_delays(errors, **options):
    """Return the delays of an operation that raises each of `errors` and then succeeds."""
    delays, remaining_errors = [], list(errors)

    async def run_operation():
        if remaining_errors:
            raise remaining_errors.pop(0)
        return "result"

    async def record_delay(seconds):
        delays.append(seconds)

    def is_retriable(error):
        return not isinstance(error, ValueError)

    assert await retry_with_backoff(run_operation, is_retriable, sleep=record_delay, **options) == "result"
    return delays


async def test_the_delay_doubles_up_to_the_maximum():
    assert await record_delays([OSError()] * 5, backoff=Backoff(1, 5)) == [1, 2, 4, 5, 5]


async def test_retry_after_raises_the_delay_up_to_the_maximum():
    errors = [TransientError("busy", 3), TransientError("busy", 3_600)]

    assert await record_delays(errors, backoff=Backoff(1, 60)) == [3, 60]


async def test_jitter_only_shortens_the_delay():
    delays = await record_delays([OSError()] * 50, backoff=Backoff(1, 1, jitter=0.5))

    assert 0.5 <= min(delays) < max(delays) <= 1


async def test_a_permanent_error_is_raised():
    with pytest.raises(ValueError, match="permanent"):
        await record_delays([OSError(), ValueError("permanent")])


async def test_an_outage_is_logged_at_its_start_and_end(caplog):
    caplog.set_level("INFO", "erc_services")
    await record_delays([OSError()] * 3, server_name="redis")

    assert caplog.messages == ["server is unavailable", "server is available again"]
