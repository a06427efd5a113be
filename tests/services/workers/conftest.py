import pytest

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topics import TopicNames
from erc_services.workers.segment_adapter import SegmentAdapter
from tests.services.workers.in_process import InProcessStage


@pytest.fixture
def segment_stage(redis_client):
    return InProcessStage(redis_client, SegmentAdapter(KafkaCluster.parse("unused"), TopicNames("erc"), 600))
