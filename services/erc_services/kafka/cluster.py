"""The Kafka cluster's bootstrap servers, TLS and SASL settings, and its client factories."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError, KafkaTimeoutError, OutOfOrderSequenceNumber, UnknownProducerId

from erc_services.errors import ServerError
from erc_services.runtime.retry import retry_with_backoff
from erc_stream.errors import get_first_line

_SASL_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_URL_SYNTAX = (
    "HOST:PORT,... or kafkas://[USER:PASSWORD@]HOST:PORT,...[?sasl=MECHANISM&ca=FILE&cert=FILE&key=FILE]"
)
_CONSUMER_DEFAULTS = {
    # A partition with unconsumed prefetched records is left out of the next fetch, and waits this long.
    "fetch_max_wait_ms": 100,
    "metadata_max_age_ms": 2_000,
    "isolation_level": "read_committed",
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
}
_HANDSHAKE_TIMEOUT_SECONDS = 3.0
_MAX_BATCH_BYTES = 1 << 19  # the broker's limit of 1 MiB is on a batch; a larger record is sent alone

# aiokafka's errors are raised as `ServerError`. With no handler, Python would also print each retry.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class KafkaCluster:
    """`options` are the keyword arguments that every aiokafka client takes."""

    servers: str
    options: dict[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> KafkaCluster:
        """Parse `url`, the value of `--kafka`. Errors never quote it, since it may hold a password."""
        scheme, _, remainder = url.rpartition("://")
        credentials, _, remainder = remainder.rpartition("@")
        hosts, _, query = remainder.partition("?")
        parameters = dict(parse_qsl(query, keep_blank_values=True))
        servers = [host.strip() for host in hosts.rstrip("/").split(",")]
        servers = [host if ":" in host.rpartition("]")[2] else f"{host}:9092" for host in servers]
        uses_tls = scheme == "kafkas"
        if (
            scheme not in ("", "kafka", "kafkas")
            or not parameters.keys() <= ({"sasl", "ca", "cert", "key"} if uses_tls else {"sasl"})
            or not all(map(_is_valid_address, servers))
        ):
            raise ServerError(f"--kafka must be {_URL_SYNTAX}")

        protocol = "SSL" if uses_tls else "PLAINTEXT"
        options: dict[str, Any] = {"bootstrap_servers": servers, "client_id": "erc-stream"}
        if uses_tls:
            options["ssl_context"] = _create_tls_context(parameters)
        if credentials or "sasl" in parameters:
            protocol = f"SASL_{protocol}"
            options |= _build_sasl_options(credentials, parameters.get("sasl", "PLAIN" if uses_tls else None))
        return cls(",".join(servers), options | {"security_protocol": protocol})

    def create_producer(self) -> AIOKafkaProducer:
        """Create an idempotent producer, whose retries neither duplicate nor reorder. It uses murmur2."""
        return AIOKafkaProducer(**self.options, enable_idempotence=True, max_batch_size=_MAX_BATCH_BYTES)

    def create_consumer(self, **options: Any) -> AIOKafkaConsumer:
        """Create a `read_committed` consumer that detects new partitions. `options` override defaults."""
        return AIOKafkaConsumer(**self.options | _CONSUMER_DEFAULTS | options)

    def create_admin_client(self) -> AIOKafkaAdminClient:
        return AIOKafkaAdminClient(**self.options, request_timeout_ms=15_000)

    @asynccontextmanager
    async def open_client(self, client: Any) -> AsyncIterator[Any]:
        """Start `client` for the duration of the block. A `KafkaError` is raised as `ServerError`."""
        try:
            try:
                await client.start()
            except (KafkaError, OSError) as error:
                tls_error = await self._find_tls_error()
                reason = f"TLS failed ({tls_error}); " if tls_error else ""
                raise ServerError(
                    f"cannot connect to Kafka at {self.servers}: {reason}"
                    "check that it runs, and the address, TLS and credentials in --kafka"
                ) from error
            yield client
        except KafkaError as error:
            raise ServerError(f"Kafka at {self.servers}: {get_first_line(error)}") from error
        finally:
            await (client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop())

    async def _find_tls_error(self) -> str | None:
        """Repeat the handshake with each server, because aiokafka only logs why it failed."""
        if (context := self.options.get("ssl_context")) is None:
            return None
        for server in self.options["bootstrap_servers"]:
            host, _, port = server.rpartition(":")
            try:
                async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
                    reader, writer = await asyncio.open_connection(host.strip("[]"), int(port), ssl=context)
                    with closing(writer):
                        await reader.read(1)  # TLS 1.3 refuses a client certificate after the handshake
            except ssl.SSLCertVerificationError as error:
                return f"the certificate of {server} is not trusted: {error.verify_message}"
            except ssl.SSLError as error:
                return f"{server}: {(error.reason or get_first_line(error)).lower().replace('_', ' ')}"
            except ConnectionResetError:
                return f"{server} closed the connection: it may have no TLS, or require a client certificate"
            except OSError:
                continue
        return None


async def retry_kafka_operation[T](operation: Callable[[], Awaitable[T]]) -> T:
    """Retry the idempotent `operation` for as long as Kafka is unavailable."""
    return await retry_with_backoff(operation, _is_transient_error, server_name="kafka")


def _is_transient_error(error: Exception) -> bool:
    # A batch that expires during an outage leaves a gap in the producer's sequence numbers.
    sequence_errors = KafkaTimeoutError | OutOfOrderSequenceNumber | UnknownProducerId
    return isinstance(error, sequence_errors) or (isinstance(error, KafkaError) and error.retriable)


def _is_valid_address(server: str) -> bool:
    host, _, port = server.rpartition(":")
    return bool(host) and port.isdecimal() and 0 < int(port) < 65_536


def _create_tls_context(parameters: dict[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=parameters.get("ca"))
        if "ca" in parameters:  # strict mode refuses a CA without `keyUsage`, as `openssl req -x509` makes
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if "cert" in parameters:
            context.load_cert_chain(parameters["cert"], parameters.get("key"))
    except OSError as error:
        raise ServerError(f"--kafka: cannot read the ca, cert or key file: {get_first_line(error)}") from None
    return context


def _build_sasl_options(credentials: str, mechanism: str | None) -> dict[str, str]:
    user, _, password = credentials.partition(":")
    if mechanism is None:
        raise ServerError("--kafka would send its password in the clear: use kafkas://, or add ?sasl=PLAIN")
    if mechanism.upper() not in _SASL_MECHANISMS or not (user and password):
        raise ServerError(f"--kafka: SASL needs USER:PASSWORD@ and one of {', '.join(_SASL_MECHANISMS)}")
    return {
        "sasl_mechanism": mechanism.upper(),
        "sasl_plain_username": unquote(user),
        "sasl_plain_password": unquote(password),
    }
