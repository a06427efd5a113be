import signal
import time

import pytest

from deploy.local.servers import find_free_port
from erc_services.kafka.serialization import get_default_partition
from tests.services.workers.deployment import wait_until
from tests.services.workers.faults import BrokenModel, SignalAfter, SmallBacklog


def test_a_backlog_is_reported_and_measured_and_is_taken_in_bounded_batches(deployment):
    texts = [f"I have asked you {count} times about the Swordfish." for count in range(2, 42)]
    deployment.send("call", *texts)
    deployment.produce("call", "Swordfish")
    deployment.flush()
    time.sleep(3)  # while no worker runs, so that the delay arises before the segment stage
    worker = deployment.start_worker("--delayed-after=3", "--no-redact")
    deployment.wait_for_text(["call"], texts[-1])

    wait_until(lambda: "caught_up" in deployment.get_status_codes("call"))
    first = deployment.get_events("call")[0]
    assert (first["code"], first["seconds"] >= 3) == ("delayed", True)
    assert deployment.get_status_codes("call")[-1] == "caught_up"
    assert set(deployment.get_status_codes("call")[:-1]) == {"delayed"}
    turns = len(deployment.get_turn_texts("call"))
    wait_until(lambda: worker.get_metric("erc_delay_seconds_count", "analyse") == turns)
    assert worker.get_metric("erc_batch_records_sum", "analyse") == turns
    assert worker.get_metric("erc_batch_records_count", "analyse") >= turns / 16
    assert worker.get_metric("erc_rejects_total", "segment") == 1
    assert worker.get_metric("erc_open_conversations", "analyse") == 1
    deployment.end_conversations("call")
    wait_until(lambda: worker.get_metric("erc_open_conversations", "segment") == 0)
    assert all({"time", "level", "message"} <= entry.keys() for entry in worker.read_logs())
    assert "Swordfish" not in worker.log_path.read_text()


def test_a_live_call_overtakes_a_file_in_its_partition_and_a_broken_model_loses_neither(deployment):
    texts = [f"This is line {number} of a long file." for number in range(60)]
    deployment.send("file", *texts, partition=0)
    deployment.send("file", {"type": "end"}, partition=0)
    deployment.start_worker("--stage=segment", fault=SmallBacklog(5_000))
    wait_until(lambda: deployment.get_committed_count("segment") == len(texts) + 1)
    assert deployment.start_worker("--stage=analyse", fault=BrokenModel()).wait_for_exit() == 1
    assert (deployment.get_committed_count("analyse"), deployment.get_rejects()) == (0, [])

    # The live call's segment goes to the file's partition of the segments topic too.
    live = next(
        name
        for name in ("live-a", "live-b", "live-c")
        if get_default_partition(name, 2) == get_default_partition("file", 2)
    )
    deployment.send(live, "Hello.", partition=0)
    wait_until(lambda: deployment.get_committed_count("segment") == len(texts) + 2)
    order = []
    deployment.on_event = lambda event: (
        order.append(event["conversation"]) if event["type"] == "turn" else None
    )
    deployment.start_worker("--stage=analyse", "--no-redact", fault=SmallBacklog(5_000))
    wait_until(lambda: deployment.get_events("file", "summary") and deployment.get_turn_texts(live))

    assert order.index(live) < len(texts) / 2
    assert deployment.get_turn_texts("file") == texts
    wait_until(lambda: deployment.get_committed_count("analyse") == len(texts) + 2)


def test_lag_is_reported_while_redis_is_full_and_the_worker_then_resumes(deployment):
    worker = deployment.start_worker("--stage=segment").wait_until_ready()
    deployment.redis.config_set("maxmemory", 1)
    try:
        deployment.send("call", *["Hello?"] * 2_000)
        wait_until(lambda: worker.get_metric("erc_lag_records", "segment") >= 2_000 - 256)
        wait_until(lambda: "OutOfMemory" in worker.log_path.read_text())
        wait_until(lambda: worker.fetch_path("/readyz")[0] == 503)
    finally:
        deployment.redis.config_set("maxmemory", 0)
    wait_until(lambda: deployment.get_committed_count("segment") == 2_000)

    assert worker.wait_until_ready().get_metric("erc_lag_records", "segment") == 0


def test_sigterm_commits_the_running_batch(deployment):
    worker = deployment.start_worker(
        "--stage=segment", fault=SignalAfter("segment", "1 load", "Last", signal.SIGTERM)
    )
    deployment.send("call", "Last words.")

    assert worker.wait_for_exit() == 0
    assert deployment.get_committed_count("segment") == 1


@pytest.mark.parametrize("setting", ["appendonly no", "appendfsync everysec", "maxmemory-policy allkeys-lru"])
def test_a_redis_that_can_lose_state_is_refused_by_the_name_of_the_setting(deployment, start_redis, setting):
    name, value = setting.split()
    worker = deployment.start_worker(f"--redis={start_redis({name: value}).url}")

    assert worker.wait_for_exit() == 1
    assert f"`{name} " in worker.read_logs()[-1]["error"]
    assert f"(it is {value})" in worker.read_logs()[-1]["error"]


@pytest.mark.parametrize(
    "settings_without_config",
    [{"rename-command": 'CONFIG ""'}, {"user": "default on nopass ~* +@all -config"}],
)
def test_a_redis_that_refuses_config_get_is_used_with_a_warning(
    deployment, start_redis, settings_without_config
):
    worker = deployment.start_worker(
        "--stage=segment", f"--redis={start_redis(settings_without_config).url}"
    ).wait_until_ready()

    assert "appendfsync always" in worker.read_logs()[0]["settings"]


@pytest.mark.parametrize("flag", ["--kafka=127.0.0.1:{}", "--redis=redis://127.0.0.1:{}"])
def test_a_server_that_is_down_at_the_start_is_named(deployment, flag):
    worker = deployment.start_worker(flag.format(find_free_port()))

    assert worker.wait_for_exit() == 1
    assert flag.partition("=")[0] in worker.read_logs()[-1]["error"]
