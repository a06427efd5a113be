"""Failover time: how long calls go unprocessed after `kill -9` of one of two workers.

python -m benchmarks.kafka_failover
"""

import signal
import time

from benchmarks.kafka_deployment import are_partitions_balanced, start_deployment
from tests.services.workers.deployment import wait_until

_KILL_COUNT = 5
_CALLS = [f"call-{number}" for number in range(24)]


def main() -> None:
    with start_deployment() as deployment:
        workers = [deployment.start_worker()]
        for kill in range(1, _KILL_COUNT + 1):
            workers.append(deployment.start_worker())
            wait_until(lambda: are_partitions_balanced(workers))
            deployment.send_text_and_wait(_CALLS, f"I have asked {kill} times.")
            workers.pop(0).signal(signal.SIGKILL)
            kill_time = time.monotonic()
            deployment.send_text_and_wait(_CALLS, f"Hello? That makes {kill}.")
            print(
                f"kill {kill}: all {len(_CALLS)} calls had a new turn after "
                f"{time.monotonic() - kill_time:.1f} s"
            )


if __name__ == "__main__":
    main()
