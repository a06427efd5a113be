"""Kafka, Redis and PostgreSQL on loopback, with no Docker: `python -m deploy.local.servers start|stop`."""

import hashlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import psutil
from filelock import FileLock

SERVERS_DIRECTORY = Path(__file__).parents[2] / ".servers"
_POM_PATH = Path(__file__).with_name("pom.xml")
_START_TIMEOUT_SECONDS = 180.0


class ServerStartError(Exception):
    """A server cannot be fetched or started."""


def find_free_port() -> int:
    """Return an unused loopback TCP port, for a server that binds it with `SO_REUSEADDR`.

    The port is left in TIME_WAIT, so that for a minute the kernel assigns it to no other socket.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def _is_port_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _find_executable(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise ServerStartError(
        f"{name} is not installed: the servers need Java 17 or later, Maven, Redis and PostgreSQL"
    )


def _find_postgresql_executable(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    debian_paths = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(debian_paths[-1]) if debian_paths else _find_executable(name)


def _fetch_kafka_jars() -> Path:
    directory = SERVERS_DIRECTORY / f"jars-{hashlib.sha256(_POM_PATH.read_bytes()).hexdigest()[:12]}"
    with FileLock(SERVERS_DIRECTORY / "jars.lock"):
        if not directory.exists():
            partial_directory = directory.with_suffix(".partial")
            command = [_find_executable("mvn"), "--quiet", "--batch-mode", "--file", str(_POM_PATH)]
            command += ["dependency:copy-dependencies", f"-DoutputDirectory={partial_directory}"]
            if subprocess.run(command, stdout=sys.stderr).returncode:
                raise ServerStartError("Maven could not fetch Kafka's jars")
            partial_directory.rename(directory)
    return directory


class _Server:
    """A process whose settings, data and log are in one directory, so that it can be restarted."""

    _stop_signal, _kill_signal = signal.SIGTERM, signal.SIGKILL
    _user_name: str | None = None

    def __init__(self, directory: Path, port: int, settings: Mapping[str, object] | None = None) -> None:
        self.directory = directory
        self.port = port
        self._settings = dict(settings or {})
        self._config_path = directory / "server.conf"
        self._log_path = directory / "server.log"
        self._pid_path = directory / "pid"

    def _write_config(self) -> list[str]:
        """Write the settings, and return the command."""
        raise NotImplementedError

    def _is_serving(self) -> bool:
        raise NotImplementedError

    def get_process(self) -> psutil.Process | None:
        """Return the running server, or None. The working directory guards against a reused pid."""
        try:
            process = psutil.Process(int(self._pid_path.read_text()))
            return process if self.directory.resolve() in (cwd := Path(process.cwd()), *cwd.parents) else None
        except FileNotFoundError, psutil.Error:
            return None

    def start(self) -> None:
        """Start the server unless it is running, and wait until it accepts connections."""
        if self.get_process():
            return
        if _is_port_listening(self.port):
            raise ServerStartError(f"another program listens on port {self.port}: stop it first")
        self.directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        command = self._write_config()
        with self._log_path.open("wb") as log:
            child = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                user=self._user_name,
            )
        self._pid_path.write_text(str(child.pid))
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self._is_serving():
            if child.poll() is not None or time.monotonic() > deadline:
                child.kill()
                raise ServerStartError(f"{type(self).__name__} did not start: see {self._log_path}")
            time.sleep(0.05)

    def stop(self, *, kill: bool = False) -> None:
        """Shut the server down, abruptly if `kill`, and wait until the port is closed."""
        if process := self.get_process():
            process.send_signal(self._kill_signal if kill else self._stop_signal)
            while self.get_process() or _is_port_listening(self.port):
                time.sleep(0.05)


class KafkaServer(_Server):
    """One KRaft node. `listeners` adds to the plain one: a name, such as SASL_SSL, and its port."""

    def __init__(
        self,
        directory: Path,
        port: int,
        settings: Mapping[str, object] | None = None,
        listeners: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(directory, port, settings)
        self._listeners = {"PLAINTEXT": port, **(listeners or {})}
        self.url = f"127.0.0.1:{port}"

    def _write_config(self) -> list[str]:
        controller = f"127.0.0.1:{find_free_port()}"
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in self._listeners.items())
        protocols = ",".join(f"{name}:{name}" for name in self._listeners)
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
        } | self._settings
        self._config_path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        # The C1 compiler and the serial collector halve the start-up on a small machine.
        java = [_find_executable("java"), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        java += ["-cp", f"{_fetch_kafka_jars()}/*"]
        if not (self.directory / "data" / "meta.properties").exists():
            format_arguments = [
                "kafka.tools.StorageTool",
                "format",
                "-t",
                "erc-stream-local",
                "-c",
                self._config_path.name,
            ]
            result = subprocess.run(
                java + format_arguments, cwd=self.directory, capture_output=True, text=True
            )
            if result.returncode:
                self._log_path.write_text(result.stderr)
                raise ServerStartError(
                    f"Kafka, which needs Java 17 or later, did not start: see {self._log_path}"
                )
        return [*java, "kafka.Kafka", self._config_path.name]

    def _is_serving(self) -> bool:
        return b"Kafka Server started" in self._log_path.read_bytes()


class RedisServer(_Server):
    """One Redis that writes every change to disk before it answers."""

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def _write_config(self) -> list[str]:
        settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "save": '""',
            "appendonly": "yes",
            "appendfsync": "always",
            "maxmemory-policy": "noeviction",
        } | self._settings
        self._config_path.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        return [_find_executable("redis-server"), self._config_path.name]

    def _is_serving(self) -> bool:
        return b"ready to accept connections" in self._log_path.read_bytes().lower()


class SentinelServer(RedisServer):
    """One Sentinel. `settings` name the primary, as in `{"sentinel monitor": "NAME HOST PORT QUORUM"}`."""

    def _write_config(self) -> list[str]:
        return [*super()._write_config(), "--sentinel"]

    def _is_serving(self) -> bool:
        return b"Sentinel ID is" in self._log_path.read_bytes()


class PostgresqlServer(_Server):
    """One cluster with a random password.

    PostgreSQL refuses to run as root. For root it runs as `nobody`, who may not be able to reach
    `directory`, so that becomes a link to a temporary directory.
    """

    # Fast shutdown, and immediate shutdown: SIGKILL would leave the backend processes running.
    _stop_signal, _kill_signal = signal.SIGINT, signal.SIGQUIT
    _user_name = "nobody" if os.geteuid() == 0 else None

    @property
    def url(self) -> str:
        return self.get_url("postgres")

    def get_url(self, database_name: str) -> str:
        """Return the URL of the database `database_name`, with the password."""
        password = (self.directory / "password").read_text()
        return f"postgresql://erc:{password}@127.0.0.1:{self.port}/{database_name}"

    def start(self) -> None:
        if self._user_name and not self.directory.exists():
            self.directory.parent.mkdir(parents=True, exist_ok=True)
            self.directory.unlink(missing_ok=True)  # a link whose target has been deleted
            self.directory.symlink_to(tempfile.mkdtemp(prefix="erc-stream-postgresql-"))
            shutil.chown(self.directory, self._user_name)
        super().start()

    def delete(self) -> None:
        """Stop the server, and delete its data."""
        self.stop(kill=True)
        shutil.rmtree(self.directory.resolve())

    def _write_config(self) -> list[str]:
        if not (self.directory / "data").exists():
            (self.directory / "password").write_text(secrets.token_hex(16))
            command = [_find_postgresql_executable("initdb"), "--pgdata=data", "--username=erc", "--no-sync"]
            command += ["--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C.UTF-8"]
            result = subprocess.run(command, cwd=self.directory, capture_output=True, user=self._user_name)
            if result.returncode:
                self._log_path.write_bytes(result.stderr)
                raise ServerStartError(f"PostgreSQL's initdb failed: see {self._log_path}")
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (settings | self._settings).items()]
        return [_find_postgresql_executable("postgres"), "-D", "data", *options]

    def _is_serving(self) -> bool:
        return b"ready to accept connections" in self._log_path.read_bytes()


def main(action: str) -> None:
    for server in (
        KafkaServer(SERVERS_DIRECTORY / "kafka", 9092),
        RedisServer(SERVERS_DIRECTORY / "redis", 6379),
        # Installing Debian's package starts a cluster on the default port.
        PostgresqlServer(SERVERS_DIRECTORY / "postgresql", 15432),
    ):
        if action == "start":
            server.start()
            print(f"{type(server).__name__}: {server.url}")
        else:
            server.stop()


if __name__ == "__main__":
    if sys.argv[1:] not in (["start"], ["stop"]):
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except ServerStartError as error:
        sys.exit(str(error))
