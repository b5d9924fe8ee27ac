"""What expected.toml says of a kernel, and how a job departs from it."""

import tomllib
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter

from kvet_schemas.base import Input
from kvet_schemas.findings import Finding, Kind
from kvet_schemas.jobs import Job
from kvet_schemas.names import DeviceName, Suite, SuiteName

SUITES = get_args(SuiteName)


class Fault(Input):
    confirmation: str
    kinds: list[Kind]
    suite: Suite = "quick"
    only_on: DeviceName | None = None


def confirmed_faults() -> dict[str, list[Fault]]:
    """By the kernel's name, such as `fla.rotary`."""
    listed = tomllib.loads(Path(__file__).with_name("expected.toml").read_text())
    libraries = TypeAdapter(dict[str, dict[str, list[Fault]]]).validate_python(listed)
    return {
        f"{library}.{name}": faults
        for library, kernels in libraries.items()
        for name, faults in kernels.items()
    }


def errors(job: Job) -> list[Finding]:
    return [finding for finding in job.findings if finding.severity == "error"]


def surprise(job: Job, faults: list[Fault], out_of_time: bool) -> str | None:
    """Each error must be explained, or a true fault could hide a false alarm beside it."""
    device = job.environment and job.environment.device
    reached = SUITES[: SUITES.index(job.request.suite) + 1]
    faults = [f for f in faults if f.suite in reached and f.only_on in (None, device)]
    explained = {kind for fault in faults for kind in fault.kinds}
    if unexplained := {finding.kind for finding in errors(job)} - explained:
        return f"no confirmed fault explains its {', '.join(sorted(unexplained))}"
    expected = "fail" if faults else "pass"
    if job.verdict == expected or (out_of_time and job.verdict == "incomplete"):
        return None
    return f"{job.verdict}, not {expected}"
