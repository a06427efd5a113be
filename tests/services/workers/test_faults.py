"""Whenever a test reads events, it checks that `seq` has no gap and that an id has one body."""

import signal
import time

import pytest

from tests.services.workers.deployment import wait_until
from tests.services.workers.faults import SignalAfter, StallOn
from tests.support.alerts import write_rule_file
from tests.support.audio import concatenate_audio, create_audio_chunks, create_silence, load_speech
from tests.support.output_filters import normalize_words

CALLS = ["call-a", "call-b", "call-c", "call-e"]  # on both partitions
STEPS = ["1 load", "2 run", "3 save", "4 first batch", "4 publish", "5 clear"]
SENTENCE = "I was charged twice for the same order last week."


def assert_conversations_complete(deployment, texts, calls=CALLS):
    deployment.end_conversations(*calls)
    for call in calls:
        assert deployment.get_turn_texts(call) == texts
        assert [event["turn"] for event in deployment.get_events(call, "emotion")] == list(
            range(1, len(texts) + 1)
        )
        assert len({event["epoch"] for event in deployment.get_events(call)}) == 1
        assert deployment.get_status_codes(call) == []
    wait_until(lambda: not deployment.redis.keys(f"{deployment.prefix}:*:open:*"))
    for key in deployment.redis.keys(f"{deployment.prefix}:*:{{*"):
        assert not [
            field for field in deployment.redis.hkeys(key) if field.startswith((b"outbox", b"buffer"))
        ]


def has_balanced_partitions(workers, stage):
    """Whether each of two workers has one of the two partitions."""
    return all(worker.is_ready() and worker.get_metric("erc_partitions", stage) == 1 for worker in workers)


@pytest.mark.parametrize(("stage", "other"), [("segment", "analyse"), ("analyse", "segment")])
def test_a_kill_after_any_step_of_the_commit_loses_nothing(deployment, stage, other):
    deployment.start_worker(f"--stage={other}")
    texts = []
    for step in STEPS:
        text = f"This is awful, and it broke after {step}."
        failing_worker = deployment.start_worker(f"--stage={stage}", fault=SignalAfter(stage, step, text))
        if texts:
            deployment.wait_for_text(CALLS, texts[-1])
        texts.append(text)
        for call in CALLS:
            deployment.send(call, text)
        assert failing_worker.wait_for_exit() == -signal.SIGKILL
    deployment.start_worker(f"--stage={stage}")

    assert_conversations_complete(deployment, texts)
    if stage == "analyse":
        assert len(deployment.raw_events) > len(set(deployment.raw_events))


def test_open_audio_survives_a_kill_and_a_backlog_is_not_silence(deployment):
    audio = list(
        create_audio_chunks(
            concatenate_audio(create_silence(0.3), load_speech("sentence"), create_silence(1))
        )
    )
    # Sent in one go, so that its timestamps show no silence, however late the second half is read.
    deployment.send(
        "call", *audio[:15], *[{"type": "resume"}] * 300, {"type": "resume", "note": "halfway"}, *audio[15:]
    )
    deployment.send("call", {"type": "end"})
    deployment.flush()
    deployment.start_worker("--stage=analyse")
    failing_worker = deployment.start_worker(
        "--stage=segment", fault=SignalAfter("segment", "1 load", "halfway")
    )
    assert failing_worker.wait_for_exit() == -signal.SIGKILL
    assert any(
        field.startswith(b"buffer")
        for field in deployment.redis.hkeys(f"{deployment.prefix}:segment:{{call}}")
    )

    deployment.start_worker("--stage=segment", "--idle-timeout=2")
    wait_until(lambda: deployment.get_events("call", "summary"))
    assert [normalize_words(text) for text in deployment.get_turn_texts("call")] == [
        normalize_words(SENTENCE)
    ]
    assert deployment.get_status_codes("call") == []


def test_a_new_owner_resumes_the_ticks_of_a_call_that_sends_nothing_more(deployment):
    deployment.start_worker("--stage=analyse")
    audio = list(create_audio_chunks(load_speech("sentence")))
    first = deployment.start_worker("--stage=segment").wait_until_ready()
    deployment.send("call", *audio)
    wait_until(lambda: deployment.get_committed_count("segment") == len(audio))
    first.signal(signal.SIGKILL)
    deployment.start_worker("--stage=segment", "--idle-timeout=2")
    wait_until(lambda: deployment.get_events("call", "summary"))

    assert [normalize_words(text) for text in deployment.get_turn_texts("call")] == [
        normalize_words(SENTENCE)
    ]
    assert deployment.get_status_codes("call")[-1] == "timed_out"


def test_rebalances_during_calls_lose_no_turn(deployment):
    texts = []

    def send_turns_until(condition):
        def send_turns():
            texts.append(f"I have asked you {len(texts) + 2} times.")
            for call in CALLS:
                deployment.send(call, texts[-1])
            time.sleep(0.2)
            return condition()

        wait_until(send_turns)

    first = deployment.start_worker("--no-redact").wait_until_ready()
    second = deployment.start_worker("--no-redact")
    send_turns_until(
        lambda: (
            has_balanced_partitions([first, second], "segment")
            and has_balanced_partitions([first, second], "analyse")
        )
    )
    first.signal(signal.SIGTERM)
    send_turns_until(lambda: second.get_metric("erc_partitions", "analyse") == 2)

    assert first.wait_for_exit() == 0
    assert [entry["message"] for entry in first.read_logs()][-1] == "stopped"
    assert_conversations_complete(deployment, texts)


@pytest.mark.parametrize("stage", ["segment", "analyse"])
def test_a_zombie_worker_cannot_write_to_a_revoked_partition(deployment, stage):
    texts = ["Hello.", "You have lost my order again.", "And nobody calls back.", "Goodbye."]
    frozen_worker = deployment.start_worker(fault=SignalAfter(stage, "2 run", texts[1], signal.SIGSTOP))
    deployment.send_text_and_wait(["call"], texts[0])
    deployment.send("call", texts[1])
    wait_until(frozen_worker.is_frozen)
    deployment.start_worker()
    deployment.send_text_and_wait(["call"], texts[2])
    frozen_worker.signal(signal.SIGCONT)
    wait_until(lambda: frozen_worker.get_metric("erc_stale_writes_total", stage))
    wait_until(lambda: has_balanced_partitions(deployment.workers, stage))
    deployment.send_text_and_wait(["call"], texts[3])

    assert_conversations_complete(deployment, texts, ["call"])


def test_a_model_that_stalls_past_every_timeout_loses_no_turn_and_repeats_no_alert(deployment, tmp_path):
    texts = ["Hello.", "This is a disgrace.", "I want the manager.", "Now this one hangs for good."]
    stall = StallOn(texts[1], tmp_path / "stalled")
    rules = write_rule_file(
        tmp_path, 'extends = "default"\n[rules.upset]\nabove = 0.4\nturns = 1\nclear_below = 0.01'
    )
    deployment.start_worker("--stage=segment")
    slow = deployment.start_worker("--stage=analyse", f"--rules={rules}", fault=stall)
    deployment.send_text_and_wait(CALLS, texts[0])
    for call in CALLS:
        deployment.send(call, texts[1])
    wait_until(stall.marker.exists)

    permanent_stall = StallOn(texts[3], tmp_path / "hung")
    second = deployment.start_worker(
        "--stage=analyse", f"--rules={rules}", "--stall-timeout=10", fault=permanent_stall
    )
    wait_until(
        lambda: any(texts[1] in deployment.get_turn_texts(call) for call in CALLS)
    )  # the group does not wait for it
    time.sleep(3)  # past the session timeout
    assert slow.fetch_path("/healthz")[0] == 200

    def is_stall_released():
        stall.marker.unlink(missing_ok=True)
        return all(texts[1] in deployment.get_turn_texts(call) for call in CALLS) and has_balanced_partitions(
            [slow, second], "analyse"
        )

    wait_until(is_stall_released)
    deployment.send_text_and_wait(CALLS, texts[2])
    deployment.send_text_and_wait(CALLS, texts[3])

    assert second.wait_for_exit() == 1
    assert "--stall-timeout" in second.read_logs()[-1]["error"]
    assert_conversations_complete(deployment, texts)
    for call in CALLS:
        assert [(alert["state"], alert["turn"]) for alert in deployment.get_events(call, "alert")] == [
            ("raised", 2)
        ]


@pytest.mark.parametrize("seconds", [0, pytest.param(120, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["kafka", "redis"])
def test_a_worker_retries_through_a_server_restart(deployment, request, name, seconds):
    server = request.getfixturevalue(name)
    texts = ["Hello.", "It broke just before the outage.", "Is anyone there?", "At last."]
    # Frozen with a full outbox, so that the server is lost in the middle of a commit.
    worker = deployment.start_worker(fault=SignalAfter("analyse", "3 save", texts[1], signal.SIGSTOP))
    deployment.send_text_and_wait(CALLS, texts[0])
    for call in CALLS:
        deployment.send(call, texts[1])
    deployment.flush()
    wait_until(worker.is_frozen)
    server.stop(kill=True)
    worker.signal(signal.SIGCONT)
    for call in CALLS:
        deployment.send(call, texts[2])
    wait_until(lambda: worker.fetch_path("/readyz")[0] == 503)
    time.sleep(seconds)
    assert worker.fetch_path("/healthz")[0] == 200
    server.start()
    deployment.send_text_and_wait(CALLS, texts[3])

    assert_conversations_complete(deployment, texts)
    worker.wait_until_ready()


def test_after_redis_is_wiped_each_open_call_gets_a_new_epoch_and_state_reset(deployment):
    first = deployment.start_worker()
    deployment.send_text_and_wait(["call", "quiet", "over"], "Before.")
    deployment.end_conversations("over")
    wait_until(
        lambda: (
            deployment.get_committed_count("segment") == 4 and deployment.get_committed_count("analyse") == 4
        )
    )

    deployment.redis.flushall()
    deployment.send_text_and_wait(["call"], "Under a running worker.")
    wait_until(lambda: deployment.get_status_codes("quiet"))
    first.signal(signal.SIGTERM)
    assert first.wait_for_exit() == 0
    deployment.redis.flushall()
    deployment.start_worker()
    deployment.send_text_and_wait(["call", "new"], "With no worker to remember.")
    wait_until(lambda: len(deployment.get_status_codes("quiet")) == 2)

    turns = deployment.get_events("call", "turn")
    assert [turn["turn"] for turn in turns] == [1, 1, 1]
    assert turns[0]["epoch"] < turns[1]["epoch"] < turns[2]["epoch"]
    assert [(event["code"], event["seq"]) for event in deployment.get_events("call", "status")] == [
        ("state_reset", 1)
    ] * 2
    assert deployment.get_status_codes("quiet") == ["state_reset"] * 2
    assert deployment.get_status_codes("over") == deployment.get_status_codes("new") == []
