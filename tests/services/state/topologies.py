"""Sentinel and Cluster deployments on loopback, with TLS, a user and a password.

Automatic failovers are enabled only during `kill_primary`, so that a slow machine causes none.
"""

import time
from contextlib import suppress
from functools import partial

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.retry import Retry

from deploy.local.servers import RedisServer, SentinelServer, find_free_port
from tests.support.waiting import wait_until_sync

PASSWORD, SENTINEL_PASSWORD = "open/sesame", "sentinel-sesame"
_LOGIN = "erc:open%2Fsesame"
_PERMISSIONS = "+@read +@write +@scripting +@connection +info +config|get +bgrewriteaof +cluster|slots"
_SHORT_TIMEOUT_MILLISECONDS, _LONG_TIMEOUT_MILLISECONDS = 1_000, 600_000


async def dump_keys(client, prefix):
    return {key: await client.dump(key) for key in await client.keys(f"{prefix}:*")}


async def restore_keys(client, prefix, dumped):
    """Replace the keys under `prefix` with the result of `dump_keys`."""
    for key in await client.keys(f"{prefix}:*"):
        await client.delete(key)
    for key, value in dumped.items():
        await client.restore(key, 0, value)


async def promote_server(client):
    """Make the server a replica of itself and promote it. To a worker, that is a failover with no loss."""
    async with client.pipeline() as pipeline:
        pipeline.execute_command("REPLICAOF", "127.0.0.1", client.connection_pool.connection_kwargs["port"])
        await pipeline.execute_command("REPLICAOF", "NO", "ONE").execute()


class _Topology:
    """`primary` holds some or all of the keys, and `replicas` copy it."""

    def __init__(self, directory, certificates):
        self._directory, self._certificates = directory, certificates
        self._servers, self._clients = [], {}
        self.primary, self.replicas = None, []
        self._interruption_time = None

    def stop(self):
        for client in self._clients.values():
            client.close()
        for server in self._servers:
            server.stop(kill=True)

    def get_client(self, server):
        return self._clients[server]

    def wait_for_replicas(self):
        """Wait until each replica has every write so far."""
        offset = self.get_client(self.primary).info("replication")["master_repl_offset"]

        def is_synchronized(replica):
            info = self.get_client(replica).info("replication")
            link = info.get("master_port"), info.get("master_link_status")
            return link == (self.primary.port, "up") and info["slave_repl_offset"] >= offset

        wait_until_sync(lambda: all(map(is_synchronized, self.replicas)))

    def interrupt_replication(self):
        """From now on the replicas miss the primary's writes."""
        self._interruption_time = time.monotonic()
        for replica in self.replicas:
            self.get_client(replica).config_set("masterauth", "wrong")
        self.get_client(self.primary).client_kill_filter(_type="replica")

    def resume_replication(self):
        self._interruption_time = None
        for replica in self.replicas:
            self.get_client(replica).config_set("masterauth", "admin")

    def kill_primary(self):
        """Kill the primary, and wait for the failover. It is lossless unless replication is interrupted."""
        if self._interruption_time is None:
            self.get_client(self.primary).client_pause(_LONG_TIMEOUT_MILLISECONDS, all=False)
            self.wait_for_replicas()
        self.primary.stop(kill=True)
        self._set_automatic_failover(True)
        self.wait_for_promotion()
        self._set_automatic_failover(False)

    def wait_for_promotion(self):
        """Wait until a replica is a primary, and make it `primary`."""

        def find_promoted():
            return [item for item in self.replicas if self.get_client(item).info()["role"] == "master"]

        (self.primary,) = wait_until_sync(find_promoted)
        self.replicas.remove(self.primary)

    def _start_server(self, settings, server_type=RedisServer, password="admin"):
        port, identity = find_free_port(), self._certificates / "server.pem"
        tls = {
            "port": 0,
            "tls-port": port,
            "tls-cert-file": identity,
            "tls-key-file": identity,
            "tls-ca-cert-file": self._certificates / "ca.pem",
            "tls-auth-clients": "no",
            "tls-replication": "yes",
        }
        server = server_type(
            self._directory / f"redis-{port}", port, tls | {"requirepass": password} | settings
        )
        self._servers.append(server)
        server.start()
        self._clients[server] = Redis(
            "127.0.0.1",
            port,
            password=password,
            ssl=True,
            ssl_ca_certs=str(self._certificates / "ca.pem"),
            retry=Retry(NoBackoff(), 1),
        )
        return server

    def _start_node(self, settings):
        defaults = {"masterauth": "admin", "repl-diskless-sync-delay": 0, "hz": 50}
        return self._start_server(defaults | {"user": f"erc on >{PASSWORD} ~* {_PERMISSIONS}"} | settings)


class SentinelTopology(_Topology):
    """The first address in `url` is a Sentinel that is down."""

    sentinel = None

    def start(self, replica_count):
        self.primary = self._start_node({})
        replication = {"replicaof": f"127.0.0.1 {self.primary.port}"}
        self.replicas = [self._start_node(replication) for _ in range(replica_count)]
        self.wait_for_replicas()
        settings = {
            "sentinel monitor": f"calls 127.0.0.1 {self.primary.port} 1",
            "sentinel auth-pass": "calls admin",
            "sentinel down-after-milliseconds": f"calls {_LONG_TIMEOUT_MILLISECONDS}",
            "sentinel failover-timeout": f"calls {20 * _SHORT_TIMEOUT_MILLISECONDS}",
        }
        stopped, self.sentinel = (
            self._start_server(values, SentinelServer, SENTINEL_PASSWORD) for values in ({}, settings)
        )
        stopped.stop(kill=True)
        self.wait_for_replicas()
        self.url = (
            f"rediss+sentinel://{_LOGIN}@127.0.0.1:{stopped.port},127.0.0.1:{self.sentinel.port}/calls/3"
            f"?ssl_ca_certs={self._certificates}/ca.pem&sentinel_password={SENTINEL_PASSWORD}"
        )

    def wait_for_replicas(self):
        """Also wait until the Sentinel knows them as replicas of the current primary."""
        super().wait_for_replicas()

        def is_monitored():
            client = self.get_client(self.sentinel)
            ports = {item["port"] for item in client.sentinel_slaves("calls") if item["flags"] == "slave"}
            is_current = client.sentinel_master("calls")["port"] == self.primary.port
            return is_current and ports >= {replica.port for replica in self.replicas}

        if self.sentinel:
            wait_until_sync(is_monitored)

    def _set_automatic_failover(self, is_enabled):
        client = self.get_client(self.sentinel)
        if not is_enabled:  # the failover must have ended, or it would wait for nodes that are down
            wait_until_sync(lambda: client.sentinel_master("calls")["port"] == self.primary.port)
        # Sentinel promotes no replica that has been disconnected for ten times this timeout.
        interrupted_seconds = time.monotonic() - (self._interruption_time or time.monotonic())
        short_timeout = _SHORT_TIMEOUT_MILLISECONDS + round(200 * interrupted_seconds)
        timeout = short_timeout if is_enabled else _LONG_TIMEOUT_MILLISECONDS
        client.sentinel_set("calls", "down-after-milliseconds", timeout)


class ClusterTopology(_Topology):
    """Three primaries, of which only the first has replicas."""

    def start(self, replica_count):
        self._bus_ports = {}
        self.primary, *self.other_primaries = primaries = [self._start_member() for _ in range(3)]
        for index, node in enumerate(primaries):
            first, end = (REDIS_CLUSTER_HASH_SLOTS * bound // 3 for bound in (index, index + 1))
            self.get_client(node).execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            self.get_client(node).execute_command("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            self._connect_nodes(node, primaries[:index])
        self.add_replicas(replica_count)
        addresses = ",".join(f"127.0.0.1:{node.port}" for node in primaries[:2])
        self.url = f"rediss+cluster://{_LOGIN}@{addresses}?ssl_ca_certs={self._certificates}/ca.pem"

    def add_replicas(self, replica_count):
        for _ in range(replica_count):
            replica = self._start_member()
            self._connect_nodes(replica, self._get_nodes())
            wait_until_sync(partial(self._try_to_replicate, replica))
            self.replicas.append(replica)
        self.wait_for_replicas()

    def wait_for_replicas(self):
        """Also wait until every node lists them: only then does it vote for one, or report it to clients."""
        self._set_node_timeout(self._get_nodes(), _SHORT_TIMEOUT_MILLISECONDS)
        super().wait_for_replicas()
        expected_ports = {node.port for node in [self.primary, *self.replicas]}

        def is_ready(node):
            command = self.get_client(node).execute_command
            if b"cluster_state:ok" not in command("CLUSTER", "INFO"):
                return False
            _, _, *members = min(command("CLUSTER", "SLOTS"))
            return members[0][1] == self.primary.port and {member[1] for member in members} >= expected_ports

        wait_until_sync(lambda: all(map(is_ready, self._get_nodes())))
        self._set_node_timeout(self._get_nodes(), _LONG_TIMEOUT_MILLISECONDS)

    def switch_primary(self):
        """Exchange the roles of the primary and its first replica with `CLUSTER FAILOVER`."""
        previous_primary = self.primary
        self._set_node_timeout(self._get_nodes(), _SHORT_TIMEOUT_MILLISECONDS)
        client = self.get_client(self.replicas[0])

        def try_failover():
            with suppress(RedisError, TimeoutError):  # Redis abandons the failover after 5 s
                client.execute_command("CLUSTER", "FAILOVER")
                wait_until_sync(lambda: client.info()["role"] == "master", timeout=6)
            return client.info()["role"] == "master"

        wait_until_sync(try_failover)
        self.wait_for_promotion()
        self.replicas.append(previous_primary)
        self.wait_for_replicas()

    def get_node_id(self, node):
        return self.get_client(node).execute_command("CLUSTER", "MYID")

    def _get_nodes(self):
        return [self.primary, *self.other_primaries, *self.replicas]

    def _start_member(self):
        settings = {
            "cluster-enabled": "yes",
            "cluster-port": find_free_port(),
            "tls-cluster": "yes",
            "cluster-node-timeout": _SHORT_TIMEOUT_MILLISECONDS,
            "cluster-replica-no-failover": "yes",
            "cluster-replica-validity-factor": 0,
            "cluster-allow-replica-migration": "no",
            "repl-ping-replica-period": 1,  # `CLUSTER SLOTS` omits a replica whose offset is 0
        }
        node = self._start_node(settings)
        self._bus_ports[node] = settings["cluster-port"]
        return node

    def _connect_nodes(self, node, others):
        """A handshake expires after the node timeout, so it is repeated until both sides know each other."""

        def is_connected(source, target):
            command = self.get_client(source).execute_command
            if self.get_node_id(target) in command("CLUSTER", "NODES"):
                return True
            command("CLUSTER", "MEET", "127.0.0.1", target.port, self._bus_ports[target])
            return False

        wait_until_sync(
            lambda: all(is_connected(node, other) and is_connected(other, node) for other in others)
        )

    def _set_node_timeout(self, nodes, timeout_milliseconds):
        """A short one makes gossip fast. A long one keeps a slow machine from taking the cluster down."""
        for node in nodes:
            self.get_client(node).config_set("cluster-node-timeout", timeout_milliseconds)

    def _set_automatic_failover(self, is_enabled):
        self._set_node_timeout([*self.other_primaries, *self.replicas], _SHORT_TIMEOUT_MILLISECONDS)
        for replica in self.replicas:
            self.get_client(replica).config_set("cluster-replica-no-failover", "no" if is_enabled else "yes")

    def _try_to_replicate(self, replica):
        with suppress(RedisError):  # until the handshake with the primary is complete
            return self.get_client(replica).execute_command(
                "CLUSTER", "REPLICATE", self.get_node_id(self.primary)
            )
