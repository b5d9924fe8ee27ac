"""Scores as each benchmark's own tools read them. Ours is a remark beside its own verdict."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kvet_schemas.jobs import Job
from kvet_schemas.problems.statement import Statement
from kvet_schemas.scores import CaseScore, Score

_STATUSES = {
    "passed": "PASSED",
    "wrong_shape": "INCORRECT_SHAPE",
    "wrong_dtype": "INCORRECT_DTYPE",
    "wrong_values": "INCORRECT_NUMERICAL",
    "raised": "RUNTIME_ERROR",
    "timeout": "TIMEOUT",
    "not_loaded": "COMPILE_ERROR",
}


def render(jobs: Sequence[Job]) -> str:
    """What was not decided is left out, as none of these forms can say so."""
    samples: dict[str, list[dict[str, Any]]] = {}
    lines: list[str] = []
    for job in jobs:
        if not (job.score and job.request.problem):
            continue
        score, statement = job.score, job.request.problem.statement
        if score.format == "kernelbench" and score.passed is not None:
            number = re.match(r"\d+(?=_)", statement.name)  # as in `19_ReLU`
            own = samples.setdefault(number[0] if number else statement.name, [])
            own.append({"sample_id": len(own), **_sample(job, score)})
        elif score.format == "gpumode":
            lines += (f"{key}: {' '.join(str(v).split())}" for key, v in _log(score, statement))
        elif score.format != "kernelbench":
            lines += map(json.dumps, _traces(job, score, statement))
    return "\n".join([json.dumps(samples, indent=2)] * bool(samples) + lines)


def _remark(job: Job) -> str:
    errors = [f"{f.kind}: {f.message}" for f in job.findings if f.severity == "error"]
    return "; ".join([f"kernelvet's verdict: {job.verdict}", *errors[:1]])


def _sample(job: Job, score: Score) -> dict[str, Any]:
    """An entry of KernelBench's eval_results.json, whose times are in milliseconds."""
    [case], stats = score.cases, {}
    if times := case.times:
        us = {"mean": times.mean_us, "std": times.deviation_us}
        us |= {"min": times.least_us, "max": times.most_us}
        stats = {name: value / 1e3 for name, value in us.items()} | {"num_trials": times.calls}
    metadata = {"hardware": job.environment and job.environment.card, "kernelvet": _remark(job)}
    return {
        "compiled": case.status != "not_loaded",
        "correctness": score.passed,
        "metadata": metadata | ({"correctness_issue": case.reason} if case.reason else {}),
        "runtime": stats.get("mean", -1.0),
        "runtime_stats": stats,
    }


def _log(score: Score, statement: Statement) -> Iterator[tuple[str, object]]:
    """What a task's eval.py tells kernelbot, whose times are in nanoseconds."""
    given = {own.name: own.given for own in statement.cases}
    for kind in ("test", "benchmark"):
        cases = [case for case in score.cases if case.name.startswith(kind)]
        yield from [(f"{kind}-count", len(cases))] if cases else []
        for index, case in enumerate(cases):
            spec = "; ".join(f"{name}: {value}" for name, value in given[case.name].items())
            for key, value in {"spec": spec, **_logged(case)}.items():
                yield f"{kind}.{index}.{key}", value
    if score.passed is not None:
        yield "check", "pass" if score.passed else "fail"


def _logged(case: CaseScore) -> dict[str, object]:
    if times := case.times:
        us = {"mean": times.mean_us, "std": times.deviation_us}
        us |= {"err": times.deviation_us / math.sqrt(times.calls)}
        us |= {"best": times.least_us, "worst": times.most_us}
        return {"runs": times.calls, **{name: value * 1e3 for name, value in us.items()}}
    if case.status in ("passed", "not_run"):
        return {"status": "pass"} if case.status == "passed" else {}
    return {"status": "fail", "error": case.reason}


def _traces(job: Job, score: Score, statement: Statement) -> Iterator[dict[str, Any]]:
    workloads = {own.name: own.given["workload"] for own in statement.cases}
    found, solution = job.environment, job.origin.kernel or job.entry
    for case in score.cases:
        if case.status == "not_run" or not found or not job.finished_at:
            continue
        evaluation: dict[str, Any] = {
            "status": _STATUSES[case.status],
            "environment": {
                "hardware": found.card,
                "libs": {"torch": found.torch, "triton": found.triton},
            },
            "timestamp": job.finished_at.isoformat(),
            "log": "\n".join(filter(None, [case.reason, _remark(job)])),
        }
        if case.status in ("passed", "wrong_values"):
            errors = {
                "max_absolute_error": case.absolute_error,
                "max_relative_error": case.relative_error,
            }
            unknown = 0 if case.status == "passed" else "Infinity"
            evaluation["correctness"] = {k: unknown if e is None else e for k, e in errors.items()}
        if case.status == "passed":  # it must have these, whose default of 0 stands for untimed
            evaluation["performance"] = _performance(case)
        yield {
            "definition": statement.name, "workload": workloads[case.name], "solution": solution,
            "evaluation": evaluation,
        }  # fmt: skip


def _performance(case: CaseScore) -> dict[str, float]:
    if not (case.times and case.reference_times):
        return {}
    own, reference = case.times.mean_us / 1e3, case.reference_times.mean_us / 1e3
    return {"latency_ms": own, "reference_latency_ms": reference, "speedup_factor": reference / own}
