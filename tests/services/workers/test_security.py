import asyncio

import pytest
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from deploy.local.servers import find_free_port
from erc_services.errors import ServerError
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topics import describe_topics
from erc_services.state.redis_client import open_redis
from tests.services.workers.deployment import wait_until


@pytest.fixture(scope="module")
def urls(kafka, secure_ports, certificates):
    admin = AdminClient({"bootstrap.servers": kafka.url})
    scram = UserScramCredentialUpsertion(
        "erc", ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), b"salted"
    )
    admin.alter_user_scram_credentials([scram])["erc"].result()
    sasl, tls = (f"127.0.0.1:{secure_ports[name]}?ca={certificates}/ca.pem" for name in ("SASL_SSL", "SSL"))
    return {
        "plain": f"kafkas://erc:open%2Fsesame@{sasl}",
        "scram": f"kafkas://erc:salted@{sasl}&sasl=SCRAM-SHA-512",
        "mutual": f"kafkas://{tls}&cert={certificates}/client.pem",
        "wrong password": f"kafkas://erc:swordfish@{sasl}",
        "no client certificate": f"kafkas://{tls}",
        "unknown authority": f"kafkas://erc:open%2Fsesame@{sasl.partition('?')[0]}",
    }


@pytest.fixture
def redis_url(start_redis, certificates):
    port, identity = find_free_port(), certificates / "server.pem"
    tls = {"port": 0, "tls-port": port, "tls-cert-file": identity, "tls-key-file": identity}
    start_redis(tls | {"tls-auth-clients": "no", "requirepass": "sesame"}, port)
    return f"rediss://:sesame@127.0.0.1:{port}?ssl_ca_certs={certificates}/ca.pem"


def test_every_command_works_over_tls_with_each_kind_of_login(deployment, urls, redis_url):
    deployment.start_worker("--stage=segment", f"--kafka={urls['plain']}", f"--redis={redis_url}")
    deployment.start_worker("--stage=analyse", f"--kafka={urls['scram']}", f"--redis={redis_url}")
    name = deployment.run_command(
        "send", "-", f"--kafka={urls['mutual']}", input='{"text": "Sealed."}'
    ).stdout.strip()
    wait_until(lambda: deployment.get_events(name, "summary"))

    assert "Sealed." in deployment.run_command("tail", f"--kafka={urls['scram']}", "--until-idle=3").stdout
    assert "erased" in deployment.run_command("forget", name, f"--redis={redis_url}").stdout
    assert not any(
        secret in w.log_path.read_text() for w in deployment.workers for secret in ("sesame", "salted")
    )


@pytest.mark.parametrize(
    ("case_name", "reason"),
    [
        ("wrong password", "TLS and credentials"),
        ("no client certificate", "TLS failed.*certificate"),
        ("unknown authority", "TLS failed.*is not trusted"),
    ],
)
def test_a_refused_kafka_login_is_explained_without_the_password(urls, case_name, reason):
    with pytest.raises(ServerError, match=reason) as raised:
        asyncio.run(describe_topics(KafkaCluster.parse(urls[case_name]), "any"))

    assert "swordfish" not in str(raised.value)


@pytest.mark.parametrize(
    ("corrupt_url", "message"),
    [
        (lambda url: url.replace("sesame", "swordfish"), "password"),
        (lambda url: url.partition("?")[0], "certificate"),
        (lambda url: url.replace("rediss://:sesame", "http://:swordfish"), "--redis must be"),
    ],
)
def test_a_refused_redis_login_is_explained_without_the_password(redis_url, corrupt_url, message):
    async def connect():
        async with open_redis(corrupt_url(redis_url)):
            pass

    with pytest.raises(ServerError, match=message) as raised:
        asyncio.run(connect())

    assert "swordfish" not in str(raised.value)


def test_beyond_loopback_metrics_need_the_token_and_probes_do_not(deployment):
    # The worker cannot tell that this spelling is loopback, so the test need not listen on the network.
    flags = "--stage=segment", "--metrics-host=127.1"
    protected_worker, tokenless_worker = (
        deployment.start_worker(*flags, "--metrics-token=sesame").wait_until_ready(),
        deployment.start_worker(*flags).wait_until_ready(),
    )

    assert (
        protected_worker.fetch_path("/metrics")[0]
        == protected_worker.fetch_path("/metrics", Authorization="Bearer wrong")[0]
        == 401
    )
    assert "erc_lag_records" in protected_worker.fetch_path("/metrics", Authorization="Bearer sesame")[1]
    assert tokenless_worker.fetch_path("/metrics", Authorization="Bearer ")[0] == 401
