"""Real Kafka and Redis servers, started on first use, and deployments on them."""

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from deploy.local.servers import KafkaServer, RedisServer, find_free_port
from erc_services.state.redis_client import open_redis
from tests.services.workers.deployment import KafkaDeployment

# A dead worker is detected quickly, and a slow machine causes no `delayed` status.
_WORKER_FLAGS = ["--session-timeout=2", "--delayed-after=1h", "--device=cpu"]


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A directory with `ca.pem`, and `server.pem` and `client.pem`, each a key and its certificate."""
    directory, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    for name in "server", "client":
        issued = authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (directory / f"{name}.pem").write_bytes(key + issued.cert_chain_pems[0].bytes())
    return directory


@pytest.fixture(scope="session")
def secure_ports():
    return {"SASL_SSL": find_free_port(), "SSL": find_free_port()}


@pytest.fixture(scope="session")
def kafka(tmp_path_factory, certificates, secure_ports):
    security = "org.apache.kafka.common.security"
    settings = {
        "group.min.session.timeout.ms": 1_000,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{security}.plain.PlainLoginModule required user_erc="open/sesame";'
        ),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            f"{security}.scram.ScramLoginModule required;"
        ),
    }
    server = KafkaServer(tmp_path_factory.mktemp("kafka"), find_free_port(), settings, secure_ports)
    server.start()
    yield server
    server.stop(kill=True)


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"), find_free_port())
    server.start()
    yield server
    server.stop(kill=True)


@pytest.fixture(scope="session")
def volatile_redis(tmp_path_factory):
    """Without an fsync for each write, for tests that run no worker process."""
    server = RedisServer(tmp_path_factory.mktemp("volatile-redis"), find_free_port(), {"appendonly": "no"})
    server.start()
    yield server
    server.stop(kill=True)


@pytest.fixture
async def redis_client(volatile_redis):
    async with open_redis(volatile_redis.url) as client:
        yield client


@pytest.fixture
def start_redis(tmp_path):
    """Starts a Redis with other settings."""
    servers = []

    def start(settings, port=None):
        servers.append(RedisServer(tmp_path / f"redis-{len(servers)}", port or find_free_port(), settings))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.stop(kill=True)


@pytest.fixture
def deployment(kafka, redis, tmp_path):
    """Fresh topics, with no worker yet."""
    kafka.start()  # in case a failed test has left a server down
    redis.start()
    with KafkaDeployment(kafka, redis, tmp_path, worker_flags=_WORKER_FLAGS) as installation:
        yield installation


@pytest.fixture(scope="module")
def shared_deployment(kafka, redis, tmp_path_factory):
    """Topics and one worker, shared by a module."""
    directory = tmp_path_factory.mktemp("running")
    with KafkaDeployment(kafka, redis, directory, worker_flags=_WORKER_FLAGS) as installation:
        installation.start_worker().wait_until_ready()
        yield installation
