import os
import textwrap
from pathlib import Path

import pytest

from kvet import sources
from kvet.reports.terminal import job_as_text
from kvet_workers import toolkit

ROOT = Path(__file__).parents[1]
HEADER = "import torch\nimport triton\nimport triton.language as tl\n"
RIGHT = """
def right(x, weight, eps=1e-6):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)
"""


def written(source, name="rms_norm", **fields):
    """A candidate from a snippet, which may use torch, triton, tl and `right`."""
    text = HEADER + RIGHT + textwrap.dedent(source)
    return {"files": {"kernel.py": text}, "entry": f"kernel.py:{name}", **fields}


def stored(entry):
    """A candidate from a file of this repository."""
    bundle = sources.collect([entry], ROOT)
    return {"files": bundle.files, "entry": bundle.entries[0]}


def errors(job):
    return [finding for finding in job.findings if finding.severity == "error"]


def told(job):
    """The job's report, as the message of a failed assertion."""
    tracebacks = [c.artifacts.get("traceback", "") for c in job.checks if c.outcome == "error"]
    return "\n".join([job_as_text(job), *tracebacks[:1]])


def kept(job):
    """With KVET_TEST_JOBS set to a folder, saves the job there."""
    if folder := os.environ.get("KVET_TEST_JOBS"):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, f"{job.id}.json").write_text(job.model_dump_json())
    return job


needs_nvcc = pytest.mark.skipif(not (toolkit.home() / "bin/nvcc").exists(), reason="needs nvcc")
