"""What Redis holds for a three-hour call, with a turn every four seconds.

python -m benchmarks.kafka_state
"""

from benchmarks.kafka_deployment import DEMO_CALL_PATHS, start_deployment
from erc_stream import Engine, TextChunk, TurnEvent
from tests.services.workers.deployment import KafkaDeployment, wait_until

_TURNS_PER_HOUR = 900


def print_state_sizes(deployment: KafkaDeployment, label: str) -> None:
    keys = {stage: f"{deployment.prefix}:{stage}:{{call}}" for stage in ("segment", "analyse")}
    wait_until(
        lambda: (
            not any(
                field.startswith(b"outbox") for key in keys.values() for field in deployment.redis.hkeys(key)
            )
        )
    )
    sizes = (
        f"{stage} {deployment.redis.memory_usage(key, samples=0) / 1000:.1f} kB"
        for stage, key in keys.items()
    )
    print(f"{label}: {', '.join(sizes)}")


def main() -> None:
    script = [
        event
        for event in Engine().analyze(*DEMO_CALL_PATHS, roles=["customer", "agent"])
        if isinstance(event, TurnEvent)
    ]
    with start_deployment() as deployment:
        deployment.start_worker()
        for hour in range(1, 4):
            for n in range((hour - 1) * _TURNS_PER_HOUR, hour * _TURNS_PER_HOUR):
                turn = script[n % len(script)]
                fields = {"speaker": turn.speaker, "role": turn.role, "text": turn.text}
                deployment.send(
                    "call", TextChunk(conversation="call", id=n, start=4 * n, end=4 * n + 3, **fields)
                )
            deployment.send_text_and_wait(["call"], f"That was hour {hour}.")
            print_state_sizes(deployment, f"after {hour} h")
        deployment.end_conversations("call")
        print_state_sizes(deployment, "ended")


if __name__ == "__main__":
    main()
