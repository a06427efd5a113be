"""Options that locate Kafka and Redis."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from erc_services.cli.options.groups import option_group

if TYPE_CHECKING:
    from erc_services.kafka.cluster import KafkaCluster
    from erc_services.kafka.topics import TopicNames

DEFAULT_KAFKA_URL = "127.0.0.1:9092"
DEFAULT_REDIS_URL = "redis://127.0.0.1:6379"
DEFAULT_PREFIX = "erc"

RedisOption = Annotated[
    str,
    Option(
        "--redis",
        envvar="ERC_REDIS",
        metavar="URL",
        help="redis://[[USER]:PASSWORD@]HOST:PORT, redis+sentinel://HOST:PORT,.../NAME or "
        "redis+cluster://HOST:PORT,...; rediss for TLS.",
    ),
]
PrefixOption = Annotated[
    str, Option(envvar="ERC_PREFIX", help="The prefix of topics, consumer groups and Redis keys.")
]


@option_group
class KafkaOptions:
    kafka_url: Annotated[
        str,
        Option(
            "--kafka",
            envvar="ERC_KAFKA",
            metavar="URL",
            help="HOST:PORT,... or, with TLS, "
            "kafkas://[USER:PASSWORD@]HOST:PORT,...[?sasl=MECHANISM&ca=FILE].",
        ),
    ] = DEFAULT_KAFKA_URL
    prefix: PrefixOption = DEFAULT_PREFIX

    def parse_cluster(self) -> KafkaCluster:
        from erc_services.kafka.cluster import KafkaCluster

        return KafkaCluster.parse(self.kafka_url)

    def build_topic_names(self) -> TopicNames:
        from erc_services.kafka.topics import TopicNames

        return TopicNames(self.prefix)
