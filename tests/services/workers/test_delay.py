"""A conversation that waits in either stage is marked with its delay."""

import pytest

from erc_services.kafka.topics import TopicNames
from erc_services.workers.analyse_adapter import AnalyseAdapter
from tests.services.workers.in_process import InProcessStage

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def analyse_adapter(stage_loader):
    return AnalyseAdapter(stage_loader.load_stage(), TopicNames("erc"))


@pytest.fixture
async def analyse_stage(redis_client, analyse_adapter):
    return InProcessStage(redis_client, analyse_adapter)


def get_statuses(stage):
    return [
        (event["code"], event.get("seconds")) for event in stage.get_outputs() if event["type"] == "status"
    ]


async def test_a_call_that_waits_for_the_analyse_stage_is_marked_and_then_cleared(
    segment_stage, analyse_stage
):
    await segment_stage.commit(await segment_stage.add_worker(0), segment_stage.build_chunk("Hello."))
    (record,) = analyse_stage.take_records(segment_stage)
    worker = await analyse_stage.add_worker(0)
    analyse_stage.now += 30
    await analyse_stage.commit(worker, next_record=record, delay_checks={"call": 0})
    assert get_statuses(analyse_stage) == [("delayed", 30)]
    assert worker.cache.delayed == {"call": 0}

    await analyse_stage.commit(worker, record)
    await analyse_stage.commit(worker, next_record=record, delay_checks={"call": 0})  # a replay is no delay
    assert [code for code, _ in get_statuses(analyse_stage)] == ["delayed", "caught_up"]
    assert "Hello." in analyse_stage.summarize_outputs()


async def test_a_call_that_waits_for_the_segment_stage_is_marked_and_then_cleared(
    segment_stage, analyse_stage
):
    segmenter, analyser = await segment_stage.add_worker(0), await analyse_stage.add_worker(0)
    record = segment_stage.build_chunk("Hello.")
    segment_stage.now += 30
    await segment_stage.commit(segmenter, next_record=record, delay_checks={"call": 0})
    await analyse_stage.commit(analyser, *analyse_stage.take_records(segment_stage))
    assert get_statuses(analyse_stage) == [("delayed", 30)]

    await segment_stage.commit(segmenter, record)
    await analyse_stage.commit(analyser, *analyse_stage.take_records(segment_stage))
    assert [code for code, _ in get_statuses(analyse_stage)] == ["delayed", "caught_up"]
    assert "Hello." in analyse_stage.summarize_outputs()
