import shutil
from contextlib import ExitStack

import pytest

from tests.processes import KVET, TOKEN, connected, free_port, running, wait_for
from tests.service.acting import SMALL, token


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_jobs_go_through_redis_to_a_worker_even_after_redis_is_lost(tmp_path):
    port, redis_port = free_port(), free_port()
    redis = [
        "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        redis_port,
        "--save",
        "",
        "--dir",
        tmp_path,
    ]
    broker = {"KVET_BROKER_URL": f"redis://127.0.0.1:{redis_port}/0"}
    with ExitStack() as stack:
        first_redis = stack.enter_context(running(redis))
        serve = [*KVET, "serve", "--port", port, "--data-dir", tmp_path]
        stack.enter_context(running(serve, KVET_TOKEN=TOKEN, **broker))
        http = stack.enter_context(connected(port))
        secret = token(http, "host", "worker")["Authorization"].split()[1]
        lab = {"KVET_URL": str(http.base_url), "KVET_TOKEN": secret, "KVET_SANDBOX": "preferred"}
        stack.enter_context(running([*KVET, "worker", "--device", "cpu"], **lab, **broker))

        def verdict_of(job_id):
            return http.get(f"/v1/jobs/{job_id}?wait=120", timeout=150).json()["verdict"]

        assert verdict_of(http.post("/v1/jobs", json=SMALL).json()["id"]) == "pass"
        first_redis.kill()
        wait_for(lambda: http.get("/healthz").json() == {"database": True, "broker": False})
        waiting = http.post("/v1/jobs", json=SMALL).json()["id"]
        stack.enter_context(running(redis))
        assert verdict_of(waiting) == "pass"
