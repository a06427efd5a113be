import asyncio
import ssl
import subprocess

import pytest

from erc_services.errors import ServerError
from erc_services.kafka.cluster import KafkaCluster


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("erc:swordfish@127.0.0.1:9092", "in the clear"),
        ("kafkas://erc:swordfish@127.0.0.1?sasl=GSSAPI", "SCRAM-SHA-512"),
        ("kafkas://127.0.0.1?sasl=PLAIN", "USER:PASSWORD"),
        ("kafkas://erc:swordfish@127.0.0.1?ca=missing.pem", "cannot read"),
        ("kafka://127.0.0.1?ca=ca.pem", "must be"),
        ("https://erc:swordfish@127.0.0.1", "must be"),
        ("127.0.0.1:port", "must be"),
        ("", "must be"),
    ],
)
def test_an_unsafe_or_malformed_kafka_address_is_refused(url, message):
    with pytest.raises(ServerError, match=message) as raised:
        KafkaCluster.parse(url)

    assert "swordfish" not in str(raised.value)


@pytest.mark.anyio
async def test_an_authority_from_plain_openssl_is_trusted(tmp_path):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for command in (
        f"req -x509 {key} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"req {key} -subj /CN=broker -addext subjectAltName=IP:127.0.0.1 -keyout broker.key -out broker.csr",
        "x509 -req -in broker.csr -CA ca.pem -CAkey ca.key -copy_extensions copy -out broker.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_context.load_cert_chain(tmp_path / "broker.pem", tmp_path / "broker.key")
    context = KafkaCluster.parse(f"kafkas://127.0.0.1?ca={tmp_path}/ca.pem").options["ssl_context"]

    async with await asyncio.start_server(
        lambda _, writer: writer.close(), "127.0.0.1", ssl=server_context
    ) as server:
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=context)
        assert writer.get_extra_info("peercert")["subjectAltName"] == (("IP Address", "127.0.0.1"),)
        writer.close()


def test_bootstrap_servers_may_be_a_list_and_the_port_defaults_to_9092():
    assert KafkaCluster.parse("kafka://one, two:19092,[::1]").servers == "one:9092,two:19092,[::1]:9092"
