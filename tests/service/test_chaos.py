import json
import shutil

import pytest

from tests.processes import KVET, TOKEN, connected, free_port, running
from tests.service import chaos, postgres
from tests.service.acting import claim, submit


@pytest.mark.skipif(not postgres.programs(), reason=postgres.MISSING)
@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_every_acknowledged_job_ends_once_whatever_is_killed():
    happened = chaos.run(jobs=16, seed=1, workers=2, longest_fault_s=0.5)

    assert happened["PostgreSQL killed"] and happened["worker frozen"]
    assert happened["jobs in batches"] == 8


def test_kvet_up_ends_its_job_after_kill_9_and_logs_its_id(tmp_path, capfd):
    port = free_port()
    command = [*KVET, "up", "--port", port, "--data-dir", tmp_path, "--device", "cpu"]
    env = {"KVET_TOKEN": TOKEN, "KVET_LEASE_S": "2", "KVET_LOG_FORMAT": "json", "KVET_SPARES": "0"}
    with running(command, **env) as first, connected(port) as http:
        job_id = submit(http)
        # Claimed in the worker's stead, so that the kill is sure to strike a running job.
        assert claim(http)["job_id"] == job_id
        first.kill()

    with running(command, **env), connected(port) as http:
        job = http.get(f"/v1/jobs/{job_id}?wait=120", timeout=150).json()

    assert (job["verdict"], len(job["checks"])) == ("pass", 1)
    log = [json.loads(line) for line in capfd.readouterr().err.splitlines() if line.startswith("{")]
    about_it = [entry["message"] for entry in log if entry.get("job") == job_id]
    assert f"job {job_id} lost its worker" in about_it
