"""A throw-away PostgreSQL server on a free port of this machine."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.parts import missing, need

PASSWORD = "hush-7c1e-not-for-logs"


def programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return next((Path(path).parent for path in found if path), None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """Without `fsync` it still loses nothing when it crashes, since the machine stays up."""

    def __init__(self, fsync=False, listen="127.0.0.1"):
        self._fsync, self._listen = fsync, listen

    def __enter__(self):
        self._programs = programs() or missing("PostgreSQL", "apt-get install postgresql")
        self._folder = Path(tempfile.mkdtemp(prefix="callboard-pg-"))
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.name == "posix" and os.getuid() == 0 else None
        self.port = free_port()
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, self._user)
        self._run("initdb", "-U", "callboard", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N")
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '{self._listen}'\nunix_socket_directories = ''\n")
            settings.write(f"fsync = {'on' if self._fsync else 'off'}\n")
        self.start()
        return self

    def __exit__(self, *error):
        try:
            if (self._folder / "data" / "postmaster.pid").exists():
                self.stop()
        finally:
            shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log")

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    @contextmanager
    def standby(self, clients):
        """A synchronous copy on the next port. Both then admit the network `clients`. Yields the way to fail over."""
        with (self._folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write(f"host all all {clients} scram-sha-256\n")
        self._run("pg_basebackup", "-d", self.url(), "-R", "-N", "-c", "fast", data="copy")
        self._run("pg_ctl", "start", "-w", "-l", "copy.log", "-o", f"-p {self.port + 1}", data="copy")
        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            db.execute("SELECT pg_reload_conf()")
            while not db.execute("SELECT FROM pg_stat_replication WHERE sync_state = 'sync'").fetchall():
                time.sleep(0.05)

        def fail_over():
            self.stop()
            self._run("pg_ctl", "promote", "-w", data="copy")

        try:
            yield fail_over
        finally:
            self._run("pg_ctl", "stop", "-w", "-m", "immediate", data="copy")

    @contextmanager
    def pooler(self, mode):
        """Yields the URL of a new database behind PgBouncer."""
        program = shutil.which("pgbouncer", path="/usr/sbin") or need("pgbouncer", "apt-get install pgbouncer")
        port, direct = free_port(), self.database()
        (self._folder / "users").write_text(f'"callboard" "{PASSWORD}"\n')
        (self._folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = {mode}\n"
        )
        with subprocess.Popen([program, "-q", "pooler.ini"], cwd=self._folder, user=self._user) as process:
            try:
                yield direct.replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()

    def url(self, database="postgres"):
        return f"postgresql://callboard:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def database(self, options=""):
        """The URL of a new, empty one."""
        name = f"journal{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def _run(self, program, *arguments, data="data"):
        command = [self._programs / program, "-D", data, *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running
