"""A PostgreSQL server of the tests' own, on loopback."""

import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.processes import free_port

MISSING = "needs PostgreSQL's initdb and pg_ctl"


def programs():
    """Their folder. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Postgres:
    def __init__(self, folder):
        self._folder, self._port, self._password = folder, free_port(), secrets.token_hex()
        self._user = {}
        (folder / "password").write_text(self._password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        access = ["-U", "kvet", "-A", "password", "--pwfile", "password"]
        self._run("initdb", *access, "-E", "UTF8", "--locale", "C", "--no-sync")

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def start(self):
        # Only processes are killed here, never the machine, so nothing needs to reach the disk.
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def revive(self):
        """It ends by itself when it cannot write its log."""
        if self._run("pg_ctl", "status", check=False).returncode:
            self.start()

    def stop(self, check=True):
        """As in a crash: the next start has to recover."""
        self._run("pg_ctl", "stop", "-m", "immediate", check=check)

    def emptied(self):
        """The URL of its database, with nothing in it."""
        url = f"postgresql://kvet:{self._password}@127.0.0.1:{self._port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return url

    def _run(self, program, *args, check=True):
        command = [programs() / program, "-D", "data", *args]
        done = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, **self._user
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done


@contextmanager
def postgres(disk=None):
    # Not under pytest's folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="kvet-postgres-", dir=disk) as folder:
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop(check=False)
