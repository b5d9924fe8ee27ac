import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

from kvet import Client
from kvet.embedded import EmbeddedLab
from tests.service.acting import only_on

EXAMPLES = os.environ.get("KVET_TEST_EXAMPLES", "3")


@only_on("postgres")  # the stricter of the two
def test_schemathesis_finds_no_server_error(settings, tmp_path):
    with EmbeddedLab(settings) as lab:
        url, token = lab.serve()
        command = [
            sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json",
            "--header", f"Authorization: Bearer {token}", "--checks", "not_a_server_error",
            "--phases", "examples,fuzzing", "--max-examples", EXAMPLES, "--seed", "1",
            "--suppress-health-check", "all", "--generation-database", "none",
        ]  # fmt: skip
        env = os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        with ThreadPoolExecutor() as pool, Client(url, token) as client:
            run = pool.submit(
                subprocess.run, command, cwd=tmp_path, env=env, capture_output=True, text=True
            )
            # It follows the jobs that it made, and would wait for ever on one that does not end.
            while wait([run], 0.3).not_done:
                for job in client.jobs(status="queued").jobs + client.jobs(status="running").jobs:
                    client.cancel(job.id)
            requests = [client.job(job.id).request for job in client.jobs(limit=500).jobs]
            batches = client.batches().batches

    done = run.result()
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "generated" in done.stdout
    assert any(request.spec.function for request in requests)
    assert any(request.contest for request in requests)
    assert any(batch.totals.jobs == 2 for batch in batches)  # the example with a contest
