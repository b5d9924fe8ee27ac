"""Starts the embedded lab, submits a job over HTTP, and shows its result."""

import secrets
import sys
import tempfile
from pathlib import Path

import httpx

from kvet.cli.running import show
from kvet.embedded import EmbeddedLab
from kvet_schemas.jobs import Job
from kvet_service.settings import ServiceSettings

REQUEST = {
    "op": "rmsnorm",
    "suite": "quick",
    "modes": ["eager", "bounds", "opcheck", "export", "bench"],
}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        settings = ServiceSettings(
            data_dir=Path(folder), database_url=None, token=secrets.token_hex()
        )
        with EmbeddedLab(settings) as lab:
            lab.work()
            url, token = lab.serve()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False) as http:
                print(f"POST {url}/v1/jobs {REQUEST}")
                job = Job(**http.post("/v1/jobs", json=REQUEST).raise_for_status().json())
                while not job.ended:
                    lab.require_worker()
                    job = Job(**http.get(f"/v1/jobs/{job.id}?wait=3").raise_for_status().json())
    return show(job, as_json=False)


if __name__ == "__main__":
    sys.exit(main())
