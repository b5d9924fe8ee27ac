"""compose.yaml as Compose reads it, and its commands and environment run as processes."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from kvet import Client
from kvet_workers.isolation import sandbox
from tests.helpers import ROOT, told
from tests.processes import free_port, stopped_after, wait_for

SECRETS = {
    "KVET_ADMIN_TOKEN": "for-admin",
    "POSTGRES_PASSWORD": "for-sql",
    "REDIS_PASSWORD": "for-r",
}
FOLDERS = [Path(sys.executable).parent, *Path("/usr/lib/postgresql").glob("*/bin")]
PATH = ":".join([*map(str, FOLDERS), os.environ["PATH"]])


@pytest.fixture(scope="module")
def config():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or not succeeds([*compose, "config", "--help"], b"--format"):
        pytest.skip("needs Docker Compose 2 or later")
    options = ["--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    others = {name: value for name, value in os.environ.items() if name not in SECRETS}
    return lambda secrets: subprocess.run(
        [*compose, *options], cwd=ROOT, env=others | secrets, capture_output=True, text=True
    )


def succeeds(command, saying):
    done = subprocess.run(command, capture_output=True)
    return done.returncode == 0 and saying in done.stdout


def services_in(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(config, missing):
    done = config({name: value for name, value in SECRETS.items() if name != missing})

    assert done.returncode != 0
    assert f"required variable {missing}" in done.stderr


def test_workers_are_confined_and_hold_only_the_broker_s_secret(config):
    services = services_in(config(SECRETS))

    assert [name for name in services if services[name].get("profiles")] == ["gpu-worker"]
    assert [name for name in services if "healthcheck" not in services[name]] == ["enrol"]
    for name in ("worker", "gpu-worker"):
        assert services[name]["cap_drop"] == ["ALL"]
        held = [key for key, secret in SECRETS.items() if secret in json.dumps(services[name])]
        assert held == ["REDIS_PASSWORD"]
    for build in (service["build"] for service in services.values() if "build" in service):
        assert "\nUSER 10001\n" in (ROOT / build["dockerfile"]).read_text()


def test_the_gpu_worker_has_a_whole_procfs_that_it_cannot_enter(config):
    services = services_in(config(SECRETS))

    usual, volumes = services["worker"]["volumes"], services["gpu-worker"]["volumes"]
    [whole] = [volume for volume in volumes if volume not in usual]
    assert len(volumes) == len(usual) + 1
    assert whole["source"] == "/proc" and not whole.get("read_only")
    locked = f"install -d -m 700 {Path(whole['target']).parent} "
    assert locked in (ROOT / "docker/worker.Dockerfile").read_text()


def test_the_service_s_image_needs_nothing_that_it_leaves_out():
    recipe = (ROOT / "docker/service.Dockerfile").read_text()
    left_out = re.search(r"requirements\.py (.+) >", recipe)[1].split()
    listing = [sys.executable, "docker/requirements.py", *left_out]
    kept = set(re.findall(r"(?m)^[\w-]+", subprocess.check_output(listing, cwd=ROOT, text=True)))
    modules = [name.replace("nvidia-ml-py", "pynvml") for name in left_out]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
        "import kvet.cli.main, kvet.embedded, kvet_service.server"
    )

    assert {"fastapi", "psycopg"} <= kept and "torch" not in kept
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


class Host:
    """Runs services here. Only their host names, ports and folders are changed."""

    def __init__(self, services, folder):
        self.services = services
        self.swaps = {port: str(free_port()) for port in ("5432", "6379", "8000")}
        self.swaps |= {"@postgres:": "@127.0.0.1:", "@redis:": "@127.0.0.1:"}
        self.swaps |= {"//service:": "//127.0.0.1:", "0.0.0.0": "127.0.0.1"}
        self.swaps["/tmp/kvet-health"] = str(folder / "health")
        for volume in services["worker"]["volumes"]:
            (folder / volume["source"]).mkdir(exist_ok=True)
            self.swaps[volume["target"]] = str(folder / volume["source"])
        self.folder = folder
        self.base = {"PATH": PATH, "HOME": str(folder), "PYTHONPATH": os.getenv("PYTHONPATH", "")}

    def local(self, text):
        return re.sub("|".join(map(re.escape, self.swaps)), lambda old: self.swaps[old[0]], text)

    def start(self, name, command=None, extra=(), **options):
        service = self.services[name]
        env = {key: self.local(value) for key, value in service["environment"].items()}
        words = [*map(self.local, command or service["command"]), *map(str, extra)]
        return subprocess.Popen(words, env=self.base | env, **{"cwd": self.folder, **options})

    def is_healthy(self, name):
        kind, *words = self.services[name]["healthcheck"]["test"]
        command = words if kind == "CMD" else ["sh", "-c", *words]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return self.start(name, command, **quiet).wait() == 0

    @contextmanager
    def running(self, name, *args, **options):
        assert not self.is_healthy(name)
        with stopped_after(self.start(name, *args, **options)) as process:

            def has_started():
                time.sleep(0.4)  # a check may start Python, which would slow the service's start
                assert process.poll() is None, f"{name} ended"
                return self.is_healthy(name)

            wait_for(has_started)
            yield process

    @contextmanager
    def postgres(self):
        """Does with the service's variables what the official image does."""
        env = self.services["postgres"]["environment"]
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        with tempfile.TemporaryDirectory() as folder:
            if user:
                shutil.chown(folder, user)
            Path(folder, "password").write_text(env["POSTGRES_PASSWORD"])
            Path(folder, "password").chmod(0o644)
            there = {"user": user, "cwd": folder, "env": {"PATH": PATH}, "check": True}
            access = ["-U", env["POSTGRES_USER"], "--pwfile=password", "-A", "scram-sha-256"]
            subprocess.run(["initdb", "--no-sync", "-E", "UTF8", *access, "data"], **there)
            create = f"CREATE DATABASE {env['POSTGRES_USER']}".encode()
            subprocess.run(
                ["postgres", "--single", "-FD", "data", "postgres"], input=create, **there
            )
            server = ["postgres", "-FD", "data", "-h", "127.0.0.1", "-p", "5432", "-k", ""]
            with self.running("postgres", server, user=user, cwd=folder):
                yield


def test_its_commands_bring_up_a_lab_that_runs_a_job_and_stops_cleanly(config, tmp_path):
    pytest.importorskip("psycopg")
    for program in ("initdb", "pg_isready", "redis-server", "redis-cli", "kvet"):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"needs {program}")
    if reason := sandbox.why_unavailable():
        pytest.skip(reason)
    host = Host(services_in(config(SECRETS)), tmp_path)

    with ExitStack() as stack:
        stack.enter_context(host.postgres())
        stack.enter_context(host.running("redis", extra=["--bind", "127.0.0.1"]))
        service = stack.enter_context(host.running("service"))
        assert [host.start("enrol").wait() for _ in range(2)] == [0, 0]
        worker = stack.enter_context(host.running("worker"))
        with Client(host.local("http://service:8000"), SECRETS["KVET_ADMIN_TOKEN"]) as client:
            job = client.check(shapes=["2x4"], dtypes=["fp32"], modes=["eager"])
            roles = [token.role for token in client.tokens()]

    assert (job.verdict, job.environment.sandbox) == ("pass", True), told(job)
    assert roles == ["worker"]
    assert (service.returncode, worker.returncode) == (0, 0)
