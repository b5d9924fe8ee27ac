"""Findings and jobs that no kernel was run for."""

from kvet_schemas.jobs import Job
from tests.service.acting import CASE

HOSTILE = (
    "@octocat #1 [a](http://evil.test) www.evil.test <img src=x> ![i](x) | a \\| `b` ``\n"
    "```\n````\n# heading\n::error::x\r\n</details>\x1b[31m\x00 100%"
)


def finding(line=2, file="k.py", **fields):
    place = {"file": file, "line": line, "source": f"line {line}"}
    found = {"kind": "out_of_bounds", "mode": "bounds", "message": "reads past `X`", "case": CASE}
    return found | {"location": place} | fields


def timing(subject, median_us, clock="graph"):
    times = {"median_us": median_us, "low_us": median_us - 1, "high_us": median_us + 1}
    return {"subject": subject, "phase": "forward", "clock": clock, "samples": 9, **times}


def job(findings=(), kernel="norm", **fields):
    outcome = "failed" if findings else "passed"
    candidate = {"files": {"k.py": "import torch\n\ndef f(x): ..."}, "entry": "k.py:f"}
    usual = {
        "id": "0123456789ab", "status": "finished", "verdict": "fail" if findings else "pass",
        "op": "rmsnorm", "entry": "k.py:f", "owner": "someone", "seed": 0, "created_at": 0,
        "origin": {"kernel": kernel}, "request": {"candidate": candidate}, "findings": findings,
        "checks": [{"mode": "eager", "case": CASE, "outcome": outcome, "findings": findings}],
    }  # fmt: skip
    return Job.model_validate(usual | fields)
