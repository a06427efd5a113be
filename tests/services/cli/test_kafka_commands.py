import asyncio
import json
import os
import re
import subprocess
import time
from importlib.resources import files

import aiohttp
import msgspec
import pytest

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.consumer_groups import are_both_groups_stable
from erc_services.kafka.topics import TopicNames
from tests.services.workers.deployment import ERC_STREAM_EXECUTABLE, TIMEOUT_SECONDS, wait_until
from tests.support.audio import add_noise, concatenate_audio, write_audio_file

CALL = files("erc_stream") / "demo_calls" / "goes-wrong.opus"
ROWS = [
    {"conversation": "chat", "speaker": "ann", "text": "My parcel never came."},
    {"conversation": "chat", "speaker": "desk", "text": "That is not our problem."},
    {"conversation": "chat", "speaker": "ann", "text": "How dare you! I am furious."},
]


def get_comparable_fields(events):
    """What must not depend on the runner. Scores vary in their last digits with the batch."""
    fields = "type", "turn", "speaker", "role", "start", "end", "text", "emotion", "cause_turn"
    return sorted(json.dumps([event.get(field) for field in fields]) for event in events)


@pytest.fixture
def transcript(tmp_path):
    path = tmp_path / "chat.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return path


def test_kafka_and_the_embedded_engine_produce_the_same_events(shared_deployment, engine, transcript):
    call, chat = shared_deployment.run_command(
        "send", CALL, transcript, "--roles=customer,agent"
    ).stdout.split()
    wait_until(
        lambda: (
            shared_deployment.get_events(call, "summary") and shared_deployment.get_events(chat, "summary")
        )
    )
    printed = shared_deployment.run_command("tail", "--json", "--until-idle=3").stdout.splitlines()

    for name, path in (call, CALL), (chat, transcript):
        through_kafka = [event for event in map(json.loads, printed) if event["conversation"] == name]
        embedded = msgspec.to_builtins(list(engine.analyze(str(path), roles=["customer", "agent"])))
        assert get_comparable_fields(through_kafka) == get_comparable_fields(embedded)
        assert {"turn", "emotion", "cause", "alert", "summary"} == {event["type"] for event in through_kafka}


def test_a_mono_call_is_diarized_through_kafka(shared_deployment, tmp_path):
    audio = add_noise(concatenate_audio(0.5, "sentence", 1.0, "reply", 1.0, "sentence", 1.0, "reply", 0.7))
    path = write_audio_file(tmp_path / "mono.wav", audio, 8_000, "pcm_mulaw")
    [name] = shared_deployment.run_command("send", path, "--roles=customer,agent").stdout.split()
    wait_until(lambda: shared_deployment.get_events(name, "summary"))

    speakers = [turn["speaker"] for turn in shared_deployment.get_events(name, "turn")]
    assert speakers == ["speaker-1", "speaker-2"] * 2
    [summary] = shared_deployment.get_events(name, "summary")
    assert summary["roles"] == {"speaker-1": "customer", "speaker-2": "agent"}


def test_each_run_and_each_copy_gets_its_own_id_and_a_bad_file_stops_no_other(shared_deployment, transcript):
    first = shared_deployment.run_command("send", "missing.wav", transcript, "--copies=2", status=1)
    second = shared_deployment.run_command("send", "-", "--realtime", input=json.dumps(ROWS[0]))
    names = first.stdout.split() + second.stdout.split()
    wait_until(lambda: all(shared_deployment.get_events(name, "summary") for name in names))

    assert "missing.wav" in first.stderr
    assert [len(shared_deployment.get_turn_texts(name)) for name in names] == [3, 3, 1]
    assert all(re.fullmatch(r"chat-\w{6}(-[12])?", name) for name in names)


def test_tail_drops_duplicates_unless_raw_and_skips_invalid_records(shared_deployment):
    shared_deployment.send_text_and_wait(["tailed"], "Say it \x1b[m once.")
    shared_deployment.end_conversations("tailed")
    originals = [raw for raw in shared_deployment.raw_events if b'"tailed"' in raw]
    shared_deployment.produce("tailed", originals[0], topic="events")
    shared_deployment.produce("tailed", b"[]", topic="events")
    shared_deployment.flush()
    shared_deployment.ignored_values.add(b"[]")

    def run_tail(*flags):
        return shared_deployment.run_command("tail", "--conversation=tailed", "--until-idle=2", *flags)

    assert run_tail("--json").stdout.encode().splitlines() == originals
    assert run_tail("--json", "--raw").stdout.encode().splitlines() == [*originals, originals[0]]
    readable = run_tail()
    assert readable.stdout.count("Say it") == 1
    assert "\x1b" not in readable.stdout
    assert "not an event" in readable.stderr
    assert run_tail("--since=0").stdout == ""


def test_forget_erases_one_conversation_from_redis(shared_deployment):
    shared_deployment.send_text_and_wait(["private", "private-2"], "My order never came.")
    wait_until(lambda: not shared_deployment.workers[0].get_metric("erc_lag_records", "analyse"))

    assert (
        shared_deployment.run_command("forget", "private", "nobody").stdout
        == "private: erased\nnobody: nothing was stored\n"
    )
    assert not shared_deployment.redis.keys(f"{shared_deployment.prefix}:*{{private}}")
    assert not any(
        shared_deployment.redis.sismember(key, "private") for key in shared_deployment.redis.keys("*:open:*")
    )
    assert len(shared_deployment.redis.keys(f"{shared_deployment.prefix}:*{{private-2}}")) == 2

    shared_deployment.send_text_and_wait(["private"], "Are you still there?")
    assert shared_deployment.get_status_codes("private") == ["state_reset"]
    assert shared_deployment.get_events("private", "turn")[-1]["turn"] == 1


def test_topics_creates_only_the_missing_topics(shared_deployment):
    flags = (
        f"--prefix={shared_deployment.prefix}-2",
        "--partitions=3",
        "--retention=90m",
        "--event-retention=2d",
    )

    assert shared_deployment.run_command("topics", *flags).stdout.splitlines() == [
        f"{shared_deployment.prefix}-2.{name}: created; partitions 3, replication 1, retention {retention}"
        for name, retention in [("chunks", "90m"), ("segments", "90m"), ("events", "2d"), ("rejects", "2d")]
    ]
    assert (
        shared_deployment.run_command("topics", *flags[1:]).stdout.count(
            "exists, left as it is; partitions 2"
        )
        == 4
    )
    assert (
        "replication factor"
        in shared_deployment.run_command("topics", "--prefix=wide", "--replication=3", status=1).stderr
    )


def test_chunks_carry_the_time_of_the_broker_and_not_of_the_producer(shared_deployment):
    shared_deployment.send("old-clock", "First.", timestamp=1)
    shared_deployment.wait_for_text(["old-clock"], "First.")
    time.sleep(0.5)  # long enough for a tick to end it, if 1970 had been believed
    shared_deployment.send_text_and_wait(["old-clock"], "Second.")

    assert shared_deployment.get_status_codes("old-clock") == []


@pytest.mark.parametrize("command", [["send", CALL], ["tail"], ["worker"]])
def test_the_error_for_a_missing_topic_names_the_topics_command(shared_deployment, command):
    (line,) = shared_deployment.run_command(*command, "--prefix=absent", status=1).stderr.splitlines()

    assert "run `erc-stream topics`" in line


@pytest.mark.anyio
async def test_the_dashboard_replays_a_call_and_detects_absent_workers(shared_deployment):
    shared_deployment.send_text_and_wait(["watched"], "Before the dashboard started.")
    command, environment = (
        [ERC_STREAM_EXECUTABLE, "dashboard", "--port=0"],
        os.environ | shared_deployment.environment,
    )
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, quotes = process.stdout.readline().split()[-1], {}
            async with asyncio.timeout(TIMEOUT_SECONDS), aiohttp.ClientSession(url) as http:
                async for message in (feed := await http.ws_connect("/dashboard/feed")):
                    quotes |= {card["name"]: card["quote"] for card in message.json()["cards"]}
                    if message.json()["ready"] and quotes.get("watched"):
                        break
                    await feed.send_json({"type": "ack"})
        finally:
            process.terminate()
    assert (quotes["watched"]["text"], process.returncode) == ("Before the dashboard started.", 0)

    cluster = KafkaCluster.parse(shared_deployment.environment["ERC_KAFKA"])
    async with cluster.open_client(cluster.create_admin_client()) as admin:
        assert not await are_both_groups_stable(admin, TopicNames("no-workers"))
