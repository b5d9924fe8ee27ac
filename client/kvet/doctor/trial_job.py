"""A real job, since a torch or Triton that imports may still not fit the harness."""

import secrets
from pathlib import Path
from tempfile import TemporaryDirectory

from kvet.client import Client
from kvet.doctor.diagnosis import Diagnosis
from kvet.embedded import EmbeddedLab, WorkerFailed
from kvet.errors import LabError
from kvet_schemas.jobs import Job
from kvet_service.settings import ServiceSettings

TIMEOUT_S = 120
_SOURCE = """
import triton
import triton.language as tl

@triton.jit
def kernel(X, Y):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    powers = tl.exp(tl.load(X + at))
    tl.store(Y + at, powers / tl.sum(powers))

def softmax(x):
    kernel[(len(x),)](x, y := x.new_empty(x.shape))
    return y
"""
_REQUEST = {
    "op": "softmax",
    "candidate": {"files": {"kernel.py": _SOURCE}, "entry": "kernel.py:softmax"},
    "shapes": ["2x64"],
    "dtypes": ["float32"],
    "modes": ["bounds", "eager"],
    "timeout_s": TIMEOUT_S,
}


def small_job() -> Diagnosis:
    try:
        job = _run()
    except (LabError, WorkerFailed, OSError, ValueError) as error:
        cause = str(error)
    else:
        if job.verdict == "pass" and job.environment:
            return Diagnosis("small job", "ok", f"a right kernel passes on {job.environment.card}")
        cause = job.reason or job.findings[0].message
    remedy = "Mend the problems above, or install a torch and Triton that the README names."
    return Diagnosis("small job", "problem", cause.strip().rpartition("\n")[2], remedy)


def _run() -> Job:
    with TemporaryDirectory() as folder:
        settings = ServiceSettings(
            data_dir=Path(folder),
            database_url=None,
            broker_url="memory://localhost",
            only_worker="doctor",
            token=secrets.token_hex(24),
        )
        with EmbeddedLab(settings) as lab:
            lab.work(worker_name=settings.only_worker, slots=1, spares=0)
            with Client(*lab.serve()) as client:
                job = client.submit(_REQUEST)
                while not job.ended:
                    lab.require_worker()
                    job = client.job(job.id, wait=0.5)
                return job
