"""Debian's servers, each started by a lab and listening only on a Unix socket inside it.

`prefix` goes before the server's command, to launch it under sonde; `pid` is then sonde's.
"""

import contextlib
import socket
from pathlib import Path

from harness import wait_until


class Server:
    def __init__(self, lab, socket_path, command, user):
        self.lab = lab
        self.socket = socket_path
        self.process = lab.start(*command, user=user)
        self.pid = self.process.pid
        wait_until(self._ready_or_fail, f"{socket_path.name} to answer")

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(self.socket))
        except OSError:
            connection.close()
            raise
        return connection

    def _ready(self):
        with contextlib.suppress(OSError), self.connect():
            return True
        return False

    def _ready_or_fail(self):
        assert not self.process.ended(), f"the server ended: {self.process}"
        return self._ready()


class Redis(Server):
    def __init__(self, lab, prefix=(), user=False, program="redis-server"):
        path = lab.dir / "redis.sock"
        command = [program, "--port", "0", "--unixsocket", path, "--save", ""]
        super().__init__(lab, path, [*prefix, *command], user)

    def cli(self, *words):
        return self.lab.run("redis-cli", "-s", self.socket, *words).stdout

    def benchmark(self, *arguments):
        """Start redis-benchmark; call finish() on the result to wait for it."""
        return self.lab.start("redis-benchmark", "-s", self.socket, "-q", *arguments)

    def command_calls(self):
        """The server's own counts, from INFO commandstats: {"get": 1000, ...}."""
        lines = self.cli("info", "commandstats").splitlines()
        stats = (line.removeprefix("cmdstat_").split(":calls=") for line in lines if "=" in line)
        return {name: int(rest.split(",")[0]) for name, rest in stats}


class Postgres(Server):
    """Runs as USER, since PostgreSQL refuses to run as root."""

    def __init__(self, lab, prefix=()):
        self.bin = max(Path("/usr/lib/postgresql").glob("*/bin/postgres")).parent
        data = lab.private_dir("postgres", user=True)
        self._client = ["-h", data, "-U", "postgres"]
        lab.run(self.bin / "initdb", "-D", data, "-U", "postgres", "--auth=trust", "--no-sync",
                "--no-locale", user=True)
        # Shared memory from mmap leaves no segment behind when the lab kills the server.
        command = [self.bin / "postgres", "-D", data, "-k", data, "-c", "listen_addresses=",
                   "-c", "fsync=off", "-c", "dynamic_shared_memory_type=mmap"]
        super().__init__(lab, data / ".s.PGSQL.5432", [*prefix, *command], user=True)

    def _ready(self):
        return self.lab.run(self.bin / "pg_isready", *self._client, status=None).status == 0

    def sql(self, query):
        return self.lab.run(self.bin / "psql", *self._client, "-XAtc", query).stdout

    def pgbench(self, *arguments):
        """Start pgbench (with "-i" first, to make its tables); finish() waits for it."""
        return self.lab.start(self.bin / "pgbench", *self._client, *arguments, "postgres")


class Memcached(Server):
    """Runs as USER, since memcached refuses to run as root."""

    def __init__(self, lab):
        path = lab.dir / "memcached.sock"
        super().__init__(lab, path, ["memcached", "-s", path, "-t", 4], user=True)

    def load(self, rounds):
        """Store and fetch a value that many times on one connection, checking each answer."""
        with self.connect() as connection, connection.makefile("rwb") as stream:
            for number in range(rounds):
                stream.write(b"set k%d 0 0 2\r\nok\r\nget k%d\r\n" % (number % 64, number % 64))
                stream.flush()
                answer = [stream.readline() for _ in range(4)]
                assert answer[0] == b"STORED\r\n" and answer[2] == b"ok\r\n", answer
