"""The `kvet` command and its servers, as processes."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

KVET = [sys.executable, "-m", "kvet"]
TOKEN = "a-token-for-tests"


def kvet(*args, cwd=None, **env):
    return subprocess.run(
        [*KVET, *map(str, args)], cwd=cwd, env=os.environ | env, capture_output=True, text=True
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


@contextmanager
def stopped_after(process):
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def running(command, **env):
    return stopped_after(subprocess.Popen(list(map(str, command)), env=os.environ | env))


@contextmanager
def connected(port, token=TOKEN):
    """An HTTP client for the admin, once the service answers."""
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False
    ) as http:

        def healthy():
            try:
                return http.get("/healthz").is_success
            except httpx.TransportError:
                return False

        wait_for(healthy)
        yield http


@contextmanager
def up(data_dir):
    port = free_port()
    command = [*KVET, "up", "--port", port, "--data-dir", data_dir]
    with running(command, KVET_TOKEN=TOKEN), connected(port) as http:
        yield http
