import asyncio
from collections import Counter

import pytest

from erc_services.state.redis_client import open_redis
from tests.services.workers import simulation
from tests.services.workers.simulation import FAILOVER_FAULTS, FAULTS, Simulation

STEPS = ("before redis", "after redis", "before publish", "after publish", "before acknowledge")


def run_simulation(redis, seed, fault_count, worker_type=simulation.SimulatedWorker, fault_kinds=FAULTS):
    async def main():
        async with open_redis(redis.url) as client:
            simulated = Simulation(client, seed, worker_type, fault_kinds)
            await simulated.run(fault_count)
            return simulated

    return asyncio.run(main())


def test_a_thousand_faults_lose_no_turn_and_give_no_id_two_bodies(volatile_redis):
    faults, turn_count = Counter(), 0
    for seed in range(10):
        simulated = run_simulation(volatile_redis, seed, 100)
        assert simulated.find_violations() == set(), f"seed {seed}"
        faults += simulated.faults
        turn_count += sum(map(len, simulated.sent.values()))

    assert faults.total() == 1_000
    assert turn_count > 500
    assert faults.keys() >= {
        (fault, step)
        for fault in FAULTS
        for step in STEPS
        if fault != "redis error" or step.endswith("redis")
    }


def test_failovers_give_no_id_two_bodies_unless_the_lease_is_removed(start_redis):
    server, fault_kinds = start_redis({"appendonly": "no"}), FAULTS + FAILOVER_FAULTS

    def has_id_with_two_bodies(seed, worker_type):
        violations = run_simulation(server, seed, 50, worker_type, fault_kinds).find_violations()
        return "id with two bodies" in violations

    assert not any(has_id_with_two_bodies(seed, simulation.SimulatedWorker) for seed in range(6))
    assert any(has_id_with_two_bodies(seed, simulation.WithoutLease) for seed in range(6))


@pytest.mark.parametrize(
    ("worker_type", "expected"),
    [
        (simulation.WithoutOffsetCheck, "repeated or reordered turn"),
        (simulation.WithoutCompareAndSet, "id with two bodies"),
        (simulation.WithoutStoredOutbox, "lost turn"),
        (simulation.PublishingBeforeSaving, "id with two bodies"),
        (simulation.ClearingBeforePublishing, "lost turn"),
        (simulation.AcknowledgingBeforeCommitting, "lost turn"),
        (simulation.AcknowledgingUnsavedRecords, "lost turn"),
        (simulation.AcknowledgingPastDeferredRecords, "lost turn"),
    ],
)
def test_the_simulation_fails_when_a_step_is_removed(volatile_redis, worker_type, expected):
    runs = (run_simulation(volatile_redis, seed, 25, worker_type) for seed in range(40))

    assert any(expected in simulated.find_violations() for simulated in runs)
